"""A stretch of a video's sound, as mono samples on the clock of its frames."""

import contextlib
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple, cast

import av
import numpy as np
from numpy.typing import NDArray

from streamvid.errors import InputError
from streamvid.video.container import blaming, demuxing, open_container

MAX_SAMPLES = 1 << 30
_LEAD_SECONDS = 0.3  # Decoded before the start, since a frame of sound leans on those before it.
_DRIFT_SECONDS = 0.04  # Stamps are rounded and jitter. Only a larger step moves the sound.
_JUMP_SECONDS = 10  # As for frames, in a container whose clock may start again.
# Their decoders need no more of an MP4 file than its extradata, rate and layout.
_PLAIN_CODECS = ("aac", "mp2", "mp3float", "opus", "ac3", "eac3")

Samples = NDArray[np.float32]


class Sound(NamedTuple):
    samples: Samples
    length: int  # The samples that lie within the video.
    ok: bool


class Track:
    """The main sound of an open video. `seconds` is how long its frames last, if that is known."""

    def __init__(self, container: av.container.InputContainer, seconds: float | None = None) -> None:
        self.container, self.is_damaged = container, False
        self.stream = cast(av.AudioStream | None, container.streams.best("audio"))
        self._origin = (container.start_time or 0) / av.time_base
        self._may_jump = bool(container.format.flags & av.format.Flags.ts_discont.value)
        agrees = seconds is not None and abs((container.duration or 0) / av.time_base - seconds) < 1
        self._can_seek = not self._may_jump or agrees
        known = self.stream and self.stream.codec_context
        self._is_indexed = bool(known and known.name in _PLAIN_CODECS and container.format.name.startswith("mov"))

    def can_reread(self, start: float) -> bool:
        """Whether the sound from this time on is the same, whatever was read before."""
        return self._is_indexed and start - _LEAD_SECONDS > self._origin + _LEAD_SECONDS

    def _decoder(self, stream: av.AudioStream) -> av.AudioCodecContext:
        """A new one, if the track can be read again. A flush would leave AAC's noise where it was."""
        if not self._is_indexed:
            return stream.codec_context
        known = stream.codec_context
        decoder = cast(av.AudioCodecContext, av.CodecContext.create(known.codec))
        decoder.extradata, decoder.sample_rate, decoder.layout = known.extradata, known.sample_rate, known.layout
        decoder.options = {"pkt_timebase": str(stream.time_base)}
        return decoder

    def _packets(self, stream: av.AudioStream) -> Iterator[tuple[float | None, av.Packet]]:
        """Each with its time, on a clock that runs on where the file's starts again."""
        offset, due = 0.0, None
        for packet in self.container.demux(stream):
            if packet.pts is None:
                yield None, packet
                continue
            tick = float(packet.time_base or 0)
            time = packet.pts * tick + offset
            if self._may_jump and due is not None and not -_LEAD_SECONDS < time - due < _JUMP_SECONDS:
                offset, time = offset + due - time, due
            due = time + (packet.duration or 0) * tick
            yield time, packet

    def _packets_from(self, stream: av.AudioStream, start: float) -> Iterator[tuple[float | None, av.Packet]]:
        """A seek may land late, so it is tried further and further back."""
        origin, back, has_sought = self._origin, 0.0, False
        while self._can_seek and (start - back > origin + _LEAD_SECONDS or has_sought):
            target, has_sought = max(start - back, origin - _JUMP_SECONDS), True
            with contextlib.suppress(av.FFmpegError):
                self.container.seek(round(target / (stream.time_base or 1)), stream=stream)
            packets = self._packets(stream)
            first = next(packets, None)
            if target < origin or (first is not None and first[0] is not None and first[0] <= start):
                return chain([first] if first else [], packets)
            back = 4 * back + 1
        return self._packets(stream)

    def _frames(self, stream: av.AudioStream, start: float) -> Iterator[tuple[float | None, av.AudioFrame]]:
        decoder, has_begun = self._decoder(stream), False
        for time, packet in self._packets_from(stream, start - _LEAD_SECONDS):
            tick = float(packet.time_base or 0)
            if not has_begun and time is not None and time + (packet.duration or 0) * tick < start - 4 * _LEAD_SECONDS:
                continue
            has_begun = True
            try:
                frames = decoder.decode(packet if packet.size else None)
            except av.FFmpegError:
                self.is_damaged |= time is not None and time >= start
                continue
            for frame in frames:  # A decoder moves a frame's stamp on by what it trims.
                is_timed = time is not None and frame.pts is not None and packet.pts is not None
                yield (time + (frame.pts - packet.pts) * tick if is_timed else None), frame  # type: ignore[operator]

    def pieces(self, start: float, count: int, rate: int) -> Iterator[tuple[int, Samples]]:
        """(first, samples) within the `count` samples from the time `start` on. What they leave out is silence."""
        if self.stream is None or self.stream.codec_context is None:
            return
        resampler, form, due, place, self.is_damaged = None, None, 0.0, 0, False
        for time, frame in chain(self._frames(self.stream, start), [(None, None)]):
            new_form = frame and (frame.format.name, frame.layout.name, frame.sample_rate)
            # After a seek in a program stream, the first stamps are guesses.
            drift = _DRIFT_SECONDS / 10 if self._may_jump and due < start - _DRIFT_SECONDS else _DRIFT_SECONDS
            is_break = new_form != form or (time is not None and abs(time - due) > drift)
            batches = [(place, resampler.resample(None))] if is_break and resampler else []
            if is_break and frame is not None:
                resampler, form = av.AudioResampler("flt", rate=rate), new_form
                due = due if time is None else time
                place = round((due - start) * rate)
            if frame is not None and resampler:
                due, frame.pts = due + frame.samples / frame.sample_rate, None
                batches.append((place, parts := resampler.resample(frame)))
                place += sum(part.samples for part in parts)
            for first, parts in batches:
                for part in parts:
                    if first + part.samples > 0 and first < count:
                        mono = part.to_ndarray().reshape(part.samples, -1).mean(1, dtype=np.float32)
                        yield max(first, 0), mono[max(-first, 0) : count - first]
                    first += part.samples
            if place >= count and resampler:
                return


class Listener:
    """Reads stretches of one file's sound. `seconds` is how long its frames last.

    Opening an MP4 file reads its whole index, so it stays open from one stretch to the next.
    """

    def __init__(self, file: BinaryIO, seconds: float) -> None:
        self._file, self._seconds = file, seconds
        self._track: Track | None = None

    def close(self) -> None:
        if self._track is not None:
            self._track.container.close()
        self._track = None

    def read(self, start: float, stop: float, rate: int, *, end: float) -> Sound:
        """From `start` to `stop`, and silent from `end` on."""
        if (count := max(round((stop - start) * rate), 1)) > MAX_SAMPLES:
            raise InputError(f"its sound would be {count:,} samples; the limit is {MAX_SAMPLES:,}")
        samples, length, is_heard = np.zeros(count, np.float32), min(max(round((end - start) * rate), 0), count), False
        with blaming(self._file), demuxing(), contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            if self._track is None or not self._track.can_reread(start):
                self.close()
                self._track = Track(open_container(self._file), self._seconds)
            for first, piece in self._track.pieces(start, length, rate):
                samples[first : first + len(piece)], is_heard = piece, True
            on_error.pop_all()
        return Sound(samples, length, is_heard and not self._track.is_damaged)
