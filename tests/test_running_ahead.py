"""Workers run ahead of the loop, also across an epoch's end, and the loader counts only its waits for them."""

import dataclasses
import gc
import itertools
import os
import time
from pathlib import Path

import pytest
import torch

import streamvid as sv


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
