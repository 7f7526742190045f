"""Reads of one video that go on from each other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from streamvid.data import cursor
from streamvid.video import decode
from tests.support import videos


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return videos.write_numbered(tmp_path_factory.mktemp("cursor") / "a.mp4", 60, g=20, bf=2)


@pytest.fixture(scope="module")
def truth(path):
    return videos.decode_all(path)


@given(st.lists(st.lists(st.integers(-2, 7), max_size=4), max_size=10), st.sampled_from([1, 5, 4096]))
def test_any_series_of_reads_gives_the_sequential_frames(path, truth, steps, ahead):
    video, last = sv.Video(path), 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cursor, "_AHEAD", ahead)
        for some in steps:
            numbers = [(last := (last + step) % 60) for step in some]
            assert np.array_equal(video.read(numbers), truth[numbers])


def test_a_loop_over_the_frames_decodes_each_about_once(path, monkeypatch):
    video, packets, real = sv.Video(path), [], decode.packet_of
    monkeypatch.setattr(decode, "packet_of", lambda data: packets.append(data) or real(data))
    assert len([video[n] for n in range(60)]) <= len(packets) <= 64


def test_the_size_may_change_between_reads(path):
    video, sizes = sv.Video(path), [None, None, 24, (10, 30), None]
    for number, size in enumerate(sizes):
        assert np.array_equal(video.read([number], size=size), sv.Video(path).read([number], size=size))


def test_threads_may_share_a_video(path, truth):
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(sv.Video(path).__getitem__, range(60))), truth)
