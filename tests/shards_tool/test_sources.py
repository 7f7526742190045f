"""Which files `pack` takes, what it says of the rest, and folders of frames."""

import shutil
import tarfile

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.video import series
from tests.support import files, videos
from tests.support.commands import fails, succeeds

ENDINGS = {
    "gif": {"codec": "gif", "pix_fmt": "rgb8"},
    "h264": {},
    "asf": {"codec": "wmv2"},
    "mxf": {"codec": "mpeg2video"},
    "VOB": {"codec": "mpeg2video"},
    "y4m": {"codec": "rawvideo"},
    "mjpeg": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "obu": {"codec": "libsvtav1", "size": (64, 64), "preset": 12},
}


def test_every_ending_is_taken_by_a_folder_by_pack_and_by_a_list(tmp_path):
    folder = tmp_path / "in"
    for seed, (ending, options) in enumerate(ENDINGS.items()):
        videos.write_numbered(folder / f"a.{ending}", 6, seed=seed, **options)
    (tmp_path / "list.txt").write_text("".join(f"a.{ending} 0\n" for ending in ENDINGS))
    succeeds(main, "pack", folder, "--out", tmp_path / "listed", "--annotations", tmp_path / "list.txt")
    for source in folder, files.packed(folder), tmp_path / "listed":
        batches = sv.Loader(sv.Dataset(source), sv.EveryFrame(), workers=0, device="cpu")
        found = {batch.sources[0]: list(map(videos.read_number, batch["rgb"][0])) for batch in batches}
        assert found == {f"a.{ending}": list(range(6)) for ending in ENDINGS}


def test_ignored_files_are_counted_by_ending(tmp_path):
    videos.write_numbered(tmp_path / "in/a.mp4", 2)
    videos.touch(tmp_path / "in", ["b.R3D", "x/c.r3d", "d.wav", "LICENSE", ".hidden"])
    (tmp_path / "in/labels.csv").write_text("path,label\na.mp4,x\n")
    out = succeeds(main, "pack", tmp_path / "in", "--out", tmp_path / "out")
    (line,) = (line for line in out.splitlines() if line.startswith("Ignored"))
    assert sorted(line.rstrip(".").split(": ")[1].split(", ")) == ["1 .wav", "1 with no ending", "2 .r3d"]


