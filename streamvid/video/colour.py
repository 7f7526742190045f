"""What a frame's colour tags mean, and converting the frames that FFmpeg's scaler would get wrong."""

import functools
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from streamvid.errors import VideoError

# Tags go by FFmpeg's numbers, which are those of ITU-T H.273.
RGB, BT709, UNTAGGED, BT601, YCGCO, BT2020 = 0, 1, 2, 6, 8, 9
LIMITED_RANGE, FULL_RANGE = 1, 2
HDR_TRANSFERS = (16, 18)  # PQ and HLG.

# The shares of red and blue in luma, by matrix. Untagged video is BT.601, as in FFmpeg.
_LUMA_SHARES = {BT709: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), BT2020: (0.2627, 0.0593)}
_LUMA_SHARES |= dict.fromkeys((UNTAGGED, 5, BT601), (0.299, 0.114))
_UNKNOWN_MATRICES = {11: "SMPTE 2085", 14: "ICtCp", 15: "IPT", 16: "YCgCo-Re", 17: "YCgCo-Ro"}
_FROM_GBR = np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]], np.float32)
# Formats that the resampler reads directly, with the luma pixels per chroma sample along x and y.
_SUBSAMPLING = {
    f"{prefix}{name}p": steps
    for prefix in ("yuv", "yuvj")
    for name, steps in {"420": (2, 2), "422": (2, 1), "444": (1, 1)}.items()
}


def rows_of(plane: av.video.plane.VideoPlane, dtype: Any = np.uint8) -> NDArray[Any]:
    """A plane's rows from the top, with their padding."""
    rows = np.frombuffer(plane, dtype).reshape(plane.height, -1)  # type: ignore[call-overload]
    return rows if plane.line_size > 0 else rows[::-1]


def top_row(plane: av.video.plane.VideoPlane) -> int:
    """Its address. Some decoders store rows from the bottom up."""
    return plane.buffer_ptr if plane.line_size > 0 else rows_of(plane).ctypes.data


def _matrix_meant(colorspace: int, primaries: int) -> int:
    """The matrix that a YUV frame is shown with."""
    if colorspace in _UNKNOWN_MATRICES:
        raise VideoError(f"its colour matrix is {_UNKNOWN_MATRICES[colorspace]}, which cannot be converted to RGB")
    if colorspace in (12, 13):  # Derived from the primaries.
        return primaries if primaries in (BT709, BT2020) else BT601
    if colorspace == 10:  # BT.2020 with constant luminance, which players show as the usual form.
        return BT2020
    return colorspace if colorspace in _LUMA_SHARES or colorspace == YCGCO else UNTAGGED


@functools.cache
def _yuv_matrix(colorspace: int, full_range: bool) -> NDArray[np.float32]:
    """The 3x4 map from (Y, U, V, 1) to RGB."""
    if colorspace == YCGCO:
        to_rgb = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]]) * (1 if full_range else 255 / 219)
    else:
        red, blue = _LUMA_SHARES[colorspace]
        luma = np.array([red, 1 - red - blue, blue])
        to_yuv = np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
        to_rgb = np.linalg.inv(to_yuv) * (1 if full_range else 255 / np.array([219, 224, 224]))
    return np.column_stack([to_rgb, -to_rgb @ [0 if full_range else 16, 128, 128]]).astype(np.float32)


class Form(NamedTuple):
    """How frames of one format and one set of tags become RGB."""

    planar: str  # The nearest format that the resampler reads.
    steps: tuple[int, int]  # Its subsampling.
    matrix: NDArray[np.float32]  # From its planes to RGB.
    colorspace: int  # The tag as it is meant.
    hdr: int | None  # The transfer function to tone-map from.

    @property
    def beyond_ffmpeg(self) -> bool:
        return self.hdr is not None or self.colorspace == YCGCO


@functools.cache
def form_of(pix_fmt: str, colorspace: int, color_range: int, transfer: int, primaries: int) -> Form:
    hdr, described = transfer if transfer in HDR_TRANSFERS else None, av.VideoFormat(pix_fmt)
    if described.is_rgb or described.has_palette:
        return Form("gbrp", (1, 1), _FROM_GBR, RGB, hdr)
    colorspace = _matrix_meant(colorspace, primaries)
    # Deeper samples, such as yuv420p10le, keep their subsampling.
    name = pix_fmt if pix_fmt in _SUBSAMPLING else {"nv12": "yuv420p", "p010le": "yuv420p"}.get(pix_fmt, pix_fmt[:7])
    if name not in _SUBSAMPLING and hdr is None and colorspace != YCGCO:
        return Form("gbrp", (1, 1), _FROM_GBR, colorspace, None)
    matrix = _yuv_matrix(colorspace, color_range == FULL_RANGE or pix_fmt.startswith("yuvj"))
    return Form(name, _SUBSAMPLING.get(name, (1, 1)), matrix, colorspace, hdr)


class Converter:
    """Converts one video's frames. With `tone_map` false, HDR keeps its stored values."""

    def __init__(self, *, tone_map: bool = True) -> None:
        self._tone_map, self._reformatters = tone_map, dict[str, VideoReformatter]()

    def form(self, frame: av.VideoFrame) -> Form:
        transfer = frame.color_trc if self._tone_map else UNTAGGED
        return form_of(frame.format.name, frame.colorspace, frame.color_range, transfer, frame.color_primaries)

    def reformat(self, frame: av.VideoFrame, pix_fmt: str, size: tuple[int, int] | None = None) -> av.VideoFrame:
        """By FFmpeg alone, under a matrix tag that it does not refuse. `size` is (width, height)."""
        if size is None and frame.format.name == pix_fmt:
            return frame
        if pix_fmt not in self._reformatters:
            self._reformatters[pix_fmt] = VideoReformatter()
        width, height = size or (frame.width, frame.height)
        tagged, meant = frame.colorspace, self.form(frame).colorspace
        frame.colorspace = UNTAGGED if meant == YCGCO else meant
        try:
            return self._reformatters[pix_fmt].reformat(frame, width, height, pix_fmt, threads=1)
        finally:
            frame.colorspace = tagged

    def as_gbrp(self, frame: av.VideoFrame, form: Form, size: tuple[int, int]) -> av.VideoFrame:
        """For a form that is beyond FFmpeg. It is scaled to (width, height) first, since few pixels are cheap."""
        from streamvid.video import tone  # Numba is slow to import, and most packing does without it.

        deep = self.reformat(frame, "gbrp16le" if form.colorspace == RGB else "yuv444p16le", size)
        out = av.VideoFrame(*size, "gbrp")
        green, blue, red = map(rows_of, out.planes)
        planes = tuple(np.require(rows_of(plane, np.uint16), requirements=["C", "W"]) for plane in deep.planes)
        tone.to_rgb(planes, size[0], form.matrix, form.hdr, frame.color_primaries, (red, green, blue))
        return out
