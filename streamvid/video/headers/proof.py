"""Joining what the container and the bitstream say into a frame table, if they agree."""

from typing import BinaryIO

import av
import numpy as np

from streamvid.errors import VideoError
from streamvid.video.boxes import read_at
from streamvid.video.clock import Clock
from streamvid.video.container import MAX_PACKETS, STRICT, is_surely_short, open_video, packet_of
from streamvid.video.describing import check_convertible, described
from streamvid.video.headers import h264, hevc, mpeg4
from streamvid.video.headers.bits import Unproven, require
from streamvid.video.headers.packets import Packets, list_packets
from streamvid.video.headers.pictures import sound_frames
from streamvid.video.table import FrameTable, Ints

_CODECS = {"h264": h264.pictures, "hevc": hevc.pictures, "mpeg4": mpeg4.pictures}


def _first_frame(stream: av.VideoStream, content: bytes) -> av.VideoFrame:
    """Only a frame shows the format and the tags."""
    decoder = stream.codec_context
    decoder.options = {**decoder.options, **STRICT, "skip_loop_filter": "all"}
    frames = sound_frames(decoder, packet_of(content)) + sound_frames(decoder, None)  # A copy: no edit list hides it.
    require(len(frames) == 1, "its first packet is not one picture")
    check_convertible(frames[0])
    return frames[0]


def _times(stream: av.VideoStream, packets: Packets, first: av.Packet, shown: Ints) -> Ints:
    """What the Clock would give, where it has nothing to mend."""
    times = packets.stamps[shown]
    if stream.container.format.name == "avi":  # Its packets have times of decoding, and the first one of display too.
        if first.pts is not None:
            delay = min(first.pts - packets.stamps.item(0), Clock(stream).step)
            times = np.where(shown == 0, first.pts, times + delay)
        times = np.sort(times)
    require(np.diff(times) > 0, "its times disagree with the order of its pictures")
    return times


def proven_table(file: BinaryIO) -> FrameTable:
    """Raises Unproven, or VideoError, where only a decode can tell."""
    size = file.seek(0, 2)
    with open_video(file, probe=read_at(file, 0, 4) == b"RIFF") as stream:  # AVI has no place for parameters.
        codec, name = stream.codec_context.name, stream.container.format.name
        is_known = name.startswith(("mov", "matroska")) or (name, codec) == ("avi", "mpeg4")
        require(is_known and codec in _CODECS, "its codec or its container is another")
        require(size <= MAX_PACKETS or is_surely_short(stream), "it may have too many frames")
        packets, first = list_packets(file, stream)
        pictures = _CODECS[codec](file, stream, packets, bytes(first))
        frame = _first_frame(stream, bytes(first))  # Only now is it safe to be STRICT.
        # A decoder that holds back too few pictures drops some, or shows them out of order.
        delays = pictures.shown.argsort(kind="stable").argsort(kind="stable") - np.arange(len(pictures.shown))
        require(delays <= stream.codec_context.reorder_depth, "it is reordered more deeply than it declares")

        is_visible = ~packets.hidden[pictures.shown]
        frame_packets, places = pictures.shown[is_visible], np.flatnonzero(pictures.is_entry[pictures.shown])
        require(len(frame_packets), "all of its frames are hidden")
        firsts: Ints = (np.cumsum(is_visible) - is_visible)[places]
        firsts[0] = 0
        is_useful = np.diff(firsts, append=len(frame_packets)) > 0
        return described(
            file,
            stream,
            frame,
            pts=_times(stream, packets, first, frame_packets),
            frame_packets=frame_packets,
            offsets=pictures.offsets,
            sizes=pictures.sizes,
            droppable=pictures.droppable.astype(np.int64),
            entry_packets=pictures.shown[places[is_useful]],
            entry_frames=firsts[is_useful],
            from_headers=True,
        )


def table_from_headers(file: BinaryIO) -> FrameTable | None:
    """The table that a full decode would give, or None if that is not certain. One picture is decoded."""
    try:
        return proven_table(file)
    except (Unproven, VideoError):
        return None
