"""The frame table: what a scan found out about one video, and its stored form."""

import functools
import json
import zlib
from dataclasses import dataclass, fields

import av
import numpy as np
from numpy.typing import NDArray

from streamvid.errors import VideoError
from streamvid.video.container import MAX_PACKETS, MAX_PIXELS, Orientation
from streamvid.video.crop import Crop
from streamvid.video.siting import OFFSETS, usual

NO_ENTRY = -1  # In place of an entry's packet: its frames are decoded from the start of the video.
_MAX_BYTES = 7 * 8 * MAX_PACKETS + (1 << 22)
_MAX_ASPECT = 1 << 31

Ints = NDArray[np.int64]
_INTS = {size: np.dtype(f"<i{size}") for size in (1, 2, 4, 8)}
ARRAYS = ("pts", "frame_packets", "offsets", "sizes", "droppable", "entry_packets", "entry_frames")


def steps_of(values: Ints, before: int = 0) -> Ints:
    """Each value less the one before it. `np.diff` takes five times as long on a short video's arrays."""
    steps = values.copy()
    steps[1:] -= values[:-1]
    steps[:1] -= before
    return steps


def _narrowed(values: Ints) -> NDArray[np.signedinteger]:
    reach = int(np.abs(values).max(initial=0))
    return values.astype(next(kind for size, kind in _INTS.items() if reach < 1 << (8 * size - 1)))


@functools.lru_cache(maxsize=256)
def _is_video(codec: str, pix_fmt: str) -> bool:
    """A codec that this build of FFmpeg lacks passes, so that its shards can still be checked and copied."""
    is_known = codec in av.codecs_available
    return (
        bool(av.VideoFormat(pix_fmt).components)
        and codec.isascii()
        and (not is_known or av.Codec(codec).type == "video")
    )


def kind_of(frame: av.VideoFrame) -> tuple[object, ...]:
    """A frame's format, size and colour tags."""
    tags = frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries
    return frame.format.name, frame.width, frame.height, *tags


