"""Frame memory is used again, and never while anything can still read it."""

import multiprocessing

import numpy as np
import pytest
import torch

import streamvid as sv


def make(data, workers, **options):
    return sv.Loader(data, sv.Clip(2), workers=workers, device="cpu", **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("every", [1, 3])
def test_a_view_that_is_kept_is_never_overwritten(data, workers, every):
    expected = [batch["rgb"][0, 1].clone() for batch in make(data, 0)] * 2
    with make(data, workers) as loader:
        batches = (batch for _ in range(2) for batch in loader)
        kept = {step: batch["rgb"][0, 1].numpy() for step, batch in enumerate(batches) if step % every == 0}
    assert all(np.array_equal(view, expected[step]) for step, view in kept.items())


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_that_are_let_go_share_a_few_blocks(data, workers):
    with make(data, workers) as loader:
        assert len({batch["rgb"].data_ptr() for _ in range(2) for batch in loader}) <= 5


def test_a_forked_child_keeps_a_batch_that_its_parent_let_go(data):
    def compare_later(frames, copy, go):
        go.wait(60)
        raise SystemExit(0 if np.array_equal(frames, copy) else 1)

    fork = multiprocessing.get_context("fork")
    with make(data, 1) as loader:
        batches, go = iter(loader), fork.Event()
        frames = next(batches)["rgb"].numpy()
        child = fork.Process(target=compare_later, args=(frames, frames.copy(), go))
        child.start()
        del frames
        for _ in batches:
            pass
        go.set()
        child.join()
    assert child.exitcode == 0


def test_blocks_grow_with_the_videos(data):
    expected = [batch["rgb"].clone() for batch in sv.Loader(data, sv.EveryFrame(), workers=0, device="cpu")]
    with sv.Loader(data, sv.EveryFrame(), workers=1, device="cpu") as loader:
        assert all(torch.equal(batch["rgb"], frames) for batch, frames in zip(loader, expected, strict=True))
        assert len(loader._feed.workers._inbox._memories) <= 6 < len({frames.shape for frames in expected})


def test_a_loader_runs_inside_the_worker_of_a_users_dataloader(data):
    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (batch["rgb"] for batch in make(data, None))

    theirs = torch.utils.data.DataLoader(Wrapped(), batch_size=None, num_workers=1, multiprocessing_context="fork")
    torch.testing.assert_close(list(theirs), [batch["rgb"] for batch in make(data, 0)])


def test_batches_of_more_shapes_than_there_are_blocks(data):
    def epochs(workers):
        options = {"outputs": {"sum": lambda clips, ctx: clips.sum(1)}, "batch_size": 4, "shuffle": True}
        with sv.Loader(data, sv.EveryFrame(), workers=workers, device="cpu", **options) as loader:
            return [batch["sum"] for _ in range(8) for batch in loader]

    torch.testing.assert_close(epochs(2), epochs(0))
