"""Telling a whole file from one that was cut short, at which most demuxers end as quietly."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, cast

import av

from streamvid.errors import VideoError
from streamvid.video.boxes import read_at
from streamvid.video.chains import CHAINED, breaks, ends_inside_a_pack, ends_inside_a_page, segment_end
from streamvid.video.container import demuxing

_SLACK_SECONDS = 0.5
_PACKET_HEADER_BYTES = 64
_HEAD_BYTES, _TAIL_BYTES = 1 << 12, 1 << 17
_FLV_FILE_SIZE = b"\0\x08filesize\0"
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def _promised_bytes(file: BinaryIO, name: str) -> int:
    """The size that a file's header gives it, or 0. A writer that could not seek back leaves 0 or all ones."""
    head = read_at(file, 0, _HEAD_BYTES).ljust(256, b"\0")
    if name == "avi":
        size = struct.unpack_from("<I", head, 4)[0]
        return 0 if size >= 0x7FFFFFFF else size
    if name == "asf" and 0 <= (at := head.find(_ASF_FILE_PROPERTIES)) < len(head) - 92:
        size, *_, flags = struct.unpack_from("<6QI", head, at + 40)
        return 0 if flags & 1 else size  # That flag marks a broadcast.
    if name.startswith("matroska"):
        return segment_end(head)
    if name == "flv" and 0 <= (at := head.find(_FLV_FILE_SIZE)) < len(head) - 18:
        size = struct.unpack_from(">d", head, at + len(_FLV_FILE_SIZE))[0]
        return int(size) if 0 < size < 1 << 62 else 0
    if name == "mxf":  # The place of the footer, in the header's partition pack.
        return struct.unpack_from(">Q", head, 17 + (head[16] & 0x7F if head[16] & 0x80 else 0) + 24)[0]
    return 0


def _lacks_its_end(file: BinaryIO, stream: av.VideoStream, packets: int, end: int, last_pts: int) -> bool:
    """By what the file's format promises. `end` is where the last packet ended."""
    name, size = stream.container.format.name, file.seek(0, 2)
    if len(stream.index_entries) > 0 and stream.index_entries[-1].pos >= size:
        return True
    if name == "ivf":  # Some writers give the length in frames, and others in ticks.
        return max(packets, 1.1 * last_pts + 1) < stream.frames < 0xFFFFFFFF
    if name in ("ogg", "mpeg"):
        tail = read_at(file, max(size - _TAIL_BYTES, 0), _TAIL_BYTES)
        return ends_inside_a_page(tail) if name == "ogg" else ends_inside_a_pack(tail)
    if name == "yuv4mpegpipe":
        return size - end > _PACKET_HEADER_BYTES
    if name == "gif":
        return read_at(file, size - 1, 1) not in b";\0"
    return size < _promised_bytes(file, name)


def _stops_early(file: BinaryIO, container: av.container.InputContainer, end_seconds: float, last_step: float) -> bool:
    """Whether the packets of all streams end before the duration in a Matroska or FLV header, for lack of the rest."""
    name, lack = container.format.name, (container.duration or 0) / av.time_base - end_seconds
    if lack <= _SLACK_SECONDS:
        return False
    if promised := _promised_bytes(file, name):  # A download may have its size and not its content.
        return bool(breaks(file, name, [promised]))
    return lack > _SLACK_SECONDS + last_step  # The last frame may not say how long it lasts.


def whole_packets(file: BinaryIO, stream: av.VideoStream) -> Iterator[av.Packet]:
    """The stream's packets, and then VideoError if the file was cut short."""
    container, resume = cast(av.container.InputContainer, stream.container), file.tell()
    file_size, timed, index = file.seek(0, 2), container.format.name.startswith(CHAINED), stream.index
    file.seek(resume)
    if container.format.name == "avi":  # Its sound comes in many small packets, which the demuxer can pass over.
        for sound in container.streams.audio:
            sound.discard = av.stream.Discard.all
    last, count, end_seconds, last_step = None, 0, 0.0, 0.0
    ticks = [float(each.time_base or 0) for each in container.streams] if timed else []
    with demuxing():
        for packet in container.demux() if timed else container.demux(stream):
            number = packet.stream_index
            if timed and (pts := packet.pts) is not None:
                seconds = (pts + (packet.duration or 0)) * (ticks[number] if number < len(ticks) else packet.time_base)
                if seconds > end_seconds:
                    end_seconds, last_step = seconds, seconds - end_seconds
            if number == index and packet.size:
                last, count = packet, count + 1
                yield packet
    end = (last.pos or 0) + last.size if last else 0
    if (
        (last and last.is_corrupt and end + _PACKET_HEADER_BYTES >= file_size)
        or _lacks_its_end(file, stream, count, end, last.pts or 0 if last else 0)
        or (timed and _stops_early(file, container, end_seconds, last_step))
    ):
        raise VideoError("the file is cut short")
