"""Frame tables from headers, against those of a full decode, and damage that only the loader meets.

STREAMVID_DAMAGES sets how many damaged copies of each video are tried, for a wider run.
"""

import dataclasses
import io
import os
import random

import numpy as np
import pytest

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.video import FrameTable, Selection, scan
from streamvid.video.scanner import scan_by_decoding
from tests.support import files, videos
from tests.support.commands import succeeds

DAMAGES = int(os.environ.get("STREAMVID_DAMAGES", 40))
X265 = "log-level=none:pools=none:frame-threads=1:keyint=10:min-keyint=10"


def hevc(more=""):
    return {"codec": "libx265", "preset": "ultrafast", "x265__params": X265 + more}


def fading(count, size=(48, 64)):
    """It makes encoders weigh their references."""
    return [(frame * (1 - n / count)).astype(np.uint8) for n, frame in enumerate(videos.numbered_frames(count, size))]


def non_square(stream):
    stream.codec_context.sample_aspect_ratio = 2


PROVEN = {
    "pyramid.mp4": {"g": 10, "x264__params": "bframes=5:b-adapt=0:ref=6:weightp=2"},
    "slices.mkv": {"g": 10, "x264__params": "slices=3:aud=1:repeat-headers=1", "setup": non_square},
    "baseline.mov": {"g": 10, "profile": "baseline", "setup": non_square},
    "interlaced.mp4": {"g": 10, "x264__params": "interlaced=1:cqm=jvt"},
    "edit-list.mp4": {"g": 10, "pts": range(-13, 27)},
    "late.mp4": {"g": 10, "pts": range(50, 90)},
    "variable.mkv": {"g": 10, "pts": [*range(20), *range(20, 80, 3)]},
    "fragments.mp4": {"g": 10, "mux": {"movflags": "frag_keyframe+empty_moov"}},
    "grey.mp4": {"g": 10, "pix_fmt": "gray"},
    "open.mp4": hevc(":weightp=1:scaling-list=default"),
    "leading.mkv": hevc(":open-gop=0:radl=2:scenecut=0"),
    "layers.mp4": hevc(":temporal-layers=2") | {"pix_fmt": "yuv420p10le"},
    "hevc-edit.mp4": hevc() | {"pts": range(-3, 37)},
    "mpeg4.avi": {"codec": "mpeg4", "g": 10, "bf": 2},
    "mpeg4.mp4": {"codec": "mpeg4", "g": 10, "bf": 1, "mpeg_quant": 1, "fps": 7},
    "gaps.avi": {"codec": "mpeg4", "g": 10, "pts": [0, *range(3, 42)]},
}


def assert_as_a_decode_gives(content):
    table, true = scan(io.BytesIO(content)), scan_by_decoding(io.BytesIO(content))
    assert table.from_headers and not true.from_headers
    for name in {field.name for field in dataclasses.fields(table)} - {"from_headers"}:
        assert np.array_equal(getattr(table, name), getattr(true, name)), name


def rgb(table, content, numbers):
    frames = dict(Selection(table, numbers).decode(io.BytesIO(content)))
    return np.stack([frames[number].to_ndarray(format="rgb24") for number in numbers]).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("name", PROVEN)
def test_headers_give_the_table_that_a_decode_gives(tmp_path, caplog, name):
    content = (path := videos.write(tmp_path / name, fading(40), **PROVEN[name])).read_bytes()
    assert_as_a_decode_gives(content)
    table, expected = scan(io.BytesIO(content)), files.played(path)
    assert np.array_equal(np.concatenate([rgb(table, content, [n]) for n in range(len(table))]), expected)
    assert "damaged" not in caplog.text


def test_real_videos_get_the_table_that_a_decode_gives(real_data):
    paths = [*sorted(real_data.glob("ucf101/*/*g05*")), *sorted(real_data.glob("captioned/*.mp4"))[:3]]
    for path in *paths, real_data / "phones/dolbyVision-hdr.MOV":
        assert_as_a_decode_gives(path.read_bytes())


@pytest.mark.parametrize("name", ["open-gop.mp4", "intra-refresh.mkv", "b-frames.avi", "vp9.webm", "stream.ts"])
def test_streams_whose_headers_prove_nothing_are_decoded(tmp_path, name):
    path = videos.write_numbered(tmp_path / name, **videos.KINDS[name])
    assert not scan(io.BytesIO(path.read_bytes())).from_headers


