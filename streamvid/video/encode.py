"""Scaling videos, and cutting many actions out of a recording in one pass."""

import contextlib
import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from streamvid.errors import VideoError
from streamvid.video.colour import LIMITED_RANGE
from streamvid.video.container import check_length, open_container, open_video
from streamvid.video.scaling import Scaler
from streamvid.video.sequence import Playback, damage_note
from streamvid.video.sound import Track

# MPEG-4 at this quantiser decodes 1.5 to 3 times as fast as H.264 of like quality. See docs/packing.md.
_ENCODER = {"g": "4", "qmin": "2", "qmax": "2", "bf": "0"}
# MPEG audio layer II encodes several times as fast as AAC.
_SOUND_RATE, _SOUND_BITS_PER_SECOND = 48_000, 96_000
_MAX_SILENCE = _SOUND_RATE // 10  # Samples. The encoder's padding would close a shorter gap.
_TICK = Fraction(1, 60000)  # MPEG-4 allows no finer clock than 1/65535 s.
EARLY_SECONDS = 1e-3  # A frame this much before a start still belongs to it: containers round times.
_ROUNDING_SECONDS = 0.01  # Annotations are no finer, so a smaller overrun is not worth reporting.
_GAP_SECONDS = 0.5  # After damage, a frame that comes this long after a span does not stand for it.
BYTES_PER_SECOND_AND_SIDE_SQUARED = 7  # Measured on head-camera video, for choosing the number of shards.

WHOLE = (0.0, math.inf)


class Cut(NamedTuple):
    frames: int
    note: str = ""  # What the user should know of it or, with no frames, why it has none.


def _sound_encoder() -> av.AudioCodecContext:
    encoder = av.CodecContext.create("mp2", "w")
    encoder.sample_rate, encoder.layout, encoder.format = _SOUND_RATE, "mono", "s16"
    encoder.bit_rate, encoder.time_base = _SOUND_BITS_PER_SECOND, Fraction(1, _SOUND_RATE)
    return encoder


class _Clip:
    """One file being written. `sound` is the file to take that from, and the time there at which the clip starts."""

    def __init__(
        self, path: Path, scaler: Scaler, rate: Fraction, start: float, sound: tuple[BinaryIO, float] | None
    ) -> None:
        self._container = av.open(str(path), "w", format="mp4", options={"movflags": "write_colr"})
        self._stream = self._container.add_stream("mpeg4", rate=rate, options=_ENCODER)
        encoder = self._stream.codec_context
        encoder.width, encoder.height, encoder.time_base, encoder.thread_count = scaler.width, scaler.height, _TICK, 1
        encoder.colorspace, encoder.color_range = scaler.colorspace, LIMITED_RANGE
        encoder.color_primaries, encoder.color_trc = scaler.primaries, scaler.transfer
        self._start, self._last_tick = start, -1
        self.frames, self._rate, self._sound = 0, rate, sound
        if sound:
            self._track = self._container.add_stream("mp2", _SOUND_RATE, layout="mono", bit_rate=_SOUND_BITS_PER_SECOND)

    def add(self, seconds: float, frame: av.VideoFrame) -> None:
        self._last_tick = max(round((seconds - self._start) / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._container.mux(self._stream.encode(frame))
        self.frames += 1

    def _mux_sound(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.stream = self._track
        self._container.mux(packets)

    def _add_sound(self, file: BinaryIO, start: float) -> None:
        """A gap in the sound stays one, and does not become silence. Each stretch has its own encoder."""
        count = round((self._last_tick * _TICK + 1 / self._rate) * _SOUND_RATE)
        encoder, written, resume = _sound_encoder(), 0, file.tell()  # The frames' demuxer is still reading.
        with open_container(file) as source:
            for first, piece in Track(source).pieces(start, count, _SOUND_RATE):
                if first - written > _MAX_SILENCE:
                    self._mux_sound(encoder.encode(None))
                    encoder, written = _sound_encoder(), first
                silence = np.zeros(max(first - written, 0), np.float32)
                if len(samples := np.concatenate([silence, piece[max(written - first, 0) :]])):
                    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
                    frame.sample_rate, frame.pts, written = _SOUND_RATE, written, written + len(samples)
                    self._mux_sound(encoder.encode(frame))
        file.seek(resume)
        self._mux_sound(encoder.encode(None))

    def close(self, *, is_whole: bool = True) -> None:
        with self._container:
            self._container.mux(self._stream.encode())
            if self._sound and is_whole:
                self._add_sound(*self._sound)


def transcode(
    file: BinaryIO,
    spans: Sequence[tuple[float, float]],
    paths: Sequence[Path],
    short_side: int,
    *,
    tone_map: bool = True,
) -> tuple[list[Cut], str]:
    """Write each (start, stop) span of seconds, with its sound in mono, to its path.

    Spans may overlap, and hold at least one frame.

    Only the spans that are in progress are open, so memory does not grow with the recording. Also returns a note on
    any damage that was met.
    """
    if WHOLE in spans:
        check_length(file)
    waiting = sorted(range(len(spans)), key=lambda number: spans[number], reverse=True)
    running: dict[int, _Clip] = {}
    cuts = [Cut(0, "it starts after the recording ends")] * len(spans)
    scaler, origin, seconds, count = None, 0, 0.0, 0

    def close_running() -> None:
        for clip in running.values():
            clip.close(is_whole=False)

    with open_video(file) as stream, contextlib.ExitStack() as cleanup:
        cleanup.callback(close_running)
        rate, tick = Fraction(float(stream.guessed_rate or 25)).limit_denominator(1001), float(stream.time_base or 1)
        playback, has_sound = Playback(file, stream), bool(stream.container.streams.audio)
        timed = playback.timed(lambda frame: frame)
        for time, frame in timed:
            if scaler is None:
                scaler = Scaler(file, stream, frame, short_side, tone_map=tone_map)
                origin = time if playback.lost_start is None else min(time, playback.lost_start)
            seconds, count = (time - origin) * tick, count + 1
            for number in [number for number in running if spans[number][1] <= seconds + EARLY_SECONDS]:
                cuts[number] = Cut(running[number].frames)
                running.pop(number).close()
            while waiting and spans[waiting[-1]][0] <= seconds + EARLY_SECONDS:
                number = waiting.pop()
                late = seconds + EARLY_SECONDS - spans[number][1]
                if (count == 1 and time > origin and late > 0) or (late > _GAP_SECONDS and playback.lost):
                    cuts[number] = Cut(0, "all of its frames are lost to damage")
                else:
                    running[number] = _Clip(
                        paths[number], scaler, rate, seconds, (file, time * tick) if has_sound else None
                    )
            if running:
                scaled = scaler(frame)
                for clip in running.values():
                    clip.add(seconds, scaled)
            elif not waiting:
                break
        while running:
            number, clip = running.popitem()
            clip.close()
            overrun = spans[number][1] - seconds - 1 / rate
            clipped = f"clipped, since it runs {overrun:.2f} s past the recording's end"
            cuts[number] = Cut(clip.frames, clipped if _ROUNDING_SECONDS < overrun < math.inf else "")
        if playback.lost or playback.flawed:  # The note is about the whole recording.
            with contextlib.suppress(VideoError):  # No span needs its end.
                for _ in timed:
                    count += 1
        return cuts, damage_note(count, playback.lost, playback.flawed)
