"""Reading a whole video in order, with times that can be trusted."""

import heapq
import itertools
from collections import deque
from collections.abc import Iterator

import av

from streamvid.video.container import whole_packets

_REORDER = 4


def timed_frames(stream: av.VideoStream, file_size: int) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each frame with its time in seconds from the first frame."""
    frames: deque[av.VideoFrame] = deque()
    times: list[float] = []
    origin, latest = None, 0.0
    packets = itertools.chain(whole_packets(stream, file_size), [None])
    decoded = (frame for packet in packets for frame in stream.codec_context.decode(packet))
    # AVI stamps frames in the order of decoding, so a few are held back and their times sorted.
    for frame in itertools.chain(decoded, [None] * _REORDER):
        if frame is not None:
            unstamped = latest + 1 / float(stream.guessed_rate or 25)
            latest = unstamped if frame.pts is None else float(frame.pts * (stream.time_base or 1))
            frames.append(frame)
            heapq.heappush(times, latest)
        if len(frames) > (0 if frame is None else _REORDER):
            origin = times[0] if origin is None else origin
            yield heapq.heappop(times) - origin, frames.popleft()
