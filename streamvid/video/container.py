"""Opening a video file, and what its container says about how to show it."""

import contextlib
import errno
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np

from streamvid.errors import VideoError

MAX_PIXELS = 8192 * 8192
# Playlist formats are left out: they would make FFmpeg open other files and URLs.
_FORMATS = "mov,avi,matroska,mpegts,mpeg,flv,ogg,asf,mxf,nut,dv,ivf,h264,hevc,m4v,mpegvideo,yuv4mpegpipe,gif"
# PyAV 18 fails on a title that is not UTF-8 unless told otherwise. PyAV 19 does not, and has no such argument.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_STILLS = "jpeg_pipe,png_pipe,mjpeg"


def configure(decoder: av.VideoCodecContext) -> None:
    """Give a decoder one thread, since parallelism comes from workers, and a limit on frame size."""
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_PIXELS)}


class _Nameless:
    """Hides a file's name, so that FFmpeg judges it by its content."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


@contextlib.contextmanager
def open_video(file: BinaryIO) -> Iterator[av.VideoStream]:
    """The main video stream of a seekable file. FFmpeg's errors inside the block become VideoError."""
    if not file.seek(0, 2):
        raise VideoError("the file is empty")
    file.seek(0)
    options = {"format_whitelist": f"{_FORMATS},{_STILLS}", "max_pixels": str(MAX_PIXELS)}
    try:
        with av.open(_Nameless(file), "r", options=options, **ANY_METADATA) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
                raise VideoError("the file has no video stream")
            decoder = stream.codec_context
            if decoder is None:
                raise VideoError("FFmpeg has no decoder for its codec")
            if decoder.width * decoder.height > MAX_PIXELS:
                raise VideoError(f"its {decoder.width}x{decoder.height} frames are over the limit of 8192x8192 pixels")
            configure(decoder)
            yield stream
    except av.FFmpegError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # From writing, inside the block.
            raise OSError(error.errno, error.strerror) from None
        raise VideoError(f"it is damaged or not a video (FFmpeg: {error.strerror})") from None


def whole_packets(stream: av.VideoStream, file_size: int) -> Iterator[av.Packet]:
    """The stream's packets, or VideoError if the file was cut short."""
    container = cast(av.container.InputContainer, stream.container)
    cut = len(stream.index_entries) > 0 and stream.index_entries[-1].pos >= file_size
    # Matroska's demuxer ends quietly at a cut. Its header's duration covers all streams.
    timed, end_seconds = "matroska" in container.format.name, 0.0
    for packet in container.demux() if timed else container.demux(stream):
        if timed and packet.pts is not None:
            end_seconds = max(end_seconds, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.size and packet.stream_index == stream.index:
            cut = cut or (packet.is_corrupt and (packet.pos or 0) + packet.size >= file_size)
            yield packet
    if cut or (timed and end_seconds < (container.duration or 0) / av.time_base - 0.5):
        raise VideoError("the file is cut short")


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
