import dataclasses

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import streamvid as sv
from streamvid import transforms as T
from streamvid.video import scan, siting
from streamvid.video.crop import Crop
from streamvid.video.render import Renderer
from tests.support import videos


def first_frame(data, **options):
    return next(iter(sv.Loader(data, sv.Clip(1, at=0), workers=0, device="cpu", **options)))["rgb"][0, 0].float()


def scaled(image, size):
    return F.interpolate(torch.as_tensor(image.copy())[None].float(), size, mode="bilinear", antialias=True)[0]


@pytest.mark.parametrize("size", [(48, 64), (31, 17), (9, 200), (1, 1), (130, 171), (96, 127)])
@pytest.mark.parametrize("kind", [("libx264", "yuv444p", "mp4"), ("ffv1", "bgr0", "mkv")])
def test_scaling_equals_torchs_antialiased_bilinear(tmp_path, dataset_of, kind, size):
    image = videos.scene(96, 128) // 2 + 64  # Away from 0 and 255, where the order of clipping and scaling matters.
    path = videos.write(tmp_path / f"a.{kind[2]}", [image], kind[0], pix_fmt=kind[1])
    difference = (first_frame(dataset_of(path), size=size) - scaled(videos.decode_all(path)[0], size)).abs()
    assert difference.mean() < 0.5 and difference.max() < 2


@pytest.fixture(scope="module")
def some_table(clips):
    with next(clips.glob("*/*.mp4")).open("rb") as file:
        return scan(file)


@given(st.data())
def test_any_box_of_subsampled_planes_equals_a_plain_triangle_filter(some_table, data):
    height, width = (2 * data.draw(st.integers(1, 40)) for _ in range(2))
    planes = np.random.default_rng(height * width).integers(0, 256, (height * 3 // 2, width), np.uint8)
    sited, axes, margins = data.draw(st.sampled_from([*siting.OFFSETS])), [], []
    for stored, offset in zip((width, height), siting.OFFSETS[sited], strict=True):
        before, after = (data.draw(st.just(0) | st.integers(0, (stored - 1) // 2)) for _ in range(2))
        length = stored - before - after
        start = data.draw(st.integers(0, 2 * length - 1)) / 2
        extent = data.draw(st.integers(1, int(2 * (length - start)))) / 2 - 0.01
        ends = (start + extent, -extent) if data.draw(st.booleans()) else (start, extent)
        axes.append((*ends, data.draw(st.integers(1, 50)), stored, before, length, offset))
        margins.append((before, after))

    def triangle(start, extent, count, stored, before, length, offset, k):
        """All places are in luma pixels of the stored frame. Samples outside the crop have no weight."""
        samples = (np.arange(stored // k) + 0.5) * k + offset * (k - 1)
        shown = np.isin(np.arange(stored // k), np.arange(before, before + length) // k)
        centres = (before + start + (np.arange(count) + 0.5) * extent / count).clip(*samples[shown][[0, -1]])
        weights = (1 - abs(samples - centres[:, None]) / max(abs(extent) / count, k)).clip(0) * shown
        return weights / weights.sum(1, keepdims=True)

    y, u, v = (
        triangle(*axes[1], k) @ plane @ triangle(*axes[0], k).T - zero
        for plane, k, zero in [
            (planes[:height], 1, 16),
            *((p, 2, 128) for p in planes[height:].reshape(2, height // 2, -1)),
        ]
    )
    expected = np.stack([1.16438 * y + 1.59603 * v, 1.16438 * y - 0.39176 * u - 0.81297 * v, 1.16438 * y + 2.01723 * u])
    (left, across, new_width, *_), (top, down, new_height, *_) = axes
    crop = Crop(*np.transpose(margins).ravel().tolist())
    table = dataclasses.replace(some_table, width=width, height=height, siting=sited, crop=crop)
    out = np.empty((3, new_height, new_width), np.uint8)
    Renderer(table, (left, top, across, down), out.shape[1:]).draw(av.VideoFrame.from_ndarray(planes, "yuv420p"), out)
    assert abs(out - expected.clip(0, 255)).max() < 0.52


@pytest.mark.parametrize("size", [None, (40, 50)])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p", "yuv420p10le"])
@pytest.mark.parametrize(("colorspace", "color_range"), [(2, 0), (1, 1), (1, 2), (6, 2)])
def test_colour_tags_are_honoured(tmp_path, dataset_of, colorspace, color_range, pix_fmt, size):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range

    path = videos.write(
        tmp_path / "a.mp4", [np.full((48, 64, 3), (230, 40, 90), np.uint8)], pix_fmt=pix_fmt, setup=tag, qp=1
    )
    assert first_frame(dataset_of(path), size=size).mean((1, 2)).tolist() == pytest.approx([230, 40, 90], abs=3)


@pytest.mark.parametrize(("degrees", "mirror"), [(90, False), (180, False), (270, False), (0, True), (90, True)])
def test_frames_are_turned_upright_before_they_are_cropped(tmp_path, dataset_of, degrees, mirror):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirror)

    options = {"pix_fmt": "yuv444p", "qp": 0}
    stored = videos.decode_all(videos.write(tmp_path / "plain.mp4", [videos.scene(48, 64)], **options))[0]
    upright = np.rot90(stored, degrees // 90, (1, 2))[:, :, :: -1 if mirror else 1]
    data = dataset_of(videos.write(tmp_path / "turned.mp4", [videos.scene(48, 64)], setup=turn, **options))
    corner = [T.FixedCrop((10, 14), x=0, y=1), T.RandomFlip(1)]
    assert np.array_equal(first_frame(data, transforms=corner), upright[:, -10:, :14][..., ::-1])
    half = scaled(upright, (upright.shape[1] // 2, upright.shape[2] // 2))
    assert (first_frame(data, size=24, transforms=corner) - half[:, -10:, :14].flip(-1)).abs().max() < 2


def test_a_short_side_keeps_the_shown_shape_of_non_square_pixels(tmp_path, dataset_of):
    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = 2

    data = dataset_of(videos.write_numbered(tmp_path / "a.mp4", 1, setup=stretch))
    assert (first_frame(data).shape, first_frame(data, size=24).shape) == ((3, 48, 64), (3, 24, 64))


@pytest.mark.parametrize("size", [None, (32, 32)])
def test_frames_that_are_stored_from_the_bottom_up(tmp_path, size):
    path = videos.write_numbered(tmp_path / "a.avi", 2, (64, 64), codec="amv", pix_fmt="yuvj420p")
    expected = torch.from_numpy(videos.decode_all(path)).float()
    expected = F.interpolate(expected, size or (64, 64), mode="bilinear", antialias=True)
    assert (sv.Video(path).read(size=size) - expected).abs().mean() < 2
