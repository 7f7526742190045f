"""The processes that run a decoder."""

import contextlib
import functools
import gc
import itertools
import math
import multiprocessing
import os
import pickle
import signal
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from streamvid.errors import InputError
from streamvid.loading.blocks import REQUESTS_PER_WORKER, Blocks, Inbox
from streamvid.loading.carrier import Carrier, pin
from streamvid.loading.decoder import FETCHED_AHEAD, Decoder
from streamvid.loading.items import Group, Item
from streamvid.loading.shared import note_small_shm
from streamvid.machine import usable_cores
from streamvid.video import render

_MAX_WORKERS = 16

Request = tuple[list[Item], Sequence[Item]]  # What to decode, and what the same worker will be asked for next.


def default_workers() -> int:
    """This process's share of the cores that it may use."""
    if multiprocessing.current_process().daemon:  # Such a process may not have children.
        return 0
    return min(max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1), _MAX_WORKERS)


def _default_start_method() -> str:
    """Fork on Linux, unless the program chose another than Python's default, which making any lock also sets."""
    chosen, default = multiprocessing.get_start_method(allow_none=True), multiprocessing.get_all_start_methods()[0]
    if chosen not in (None, default):
        return chosen
    return "fork" if sys.platform == "linux" else default


def _with_hints(pieces: Iterable[list[Item]], workers: int) -> Iterator[Request]:
    """Tell each request what its worker gets next. A DataLoader deals requests to its workers in turn."""
    source, window, samples = iter(pieces), deque[list[Item]](), 0
    while True:
        while (samples < (FETCHED_AHEAD + len(window[0]) if window else 1) * workers) and (more := next(source, None)):
            window.append(more)
            samples += len(more)
        if not window:
            return
        upcoming = [item for later in list(window)[workers::workers] for item in later]
        samples -= len(window[0])
        yield window.popleft(), upcoming


class _Answers(torch.utils.data.Dataset[list[Group]]):
    """A decoder in the form that a DataLoader takes."""

    def __init__(self, decoder: Decoder, blocks: Blocks) -> None:
        self._decoder, self._blocks = decoder, blocks

    def __getitem__(self, request: Request) -> list[Group]:
        return self._decoder(*request)

    def start_worker(self, _: int) -> None:
        # Garbage of the parent's may hold CUDA memory, and freeing that after a fork aborts the process.
        gc.freeze()
        gc.enable()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the program's to answer, and it may go on.
        self._decoder.blocks = self._blocks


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


@contextlib.contextmanager
def _without_the_script(decoder: Decoder) -> Iterator[None]:
    """A spawned process runs the program's script again. A worker needs that only for classes that it defines."""
    try:
        needs_it = b"__main__" in pickle.dumps(decoder)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"The sampler or a crop cannot be sent to a spawned worker ({error}). "
            "Define its class at the top of a module, or pass workers=0."
        ) from None
    script = sys.modules["__main__"]
    sys.modules["__main__"] = script if needs_it else types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


class Workers:
    """Decodes lists of items in order, in `count` processes or, with 0, in this one.

    For CUDA, the pixels of processes come on the device, and this one's are pinned.
    """

    def __init__(
        self,
        decoder: Decoder,
        count: int,
        *,
        device: torch.device,
        start_method: str | None,
        max_bytes: int,
        request_bytes: int = 0,
    ) -> None:
        self._decoder, self._count, self._start_method, self._max_bytes = decoder, count, start_method, max_bytes
        self._request_bytes = request_bytes
        self._gpu = device if device.type == "cuda" else None
        self._carrier = self._gpu and Carrier(self._gpu, count)
        self._requests = _Requests()
        self._pool: Any = None
        self._replies: Iterator[Any] = iter(())  # With no processes, the requests.
        self._inbox = self._new_inbox()

    def _new_inbox(self) -> Inbox:
        return Inbox() if self._gpu is None else Inbox(functools.partial(pin, device=self._gpu))

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        """Pinning and NVDEC use the thread's current context, and would open one on GPU 0."""
        if self._gpu is None:
            yield
            return
        with torch.cuda.device(self._gpu):
            torch.cuda.current_stream().query()  # A new thread has no context until its first call.
            yield

    def answer(self, items: list[Item], upcoming: Sequence[Item] = ()) -> list[Group]:
        """Decode in this process."""
        with self._on_device():
            groups = self._decoder(items, upcoming)
            return groups if self._gpu is None else [group.pin_memory() for group in groups]

    def _new_pool(self, start_method: str) -> Any:
        self._decoder.close()  # Its threads would not survive a fork.
        render.load_kernels()  # Once here, rather than once in each worker.
        note_small_shm()
        max_bytes = math.inf if self._carrier else self._max_bytes // self._count  # A carrier has a limit of its own.
        answers = _Answers(self._decoder, Blocks(id(self._inbox), max_bytes, self._request_bytes))
        return torch.utils.data.DataLoader(
            answers,
            batch_size=None,
            sampler=self._requests,
            num_workers=self._count,
            collate_fn=list,
            worker_init_fn=answers.start_worker,
            multiprocessing_context=start_method,
            generator=torch.Generator(),  # Or it would draw from the global one.
            prefetch_factor=REQUESTS_PER_WORKER,
            persistent_workers=True,
        )

    def start(self, epochs: Iterable[Iterable[list[Item]]], *, look_ahead: bool) -> None:
        """Drop what is under way, and work through these. Processes run ahead of `take`, also into the next epoch."""
        if self._count:  # Hints run on into the next epoch, so that it does not start with a round trip.
            epochs = [itertools.chain.from_iterable(epochs)]
        requests: Iterator[Request] = ((items, ()) for epoch in epochs for items in epoch)
        if look_ahead:
            hinted = map(functools.partial(_with_hints, workers=max(self._count, 1)), epochs)
            requests = itertools.chain.from_iterable(hinted)
        if not self._count:
            self._replies = requests
            return
        with _no_collections(), contextlib.ExitStack() as starting:
            if self._pool is None:
                if (method := self._start_method or _default_start_method()) != "fork":
                    starting.enter_context(_without_the_script(self._decoder))
                self._pool = self._new_pool(method)
            self._requests.pending = requests
            self._replies = iter(self._pool)

    def take(self) -> list[Group]:
        """The groups of the next list."""
        reply = next(self._replies)
        if not self._count:
            return self.answer(*reply)
        return self._carrier.carry(reply) if self._carrier else reply

    def close(self) -> None:
        self._decoder.close()
        if self._carrier:
            self._carrier.close()
        pool, self._pool, self._replies, self._requests.pending = self._pool, None, iter(()), ()
        # A traceback may hold the iterator for a long time, so its destructor is not waited for.
        if pool is not None and pool._iterator is not None:
            pool._iterator._shutdown_workers()
        self._inbox = self._new_inbox()