def test_each_b_frame_of_interlaced_mpeg4_is_as_a_player_shows_it(tmp_path):
    path = videos.write(tmp_path / "a.avi", fading(30), codec="mpeg4", g=10, bf=2, flags="+ilme")
    table = scan(io.BytesIO(content := path.read_bytes()))
    assert np.array_equal(np.concatenate([rgb(table, content, [n]) for n in range(30)]), files.played(path))


def test_so_is_each_from_a_stored_table_that_would_drop_them(tmp_path):
    path = videos.write(tmp_path / "a.avi", fading(30), codec="mpeg4", g=10, bf=2, flags="+ilme")
    table = scan(io.BytesIO(content := path.read_bytes()))
    shown_as = np.argsort(table.frame_packets)
    table = dataclasses.replace(table, droppable=(shown_as < np.maximum.accumulate(shown_as)).astype(np.int64))
    assert np.array_equal(np.concatenate([rgb(table, content, [n]) for n in range(30)]), files.played(path))


def test_frames_that_an_absurd_aspect_costs_are_not_listed(tmp_path):
    path = videos.write_numbered(tmp_path / "a.mp4", 12, g=6, x264__params="sar=4000/1")
    assert len(scan(io.BytesIO(path.read_bytes()))) == len(files.played(path))


def test_damage_that_costs_a_packed_b_frame_is_counted(real_data, tmp_path):
    source, path = real_data / "ucf101/BalanceBeam/v_BalanceBeam_g01_c01.avi", tmp_path / "a.avi"
    content = bytearray(source.read_bytes())
    sound = scan(io.BytesIO(content))
    carrier = np.flatnonzero(sound.droppable)[0] - 1
    middle = sound.offsets[carrier] + sound.sizes[carrier] // 2
    content[middle : middle + 16] = bytes(16)
    path.write_bytes(content)
    assert len(scan(io.BytesIO(content))) == len(files.played(path)) < len(sound)


@pytest.mark.parametrize("name", ["pyramid.mp4", "baseline.mov", "open.mp4", "mpeg4.avi"])
def test_no_damage_moves_a_frame(tmp_path, name):
    path, rng = videos.write(tmp_path / name, fading(24), **PROVEN[name]), random.Random(0)
    sound, proven = path.read_bytes(), 0
    places = scan(io.BytesIO(sound))
    for _ in range(DAMAGES):
        content, packet = bytearray(sound), rng.randrange(1, 24)
        start, size = places.offsets[packet], places.sizes[packet]
        at = rng.randrange(rng.choice([min(size, 14), size]))
        rest = rng.choice(
            [bytes([content[start + at] ^ 1 << rng.randrange(8)]), bytes(size - at), rng.randbytes(size - at)]
        )
        content[start + at : start + at + len(rest)] = rest
        if (table := scan(io.BytesIO(content))).from_headers:
            true, proven = scan_by_decoding(io.BytesIO(content)), proven + 1
            assert np.array_equal(table.pts, true.pts) and not true.lost
            assert not len(true.frame_packets) or np.array_equal(table.frame_packets, true.frame_packets)
    assert 0 < proven < DAMAGES


@pytest.mark.parametrize("name", ["baseline.mov", "open.mp4"])
@pytest.mark.parametrize("place", [-8, -7, -3])
def test_a_start_code_inside_a_picture_leaves_the_video_to_a_decode(tmp_path, name, place):
    content = bytearray(videos.write(tmp_path / name, fading(12), **PROVEN[name]).read_bytes())
    sound = scan(io.BytesIO(content))
    at = sound.offsets[10] + sound.sizes[10] + place
    for code, is_proven in (b"\0\0\1", False), (b"\0\0\2", False), (b"\0\0\3", True):
        content[at : at + 3] = code
        assert scan(io.BytesIO(content)).from_headers == is_proven


def test_a_last_picture_that_is_a_repeat_gives_its_time_to_the_frame_before(tmp_path):
    path = videos.write_numbered(tmp_path / "a.mp4", 9, codec="mpeg4", bf=1, fps=16, g=20)
    sound, content = scan(io.BytesIO(path.read_bytes())), bytearray(path.read_bytes())
    content[sound.offsets[-1] + 5] &= ~0x40  # vop_coded, behind the type, two markers and a time of 1 and 4 bits.
    table, true = scan(io.BytesIO(content)), scan_by_decoding(io.BytesIO(content))
    assert len(table) == 8 and np.array_equal(table.pts, true.pts)


