import json
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from streamvid import transforms as T
from streamvid.data.weights import Draws
from tests.support import videos


def loader(data, sampler=None, **options):
    return sv.Loader(data, sampler or sv.Clip(2), **{"batch_size": 4, "workers": 0, "device": "cpu"} | options)


def clips_of(batches):
    return [
        (int(i), rgb)
        for batch in batches
        for i, rgb, ok in zip(batch.indices, batch["rgb"], batch.valid, strict=True)
        if ok
    ]


def test_select_takes_indices_masks_and_slices(data):
    paths = [data.describe(n)["source"] for n in range(len(data))]
    assert [s for batch in loader(data.select([5, 0, 5, -1])) for s in batch.sources] == [
        paths[n] for n in (5, 0, 5, -1)
    ]
    berries = data.select(torch.from_numpy(data.column("class") == 1))
    assert list(berries.column("path")) == [path for path in paths if path.startswith("Berry")]
    assert list(data.select(slice(2, 9, 3)).column("path")) == paths[2:9:3]
    assert len(data) == 24


def test_columns_are_right_for_packed_and_plain_videos(data, clips):
    for rows in data, sv.Dataset(clips):
        counts = np.array([len(videos.decode_all(clips / path)) for path in rows.column("path")])
        assert (rows.column("frames") == counts).all()
        assert np.allclose(rows.column("seconds"), counts / 25)
        assert set(rows.column("height")) == {48} and set(rows.column("width")) == {64}


def test_a_video_that_occurs_twice_gets_different_draws(data):
    for twice in data.select([3] * 6), data.select([3]).weighted([1], size=6), sv.mix([data.select([3])] * 6):
        batch = next(iter(loader(twice, batch_size=6, shuffle=True, transforms=[T.RandomCrop(20)])))
        assert len({rgb.numpy().tobytes() for rgb in batch["rgb"]}) == 6


def test_balanced_weights_give_each_class_the_same_share(data):
    uneven = data.select(
        np.concatenate([np.flatnonzero(data.labels["class"] == c)[:n] for c, n in enumerate((8, 3, 1))])
    )
    batches = loader(uneven.weighted("balanced", size=30), shuffle=True)
    for _ in range(2):
        assert Counter(int(label) for batch in batches for label in batch.labels["class"]) == {0: 10, 1: 10, 2: 10}


@given(st.lists(st.sampled_from([0, 0.1, 1, 1, 2.5, 40]), min_size=24, max_size=24).filter(any), st.integers(1, 200))
def test_a_row_comes_as_often_as_its_weight_says(data, weights, size):
    expected, draws = np.array(weights) / sum(weights) * size, Draws(data.weighted(weights, size).rows, 0, True)
    counts = []
    for epoch in range(60):
        rows, keys = draws.of(epoch, list(range(size)))
        counts.append(np.bincount(rows, minlength=24))
        assert len(set(keys)) == size and (np.abs(counts[-1] - expected) < 1).all()
    assert np.abs(np.mean(counts, 0) - expected).max() < 0.3


def test_mix_merges_classes_by_name_and_keeps_its_shares(data, tmp_path):
    for name in "berry", "date":
        videos.write_numbered(tmp_path / name / "a.mp4", 5)
    other = sv.Dataset(tmp_path)
    both = sv.mix([data, other], shares=[0.8, 0.2], size=40)
    assert both.classes == ["apple", "Berry", "cherry", "date"] and len(sv.mix([data, other])) == 26
    seen = [
        (s, int(c))
        for batch in loader(both, shuffle=True)
        for s, c in zip(batch.sources, batch.labels["class"], strict=True)
    ]
    assert all(source.split("/")[0].lower() == both.classes[label].lower() for source, label in seen)
    assert (len(seen), sum(source.endswith("/a.mp4") for source, _ in seen)) == (40, 8)


