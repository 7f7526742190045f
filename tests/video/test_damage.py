"""Bad packets, which cost only their frames, and files that are cut short, which are refused."""

import io
import random
from fractions import Fraction

import av
import numpy as np
import pytest

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.video import WHOLE, damage_note, scan, transcode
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
    ("a.mp4", {"mux": {"movflags": "faststart"}}), ("a.ogg", {"codec": "libvpx"}),
    ("b.mp4", {"mux": {"movflags": "frag_keyframe+empty_moov"}, "g": 20}),
])  # fmt: skip
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, options):
    content = videos.write_numbered(tmp_path / name, 60, (96, 128), **options).read_bytes()
    assert len(scan(io.BytesIO(content))) == 60
    for percent in 41, 52, 60, 67:
        with pytest.raises(sv.VideoError, match="cut short"):
            scan(io.BytesIO(content[: len(content) * percent // 100]))


@pytest.mark.parametrize(("name", "codec"), [("a.vob", "mpeg2video"), ("a.mpg", "mpeg1video")])
def test_a_program_stream_that_is_cut_inside_a_pack_is_refused(tmp_path, name, codec):
    content = videos.write_numbered(tmp_path / name, 60, (96, 128), codec=codec, qmax=2).read_bytes()
    assert len(scan(io.BytesIO(content))) == 60
    for size in range(8 * 2048 + 5, 12 * 2048, 397):
        with pytest.raises(sv.VideoError, match="cut short"):
            scan(io.BytesIO(content[:size]))


@pytest.mark.parametrize("name", ["a.mkv", "a.flv"])
def test_a_file_that_lacks_only_its_last_frames_is_refused(tmp_path, name):
    path = videos.write_numbered(tmp_path / name, 30, bf=0)
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux(video=0)]
    with pytest.raises(sv.VideoError, match="cut short"):
        scan(io.BytesIO(path.read_bytes()[: places[27]]))


@pytest.mark.parametrize("name", ["a.mkv", "a.flv"])
def test_a_download_that_has_its_size_and_half_of_its_content_is_refused(tmp_path, name):
    content = videos.write_numbered(tmp_path / name, 100).read_bytes()
    with pytest.raises(sv.VideoError, match="cut short"):
        scan(io.BytesIO(content[: len(content) // 2].ljust(len(content), b"\0")))


@pytest.mark.parametrize("fps", [Fraction(1, 5), 1, Fraction(3, 2)])
@pytest.mark.parametrize(("name", "codec"), [("a.flv", "flv"), ("b.flv", "libx264"), ("a.mkv", "libx264")])
def test_a_slow_video_is_whole(tmp_path, name, codec, fps):
    content = videos.write_numbered(tmp_path / name, 6, codec=codec, fps=fps).read_bytes()
    for stated in content, content.replace(b"filesize", b"whatever"):
        assert len(scan(io.BytesIO(stated))) == 6


def test_an_absurd_count_in_a_container_is_the_videos_fault(tmp_path):
    path = videos.write_numbered(tmp_path / "a.mp4", 5)
    files.change_box(path, b"stss", lambda box: box[:12] + (0x20000004).to_bytes(4) + box[16:])
    with pytest.raises(sv.VideoError, match="damaged"):
        scan(io.BytesIO(path.read_bytes()))


def test_damage_in_partitioned_mpeg4_is_reported_and_ends_no_process(tmp_path):
    sound = videos.write_numbered(tmp_path / "a.mp4", 3, codec="mpeg4", data_partitioning=1).read_bytes()
    start, rng = sound.index(b"\0\0\1\xb6") + 8, random.Random(0)
    tables = [scan(io.BytesIO(sound[:start] + rng.randbytes(6) + sound[start + 6 :])) for _ in range(300)]
    assert all(len(table) + table.lost == 3 for table in tables) and sum(table.flawed > 0 for table in tables) > 200


def test_an_ivf_file_that_states_no_length_is_whole(tmp_path):
    content = videos.write_numbered(tmp_path / "a.ivf", codec="libvpx").read_bytes()
    assert len(scan(io.BytesIO(content[:24] + b"\xff" * 4 + content[28:]))) == 30


INTRA = {"g": 1, "mux": {"cluster_time_limit": "200"}}


@pytest.mark.parametrize(("name", "options"), [
    ("a.avi", {"codec": "mpeg4", "g": 1}), ("a.avi", {"codec": "mpeg4", "bf": 2, "qmax": 2}), ("a.mkv", INTRA),
    ("a.webm", INTRA | {"codec": "libvpx"}), ("a.flv", {"g": 1}), ("a.ts", {"g": 1}),
])  # fmt: skip
def test_frames_that_the_demuxer_skips_are_counted_and_the_rest_keep_their_times(tmp_path, name, options):
    path = files.wipe_packets(videos.write_numbered(tmp_path / name, 100, (96, 128), **options), 40, 44)
    files.wipe_packets(path, 20, 22)
    content = io.BytesIO(path.read_bytes())
    table = scan(content)
    assert len(table) <= 94 and table.lost == 100 - len(table)
    assert table.seconds[-1] - table.seconds[0] == pytest.approx(99 / 25)
    assert f"{table.lost} of 100 frames are lost" in transcode(content, [WHOLE], [tmp_path / "out.mp4"], 48)[1]


@pytest.mark.parametrize("name", ["a.mkv", "a.flv", "a.ts", "a.avi", "a.nut", "a.mp4"])
def test_a_variable_rate_is_no_damage(tmp_path, name):
    path = videos.write_numbered(tmp_path / name, 40, pts=[*range(20), *range(30, 40), *range(50, 80, 3)], bf=0)
    table = scan(io.BytesIO(path.read_bytes()))
    assert (len(table), table.lost, table.flawed) == (40, 0, 0)


def test_a_last_av1_packet_that_is_dropped_in_silence_is_counted(tmp_path):
    path = videos.write_numbered(tmp_path / "a.mkv", 20, (64, 64), codec="libsvtav1", preset=12)
    table = scan(io.BytesIO(files.overwrite_packets(path, [19], filler=lambda size: b"\xff" * size).read_bytes()))
    assert (len(table), table.lost) == (19, 1)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_a_frame_that_is_made_up_for_a_bad_first_packet_takes_its_time_and_is_reported(tmp_path, name):
    path = files.overwrite_packets(videos.write_numbered(tmp_path / name, 40, codec="mpeg4", bf=2, g=10), [0])
    table = scan(io.BytesIO(path.read_bytes()))
    assert np.diff(table.seconds).tolist() == pytest.approx([0.04] * 39)
    assert damage_note(len(table), table.lost, table.flawed) == "damaged: 1 of 40 frames have flaws"


@pytest.mark.parametrize(("name", "options"), [
    ("a.mp4", {"x264__params": "keyint=10:scenecut=0"}), ("a.webm", {"codec": "libvpx", "g": 10, "keyint_min": 10}),
])  # fmt: skip
def test_cuts_count_time_from_the_start_though_the_first_frames_are_lost(tmp_path, name, options):
    path = files.overwrite_packets(videos.write_numbered(tmp_path / name, 40, **options), [0])
    outs = [tmp_path / "lost.mp4", tmp_path / "kept.mp4"]
    cuts, note = transcode(io.BytesIO(path.read_bytes()), [(0, 0.2), (0.8, 1)], outs, 48)
    assert list(map(videos.read_number, files.played(outs[1]))) == list(range(20, 25))
    assert cuts[0] == (0, "all of its frames are lost to damage") and note == "damaged: 10 of 40 frames are lost"
