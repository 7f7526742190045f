import json

import numpy as np
import pytest
import torch

import streamvid as sv
from streamvid import transforms as T
from tests.support import videos


def jitter(clips, ctx):
    return clips + ctx.uniform(0, 9, (1, 1, 1, 1)).byte()


def make(data, **options):
    defaults = {"batch_size": 5, "size": 40, "shuffle": True, "seed": 3, "workers": 0, "device": "cpu"}
    return sv.Loader(data, sv.Clip(3), transforms=[T.CornerCrop(24), T.RandomFlip(), jitter], **defaults | options)


def contents(batches):
    """Each valid sample's source, frames and pixels."""
    return [
        (b.sources[row], b.frame_indices[row].tolist(), b["rgb"][row].numpy().tobytes())
        for b in batches
        for row in b.valid.nonzero()[:, 0]
    ]


def test_a_batch_holds_the_frames_and_labels_that_it_names(data, clips):
    for batch in sv.Loader(data, sv.Segments(4), batch_size=7, shuffle=True, device="cpu"):
        assert batch["rgb"].dtype == torch.uint8 and batch.valid.all()
        torch.testing.assert_close(batch.timestamps, batch.frame_indices.double() / 25)
        for row, source in enumerate(batch.sources):
            assert np.array_equal(batch["rgb"][row], videos.decode_all(clips / source)[batch.frame_indices[row]])
            assert data.classes[batch.labels["class"][row]] == source.split("/")[0]


@pytest.mark.parametrize(
    "options", [{"workers": 1}, {"workers": 4}, {"workers": 2, "prefetch_bytes": 1}, {"batch_size": 24, "workers": 3}]
)
def test_workers_change_neither_length_nor_pixels(data, options):
    with make(data, **options) as loader:
        batches = list(loader)
        assert len(batches) == len(loader) and contents(batches) == contents(make(data))


def test_drop_last_shortens_the_length_too(data):
    assert [len(batch) for batch in make(data, drop_last=True)] == [5] * len(make(data, drop_last=True)) == [5] * 4


@pytest.mark.parametrize("workers", [0, 2])
def test_each_epoch_has_a_new_order_and_set_epoch_repeats_one(data, workers):
    with make(data, workers=workers) as loader:
        first, second = contents(loader), contents(loader)
        assert [sample[0] for sample in first] != [sample[0] for sample in second]
        loader.set_epoch(0)
        assert contents(loader) == first


def test_leaving_a_loop_early_moves_on_to_a_whole_new_epoch(data):
    loader, unbroken = make(data), make(data)
    next(iter(loader))
    unbroken.set_epoch(1)
    assert contents(loader) == contents(unbroken)


@pytest.mark.parametrize(("before", "after"), [(2, 0), (0, 3)])
def test_resume_at_every_step_gives_the_same_pixels(data, before, after):
    states, seen = [], []
    with make(data, workers=before) as loader:
        for _ in range(2):
            states.append((len(seen), json.dumps(loader.state_dict())))
            for batch in loader:
                seen += contents([batch])
                states.append((len(seen), json.dumps(loader.state_dict())))
    for done, state in states:
        with make(data, workers=after, batch_size=4) as resumed:
            resumed.load_state_dict(json.loads(state))
            rest = []
            for epoch in range(resumed.epoch, 2):
                resumed.set_epoch(epoch)
                rest += contents(resumed)
            assert rest == seen[done:]


@pytest.mark.parametrize("world_size", [2, 5, 30])
def test_ranks_take_equal_steps_and_share_the_samples_exactly(data, world_size):
    per_rank = [list(make(data, batch_size=2, rank=rank, world_size=world_size)) for rank in range(world_size)]
    assert contents(batch for step in zip(*per_rank, strict=True) for batch in step) == contents(make(data))


def test_shards_of_ten_ten_and_three_in_class_order_give_mixed_batches_and_equal_steps(clips, tmp_path):
    paths = sorted(clips.glob("*/*"))
    for number in range(3):
        with sv.ShardWriter(tmp_path / "abc"[number], classes="012") as writer:
            for path in paths[10 * number : min(10 * number + 10, 23)]:
                writer.write(path, label=number)
    data = sv.Dataset([tmp_path / name for name in "abc"])
    first, second = (list(make(data, rank=rank, world_size=2)) for rank in range(2))
    assert len(first) == len(second) == 3 and len(contents(first + second)) == 23
    assert all(len(batch.labels["class"].unique()) > 1 for batch in first[:2] + second[:2])


def test_a_state_from_other_data_says_what_differs(data):
    state = make(data).state_dict()
    with pytest.raises(sv.StateError, match="split was None and is 'test'; videos was 24 and is 6"):
        make(data.subset("test")).load_state_dict(state)
    with pytest.raises(sv.StateError, match="seed was 3 and is 4"):
        make(data, seed=4).load_state_dict(state)
    with pytest.raises(sv.StateError, match=r"version 2.*Upgrade"):
        make(data).load_state_dict(state | {"version": 2})
    with pytest.raises(sv.StateError, match="not a loader state"):
        make(data).load_state_dict({})


def test_loading_leaves_the_global_generators_alone(data):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    with make(data, workers=1) as loader:
        list(loader)
    assert torch.equal(before[0], torch.get_rng_state()) and np.array_equal(before[1], np.random.get_state()[1])


@pytest.mark.parametrize(("options", "cause"), [
    ({"batch_size": 0}, "batch_size"), ({"size": 0}, "size"), ({"device": "gpu"}, "not a device"),
    ({"on_error": "skip"}, "on_error"), ({"rank": 2, "world_size": 2}, "rank"),
    ({"batch_size": 99, "drop_last": True}, "no batch"),
])  # fmt: skip
def test_wrong_options_are_named(data, options, cause):
    with pytest.raises(ValueError, match=cause):
        make(data, **options)


def test_an_unknown_split_lists_the_known_ones(shards):
    with pytest.raises(sv.ShardError, match=r"'dev'.*test \(6\), train \(15\), val \(3\)"):
        sv.Dataset(shards, "dev")
