"""Shards that a command writes out, as with webdataset's `pipe:`."""

import contextlib
import os
import select
import subprocess
from collections.abc import Iterator
from typing import Any

from streamvid.storage.names import Command
from streamvid.storage.remote import Facts, Read, Remote
from streamvid.storage.retrying import Fault, Refusal


def _start(command: Command) -> Any:
    from webdataset import utils  # Only here, since webdataset imports torch.
    from webdataset.gopen import Pipe, gopen

    if getattr(utils, "enforce_security", False):
        raise Refusal("is a command, and webdataset's secure mode forbids those")
    if not command.startswith("pipe:"):
        return gopen(command, "rb", bufsize=0)
    # A command's own complaints repeat its arguments, tokens and all.
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return Pipe(command.removeprefix("pipe:"), mode="rb", shell=True, bufsize=0, **quiet)


class Piped(Remote):
    """A command is not run again when it fails, since nothing tells a passing fault from a wrong command."""

    url: Command

    def _facts(self) -> Facts:
        return Facts(None, "", b"", ranges=False)

    def _fault(self, error: Exception) -> Fault:
        return Refusal(f"cannot be read: its command cannot be run ({type(error).__name__})")

    @contextlib.contextmanager
    def _stream(self) -> Iterator[Read]:
        pipe = _start(self.url)
        silence = f"cannot be read: its command gave nothing for {self.timeout_seconds:g} s. Raise timeout_seconds"

        def read(size: int) -> bytes:
            if os.name == "posix":
                (waiting := select.poll()).register(pipe.stream, select.POLLIN)
                if not waiting.poll(self.timeout_seconds * 1000):
                    raise Refusal(silence)
            if data := pipe.stream.read(size):
                return data
            try:
                status = pipe.proc.wait(self.timeout_seconds)
            except subprocess.TimeoutExpired:
                raise Refusal(silence) from None
            if status:
                raise Refusal(f"cannot be read: its command ended with status {status}. Run it by hand to see why")
            return b""

        try:
            yield read
        finally:
            pipe.stream.close()  # This ends the programs that the shell started, when they next write.
            pipe.proc.kill()
            pipe.proc.wait()