@dataclass(frozen=True, eq=False)
class FrameTable:
    """Frames are numbered in display order and packets in file order, both from 0.

    A video with no entry points cannot be entered safely, and is always decoded from its start.
    """

    codec: str
    codec_tag: str
    extradata: str  # In hexadecimal.
    reorder_depth: int
    width: int
    height: int
    pix_fmt: str
    colorspace: int
    color_range: int
    pixel_aspect: float
    orientation: Orientation
    time_base: float
    pts: Ints  # Per frame, in units of `time_base` seconds.
    frame_packets: Ints  # Per frame, the packet that holds it.
    offsets: Ints  # Per packet, its place in the file.
    sizes: Ints
    droppable: Ints  # Per packet, 1 if no other frame depends on it.
    entry_packets: Ints  # Decoding from entry_packets[k] gives the frames from entry_frames[k] to the next entry.
    entry_frames: Ints
    # The rest are stored only where they differ from these values. Size and tags are those of the first frame.
    transfer: int = 2
    primaries: int = 2
    siting: str = ""  # Of chroma, if it is not the codec's usual one.
    field_order: int = 0
    coded_bits: int = 0
    crop: Crop = Crop()
    steady: bool = True  # False if size, tags or parameters change on the way, or there is damage.
    lost: int = 0  # Frames that damage has cost.
    flawed: int = 0  # Frames in which the decoder covered up damage.
    from_headers: bool = False  # If so, its pictures were not decoded, and the loader has to watch for damage in them.

    def __len__(self) -> int:
        return len(self.pts)

    @functools.cached_property
    def seconds(self) -> NDArray[np.float64]:
        """When each frame is shown."""
        return self.pts.astype(np.float64) * self.time_base

    @property
    def duration_seconds(self) -> float:
        """From the first frame to the end of the last, which is taken to last as long as an average one."""
        return float(self.pts[-1] - self.pts[0]) * self.time_base * len(self) / max(len(self) - 1, 1)

    def start_of(self, number: int) -> float:
        """When a frame is shown or, for the number after the last, when the video ends."""
        return float(self.seconds[number] if number < len(self) else self.seconds[0] + self.duration_seconds)

    @property
    def kind(self) -> tuple[object, ...]:
        """`kind_of` the first frame."""
        return self.pix_fmt, self.width, self.height, self.colorspace, self.color_range, self.transfer, self.primaries

    @property
    def shown_size(self) -> tuple[int, int]:
        """(width, height) of a stored frame after the container's crop."""
        return self.width - self.crop.left - self.crop.right, self.height - self.crop.top - self.crop.bottom

    @property
    def chroma_offsets(self) -> tuple[float, float]:
        """How many pixels a chroma sample lies right of and below the centre of those that it covers."""
        return OFFSETS[self.siting or usual(self.codec)]

    @property
    def upright_size(self) -> tuple[int, int]:
        """(height, width) in stored pixels."""
        return self.shown_size if self.orientation.transpose else self.shown_size[::-1]

    @property
    def upright_aspect(self) -> float:
        """Width over height, as shown."""
        width, height = self.shown_size
        aspect = width * self.pixel_aspect / height
        return 1 / aspect if self.orientation.transpose else aspect

    def to_bytes(self) -> bytes:
        values = ((field, getattr(self, field.name)) for field in fields(self) if field.name not in ARRAYS)
        header = {field.name: value for field, value in values if value != field.default}
        # Differences, in the narrowest type that holds them, are small to store and quick to read.
        steps = [_narrowed(steps_of(getattr(self, name))) for name in ARRAYS]
        header["arrays"] = [(len(array), array.itemsize) for array in steps]
        return zlib.compress(b"".join([json.dumps(header).encode(), b"\n", *(array.tobytes() for array in steps)]), 1)

    @classmethod
    def from_bytes(cls, data: bytes) -> "FrameTable":
        try:
            text, _, body = zlib.decompressobj().decompress(data, _MAX_BYTES).partition(b"\n")
            header, start = json.loads(text.decode()), 0
            for name, (length, itemsize) in zip(ARRAYS, header.pop("arrays"), strict=True):
                if not 0 <= length <= MAX_PACKETS:
                    raise ValueError
                header[name] = np.add.accumulate(np.frombuffer(body, _INTS[itemsize], length, start).astype(np.int64))
                start += length * itemsize
            header["orientation"], header["crop"] = Orientation(*header["orientation"]), Crop(*header.get("crop", ()))
            table = cls(**header)
            valid = start == len(body) and table._is_consistent()
        except (zlib.error, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            valid = False
        if not valid:
            raise VideoError("its frame table is not valid, or is over the limits on frame size and count")
        return table

    def _has_sound_fields(self) -> bool:
        """Whether each is of its type, and in a range that FFmpeg takes. It may also raise ValueError or TypeError."""
        tags = self.colorspace, self.color_range, self.transfer, self.primaries, self.field_order, self.reorder_depth
        counts = self.width, self.height, self.lost, self.flawed, *self.crop
        bytes.fromhex(self.extradata)
        return (
            all(type(value) is int and 0 <= value < 1 << 16 for value in (*tags, self.coded_bits))
            and all(type(value) is int and value >= 0 for value in counts)
            and _is_video(self.codec, self.pix_fmt)
            and len(self.codec_tag.encode("ascii")) in (0, 4)
            and 1 / _MAX_ASPECT <= self.pixel_aspect <= _MAX_ASPECT
            and 0 < self.time_base < 1 << 32
            and self.siting in ("", *OFFSETS)
        )

    def _is_consistent(self) -> bool:
        packets, entries = len(self.offsets), self.entry_packets.tolist()
        if not (
            self._has_sound_fields() and len(self) > 0 and self.width > 0 and 0 < self.height <= MAX_PIXELS / self.width
        ):
            return False
        if min(self.shown_size) < 1:
            return False
        return not entries or bool(
            len(self.frame_packets) == len(self)
            and len(self.sizes) == len(self.droppable) == packets
            and len(self.entry_frames) == len(self.entry_packets)
            and self.entry_frames[0] == 0
            and (0 if self.from_headers else NO_ENTRY) <= min(entries) <= max(entries) < packets
            and min(self.offsets.min(), self.sizes.min()) >= 0
            and 0 <= self.frame_packets.min() <= self.frame_packets.max() < packets
        )
