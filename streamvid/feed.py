"""The choice of device, and the workers that feed it."""

import contextlib
import functools
import gc
import itertools
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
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
    """The DataLoader's sampler, which can be refilled."""

    pending: Iterable[Request] = ()

    def __iter__(self) -> Iterator[Request]:
        return iter(self.pending)


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """So that a forked worker collects nothing before it has frozen what it inherited."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Workers:
    """Answers requests in order, in `count` processes or, with 0, in this one. For CUDA, replies are pinned."""

    def __init__(self, decoder: Decoder, count: int, *, device: torch.device, start_method: str | None) -> None:
        self._decoder, self._count, self._start_method = decoder, count, start_method
        self._gpu = device.index if device.type == "cuda" else None
        self._requests = _Requests()
        self._pool: Any = None
        self._replies: Iterator[Any] = iter(())  # With no processes, the requests.
        self._inbox = Inbox()

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        """Pinning and NVDEC use the thread's current context, and would open one on GPU 0."""
        if self._gpu is None:
            yield
            return
        with torch.cuda.device(self._gpu):
            torch.cuda.current_stream().query()  # A new thread has no context until its first call.
            yield

    def answer(self, request: Request) -> Reply:
        """Decode in this process."""
        with self._on_device():
            reply = self._decoder[request]
            return reply if self._gpu is None else reply.pin_memory()

    def start(self, epochs: Iterable[Iterable[Request]], *, look_ahead: bool) -> None:
        """Drop what is under way, and work through these. Processes run ahead of `take`, also into the next epoch."""
        if look_ahead:
            epochs = map(functools.partial(_with_hints, workers=max(self._count, 1)), epochs)
        requests = itertools.chain.from_iterable(epochs)
        if not self._count:
            self._replies = requests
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
                pin_memory=self._gpu is not None,
                multiprocessing_context=self._start_method or _default_start_method(),
                generator=torch.Generator(),  # Or it would draw from the global one.
                prefetch_factor=REQUESTS_PER_WORKER,
                persistent_workers=True,
            )
        self._requests.pending = requests
        with self._on_device(), _no_collections():
            self._replies = iter(self._pool)

    def take(self) -> Reply:
        """The reply to the next request."""
        return next(self._replies) if self._count else self.answer(next(self._replies))

    def close(self) -> None:
        self._decoder.close()
        pool, self._pool, self._replies, self._requests.pending = self._pool, None, iter(()), ()
        # A traceback may hold the iterator for a long time, so its destructor is not waited for.
        if pool is not None and pool._iterator is not None:
            pool._iterator._shutdown_workers()
        self._inbox = Inbox()
