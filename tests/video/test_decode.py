import dataclasses
import io
import json
import random

import av
import numpy as np
import pytest

from streamvid import VideoError
from streamvid.video import FrameTable, Selection, scan
from streamvid.video.render import Renderer
from tests.support import videos


def fetch(file, table, numbers, decode=Selection.decode):
    height, width = table.upright_size
    renderer, found = Renderer(table, (0, 0, width, height), (height, width)), {}
    for number, frame in decode(Selection(table, numbers), file):
        renderer.draw(frame, found.setdefault(number, np.empty((3, height, width), np.uint8)))
    return found


def check(path, alone=None):
    """Frames fetched alone, in sets and all together equal a sequential decode. Returns the table."""
    expected, file, rng = videos.decode_all(path), io.BytesIO(path.read_bytes()), random.Random(0)
    table = FrameTable.from_bytes(scan(file).to_bytes())
    assert len(table) == len(expected), path
    every = range(len(table))
    singles = every if alone is None else {0, every[-1], *rng.choices(every, k=alone)}
    # With entry points, the fast path must give every frame itself, with no help from the sequential one.
    decode = Selection.decode_from_entries if len(table.entry_packets) else Selection.decode
    for numbers in [*([n] for n in singles), sorted(set(rng.choices(every, k=6))), list(every)]:
        found = fetch(file, table, numbers, decode)
        assert sorted(found) == numbers, path
        assert all(np.array_equal(found[n], expected[n]) for n in numbers), (path, numbers)
    return table


@pytest.mark.parametrize("name", videos.KINDS)
def test_every_frame_alone_equals_a_sequential_decode(tmp_path, name):
    table = check(videos.write_numbered(tmp_path / name, **{"count": 40} | videos.KINDS[name]))
    assert (np.diff(table.pts) > 0).all()
    if name not in ("stream.ts", "intra-refresh.mkv", "one-frame.mp4"):
        assert len(table.entry_packets) >= 3


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4"])
def test_the_droppable_frames_are_those_that_ffmpeg_calls_unreferenced(tmp_path, name):
    options = videos.KINDS["hevc.mp4"] if name == "hevc.mp4" else {"x264__params": "b-adapt=0:bframes=3"}
    path = videos.write_numbered(tmp_path / name, 40, **options)
    table = scan(io.BytesIO(path.read_bytes()))
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.skip_frame = "NONREF"
        referenced = [frame.pts for frame in container.decode(video=0)]
    assert table.pts[table.droppable[table.frame_packets] == 0].tolist() == referenced and len(referenced) < 35


def test_all_real_ucf101_clips(real_data):
    tables = {path.name: check(path, alone=1) for path in sorted((real_data / "ucf101").glob("*/*.avi"))}
    assert len(tables) == 225 and all(len(table.entry_packets) for table in tables.values())
    assert len(tables["v_Basketball_g16_c01.avi"]) == 482  # Its header claims 528.
    assert tables["v_ApplyEyeMakeup_g01_c01.avi"].droppable.sum() > 100  # Packed B-frames.


def test_only_the_needed_bytes_are_read(tmp_path):
    class Counting(io.BytesIO):
        total = 0

        def read(self, size=-1):
            self.total += len(data := super().read(size))
            return data

    content = videos.write_numbered(tmp_path / "long.mp4", 600, g=10).read_bytes()
    table, file = scan(io.BytesIO(content)), Counting(content)
    assert [videos.read_number(frame) for frame in fetch(file, table, [15, 590]).values()] == [15, 590]
    assert file.total < len(content) / 20


def test_a_false_keyframe_is_not_trusted(tmp_path):
    source = videos.write_numbered(tmp_path / "true.mp4", 30, codec="mpeg4", g=20)
    with av.open(str(source)) as old, av.open(str(tmp_path / "false.mp4"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(p for p in old.demux() if p.size):
            packet.stream, packet.is_keyframe = stream, number % 5 == 0
            new.mux(packet)
    assert check(tmp_path / "false.mp4").entry_frames.tolist() == [0, 20]


def test_metadata_that_is_not_utf8_is_harmless(tmp_path):
    path = videos.write_numbered(
        tmp_path / "a.avi", codec="mpeg4", setup=lambda s: s.container.metadata.update(title="XXXX")
    )
    path.write_bytes(path.read_bytes().replace(b"XXXX", b"\xff\xfe\xe9\xe8"))
    assert len(check(path, alone=2)) == 30


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("b.mp4", {"mux": {"movflags": "faststart"}}), ("c.avi", {"codec": "mpeg4"}), ("d.mkv", {})],
)
def test_a_cut_file_is_refused(tmp_path, name, options):
    content = videos.write_numbered(tmp_path / name, 200, g=10, **options).read_bytes()
    with pytest.raises(VideoError, match=r"cut short|damaged"):
        scan(io.BytesIO(content[: len(content) * 2 // 3]))


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    videos.write_numbered(tmp_path / "other.mp4")
    with pytest.raises(VideoError, match="not a video"):
        scan(io.BytesIO(b"ffconcat version 1.0\nfile other.mp4\n"))


@pytest.mark.parametrize("change", [{"width": 10**6, "height": 10**6}, {"frame_packets": np.array([99])}])
def test_a_table_past_the_limits_is_refused(tmp_path, change):
    table = scan(io.BytesIO(videos.write_numbered(tmp_path / "a.mp4", 1).read_bytes()))
    with pytest.raises(VideoError, match="not valid"):
        FrameTable.from_bytes(dataclasses.replace(table, **change).to_bytes())


def test_the_real_videos_of_every_kind(real_data):
    paths = [*(real_data / "hmdb51").glob("*/*.avi"), *(p for p in (real_data / "videos").glob("*.*") if p.is_file())]
    tables = {path.name: check(path, alone=8) for path in paths}
    assert len(tables) == 16
    for name, stream in ("nasa_13013.mp4", 3), ("nasa_13013_rotated.mp4", 0), ("test_non_zero_start.mp4", 0):
        frames = json.loads((real_data / f"videos/expected/{name}.stream{stream}.all_frames_info.json").read_text())
        assert tables[name].seconds.tolist() == pytest.approx([float(frame["pts_time"]) for frame in frames], abs=1e-5)
