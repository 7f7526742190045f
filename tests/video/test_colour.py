"""HDR, odd matrices, chroma siting, and frames whose size, tags or fields are not plain."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import torch

import streamvid as sv
from shards_tool.__main__ import main
from streamvid import transforms as T
from streamvid.video import render
from tests.support import files, videos
from tests.support.commands import fails

# From ITU-R BT.2087.
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def write_planes(path, planes, pix_fmt, codec="libx264", count=2, options=None, **tags):
    """Y, U and V as they are given, with no loss."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options={"qp": "0"} | (options or {}))
        (stream.height, stream.width), stream.pix_fmt = planes[0].shape, pix_fmt
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for number in range(count):
            frame = av.VideoFrame(stream.width, stream.height, pix_fmt)
            for plane, values in zip(frame.planes, planes, strict=True):
                rows = np.frombuffer(plane, np.uint16 if "10" in pix_fmt else np.uint8).reshape(plane.height, -1)
                rows[:, : plane.width] = np.round(values)
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path.parent


def patches(colours):
    """(32, 32 * n, 3)"""
    return np.array(colours, float)[None].repeat(32, 0).repeat(32, 1)


def middles(frame):
    return frame[:, frame.shape[1] // 2, frame.shape[1] // 2 :: frame.shape[1]].T


def write_hdr(path, nits, transfer, codec="libx264", bits=10):
    """Patches of BT.709 light, encoded as ITU-R BT.2100 says."""
    light = patches(nits) @ TO_BT2020.T
    if transfer == 16:
        power = (light / 10000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = light / 1000 * (light @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
        curved = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), curved)
    y = signal @ [0.2627, 0.678, 0.0593]
    u, v = (signal[::2, ::2, 2] - y[::2, ::2]) / 1.8814, (signal[::2, ::2, 0] - y[::2, ::2]) / 1.4746
    planes = [plane * 2 ** (bits - 8) for plane in (16 + 219 * y, 128 + 224 * u, 128 + 224 * v)]
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer, "color_range": 1}
    return write_planes(path, planes, "yuv420p10le" if bits == 10 else "yuv420p", codec, **tags)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "ffv1")], ids=["bitstream", "container"])
@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_keeps_its_colours_and_its_highlights(tmp_path, transfer, name, codec):
    dark, bright = [(120, 60, 40), (50, 110, 70), (45, 60, 125), (90, 90, 90)], [(250, 90, 60), (80, 170, 255)]
    greys = [(nits,) * 3 for nits in (100, 203, 400, 700, 1000)]
    folder = write_hdr(tmp_path / "in" / name, [*203 * (np.array(dark + bright) / 255) ** 2.4, *greys], transfer, codec)
    for route, source in files.routes(folder, 32).items():
        for size in None, 16:
            found = middles(files.frames(source, size=size)[0])
            assert np.abs(found[:4] - dark).max() <= 4, route
            shares = [np.divide(colours, np.max(colours, 1, keepdims=True)) for colours in (found[4:6], bright)]
            assert np.abs(shares[0] - shares[1]).max() < 0.03, route
            assert np.ptp(found[6:], axis=1).max() <= 2 and np.diff(found[6:, 1]).min() >= 3, route
            assert 200 <= found[7, 1] <= 235, route


def test_hdrs_stored_values_can_be_had(tmp_path):
    folder = write_hdr(tmp_path / "in/a.mp4", [(100, 10, 5), (600, 600, 600)], 16)
    stored, kept = files.played(folder / "a.mp4"), files.packed(folder, "--resize", 32, "--no-tone-map")
    for source in folder, files.packed(folder):
        assert np.array_equal(files.frames(source, tone_map=False), stored)
    assert np.abs(middles(files.frames(kept, tone_map=False)[0]) - middles(stored[0])).max() <= 3
    assert np.abs(middles(files.frames(kept)[0]) - middles(files.frames(folder)[0])).max() <= 8
    assert not sv.Dataset(kept, tone_map=False).subset("train").tone_map
    sample = {"__key__": "a", "mp4": (folder / "a.mp4").read_bytes()}
    stages = sv.Stages(sv.EveryFrame(), tone_map=False)
    assert np.array_equal(next(stages.batch(1)(stages.decode([sample])))["rgb"][0], stored)


