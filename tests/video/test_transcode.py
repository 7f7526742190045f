import av
import numpy as np
import pytest
import torch
from torch.nn import functional as F

import streamvid as sv
from shards_tool.__main__ import main
from tests.support import videos
from tests.support.commands import succeeds


def resized(folder, side, out):
    """Each source's frames and timestamps after `pack --resize`."""
    succeeds(main, "pack", folder, "--resize", side, "--out", out, "--shards", 1)
    batches = sv.Loader(sv.Dataset(out), sv.EveryFrame(), workers=0, device="cpu")
    return {batch.sources[0]: (batch["rgb"][0], batch.timestamps[0]) for batch in batches}


def test_every_kind_of_video_keeps_its_frames_and_times(tmp_path):
    for name, options in videos.KINDS.items():
        videos.write_numbered(tmp_path / "in" / name, **{"count": 40} | options)
    found = resized(tmp_path / "in", 40, tmp_path / "out")
    for name, (frames, times) in found.items():
        assert list(map(videos.read_number, frames)) == list(
            map(videos.read_number, videos.decode_all(tmp_path / "in" / name))
        ), name
        assert frames.shape[2] == 40 and (times.diff() > 0).all()
    assert len(found) == len(videos.KINDS)
    assert found["variable-rate.mp4"][1].tolist() == pytest.approx(
        [pts / 25 for pts in videos.KINDS["variable-rate.mp4"]["pts"]]
    )


def test_colour_rotation_and_pixel_shape_are_kept(tmp_path):
    def setup(colorspace, color_range, degrees, aspect):
        def change(stream):
            tags = stream.codec_context
            tags.colorspace, tags.color_range, tags.sample_aspect_ratio = colorspace, color_range, aspect
            stream.set_display_rotation(degrees)

        return change

    image = np.full((48, 64, 3), (230, 40, 90), np.uint8)
    image[:16, :24] = (20, 200, 60)
    kinds = {"a.mp4": (1, 1, 90, 1), "b.mp4": (1, 2, 180, 1), "c.mp4": (6, 2, 270, 2), "d.mp4": (2, 0, 0, 2)}
    for name, kind in kinds.items():
        videos.write(tmp_path / "in" / name, [image] * 2, setup=setup(*kind), qp=1)
    videos.write(tmp_path / "in/e.mkv", [image] * 2, "ffv1", pix_fmt="bgr0")
    for name, (frames, _) in resized(tmp_path / "in", 96, tmp_path / "out").items():
        *_, degrees, aspect = kinds.get(name, (0, 1))
        expected = np.rot90(image.repeat(2, 0).repeat(2 * aspect, 1), degrees // 90).transpose(2, 0, 1)
        assert (
            frames.shape[1:] == expected.shape
            and np.median(np.abs(frames[0].numpy().astype(int) - expected), (1, 2)).max() <= 3
        )
        assert np.abs(frames[0].numpy().astype(int) - expected).mean() < 5, name


def test_real_videos_keep_their_frames(real_data, tmp_path):
    for folder in "videos", "hmdb51":
        for name, (frames, _) in resized(real_data / folder, 128, tmp_path / folder).items():
            original = torch.from_numpy(videos.decode_all(real_data / folder / name, tuple(frames.shape[2:])))
            ours, theirs = (F.adaptive_avg_pool2d(clip[-30:].float(), 16).flatten(1) for clip in (frames, original))
            distances = torch.cdist(ours, theirs, 1) / ours.shape[1]
            assert len(frames) == len(original) and distances.diagonal().mean() < 2.5, name
            assert (distances.diagonal() <= distances.amin(1) + 0.2).all(), name


def test_psnr_on_real_clips_is_at_least_42_db(real_data, tmp_path):
    (tmp_path / "in").mkdir()
    for path in (real_data / "ucf101").glob("*/*_g05_*"):
        (tmp_path / "in" / path.name).symlink_to(path)
    succeeds(main, "pack", tmp_path / "in", "--resize", 128, "--out", tmp_path / "out")
    succeeds(main, "unpack", tmp_path / "out", "--out", tmp_path / "back")
    for path in (tmp_path / "in").iterdir():
        with av.open(str(path)) as old, av.open(str(tmp_path / "back" / f"{path.stem}.mp4")) as new:
            pairs = zip(old.decode(video=0), new.decode(video=0), strict=True)
            error = np.mean(
                [
                    (a.reformat(b.width, 128, interpolation="BICUBIC").to_ndarray().astype(float) - b.to_ndarray()) ** 2
                    for a, b in pairs
                ]
            )
        assert 10 * np.log10(255**2 / error) >= 42, path.name


@pytest.mark.parametrize(("order", "comb"), [(2, 0), (3, 0), (1, 200)], ids=["top", "bottom", "progressive"])
def test_fields_that_only_the_container_declares_are_blended(tmp_path, order, comb):
    def setup(stream):
        stream.codec_context.field_order = order

    image = np.full((48, 64, 3), 20, np.uint8)
    image[::2] = 220
    videos.write(tmp_path / "in/a.mov", [image] * 2, "mjpeg", pix_fmt="yuvj420p", setup=setup, qmax=2)
    frames, _ = resized(tmp_path / "in", 48, tmp_path / "out")["a.mov"]
    assert frames.float().diff(dim=2).abs().mean() == pytest.approx(comb, abs=5)