def test_a_gif_before_a_samples_video_is_only_its_preview(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(videos.write_numbered(tmp_path / "0.gif", 2, **ENDINGS["gif"]), "0.gif")
        tar.add(videos.write_numbered(tmp_path / "0.mp4", 5), "0.mp4")
    assert len(files.frames(tmp_path / "a.tar")) == 5


def write_frames(folder, name="img_{:05d}.jpg", numbers=range(1, 13), seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in zip(numbers, videos.numbered_frames(len(numbers), (47, 63), seed), strict=True):
        Image.fromarray(picture).save(folder / name.format(number), lossless=True)
    return [folder / name.format(number) for number in numbers]


@pytest.mark.parametrize("name", ["img_{:05d}.jpg", "{}.png", "frame{}_rgb.BMP", "v.1-{}.webp", "{:03d}.tif"])
def test_a_folder_of_frames_is_a_video_with_no_loss(tmp_path, name):
    paths = write_frames(tmp_path / "in/run/clip.1", name)
    write_frames(tmp_path / "in/walk/clip.2", name, seed=1)
    assert "pass their frame rate with --fps" in fails(main, "pack", tmp_path / "in", "--out", tmp_path / "out")
    assert "2 folder(s) of frames are packed as videos at 29.97 fps" in succeeds(
        main, "pack", tmp_path / "in", "--out", tmp_path / "out", "--fps", "30000/1001", "--shards", 1
    )
    data = sv.Dataset(tmp_path / "out")
    batch = next(b for b in sv.Loader(data, sv.EveryFrame(), workers=0, device="cpu") if b.sources == ["run/clip.1"])
    assert data.classes == ["run", "walk"] and batch.labels["class"] == 0
    assert batch.timestamps[0].tolist() == pytest.approx(np.arange(12) * 1001 / 30000)
    succeeds(main, "unpack", tmp_path / "out", "--out", tmp_path / "back")
    if name.endswith("jpg"):
        with av.open(str(tmp_path / "back/run/clip.1.mov")) as movie:
            assert [bytes(p) for p in movie.demux() if p.size] == [path.read_bytes() for path in paths]
        assert np.array_equal(batch["rgb"][0], np.concatenate(list(map(files.played, paths))))
    else:
        assert np.array_equal(batch["rgb"][0].permute(0, 2, 3, 1), [np.asarray(Image.open(path)) for path in paths])


def test_frames_can_be_listed_cut_and_resized_and_their_copies_are_known(tmp_path):
    folder = tmp_path / "in"
    write_frames(folder / "a", numbers=[*range(1, 6), *range(7, 13)])
    shutil.copytree(folder / "a", folder / "b")
    (folder / "labels.csv").write_text("path,label,split,start,end\na,x,train,0.2,0.8\nb,x,test,0,0.3\n")
    out = succeeds(main, "pack", folder, "--out", tmp_path / "out", "--fps", 10, "--resize", 48)
    assert "1 of its pictures are missing" in out and "1 video(s) have copies in different splits" in out
    (batch,) = sv.Loader(sv.Dataset(tmp_path / "out", "train"), sv.EveryFrame(), workers=0, device="cpu")
    assert list(map(videos.read_number, batch["rgb"][0])) == [2, 3, 4, 5, 6]
    assert batch.timestamps[0].tolist() == pytest.approx([0, 0.1, 0.2, 0.4, 0.5])


def test_several_series_in_a_folder_need_a_choice_and_thumbnails_are_not_videos(tmp_path):
    for name in "flow_x_{:05d}.jpg", "img_{:05d}.jpg":
        write_frames(tmp_path / "in/a", name, range(1, 4 if "flow" in name else 3))
    videos.write_numbered(tmp_path / "in/b.mp4", 5)
    pack = main, "pack", tmp_path / "in", "--out", tmp_path / "out", "--overwrite"
    assert "Packed 1 videos" in (out := succeeds(*pack)) and "5 .jpg" in out and "--fps" in out
    assert "--frames 'img_*.jpg'" in fails(*pack, "--fps", 25)
    assert "3 .jpg" in succeeds(*pack, "--fps", 25, "--frames", "img_*.jpg")
    assert sorted(sv.Dataset(tmp_path / "out").column("frames")) == [2, 5]


@pytest.mark.parametrize("bad", [0, 3, 11])
@pytest.mark.parametrize("name", ["{}.jpg", "{}.png", "{}.bmp"])
def test_a_bad_picture_is_named_and_costs_only_its_frame(tmp_path, name, bad):
    write_frames(tmp_path / "in/a", name)[bad].write_bytes(b"")
    out = succeeds(main, "pack", tmp_path / "in", "--out", tmp_path / "o", "--fps", 5)
    assert f"unreadable, such as {name.format(bad + 1)}" in out and "1 of 12 frames are lost" in out
    batch, kept = files.load(tmp_path / "o"), [number for number in range(12) if number != bad]
    assert list(map(videos.read_number, batch["rgb"][0])) == kept
    assert batch.timestamps[0].tolist() == pytest.approx(np.divide(kept, 5))


def test_a_folder_with_no_sound_picture_is_refused(tmp_path):
    videos.touch(tmp_path / "in/a", ["1.jpg", "2.jpg", "3.jpg"])
    assert "a: 1.jpg is damaged" in fails(main, "pack", tmp_path / "in", "--out", tmp_path / "o", "--fps", 5)


def test_a_misnamed_picture_and_a_cut_one_are_kept_and_named(tmp_path):
    paths = write_frames(tmp_path / "in/a", "{}.jpg")
    Image.open(paths[3]).copy().save(paths[3], "PNG")
    paths[6].write_bytes(paths[6].read_bytes()[:-100])
    out = succeeds(main, "pack", tmp_path / "in", "--out", tmp_path / "o", "--fps", 5)
    assert "made JPEG like the first, such as 4.jpg" in out and "cut short, such as 7.jpg" in out
    assert list(map(videos.read_number, files.frames(tmp_path / "o"))) == list(range(12))


@given(st.sets(st.integers(0, 10**6), min_size=1), st.text("ab_-. 7", max_size=5), st.integers(0, 8))
def test_pictures_are_ordered_by_number_whatever_their_padding(numbers, prefix, width):
    names = [f"x{prefix}_{number:0{width}d}.jpg" for number in numbers]
    (pictures,) = series([*names, "notes.txt", "._1.jpg"]).values()
    assert [picture.number for picture in pictures] == sorted(numbers)