def test_the_phones_recordings_are_tone_mapped_alike_by_the_loader_and_by_resizing(real_data, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/chart.mp4").symlink_to(real_data / "phones/hlg10-color-test.mp4")

    def saturation(frames):
        return (np.ptp(frames, axis=1) / frames.max(1).clip(1)).mean()

    stored, mapped = (files.frames(tmp_path / "in", sv.Clip(1), size=90, tone_map=on) for on in (False, True))
    resized = files.frames(files.packed(tmp_path / "in", "--resize", 360), sv.Clip(1), size=90)
    assert saturation(mapped) > 1.2 * saturation(stored) and (mapped == 255).mean() < 0.01
    assert np.abs(resized - mapped).mean() < 2.5


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize(("tag", "shares"), [
    (4, (0.3, 0.11)), (7, (0.212, 0.087)), (8, None), (10, (0.2627, 0.0593)), (12, (0.2126, 0.0722)),
])  # fmt: skip
def test_every_matrix_that_packs_loads_in_its_colours(tmp_path, tag, shares, pix_fmt):
    colours = [(230, 40, 90), (30, 200, 120)]
    red, green, blue = np.moveaxis(patches(colours) / 255, 2, 0)
    if shares:
        y = shares[0] * red + (1 - sum(shares)) * green + shares[1] * blue
        u, v = 224 * (blue - y) / (2 - 2 * shares[1]), 224 * (red - y) / (2 - 2 * shares[0])
    else:
        y, u, v = (red + 2 * green + blue) / 4, 219 * (2 * green - red - blue) / 4, 219 * (red - blue) / 2
    planes = [plane * (4 if "10" in pix_fmt else 1) for plane in (16 + 219 * y, 128 + u[::2, ::2], 128 + v[::2, ::2])]
    folder = write_planes(tmp_path / "in/a.mp4", planes, pix_fmt, colorspace=tag, color_primaries=1, color_range=1)
    for route, source in files.routes(folder, 32).items():
        for size in None, 16:
            assert np.abs(middles(files.frames(source, size=size)[0]) - colours).max() <= 5, route


def test_a_matrix_that_cannot_be_converted_is_refused_by_name(tmp_path):
    folder = write_planes(tmp_path / "in/odd.mp4", [np.full((32, 32), 99)] * 3, "yuv444p", colorspace=14)
    for options in (), ("--resize", 32):
        assert "odd.mp4: its colour matrix is ICtCp" in fails(main, "pack", folder, "--out", tmp_path / "out", *options)
    with pytest.raises(sv.VideoError, match=r"odd\.mp4 cannot be decoded: its colour matrix"):
        files.load(folder)


def test_a_failure_to_convert_names_its_video_and_can_be_replaced(data, monkeypatch):
    draw, failures = render.Renderer.draw, iter([True])

    def failing_once(*arguments):
        if next(failures, False):
            raise av.error.OSError(95, "Operation not supported")
        draw(*arguments)

    monkeypatch.setattr(render.Renderer, "draw", failing_once)
    loader = sv.Loader(data, sv.Clip(1), batch_size=2, workers=0, device="cpu", on_error="replace", error_budget=0)
    with pytest.raises(sv.VideoError, match=r"\.mp4 cannot be decoded: its frames cannot be converted"):
        next(iter(loader))


@pytest.mark.parametrize(("name", "codec", "options", "offsets"), [
    ("a.mp4", "libx264", {}, (0, 0.5)), ("a.mp4", "libx264", {"x264-params": "chromaloc=1"}, (0.5, 0.5)),
    ("a.mp4", "libx264", {"x264-params": "chromaloc=2"}, (0, 0)), ("a.mkv", "mpeg2video", {"qmax": "2"}, (0, 0.5)),
    ("a.mkv", "ffv1", {"chroma_sample_location": "topleft"}, (0, 0)), ("a.mkv", "ffv1", {}, (0.5, 0.5)),
])  # fmt: skip
def test_scaled_chroma_lies_where_its_tag_says(tmp_path, name, codec, options, offsets):
    def wave(places):
        return 50 * np.sin(places * np.pi / 16)

    x, y = (2 * np.arange(32) + offset for offset in offsets)
    planes = np.full((64, 64), 126), 128 + np.tile(wave(x), (32, 1)), 128 + np.tile(wave(y), (32, 1)).T
    for route, source in files.routes(
        write_planes(tmp_path / "in" / name, planes, "yuv420p", codec, 1, options), 64
    ).items():
        red, _, blue = files.frames(source, size=128)[0]
        turns = np.exp(-1j * (np.arange(32, 96) / 2 - 0.25) * np.pi / 16)
        for profile in blue.mean(0), red.mean(1):
            assert abs(np.angle(1j * profile[32:96] @ turns) * 16 / np.pi) < 0.1, route  # In pixels.


def with_clean_aperture(path, width, height, left, top, stored=(96, 64)):
    offsets = 2 * left + width - stored[0], 2, 2 * top + height - stored[1], 2
    clap = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, *offsets)
    return files.change_box(path, b"avc1", lambda box: box + clap)


