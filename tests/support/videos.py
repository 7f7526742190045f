"""Videos that the tests make themselves, and the decode that they compare with."""

from fractions import Fraction

import av
import cv2
import numpy as np

BITS = 12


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


def write(path, frames, codec="libx264", *, fps=25, pts=None, pix_fmt="yuv420p", setup=None, mux=None, **options):
    """Encode RGB frames. `pts` gives each frame's time in frames, and `setup` may change the stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=mux) as container:
        stream = container.add_stream(
            codec, rate=fps, options={key.replace("__", "-"): str(v) for key, v in options.items()}
        )
        stream.pix_fmt, stream.codec_context.thread_count = pix_fmt, 1
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.height, stream.width = pixels.shape[:2]
                if setup:
                    setup(stream)
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            tags = stream.codec_context
            matrix = "ITU709" if tags.colorspace == 1 else None
            frame = frame.reformat(format=pix_fmt, dst_colorspace=matrix, dst_color_range=tags.color_range, threads=1)
            frame.pts, frame.time_base = number if pts is None else pts[number], 1 / Fraction(fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_numbered(path, count=30, size=(48, 64), seed=0, codec="libx264", **options):
    return write(path, numbered_frames(count, size, seed), codec, **options)


def decode_all(path):
    """The oracle: PyAV's sequential decode, turned upright, as (T, 3, H, W)."""
    with av.open(str(path), metadata_errors="ignore") as container:
        frames = container.decode(container.streams.best("video"))
        return np.stack(
            [np.rot90(f.to_ndarray(format="rgb24"), round(f.rotation / 90)).transpose(2, 0, 1) for f in frames]
        )
