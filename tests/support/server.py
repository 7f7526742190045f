"""A loopback HTTP server for a folder, with delays and faults on demand. The tests use it too."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, folder: Path, *, ranges: bool = True, delay_seconds: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.ranges, self.delay_seconds = folder, ranges, delay_seconds
        # Names each request's fault: "drop", "503", "cut", "short", "stall", or "" for none.
        self.fault: Callable[[], str] = str
        self.sent: list[int] = []  # The size of each body.
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def handle_error(self, *_: Any) -> None:
        pass  # Clients hang up on purpose.


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        server, fault = self.server, self.server.fault()
        path = server.folder / Path(self.path.partition("?")[0]).name
        time.sleep(2 if fault == "stall" else server.delay_seconds)
        if fault in ("drop", "stall"):
            self.close_connection = True
            return
        if fault == "503" or not path.is_file():
            self.send_error(503 if fault == "503" else 404)
            return
        start, stop = 0, (size := path.stat().st_size)
        if asked := server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            start, stop = int(asked[1]), min(int(asked[2]) + 1, size)
            stop = (start + stop + 1) // 2 if fault == "short" else stop
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        self.close_connection = fault == "cut"
        if self.command == "GET" and (count := (stop - start) // (2 if fault == "cut" else 1)):
            server.sent.append(count)
            with path.open("rb") as file:
                self.connection.sendfile(file, start, count)

    do_HEAD = do_GET


@contextlib.contextmanager
def serving(folder: Path, **options: Any) -> Iterator[Server]:
    with Server(folder, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
