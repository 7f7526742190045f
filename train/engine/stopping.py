"""Turning SIGTERM and Ctrl-C into a request to stop between steps."""

import signal
from typing import Any, Self


class StopRequest:
    """Inside the block, the first signal only sets `signal`. A second Ctrl-C interrupts as usual."""

    def __init__(self) -> None:
        self.signal: int | None = None

    def _note(self, number: int, _: Any) -> None:
        self.signal = number
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # The same signal usually reaches the loader's workers, and torch would raise mid-step as they end.
        if hasattr(signal, "SIGCHLD"):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def __enter__(self) -> Self:
        self._before = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