def test_windows_share_their_videos_weight(data):
    short, long = np.argsort(data.column("frames"))[[0, -1]]
    windows = sv.mix([data.select([short]), data.select([long])], shares=[1, 1], size=40).windows(10)
    assert set(Counter(source for batch in loader(windows) for source in batch.sources).values()) == {20}


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_shaped_dataset_resumes_exactly_on_any_workers_and_ranks(data, shuffle):
    shaped = sv.mix([data.select([1, 2]).windows(8, 5), data.weighted("balanced").select([9, 20])], [3, 1], size=21)
    options = {"shuffle": shuffle, "transforms": [T.RandomCrop(32)], "sampler": sv.Clip(3)}
    whole = loader(shaped, **options)
    states, expected = [], []
    for batch in whole:
        expected += clips_of([batch])
        states.append((json.dumps(whole.state_dict()), len(expected)))

    def same(found, wanted):
        return [(i, rgb.numpy().tobytes()) for i, rgb in found] == [(i, rgb.numpy().tobytes()) for i, rgb in wanted]

    for state, done in states[:-1]:
        resumed = loader(pickle.loads(pickle.dumps(shaped)), batch_size=3, workers=2 * (done == 8), **options)
        resumed.load_state_dict(json.loads(state))
        assert same(clips_of(resumed), expected[done:])
    ranks = [list(loader(shaped, batch_size=2, rank=rank, world_size=2, **options)) for rank in range(2)]
    assert same(clips_of(batch for step in zip(*ranks, strict=True) for batch in step), expected)


def test_a_state_knows_its_rows_and_weights(data):
    ones = np.ones(24)
    others = [
        data,
        data.select(np.arange(24)[::-1]),
        data.weighted(ones + np.arange(24)),
        data.weighted(ones, size=25),
        data.weighted(ones, size=26),
        data.select([0]).windows(4, 2).select([0, 1]),
        data.select([0]).windows(4, 3).select([0, 1]),
    ]
    for n, made_for in enumerate(others):
        for other in others[:n]:
            with pytest.raises(sv.StateError, match="other data"):
                loader(other).load_state_dict(loader(made_for).state_dict())


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda d: d.select([24]), "no row 24 among 24"),
        (lambda d: d[-25], "out of range"),
        (lambda d: d.select([True, False]), "2 flags"),
        (lambda d: d.select(np.zeros(24, bool)), "no rows"),
        (lambda d: d.select([0.5]), "list of indices"),
        (lambda d: d.weighted([1] * 23 + [-2]), "negative.*row 23 has -2"),
        (lambda d: d.weighted([np.nan] * 24), "missing"),
        (lambda d: d.weighted([0] * 24), "all zero"),
        (lambda d: d.weighted([0] * 23 + [1]).select([0]), "all zero"),
        (lambda d: d.weighted([1, 2]), "one number for each row"),
        (lambda d: d.weighted("even"), "balanced"),
        (lambda d: d.windows(2.5), "whole number"),
        (lambda d: d.windows(1, hop=1e-9, unit="seconds"), "limit"),
        (lambda d: d.column("second"), "Is it 'seconds'"),
        (lambda d: sv.mix([d, d], shares=[1]), "each dataset"),
        (lambda d: sv.mix([d, "shards"]), "sv.Dataset"),
        (lambda d: sv.Dataset({"a": 0.2, "b": 0.8}), "sv.mix"),
        (lambda d: d[0].read([99]), "Frame 99 is out of range"),
        (lambda d: next(iter(loader(d))).fields["caption"], "no field 'caption'"),
    ],
)
def test_a_mistake_names_its_cause(data, mistake, cause):
    with pytest.raises(sv.InputError, match=cause):
        mistake(data)


@pytest.mark.parametrize("name", ["open-gop.mp4", "variable-rate.mp4", "vp9.webm"])
def test_a_video_reads_the_frames_of_a_sequential_decode(tmp_path, dataset_of, name):
    path = videos.write_numbered(tmp_path / name, **{"count": 40} | videos.KINDS[name])
    expected = torch.from_numpy(videos.decode_all(path))
    for video in sv.Video(path), pickle.loads(pickle.dumps(dataset_of(path)[0])):
        assert (len(video), video.height, video.width) == (40, *expected.shape[2:])
        assert torch.equal(video.read([33, 2, 33, -1]), expected[[33, 2, 33, -1]])
        assert torch.equal(video[5], expected[5]) and torch.equal(video[3:30:7], expected[3:30:7])
        assert [videos.read_number(frame) for frame in video.read(range(8, 12), size=96)] == [8, 9, 10, 11]
        assert video.read([]).shape == (0, 3, *expected.shape[2:])
    window = dataset_of(path).windows(10)[2]
    assert (len(window), window.first_frame) == (10, 20) and torch.equal(window.read(), expected[20:30])


def test_a_video_opens_from_its_bytes(tmp_path):
    path = videos.write_numbered(tmp_path / "a.mp4", 5)
    video = pickle.loads(pickle.dumps(sv.Video(path.read_bytes())))
    assert np.array_equal(video.read(), videos.decode_all(path)) and not video.fields and not video.labels
    with pytest.raises(sv.VideoError, match="The given bytes"):
        sv.Video(b"no video")
