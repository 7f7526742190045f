"""Videos that a bare decoder gets wrong, and tables that were made without knowing."""

import dataclasses
import io
import struct

import av
import numpy as np
import pytest

import streamvid as sv
from shards_tool.__main__ import main
from shards_tool.verify import _check_sample
from streamvid.shards import read_index
from streamvid.storage import expand
from streamvid.video import scan, scanner
from streamvid.video.crop import Crop
from streamvid.video.trial import Fingerprints, with_entries
from tests.support import files, videos
from tests.support.commands import fails


def table_of(path):
    return scan(io.BytesIO(path.read_bytes()))


def assert_right_by_both_routes(path):
    expected = files.played(path)
    for source in path.parent, files.packed(path.parent):
        assert np.array_equal(files.each_alone(source, len(expected)), expected)
        assert np.array_equal(files.frames(source), expected)
        batch = files.load(source, sv.Segments(3))
        assert np.array_equal(batch["rgb"][0], expected[batch.frame_indices[0]])


def test_png_in_mov_gives_back_the_pictures_that_went_in(tmp_path):
    pictures = np.stack(list(videos.numbered_frames(8)))
    path = videos.write(tmp_path / "in/a.mov", pictures, "png", pix_fmt="rgb24")
    assert np.array_equal(files.played(path), pictures.transpose(0, 3, 1, 2))
    assert_right_by_both_routes(path)
    assert table_of(path).entry_frames.tolist() == list(range(8))


@pytest.mark.parametrize(("codec", "pix_fmt", "name"), [
    ("mpeg4", "yuv420p", "a.mp4"), ("libx264", "yuv420p", "a.mp4"), ("msmpeg4", "yuv420p", "a.avi"),
    ("libvpx", "yuv420p", "a.webm"), ("qtrle", "rgb24", "a.mov"), ("ffv1", "yuv420p", "a.mkv"),
])  # fmt: skip
def test_false_keyframe_flags_are_not_trusted(tmp_path, codec, pix_fmt, name):
    # Black at first, where a decoder that lacks the frames before is right by luck.
    pictures = [picture * (number > 7) for number, picture in enumerate(videos.numbered_frames(18))]
    path = videos.write(tmp_path / "in" / name, pictures, codec, pix_fmt=pix_fmt, g=12, flag=lambda *_: True)
    assert_right_by_both_routes(path)


@pytest.mark.parametrize(("codec", "name"), [("rawvideo", "a.avi"), ("msrle", "a.avi"), ("smc", "a.mov")])
def test_a_palette_from_the_container_is_kept(tmp_path, codec, name):
    assert_right_by_both_routes(videos.write_numbered(tmp_path / "in" / name, 6, codec=codec, pix_fmt="pal8"))


@pytest.mark.parametrize("options", [{"bf": 0}, {"bf": 3}, {"codec": "mpeg4"}])
def test_an_edit_list_may_go_backward(tmp_path, options):
    path = videos.write_numbered(tmp_path / "in/a.mp4", 40, (96, 128), g=10, qmax=2, **options)

    def later_part_first(box):
        delay = struct.unpack_from(">i", box, 20)[0]
        edits = [struct.pack(">IiI", 400, delay + 512 * first, 1 << 16) for first in (25, 3)]
        return box[:12] + struct.pack(">I", 2) + b"".join(edits)

    files.change_box(path, b"elst", later_part_first)
    assert list(map(videos.read_number, files.played(path))) == [*range(25, 35), *range(3, 13)]
    assert_right_by_both_routes(path)
    with av.open(str(path)) as container:
        times = [frame.time for frame in container.decode(video=0)]
    for source in path.parent, files.packed(path.parent, "--resize", 48):
        assert files.load(source).timestamps[0].tolist() == pytest.approx(times, abs=1e-3)


def test_parameter_sets_that_change_inside_the_stream_are_followed(tmp_path):
    settings = [{"qp": 10, "coder": "vlc"}, {"qp": 35}, {"qp": 10, "coder": "vlc"}]
    parts = [videos.write_numbered(tmp_path / f"{n}.h264", 8, seed=n, g=4, bf=0, **s) for n, s in enumerate(settings)]
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_right_by_both_routes(tmp_path / "in/a.h264")
    assert not table_of(tmp_path / "in/a.h264").steady


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p10le", "rgb24", "yuyv422", "gray", "pal8", "nv12"])
def test_a_fingerprint_sees_the_last_sample_of_every_plane(pix_fmt):
    frame, fingerprint = av.VideoFrame(32, 16, pix_fmt), Fingerprints()
    for plane in frame.planes:
        plane.update(b"\x01" * plane.buffer_size if "10" in pix_fmt else b"\x64" * plane.buffer_size)
    if pix_fmt == "pal8":
        frame.planes[1].update(np.arange(256, dtype=np.uint8).repeat(4))
    for number, plane in enumerate(frame.planes):
        before, rows = fingerprint(frame), np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
        used = {"yuv444p10le": 64, "rgb24": 96, "yuyv422": 64, "nv12": 32}.get(pix_fmt, plane.width)
        rows[-1, slice(None) if (pix_fmt, number) == ("pal8", 1) else used - 1] ^= 2 if "10" in pix_fmt else 64
        assert fingerprint(frame) != before


def every_frame_an_entry(table):
    return with_entries(table, [(number, number) for number in range(len(table))])


@pytest.mark.parametrize(("spoil", "cause"), [
    (every_frame_an_entry, "wrong picture for frame 1"),
    (lambda table: dataclasses.replace(table, droppable=np.arange(len(table)) % 3 // 2), "wrong picture for frame 3"),
    (lambda table: dataclasses.replace(table, pts=table.pts // 2), "off by up to 0.2 s"),
    (lambda table: dataclasses.replace(table, pts=np.minimum(table.pts, table.pts[-2])), "the same time"),
    (lambda table: dataclasses.replace(table, crop=Crop(2)), "crop"),
    (lambda table: dataclasses.replace(table, transfer=16), "wrong picture for frame 0"),
])  # fmt: skip
def test_verify_names_a_video_whose_stored_table_would_load_wrong(tmp_path, monkeypatch, spoil, cause):
    path = videos.write_numbered(tmp_path / "a.mp4", 12, codec="mpeg4", g=12)
    monkeypatch.setattr("streamvid.shards.preparing.scan", lambda file: spoil(scanner.scan(file)))
    with sv.ShardWriter(tmp_path / "shards") as writer:
        writer.write(path)
    message = fails(main, "verify", tmp_path / "shards", "--decode")
    assert "a.mp4 does not load right" in message and cause in message


def test_verify_names_an_old_resized_video_whose_frames_are_one_tick_apart(tmp_path):
    with sv.ShardWriter(tmp_path / "shards") as writer:
        for name, last in ("sound.mp4", 4800), ("bunched.mp4", 2401):
            path = videos.write_numbered(tmp_path / name, 3, codec="mpeg4", fps=60000, pts=[0, 2400, last])
            writer.write(path, metadata={"short_side": 48})
    (index,) = map(read_index, expand(writer.pattern))
    assert _check_sample(index.location(0), True, format_1=True) == ""
    with pytest.raises(sv.VideoError, match="the same time"):
        _check_sample(index.location(1), True, format_1=True)
