import io
import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from streamvid.video import scan
from streamvid.video.clock import Clock
from tests.support import files, videos


@pytest.mark.parametrize("second_start", [0, 20, 3600 * 25], ids=["restart", "overlap", "jump"])
@pytest.mark.parametrize(
    ("ending", "options"), [("ts", {"bf": 0}), ("ts", {"bf": 3}), ("mpg", {"codec": "mpeg2video", "qmax": 2, "g": 1})]
)
def test_a_clock_that_restarts_or_jumps_runs_on(tmp_path, ending, options, second_start):
    pictures, data = list(videos.numbered_frames(50, (192, 256), shift=9)), b""
    for part, start in (pictures[:25], 0), (pictures[25:], second_start):
        data += videos.write(tmp_path / f"a.{ending}", part, pts=range(start, start + 25), **options).read_bytes()
    (tmp_path / "in").mkdir()
    (tmp_path / f"in/a.{ending}").write_bytes(data)
    for source in files.routes(tmp_path / "in", 48).values():
        times = files.load(source).timestamps[0]
        assert (times - times[0]).tolist() == pytest.approx(np.arange(50) / 25, abs=1e-3)
        assert list(map(videos.read_number, files.frames(source, sv.Clip(10, fps=5)))) == list(range(0, 50, 5))


def test_a_pause_in_a_container_with_one_clock_is_kept(tmp_path):
    stamps = [0, 1, 2, 1500, 1501, 1502]
    videos.write_numbered(tmp_path / "in/a.mkv", 6, pts=stamps, bf=0)
    for source in files.routes(tmp_path / "in", 48).values():
        assert files.load(source).timestamps[0].tolist() == pytest.approx(np.divide(stamps, 25), abs=1e-3)


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.h264"])
def test_deeply_reordered_frames_keep_their_times(tmp_path, name):
    videos.write_numbered(tmp_path / "in" / name, 60, x264__params="bframes=16:b-adapt=0:scenecut=0")
    for source in files.routes(tmp_path / "in", 48).values():
        batch = files.load(source)
        assert (batch.timestamps[0] - batch.timestamps[0, 0]).tolist() == pytest.approx(np.arange(60) / 25, abs=1e-3)
        assert list(map(videos.read_number, batch["rgb"][0])) == list(range(60))


@given(
    st.lists(st.tuples(st.integers(-(10**6), 10**6), st.lists(st.integers(0, 16), max_size=4)), min_size=1, max_size=4),
    st.booleans(),
)
def test_any_pieces_with_any_reordering_get_even_times(pieces, stamped_as_decoded):
    stream = SimpleNamespace(time_base=Fraction(1, 250), guessed_rate=25, codec_context=SimpleNamespace(framerate=None))
    stream.container = SimpleNamespace(format=SimpleNamespace(flags=0x200))
    clock, found, packet, shown, end = Clock(stream), [], 0, 0, None
    for start, runs in pieces:
        start = end - 10 if end is not None and end <= start < end + 3000 else start  # A short pause would be real.
        for number, b_frames in enumerate([0, *runs]):
            order = [b_frames, *range(b_frames)]  # The frame that is shown last is stored first.
            for place, frame in enumerate(order):
                clock.awaited[packet + place] = start + 10 * (place if stamped_as_decoded else frame)
            for frame in range(b_frames + 1):
                found += clock.add(packet + order.index(frame), number == 0, shown + frame)
            packet, shown, start = packet + len(order), shown + len(order), start + 10 * len(order)
        end = start
    assert [*found, *clock.finish()] == [(pieces[0][0] + 10 * frame, frame) for frame in range(shown)]


def steps(content):
    return np.diff(scan(io.BytesIO(content)).seconds).tolist()


@pytest.mark.parametrize("b_frames", [1, 2])
def test_the_empty_chunks_with_which_xvid_waits_for_b_frames_are_no_pause(tmp_path, b_frames):
    source = videos.write_numbered(tmp_path / "a.avi", 20, codec="mpeg4", bf=b_frames)
    late = files.remux(source, tmp_path / "b.avi", stamp=lambda number: number and number + b_frames)
    assert steps(late.read_bytes()) == pytest.approx([0.04] * 19)


@pytest.mark.parametrize("starts", [(3, 3, 5), (5, 5, 5), (13, 3, 4), (4, 6, 2)])
def test_edits_that_repeat_frames_give_each_its_own_time(tmp_path, starts):
    path = videos.write_numbered(tmp_path / "a.mp4", 50, x264__params="keyint=10:bframes=2:b-adapt=0:scenecut=0")
    edits = b"".join(struct.pack(">IiI", 400, 1024 + 512 * start, 1 << 16) for start in starts)
    files.change_box(path, b"elst", lambda box: box[:12] + struct.pack(">I", len(starts)) + edits)
    with av.open(str(path)) as container:
        stamped = np.diff([frame.time for frame in container.decode(video=0)])
    assert len(stamped) == 29
    assert steps(path.read_bytes()) == pytest.approx(np.maximum(stamped, 0.04))


@pytest.mark.parametrize(
    ("name", "options"), [("a.h264", {}), ("a.hevc", {"codec": "libx265", "x265__params": "log-level=none:pools=none"})]
)
def test_a_raw_stream_follows_its_changes_of_rate(tmp_path, name, options):
    parts = [videos.write_numbered(tmp_path / name, 20, fps=fps, **options).read_bytes() for fps in (25, 50, 10)]
    assert steps(b"".join(parts)) == pytest.approx([0.04] * 20 + [0.02] * 20 + [0.1] * 19)
