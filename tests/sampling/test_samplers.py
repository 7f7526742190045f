import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv

counts = st.integers(1, 8)
samplers = st.builds(sv.Clip, counts, counts) | st.builds(sv.Segments, counts) | st.builds(sv.Bursts, counts, counts)


def choose(sampler, frames, seed=None):
    return (
        sampler.choose(np.arange(frames) / 25, None if seed is None else np.random.default_rng(seed)).held()[1].tolist()
    )


def test_without_shuffling_frames_are_centred():
    assert choose(sv.Clip(4, 2), 21) == [7, 9, 11, 13]
    assert choose(sv.Segments(3), 33) == [5, 16, 27]
    assert choose(sv.Bursts(2, 3), 22) == [4, 5, 6, 15, 16, 17]
    assert (choose(sv.Clip(2, at=0), 9), choose(sv.Clip(2, at=1), 9)) == ([0, 1], [7, 8])


def test_short_videos_repeat_frames():
    assert choose(sv.Clip(5), 3, seed=1) == [0, 1, 2, 2, 2]
    assert choose(sv.Segments(4), 2, seed=1) == [0, 0, 1, 1]
    assert choose(sv.Bursts(3, 3), 5, seed=1) == [0, 1, 2, 1, 2, 3, 2, 3, 4]
    assert choose(sv.EveryFrame(at_least=3), 2) == [0, 1, 1]


def test_random_clips_reach_both_ends():
    assert {choose(sv.Clip(4), 9, seed)[0] for seed in range(100)} == set(range(6))


@given(counts, st.integers(8, 200), st.integers(0, 99))
def test_segments_take_one_frame_from_each_part(count, frames, seed):
    for part, number in enumerate(choose(sv.Segments(count), frames, seed)):
        assert part * frames // count <= number < (part + 1) * frames // count


@given(samplers, st.integers(1, 90), st.sets(st.integers(-4, 4)), st.integers(0, 9))
def test_neighbours_are_held_and_do_not_move_the_sampled_frames(sampler, frames, others, seed):
    neighbours = tuple(sorted({0, *others}))
    layout, numbers = sampler.choose(np.arange(frames) / 25, np.random.default_rng(seed)).held(neighbours)
    sampled = np.array(choose(sampler, frames, seed))
    inside = sampled < frames - 1
    assert (numbers[layout.slots()[:, 0]] == sampled).all()
    assert (numbers[layout.slots(neighbours)] == np.add.outer(sampled, neighbours).clip(0, frames - 1))[inside].all()


@pytest.mark.parametrize(("rate", "expected"), [(10, [0, 1, 2, 3]), (30, [0, 3, 6, 9]), (5, [0, 0, 1, 1])])
def test_fps_gives_the_same_time_per_step_at_any_rate(rate, expected):
    seconds = 7 + (np.arange(2 * rate) / rate).round(3)
    assert sv.Clip(4, fps=10, at=0).choose(seconds, None).held()[1].tolist() == expected


@pytest.mark.parametrize("make", [lambda: sv.Clip(0), lambda: sv.Segments(1.5), lambda: sv.Clip(2, fps=0)])
def test_wrong_arguments_are_refused(make):
    with pytest.raises(ValueError, match="must be"):
        make()


@pytest.mark.parametrize("make", [
    lambda: sv.Clip(10**9), lambda: sv.Segments(10**9), lambda: sv.Bursts(10**5, 10**5),
    lambda: sv.EveryFrame(10**9), lambda: sv.Clip(2, 10**30),
    lambda: sv.EveryFrame(fps=1000).choose(np.array([0, 1e7]), None),
])  # fmt: skip
def test_a_huge_sample_is_refused_before_anything_is_allocated(make):
    with pytest.raises(sv.InputError, match="limit"):
        make()


def test_a_count_may_be_a_tensor_but_only_a_whole_one():
    assert choose(sv.Clip(np.array(2)), 10) == choose(sv.Clip(2), 10) == [4, 5]
    sv.Clip(torch.tensor(2))
    with pytest.raises(sv.InputError, match="whole number"):
        sv.Clip(torch.tensor(2.5))
