"""Scaling videos, and cutting many actions out of a recording in one pass."""

import contextlib
import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import Colorspace, VideoReformatter

from streamvid import VideoError
from streamvid.video import Orientation, open_video, timed_frames
from streamvid.video.container import check_length

# MPEG-4 at this quantiser decodes 1.5 to 3 times as fast as H.264 of like quality. See docs/packing.md.
_ENCODER = {"g": "4", "qmin": "2", "qmax": "2", "bf": "0"}
_TICK = Fraction(1, 60000)  # MPEG-4 allows no finer clock than 1/65535 s.
_LIMITED_RANGE, _BT601, _RGB = 1, 6, 0
_EARLY_SECONDS = 1e-3  # A frame this much before a start still belongs to it: containers round times.
_ROUNDING_SECONDS = 0.01  # Annotations are no finer, so a smaller overrun is not worth reporting.
BYTES_PER_SECOND_AND_SIDE_SQUARED = 7  # Measured on head-camera video, for choosing the number of shards.

WHOLE = (0.0, math.inf)


class Cut(NamedTuple):
    frames: int  # 0 if the span starts after the recording ends.
    missing_seconds: float  # How far it runs past the end.


class _Scaler:
    """Makes frames upright 8-bit 4:2:0 with square pixels. The YUV matrix is kept, and tagged."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: float, short_side: int) -> None:
        self._orientation, self._reformatter = Orientation.of(first), VideoReformatter()
        aspect = first.width * pixel_aspect / first.height
        long_side = max(2 * round(short_side * max(aspect, 1 / aspect) / 2), short_side)  # Many tools need it even.
        self._stored = (long_side, short_side) if aspect >= 1 else (short_side, long_side)
        self.width, self.height = self._stored[::-1] if self._orientation.transpose else self._stored
        self._from_rgb = first.format.is_rgb or first.format.has_palette or first.colorspace == _RGB
        self.colorspace = _BT601 if self._from_rgb else first.colorspace

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        matrix = Colorspace.ITU601 if self._from_rgb else None
        scaled = self._reformatter.reformat(
            frame,
            *self._stored,
            "yuv420p",
            dst_colorspace=matrix,
            interpolation="BICUBIC",
            dst_color_range=_LIMITED_RANGE,
            threads=1,
        )
        transpose, flip_x, flip_y = self._orientation
        if any(self._orientation):
            turned = av.VideoFrame(self.width, self.height, "yuv420p")
            for planes in zip(scaled.planes, turned.planes, strict=True):
                old, new = (np.asarray(memoryview(p)).reshape(p.height, -1)[:, : p.width] for p in planes)
                new[:] = (old.T if transpose else old)[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
            scaled = turned
        scaled.pict_type = PictureType.NONE  # Or the encoder would copy the source's keyframes.
        return scaled


class _Clip:
    """One file being written."""

    def __init__(self, path: Path, scaler: _Scaler, rate: Fraction, start: float) -> None:
        self._container = av.open(str(path), "w", format="mp4", options={"movflags": "write_colr"})
        self._stream = self._container.add_stream("mpeg4", rate=rate, options=_ENCODER)
        encoder = self._stream.codec_context
        encoder.width, encoder.height, encoder.time_base, encoder.thread_count = scaler.width, scaler.height, _TICK, 1
        encoder.colorspace, encoder.color_range = scaler.colorspace, _LIMITED_RANGE
        encoder.color_primaries = encoder.color_trc = 1  # The muxer writes no matrix unless these are set too.
        self._start, self._last_tick = start, -1
        self.frames = 0

    def add(self, seconds: float, frame: av.VideoFrame) -> None:
        self._last_tick = max(round((seconds - self._start) / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._container.mux(self._stream.encode(frame))
        self.frames += 1

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())


def transcode(
    file: BinaryIO, spans: Sequence[tuple[float, float]], paths: Sequence[Path], short_side: int
) -> list[Cut]:
    """Write each (start, stop) span of seconds to its path. Spans may overlap, and hold at least one frame.

    Only the spans that are in progress are open, so memory does not grow with the recording.
    """
    if WHOLE in spans:
        check_length(file)
    waiting = sorted(range(len(spans)), key=lambda number: spans[number], reverse=True)
    running: dict[int, _Clip] = {}
    cuts = [Cut(0, 0.0)] * len(spans)
    file_size, scaler, seconds = file.seek(0, 2), None, 0.0

    def close_running() -> None:
        for clip in running.values():
            clip.close()

    with open_video(file) as stream, contextlib.ExitStack() as cleanup:
        cleanup.callback(close_running)
        rate = Fraction(stream.guessed_rate or 25).limit_denominator(1001)
        for seconds, frame in timed_frames(stream, file_size):
            scaler = scaler or _Scaler(frame, float(stream.sample_aspect_ratio or 1), short_side)
            for number in [number for number in running if spans[number][1] <= seconds + _EARLY_SECONDS]:
                cuts[number] = Cut(running[number].frames, 0.0)
                running.pop(number).close()
            while waiting and spans[waiting[-1]][0] <= seconds + _EARLY_SECONDS:
                number = waiting.pop()
                running[number] = _Clip(paths[number], scaler, rate, seconds)
            if running:
                scaled = scaler(frame)
                for clip in running.values():
                    clip.add(seconds, scaled)
            elif not waiting:
                break
        if scaler is None:
            raise VideoError("it has no frame that decodes")
        for number, clip in running.items():
            overrun = spans[number][1] - seconds - 1 / rate
            cuts[number] = Cut(clip.frames, overrun if _ROUNDING_SECONDS < overrun < math.inf else 0.0)
    return cuts
