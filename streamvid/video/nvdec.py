"""Decoding on NVIDIA's hardware decoder, in the CUDA context that is current."""

import ctypes
import functools
import sys
from typing import cast

import av
from av.codec.hwaccel import HWAccel, hwdevices_available

from streamvid.errors import InputError
from streamvid.video.table import FrameTable

# What NVDEC gives back, with only the layout changed.
_FORMATS = ("yuv420p", "yuvj420p", "yuv420p10le", "yuv444p", "yuvj444p")
# FFmpeg's default decoder for AV1 is dav1d, which no hardware stands behind.
_DECODERS = {"libdav1d": "av1"}


def require() -> None:
    """Raise InputError unless this machine has NVDEC."""
    if "cuda" not in hwdevices_available():
        raise InputError("This build of PyAV has no NVDEC. Use decoder='cpu'.")
    try:
        ctypes.CDLL("nvcuvid.dll" if sys.platform == "win32" else "libnvcuvid.so.1")
    except OSError as error:
        raise InputError(
            f"NVDEC's library did not load ({error}). Use decoder='cpu' or, in a container, add video to "
            "NVIDIA_DRIVER_CAPABILITIES."
        ) from None


@functools.cache
def _accelerator(gpu: int) -> HWAccel:
    # Otherwise FFmpeg makes a context for each decoder. It refuses the primary one, whose flags torch has set.
    return HWAccel("cuda", str(gpu), allow_software_fallback=False, options={"current_ctx": "1"})


def new_decoder(table: FrameTable, gpu: int) -> av.VideoCodecContext | None:
    """A decoder that fails rather than use the CPU, or None if the video is of a kind that NVDEC does not take."""
    if table.pix_fmt not in _FORMATS or not table.steady:
        return None
    decoder = av.CodecContext.create(_DECODERS.get(table.codec, table.codec), "r", _accelerator(gpu))
    return cast(av.VideoCodecContext, decoder) if decoder.is_hwaccel else None


def as_stored(frame: av.VideoFrame, table: FrameTable) -> av.VideoFrame:
    """NVDEC's samples in the planes that the CPU's decoder uses. FFmpeg converts nv12 to RGB in another way."""
    return frame.reformat(format=table.pix_fmt, dst_color_range=frame.color_range, threads=1)
