"""What the headers of any codec tell about a video's pictures."""

from typing import NamedTuple

import av
import numpy as np

from streamvid.video.container import decode_or_skip
from streamvid.video.headers.bits import Flags, Unproven, require
from streamvid.video.table import Ints


class Pictures(NamedTuple):
    """All but `shown` have a value for each packet."""

    shown: Ints  # The packets that give a frame, in the order of display.
    offsets: Ints
    sizes: Ints
    droppable: Flags
    is_entry: Flags


def sound_frames(decoder: av.VideoCodecContext, packet: av.Packet | None) -> list[av.VideoFrame]:
    """The frames that a packet brings out, for what no header shows."""
    frames = decode_or_skip(decoder, packet)
    if frames is None or any(frame.is_corrupt for frame in frames):
        raise Unproven("a picture is damaged")
    return frames


def latest(flags: Flags) -> Ints:
    """For each place, the last flagged one up to it. The first must be flagged."""
    return np.maximum.accumulate(np.arange(len(flags)) * flags)


def previous(flags: Flags) -> Ints:
    """For each place, the last flagged one before it, or 0."""
    return np.concatenate(([0], latest(flags)[:-1]))


def order_counts(low_bits: Ints, width: int, anchors: Flags) -> Ints:
    """Each picture's order count, of which its header has `width` bits. It lies near that of the last anchor."""
    before, half = previous(anchors), 1 << (width - 1)
    steps = (low_bits - low_bits[before] + half - 1) % (2 * half) - half + 1
    return np.cumsum(steps * anchors)[before] + steps


def display_order(restarts: Flags, counts: Ints) -> Ints:
    """Pictures are shown by their counts, and all of them before the next that restarts the count."""
    keys = (np.cumsum(restarts) << 40) + counts
    order = np.argsort(keys, kind="stable")
    require(np.diff(keys[order]) > 0, "two pictures have one place in the order")
    return order
