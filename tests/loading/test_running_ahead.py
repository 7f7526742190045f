"""Workers run ahead of the loop, also across an epoch's end, and the loader counts only its waits for them."""

import dataclasses
import gc
import itertools
import multiprocessing
import os
import signal
import time
from pathlib import Path

import pytest
import torch

import streamvid as sv
from tests.support.server import serving


@dataclasses.dataclass(frozen=True)
class Noting(sv.Clip):
    """Adds a byte to a file for each sample that any process decodes."""

    log: Path | None = None

    def choose(self, *args):
        if torch.utils.data.get_worker_info():
            gc.collect(1)
            with self.log.open("ab") as file:
                file.write(b".")
        return super().choose(*args)


def make(data, sampler=None, **options):
    defaults = {"batch_size": 4, "shuffle": True, "workers": 2, "device": "cpu"}
    return sv.Loader(data, sampler or sv.Clip(2), **defaults | options)


def pixels(batches):
    return torch.cat([batch["rgb"] for batch in batches])


@pytest.mark.parametrize("counted", [False, True], ids=["to the end", "by its length"])
def test_the_next_epoch_is_decoded_before_it_is_asked_for_and_only_once(data, tmp_path, counted):
    log = tmp_path / "log"
    with make(data, Noting(2, log=log)) as loader:
        for epoch in 1, 2:
            assert len(pixels(itertools.islice(loader, len(loader)) if counted else loader)) == 24
            while log.stat().st_size < 24 * epoch + 16:  # Two batches for each worker.
                time.sleep(0.01)
    assert log.stat().st_size == 2 * 24 + 16


def test_what_was_decoded_ahead_is_dropped_for_another_epoch_or_a_state(data):
    with make(data, batch_size=5) as loader, make(data, batch_size=5, workers=0) as plain:
        inside = loader.state_dict() | {"epoch": 4, "position": 7}
        moves = [None, None, ("set_epoch", 2), ("set_epoch", 2), ("set_epoch", 3), ("load_state_dict", inside)]
        for move in [*moves, None, ("close",), None]:
            for one in (loader, plain) if move else ():
                getattr(one, move[0])(*move[1:])
            expected = make(data, workers=0)
            expected.load_state_dict(loader.state_dict())
            expected = pixels(expected)
            assert torch.equal(pixels(loader), expected) and torch.equal(pixels(plain), expected)


def test_a_worker_frees_none_of_its_parents_garbage(data, tmp_path):
    class Garbage:
        def __del__(self):
            (tmp_path / f"freed-by-{os.getpid()}").touch()

    gc.collect()
    gc.disable()
    try:
        cycle = [Garbage()]
        cycle.append(cycle)
        del cycle
        with make(data, Noting(2, log=tmp_path / "log"), start_method="fork") as loader:
            list(loader)
        assert not gc.isenabled()
    finally:
        gc.enable()
    gc.collect()
    assert [path.name for path in tmp_path.glob("freed-*")] == [f"freed-by-{os.getpid()}"]


def test_waiting_counts_decoding_and_not_transforms(data, monkeypatch):
    clock = [0.0]

    class Slow(sv.Clip):
        def choose(self, *args):
            clock[0] += 1
            return super().choose(*args)

    def slower(clips, ctx):
        clock[0] += 1000
        return clips

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    loader = make(data, Slow(2), transforms=[slower], workers=0)
    list(loader)
    assert (loader.wait_seconds, clock[0]) == (24, 6024)


def test_workers_outlast_a_ctrl_c_that_the_program_survives(data):
    with make(data) as loader, make(data, workers=0) as plain:
        list(loader), list(plain)
        for worker in multiprocessing.active_children():
            os.kill(worker.pid, signal.SIGINT)
        assert torch.equal(pixels(loader), pixels(plain))


def test_an_outage_between_epochs_is_forgotten(shards, data):
    with serving(shards, delay_seconds=0.2) as server, make(data, workers=0) as plain:
        remote = sv.Dataset(server.url + "/<000..003>.tar", storage=sv.Storage(retries=0))
        with make(remote, workers=1, batch_size=24) as loader:
            refused = []
            for _ in range(10):  # Later epochs are asked for when a batch is taken, perhaps before the outage starts.
                list(plain)
                next(batches := iter(loader))
                server.fault, deadline = lambda: refused.append(1) or "503", time.monotonic() + 2
                while not refused and time.monotonic() < deadline:
                    time.sleep(0.01)
                server.fault = str
                assert not list(batches)
                if refused:
                    break
            assert refused
            for _ in range(3):
                assert torch.equal(pixels(loader), pixels(plain))
