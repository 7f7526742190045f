"""Bad packets, which cost only their frames, and files that are cut short, which are refused."""

import io
import random

import numpy as np
import pytest

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.video import scan
from tests.support import files, videos
from tests.support.commands import fails, succeeds

HEVC = {"codec": "libx265", "x265__params": "log-level=none:pools=none:keyint=15:bframes=0"}


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.mkv", HEVC), ("a.webm", {"codec": "libvpx-vp9"})])
def test_one_bad_packet_costs_one_frame_and_is_reported(tmp_path, caplog, name, options):
    path = files.overwrite_packets(videos.write_numbered(tmp_path / "in" / name, 60, g=15, bf=0, **options), [29])
    kept, note = [number for number in range(60) if number != 29], "damaged: 1 of 60 frames are lost"
    for out, resize in ("plain", ()), ("small", ("--resize", 48)):
        assert f"{name}: {note}" in succeeds(main, "pack", path.parent, "--out", tmp_path / out, *resize)
    for source in path.parent, tmp_path / "plain", tmp_path / "small":
        assert list(map(videos.read_number, files.each_alone(source, 59))) == kept
        assert files.load(source).timestamps[0].tolist() == pytest.approx(np.divide(kept, 25), abs=1e-3)
    assert caplog.text.count(f"{name} is {note}") == 1
    assert f"{name} came {note}" in succeeds(main, "verify", tmp_path / "plain", "--decode")
    with sv.ShardWriter(tmp_path / "written") as writer:
        writer.write(path)
    assert caplog.text.count(f"{name} is {note}") == 2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("name", "options"), [
    ("a.mp4", {"x264__params": "bframes=3:b-adapt=0:scenecut=0"}), ("a.avi", {"codec": "mpeg4", "bf": 2, "qmax": 3}),
    ("a.mkv", {"codec": "mpeg2video", "bf": 2}),
])  # fmt: skip
def test_damage_is_covered_up_as_in_a_sequential_decode(tmp_path, name, options, seed):
    rng = random.Random(seed)
    path = videos.write_numbered(tmp_path / "in" / name, 36, (96, 128), g=12, **options)
    files.overwrite_packets(path, rng.sample(range(1, 30), 3) + [12] * (seed % 2), 0.5, rng.randbytes)
    expected = files.played(path)
    assert np.array_equal(files.each_alone(files.packed(path.parent), len(expected)), expected)


def test_a_bad_stretch_of_a_recording_costs_only_the_actions_inside_it(tmp_path):
    path = videos.write_numbered(tmp_path / "in/a.mp4", 150, g=25, bf=0, x264__params="scenecut=0")
    files.overwrite_packets(path, range(50, 100))
    (tmp_path / "in/train.csv").write_text("path,label,start,end\na.mp4,x,0,1\na.mp4,y,2.2,3\na.mp4,x,4.4,5\n")
    assert "row 3): all of its frames are lost to damage" in fails(main, "pack", path.parent, "--out", tmp_path / "out")
    out = succeeds(main, "pack", path.parent, "--out", tmp_path / "out", "--skip-bad", "--resize", 48)
    batches = sv.Loader(sv.Dataset(tmp_path / "out"), sv.EveryFrame(), workers=0, device="cpu")
    found = sorted(list(map(videos.read_number, batch["rgb"][0])) for batch in batches)
    assert found == [list(range(25)), list(range(110, 125))] and "2 videos" in out


def test_a_video_with_no_sound_packet_is_refused(tmp_path):
    path = files.overwrite_packets(videos.write_numbered(tmp_path / "a.mp4", 5), range(5))
    with pytest.raises(sv.VideoError, match="damaged"):
        scan(io.BytesIO(path.read_bytes()))


@pytest.mark.parametrize(("name", "options"), [
    ("a.flv", {"codec": "flv"}), ("b.flv", {}), ("a.asf", {"codec": "wmv2", "qmax": 2}), ("a.avi", {"codec": "mpeg4"}),
    ("a.mxf", {"codec": "mpeg2video"}), ("a.ivf", {"codec": "libvpx"}), ("a.y4m", {"codec": "rawvideo"}),
    ("a.gif", {"codec": "gif", "pix_fmt": "rgb8"}), ("a.webm", {"codec": "libvpx"}),
    ("a.mp4", {"mux": {"movflags": "faststart"}}),
    ("b.mp4", {"mux": {"movflags": "frag_keyframe+empty_moov"}, "g": 20}),
])  # fmt: skip
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, options):
    content = videos.write_numbered(tmp_path / name, 60, (96, 128), **options).read_bytes()
    assert len(scan(io.BytesIO(content))) == 60
    for percent in 41, 52, 60, 67:
        with pytest.raises(sv.VideoError, match="cut short"):
            scan(io.BytesIO(content[: len(content) * percent // 100]))
