"""A loopback HTTP server for a folder, with delays and faults on demand. The tests use it too."""

import contextlib
import gzip
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote


class Request(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]  # By names in lower case.


class Answer(NamedTuple):
    """A reply in the place of the usual one or, with a Path for its body, the file to serve as usual."""

    status: int
    headers: dict[str, str] = {}  # noqa: RUF012
    body: bytes | Path = b""


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, folder: Path, *, ranges: bool = True, delay_seconds: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.ranges, self.delay_seconds = folder, ranges, delay_seconds
        # Names each request's fault: "drop", "503", "cut", "short", "stall", or "" for none. Or an odd habit:
        # "whole" ignores the range, "gzip" and "deflate" compress, "chunked" gives no length, "star" no total,
        # and "wide" more.
        self.fault: Callable[[], str] = str
        self.answer: Callable[[Request], Answer | None] = lambda _: None
        self.requests: list[Request] = []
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

    def _send(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self) -> None:
        server, fault = self.server, self.server.fault()
        request = Request(self.command, self.path, {name.lower(): value for name, value in self.headers.items()})
        server.requests.append(request)
        time.sleep(2 if fault == "stall" else server.delay_seconds)
        if fault in ("drop", "stall"):
            self.close_connection = True
            return
        usual = Answer(200, {}, server.folder / unquote(Path(self.path.partition("?")[0]).name))
        status, headers, body = Answer(503) if fault == "503" else server.answer(request) or usual
        if isinstance(body, Path) and body.is_file():
            self._send_file(body, dict(headers), fault)
            return
        status, body = (404, b"") if isinstance(body, Path) else (status, body)
        self._send(status, headers | {"Content-Length": str(len(body))})
        self.wfile.write(body if self.command == "GET" else b"")

    def _send_file(self, path: Path, headers: dict[str, str], fault: str) -> None:
        start, stop = 0, (size := path.stat().st_size)
        ranges = self.server.ranges and fault != "whole"
        if asked := ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            start, stop = int(asked[1]), min(int(asked[2]) + 1, size)
            stop = (start + stop + 1) // 2 if fault == "short" else stop
            start, stop = (start // 4096 * 4096, size) if fault == "wide" else (start, stop)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{'*' if fault == 'star' else size}"
        if fault in ("gzip", "deflate", "chunked"):
            body = path.read_bytes()[start:stop]
            if fault != "chunked":
                body, headers["Content-Encoding"] = (gzip if fault == "gzip" else zlib).compress(body, 1), fault
            self._send(206 if asked else 200, headers | {"Transfer-Encoding": "chunked"})
            if self.command == "GET":
                self.server.sent.append(len(body))
                self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
            return
        self._send(206 if asked else 200, headers | {"Content-Length": str(stop - start)})
        self.close_connection = fault == "cut"
        if self.command == "GET" and (count := (stop - start) // (2 if fault == "cut" else 1)):
            self.server.sent.append(count)
            with path.open("rb") as file:
                self.connection.sendfile(file, start, count)

    do_HEAD = do_CONNECT = do_GET


@contextlib.contextmanager
def serving(folder: Path, **options: Any) -> Iterator[Server]:
    with Server(folder, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
