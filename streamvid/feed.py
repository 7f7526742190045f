"""The choice of device, and the workers that feed it."""

import functools
import os
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from multiprocessing import current_process, get_start_method
from typing import Any

import torch

from streamvid.blocks import Inbox
from streamvid.errors import InputError
from streamvid.machine import usable_cores
from streamvid.messages import Reply, Request
from streamvid.video import render
from streamvid.worker import FETCHED_AHEAD, Decoder

REQUESTS_PER_WORKER = 2
_MOST_WORKERS = 16


def resolve_device(device: str | torch.device) -> torch.device:
    """A usable device with its index. "auto" is the accelerator if there is one, and otherwise the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True) if str(device) != "cpu" else None
    try:
        chosen = (accelerator or torch.device("cpu")) if device == "auto" else torch.device(device)
    except RuntimeError:
        raise InputError(f"{device!r} is not a device. Use auto, cpu, cuda or cuda:N.") from None
    if chosen.type in ("cpu", "meta"):
        return chosen
    if (
        accelerator is None
        or accelerator.type != chosen.type
        or (chosen.index or 0) >= torch.accelerator.device_count()
    ):
        raise InputError(f"The device {chosen} is not available here. Use auto or cpu.")
    return torch.device(chosen.type, torch.accelerator.current_device_index() if chosen.index is None else chosen.index)


def default_workers() -> int:
    """This process's share of the cores that it may use."""
    if current_process().daemon:  # Such a process may not have children.
        return 0
    return min(max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1), _MOST_WORKERS)


def _default_start_method() -> str | None:
    """Fork on Linux, unless the program chose otherwise. Other methods import torch and the script in each worker."""
    return get_start_method(allow_none=True) or ("fork" if sys.platform == "linux" else None)


def _with_hints(requests: Iterable[Request], workers: int) -> Iterator[Request]:
    """Tell each request what its worker gets next. A DataLoader deals requests to its workers in turn."""
    source, window, samples = iter(requests), deque[Request](), 0
    while True:
        while (samples < (FETCHED_AHEAD + len(window[0].wanted) if window else 1) * workers) and (
            more := next(source, None)
        ):
            window.append(more)
            samples += len(more.wanted)
        if not window:
            return
        upcoming = tuple(wanted for later in list(window)[workers::workers] for wanted in later.wanted)
        samples -= len(window[0].wanted)
        yield window.popleft()._replace(upcoming=upcoming)


def _unchanged(reply: Any) -> Any:
    return reply


class _Requests:
    """The DataLoader's sampler, refilled for each epoch."""

    pending: Iterable[Request] = ()

    def __iter__(self) -> Iterator[Request]:
        return iter(self.pending)


class Workers:
    """Answers requests in order, in `count` processes or, with 0, in this one."""

    def __init__(self, decoder: Decoder, count: int, *, pin: bool, start_method: str | None) -> None:
        self._decoder, self._count, self._pin, self._start_method = decoder, count, pin, start_method
        self._requests = _Requests()
        self._pool: Any = None
        self._inbox = Inbox()

    def answer(self, request: Request) -> Reply:
        """Decode in this process."""
        reply = self._decoder[request]
        return reply.pin_memory() if self._pin else reply

    def replies(self, requests: Iterable[Request], *, look_ahead: bool) -> Generator[Reply, None, None]:
        """Processes live on for the next epoch if this runs to its end, and stop if it is closed early."""
        if look_ahead:
            requests = _with_hints(requests, max(self._count, 1))
        if not self._count:
            yield from map(self.answer, requests)
            return
        if self._pool is None:
            self._decoder.close()  # Its threads would not survive a fork.
            render.load_kernels()  # Once here, rather than once in each worker.
            self._pool = torch.utils.data.DataLoader(
                self._decoder,
                batch_size=None,
                sampler=self._requests,
                num_workers=self._count,
                collate_fn=_unchanged,
                worker_init_fn=functools.partial(Decoder.start_worker, id(self._inbox)),
                pin_memory=self._pin,
                multiprocessing_context=self._start_method or _default_start_method(),
                generator=torch.Generator(),  # Or it would draw from the global one.
                prefetch_factor=REQUESTS_PER_WORKER,
                persistent_workers=True,
            )
        self._requests.pending = requests
        try:
            yield from self._pool
        except BaseException:
            self.close()
            raise
        finally:
            self._requests.pending = ()

    def close(self) -> None:
        self._decoder.close()
        pool, self._pool = self._pool, None
        # A traceback may hold the iterator for a long time, so its destructor is not waited for.
        if pool is not None and pool._iterator is not None:
            pool._iterator._shutdown_workers()
        self._inbox = Inbox()