def test_a_repeat_that_costs_a_packed_b_frame_is_counted(real_data, tmp_path):
    source, path = real_data / "ucf101/BalanceBeam/v_BalanceBeam_g01_c01.avi", tmp_path / "a.avi"
    content = bytearray(source.read_bytes())
    sound = scan(io.BytesIO(content))
    content[sound.offsets[17] + 5 : sound.offsets[17] + 9] = bytes.fromhex("5c39443f")
    path.write_bytes(content)
    assert len(scan(io.BytesIO(content))) == len(files.played(path)) == len(sound) - 2


@pytest.mark.parametrize(
    "options", [{"x264__params": "bframes=3:b-adapt=0:scenecut=0"}, {"codec": "mpeg4", "bf": 2, "qmax": 3}]
)
@pytest.mark.parametrize("packet", [12, 13])
def test_damage_inside_a_picture_is_told_when_it_is_met_and_covered_up_as_a_player_does(
    tmp_path, caplog, options, packet
):
    path = videos.write_numbered(tmp_path / "in/a.mp4", 24, (96, 128), g=12, **options)
    files.overwrite_packets(path, [packet], 0.5, random.Random(0).randbytes)
    assert scan(io.BytesIO(path.read_bytes())).from_headers
    expected, shards = files.played(path), files.packed(path.parent)
    assert np.array_equal(sv.Video(path).read(range(6)), expected[:6]) and "damaged" not in caplog.text
    for video in sv.Video(path), sv.Dataset(shards)[0]:
        assert np.array_equal(np.stack([video[number] for number in range(24)]), expected)
    assert caplog.text.count("a.mp4 is damaged or irregular") == 2
    assert "a.mp4 came damaged: 1 of 24 frames have flaws" in succeeds(main, "verify", shards, "--decode")


def test_a_frame_that_is_not_where_the_headers_put_it_is_an_error(tmp_path):
    path = videos.write_numbered(tmp_path / "a.mp4", 12, bf=0)
    table = scan(io.BytesIO(path.read_bytes()))
    with pytest.raises(sv.VideoError, match="damage has moved frame 8"):
        rgb(table, files.overwrite_packets(path, [4]).read_bytes(), [8])


def test_a_large_file_that_changes_is_never_read_by_its_old_table(tmp_path):
    paths = [videos.write_numbered(tmp_path / f"{count}.mp4", count, seed=count) for count in (10, 20)]
    first, second = (path.read_bytes().ljust(5 << 20, b"\0") for path in paths)
    (path := tmp_path / "a.mp4").write_bytes(first)
    video, before = sv.Video(path), path.stat()
    assert np.array_equal(video.read(), files.played(paths[0]))
    path.write_bytes(second)
    os.utime(path, ns=(0, before.st_mtime_ns + 1))
    with pytest.raises(sv.ShardError, match="has changed"):
        video.read([3])
    os.utime(path, ns=(0, before.st_mtime_ns))  # As a copy that keeps times leaves it.
    assert np.array_equal(sv.Video(path).read(), files.played(paths[1]))


@pytest.mark.parametrize("change", [
    {"codec": "aac"}, {"codec": None}, {"pix_fmt": "x"}, {"extradata": "x"}, {"codec_tag": "\xe9" * 4}, {"width": 1.5},
    {"time_base": float("nan")}, {"pixel_aspect": 0}, {"colorspace": 1 << 40}, {"reorder_depth": "2"}, {"lost": [1]},
    {"offsets": np.full(8, -1)}, {"sizes": np.full(8, -1)}, {"entry_packets": np.array([8])},
])  # fmt: skip
def test_a_stored_table_with_a_bad_field_is_refused(tmp_path, change):
    table = scan(io.BytesIO(videos.write_numbered(tmp_path / "a.mp4", 8, codec="mpeg4").read_bytes()))
    with pytest.raises(sv.VideoError, match="frame table is not valid"):
        FrameTable.from_bytes(dataclasses.replace(table, **change).to_bytes())