@pytest.mark.parametrize("degrees", [0, 90])
@pytest.mark.parametrize("ending", ["mp4", "mkv"])
def test_a_containers_crop_is_cut_off(tmp_path, ending, degrees):
    picture = np.full((64, 96, 3), 255, np.uint8)
    picture[6:54, 21:85] = videos.scene(48, 64) // 2
    options = {"pix_fmt": "yuv444p", "qp": 0}
    expected = np.rot90(files.played(videos.write(tmp_path / "plain.mp4", [picture], **options)), degrees // 90, (2, 3))
    expected = expected[..., 6:54, 21:85] if degrees == 0 else expected[..., 11:75, 6:54]
    path = videos.write(tmp_path / "a.mp4", [picture], setup=lambda s: s.set_display_rotation(degrees), **options)
    (folder := tmp_path / "in").mkdir()
    files.remux(with_clean_aperture(path, 64, 48, 21, 6), folder / f"a.{ending}")
    for route, source in files.routes(folder, 48).items():
        assert np.abs(files.frames(source) - expected).mean() <= (3 if route == "resized" else 0), route
        assert files.frames(source, size=20).max() < 140, route


def joined(tmp_path, *parts, ending="ts"):
    """Parts of (pictures, options), one after another in one file."""
    content, start = b"", 0
    for pictures, options in parts:
        stamps, start = range(start, start + len(pictures)), start + len(pictures)
        content += videos.write(tmp_path / f"part.{ending}", pictures, pts=stamps, bf=0, qp=1, **options).read_bytes()
    (tmp_path / "in").mkdir()
    (tmp_path / f"in/a.{ending}").write_bytes(content)
    return tmp_path / "in"


def tagged(colorspace, color_range):
    def setup(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range

    return {"setup": setup}


@pytest.mark.parametrize("ending", ["ts", "h264"])
def test_frames_that_grow_stay_sharp_and_frames_that_shrink_fill_the_picture(tmp_path, ending):
    def stripes(height, width):
        row = 128 + 90 * np.sin((np.arange(width) + 0.5) / width * 2 * np.pi * 24)
        return np.broadcast_to(row[None, :, None], (height, width, 3)).astype(np.uint8, order="C")

    sizes = (24, 32), (192, 256), (96, 128)
    folder = joined(tmp_path, *(([stripes(*size)] * 2, {}) for size in sizes), ending=ending)
    expected = files.played(folder / f"a.{ending}", width=128, height=96)
    for route, source in files.routes(folder, 96).items():
        found = files.each_alone(source, 6, size=96)
        assert np.abs(found[2:] - expected[2:]).mean() < 8 and found[2:].std() > 50, route
    assert files.frames(folder).shape == (6, 3, 24, 32)


@pytest.mark.parametrize("ending", ["ts", "h264"])
def test_colour_tags_may_change_on_the_way(tmp_path, ending):
    pictures = [np.full((48, 64, 3), (230, 40, 90), np.uint8)] * 2
    kinds = tagged(6, 1), tagged(1, 1), tagged(1, 2), tagged(6, 1) | {"pix_fmt": "yuv444p"}
    for route, source in files.routes(
        joined(tmp_path, *((pictures, kind) for kind in kinds), ending=ending), 48
    ).items():
        for size in None, 20:
            assert np.abs(files.each_alone(source, 8, size=size).mean((2, 3)) - (230, 40, 90)).max() <= 4, route


@pytest.mark.parametrize("table_knows", [True, False], ids=["format 2", "format 1"])
def test_the_gpus_path_follows_changes_too(with_cuda_kernels, tmp_path, monkeypatch, table_knows):
    small, large = ([videos.scene(*size)] * 2 for size in ((48, 64), (96, 128)))
    source = files.packed(joined(tmp_path, (small, tagged(6, 1)), (small, tagged(1, 2)), (large, tagged(6, 1))))
    if not table_knows:
        monkeypatch.setattr("streamvid.video.FrameTable.steady", property(lambda _: True, lambda *_: None))

    def zoomed(probe):
        return files.load(source, size=96, transforms=[T.CenterCrop(80)], device=probe.device)["rgb"]

    assert torch.equal(with_cuda_kernels(zoomed, torch.empty(0)), zoomed(torch.empty(0)))


@pytest.mark.parametrize("side", [64, 160, 240])
@pytest.mark.parametrize(("name", "options"), [
    ("a.mts", {"x264__params": "tff=1", "crf": 5}),
    ("a.vob", {"codec": "mpeg2video", "flags": "+ildct+ilme", "qmax": 2}),
])  # fmt: skip
def test_resizing_leaves_no_comb(tmp_path, name, options, side):
    woven = np.full((240, 320, 3), 60, np.uint8)
    woven[0::2, 40:120] = woven[1::2, 72:152] = 240
    videos.write(tmp_path / "in" / name, [woven] * 20, **options)
    found = files.frames(files.packed(tmp_path / "in", "--resize", side))[:, :, 4:-4]
    assert np.abs(np.diff(found, axis=2)).max() <= 12 and found.max() > 230
