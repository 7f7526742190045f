"""Opening a video file, and what its container says about how to show it."""

import contextlib
import errno
import functools
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np

from streamvid.errors import VideoError

MAX_PIXELS = 8192 * 8192
MAX_PACKETS = 5_000_000
MAX_HEADER_BYTES = 16  # Containers put a packet's position up to this far before its data.
# What FFmpeg reports when the machine, and not the video, is at fault.
_MACHINE_FAULTS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_AMPLE_BYTES = 1 << 28  # For the index of any video within the limits.
# Playlist formats are left out: they would make FFmpeg open other files and URLs.
_FORMATS = (
    "mov,avi,matroska,mpegts,mpeg,flv,ogg,asf,mxf,nut,dv,ivf,rm,h264,hevc,obu,m4v,mpegvideo,yuv4mpegpipe,gif,apng"
)
# PyAV 18 fails on a title that is not UTF-8 unless told otherwise. PyAV 19 does not, and has no such argument.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_STILLS = "jpeg_pipe,png_pipe,mjpeg"
_UNPROBED = {"skip_frame": "all", "probesize": "32", "fflags": "+noparse+nofillin"}
_SCAN_READ_BYTES = 1 << 18
# How a decoder covers up damage depends on what it decoded before. With these options it reports the damage instead.
# They are not for MPEG-4 with data partitioning, where some damage would then make FFmpeg abort the process.
STRICT = {"err_detect": "explode", "bug": "0"}


def configure(decoder: av.VideoCodecContext, **options: str) -> None:
    """Give a decoder one thread, since parallelism comes from workers, and a limit on frame size."""
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_PIXELS), **options}


_codec_named = functools.cache(av.Codec)  # FFmpeg goes through all of its codecs to find one.


def new_decoder(codec: str, **options: str) -> av.VideoCodecContext:
    decoder = cast(av.VideoCodecContext, av.CodecContext.create(_codec_named(codec)))
    configure(decoder, **options)
    return decoder


def packet_of(content: bytes | memoryview) -> av.Packet:
    """A packet of FFmpeg's own, which has the zero padding that decoders rely on."""
    packet: av.Packet = av.Packet(len(content))
    packet.update(cast(bytes, content))
    return packet


def codec_tag(decoder: av.VideoCodecContext) -> str:
    """Its four letters, or none if they are not printable."""
    try:
        tag = decoder.codec_tag
    except UnicodeDecodeError:
        return ""
    return tag if len(tag) == 4 and tag.isprintable() else ""


class _Nameless:
    """Hides a file's name, so that FFmpeg judges it by its content."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


@contextlib.contextmanager
def demuxing() -> Iterator[None]:
    """A demuxer reports an absurd size in a file as a lack of memory. Where memory is there, the file is at fault."""
    try:
        yield
    except av.error.MemoryError as error:
        try:
            np.empty(_AMPLE_BYTES, np.uint8)
        except MemoryError:
            raise error from None
        raise VideoError("it is damaged, and its container states an absurd size") from None


def _open(file: BinaryIO, read_bytes: int = 1 << 15, **options: str) -> av.container.InputContainer:
    file.seek(0)
    options["format_whitelist"] = f"{_FORMATS},{_STILLS}"
    with demuxing():
        return av.open(_Nameless(file), "r", options=options, buffer_size=read_bytes, **ANY_METADATA)


def open_container(file: BinaryIO, *, probe: bool = True) -> av.container.InputContainer:
    """With the limit on frame size. See `open_video`."""
    if not probe:
        container = _open(file, _SCAN_READ_BYTES, max_pixels=str(MAX_PIXELS), **_UNPROBED)
        if len(container.streams.video) == 1:  # Of several, the probe picks the main one.
            return container
        container.close()
    return _open(file, max_pixels=str(MAX_PIXELS))


def _check_size(decoder: av.VideoCodecContext) -> None:
    if decoder.width * decoder.height > MAX_PIXELS:
        raise VideoError(f"its {decoder.width}x{decoder.height} frames are over the limit of 8192x8192 pixels")


def _check_declared_size(file: BinaryIO) -> None:
    """A decoder that refuses a size forgets it, so the headers are read again with no decoder allowed."""
    with contextlib.suppress(av.FFmpegError), _open(file, codec_whitelist="none") as container:
        stream = container.streams.best("video")
        if isinstance(stream, av.VideoStream) and stream.codec_context is not None:
            _check_size(stream.codec_context)


def blame(error: av.FFmpegError, cause: str) -> Exception:
    """A VideoError with this cause or, if the machine is at fault, an OSError."""
    if error.errno in _MACHINE_FAULTS:
        return OSError(error.errno, error.strerror)
    return VideoError(f"{cause} (FFmpeg: {error.strerror})")


@contextlib.contextmanager
def blaming(file: BinaryIO) -> Iterator[None]:
    """FFmpeg's errors inside the block become VideoError or, where the machine is at fault, OSError."""
    try:
        yield
    except av.FFmpegError as error:
        if error.errno not in _MACHINE_FAULTS:
            _check_declared_size(file)
        raise blame(error, "it is damaged or not a video") from None
    except VideoError:
        _check_declared_size(file)
        raise


@contextlib.contextmanager
def open_video(file: BinaryIO, *, probe: bool = True) -> Iterator[av.VideoStream]:
    """The main video stream of a seekable file, in a block that is `blaming` it.

    Without `probe`, FFmpeg looks into no packet, so the stream and its packets have only what the container says.
    """
    if not file.seek(0, 2):
        raise VideoError("the file is empty")
    with blaming(file), open_container(file, probe=probe) as container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
            raise VideoError("the file has no video stream")
        decoder = stream.codec_context
        if decoder is None:
            raise VideoError("FFmpeg has no decoder for its codec")
        _check_size(decoder)
        configure(decoder)
        yield stream


def check_frame_count(count: int) -> None:
    if count > MAX_PACKETS:
        raise VideoError(f"it has more than {MAX_PACKETS:,} frames. Cut it into parts")


def is_surely_short(stream: av.VideoStream) -> bool:
    """Whether the header rules out too many frames."""
    seconds = (cast(av.container.InputContainer, stream.container).duration or 0) / av.time_base
    return len(stream.index_entries) <= MAX_PACKETS and 0 < seconds * (stream.guessed_rate or 0) < MAX_PACKETS / 2


def check_length(file: BinaryIO) -> None:
    """Refuse a video of too many frames before any is decoded. Packets are counted unless the header rules it out."""
    if file.seek(0, 2) <= MAX_PACKETS:
        return
    with open_video(file) as stream:
        check_frame_count(len(stream.index_entries))
        if not is_surely_short(stream):
            packets = cast(av.container.InputContainer, stream.container).demux(stream)
            check_frame_count(sum(packet.size > 0 for packet in islice(packets, MAX_PACKETS + 1)))


def decode_or_skip(decoder: av.VideoCodecContext, packet: av.Packet | None) -> list[av.VideoFrame] | None:
    """The frames that a packet brings out, or None if it is damaged."""
    try:
        return decoder.decode(packet)
    except av.FFmpegError as error:
        if error.errno == errno.ENOMEM or not decoder.is_open:  # Some damage is reported as a full disk.
            raise
        _check_size(decoder)  # The size can rise in mid-stream.
        return None


class Orientation(NamedTuple):
    """How to turn a stored frame upright: swap its axes, and then reverse them."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        """From the frame's display matrix, to the nearest quarter turn."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)
