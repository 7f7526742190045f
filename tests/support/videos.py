"""Videos that the tests make themselves, and the decode that they compare with."""

import contextlib
import itertools
import os
from fractions import Fraction

import av
import cv2
import numpy as np

from streamvid.video.container import ANY_METADATA

BITS = 12
# File names, and the arguments of `write_numbered` that make each a different case.
KINDS = {
    "h264.mp4": {"g": 10, "bf": 3},
    "open-gop.mp4": {"x264__params": "open-gop=1:keyint=10:bframes=3:b-adapt=0:scenecut=0"},
    "intra-refresh.mkv": {"x264__params": "intra-refresh=1:keyint=10:bframes=0"},
    "all-intra.mov": {"g": 1},
    "b-frames.avi": {"x264__params": "keyint=10:bframes=2:b-adapt=0"},
    "ten-bit.mp4": {"pix_fmt": "yuv420p10le", "g": 10},
    "odd.mp4": {"pix_fmt": "yuv444p", "size": (47, 63), "g": 10},
    "late-start.mp4": {"pts": range(50, 90), "g": 10},
    "edit-list.mp4": {"pts": range(-13, 27), "g": 10},
    "variable-rate.mp4": {"pts": [*range(20), *range(20, 80, 3)], "g": 10},
    "fragmented.mp4": {"g": 10, "mux": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mp4": {"codec": "libx265", "x265__params": "keyint=10:min-keyint=10:open-gop=1:log-level=none:pools=none"},
    "hevc-ten-bit.mkv": {
        "codec": "libx265",
        "pix_fmt": "yuv420p10le",
        "x265__params": "keyint=10:log-level=none:pools=none",
    },
    "vp8.webm": {"codec": "libvpx", "g": 10, "auto__alt__ref": 1, "lag__in__frames": 8},
    "vp9.webm": {"codec": "libvpx-vp9", "g": 10, "size": (47, 63)},
    "av1.mkv": {"codec": "libsvtav1", "g": 10, "size": (64, 64), "preset": 12},
    "mpeg4.avi": {"codec": "mpeg4", "g": 10, "bf": 2},
    "gaps.avi": {"codec": "mpeg4", "g": 10, "pts": [0, *range(3, 42)]},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "one-frame.mp4": {"count": 1},
    "stream.ts": {"g": 10},
}


def scene(height, width, seed=0):
    """Smooth random colour, with detail at several scales."""
    rng = np.random.default_rng(seed)
    layers = [
        cv2.resize(
            rng.normal(size=(height // step + 2, width // step + 2, channels)),
            (width, height),
            interpolation=cv2.INTER_CUBIC,
        ).reshape(height, width, -1)
        * gain
        for step, channels, gain in [(24, 3, 22), (9, 1, 22), (3, 1, 16)]
    ]
    return np.clip(128 + sum(layers), 0, 255).astype(np.uint8)


def numbered_frames(count, size=(48, 64), seed=0, shift=1):
    """A scene that moves right by `shift` pixels a frame, under a strip that spells the frame's number in binary."""
    height, width = size
    backdrop = scene(height, 2 * width + 64, seed)
    for number in range(count):
        frame = np.roll(backdrop, number * shift, axis=1)[:, -width:].copy()
        bits = number >> (np.arange(width) * BITS // width) & 1
        frame[: height // 6] = (30 + 190 * bits)[None, :, None]
        yield frame


def read_number(frame):
    """The number in a (3, H, W) frame of `numbered_frames`, at any scale."""
    frame = np.asarray(frame)
    _, height, width = frame.shape
    return sum(int(frame[1, height // 14, int((bit + 0.5) * width / BITS)] > 125) << bit for bit in range(BITS))


@contextlib.contextmanager
def _ordinary_priority():
    """Run as root, SVT-AV1 makes its caller a real-time thread, which then starves every other process."""
    try:
        yield
    finally:
        if hasattr(os, "sched_getscheduler") and os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@_ordinary_priority()
def write(
    path, frames, codec="libx264", *, fps=25, pts=None, pix_fmt="yuv420p", setup=None, mux=None, flag=None, **options
):
    """Encode RGB frames. `pts` gives each frame's time in frames, and `setup` may change the stream.

    `flag` makes each packet's keyframe flag from its number and its true flag.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count()

    def add(frame):
        for packet in stream.encode(frame):
            if flag:
                packet.is_keyframe = flag(next(numbers), packet.is_keyframe)
            container.mux(packet)

    with av.open(str(path), "w", options=mux) as container:
        stream = container.add_stream(
            codec, rate=fps, options={key.replace("__", "-"): str(v) for key, v in options.items()}
        )
        stream.codec_context.pix_fmt, stream.codec_context.thread_count = pix_fmt, 1
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
                if setup:
                    setup(stream)
            frame = _converted(pixels, pix_fmt, stream.codec_context)
            frame.pts, frame.time_base = number if pts is None else pts[number], 1 / Fraction(fps)
            add(frame)
        add(None)
    return path


def _converted(pixels, pix_fmt, tags):
    if pix_fmt == "pal8":  # Shades of one tint, by green.
        palette = np.column_stack([np.full(256, 255), *(np.arange(256) * gain for gain in (0.5, 1, 0.8))])
        return av.VideoFrame.from_ndarray((pixels[..., 1].copy(), palette.astype(np.uint8)), format="pal8")
    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
    matrix = "ITU709" if tags.colorspace == 1 else None
    return frame.reformat(format=pix_fmt, dst_colorspace=matrix, dst_color_range=tags.color_range, threads=1)


def write_numbered(path, count=30, size=(48, 64), seed=0, codec="libx264", **options):
    return write(path, numbered_frames(count, size, seed), codec, **options)


def touch(folder, names):
    """Empty files, for tests that only list them."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def _upright(frame, size):
    turns = round(frame.rotation / 90)
    if size:
        frame = frame.reformat(*(size if turns % 2 else size[::-1]), "yuv420p", interpolation="BICUBIC")
    return np.rot90(frame.to_ndarray(format="rgb24"), turns).transpose(2, 0, 1)


def decode_all(path, size=None):
    """The oracle: PyAV's sequential decode, turned upright, as (T, 3, H, W)."""
    with av.open(str(path), **ANY_METADATA) as container:
        return np.stack([_upright(frame, size) for frame in container.decode(container.streams.best("video"))])
