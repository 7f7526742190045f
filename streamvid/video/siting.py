"""Where a chroma sample lies among the luma samples that it covers."""

import av

from streamvid.video.colour import Converter, rows_of

# By FFmpeg's name: how many luma pixels right of and below the centre.
OFFSETS = {
    "left": (-0.5, 0.0),
    "center": (0.0, 0.0),
    "topleft": (-0.5, -0.5),
    "top": (0.0, -0.5),
    "bottomleft": (-0.5, 0.5),
    "bottom": (0.0, 0.5),
}
_ALWAYS = {"mpeg4": "left", "mjpeg": "center", "mpeg1video": "center"}
_LEFT_UNLESS_TAGGED = ("h264", "hevc", "mpeg2video")
_SIDE, _SLOPE = 18, 24


def usual(codec: str) -> str:
    return _ALWAYS.get(codec, "left" if codec in _LEFT_UNLESS_TAGGED else "center")


def of_frame(frame: av.VideoFrame, codec: str) -> str:
    """PyAV does not show this tag, but FFmpeg's scaler heeds it. So ramps are scaled up under the frame's tags."""
    if codec in _ALWAYS or frame.format.chroma_width(2) == 2:
        return usual(codec)
    converter = Converter()
    side = _SIDE + 2 * (frame.width == _SIDE)  # At its own size, the frame itself would come back.
    probe = converter.reformat(frame, "yuv420p", (side, side))
    across, down = (rows_of(plane)[:, : side // 2] for plane in probe.planes[1:])
    across[:] = down.T[:] = range(0, _SLOPE * side // 2, _SLOPE)
    full = converter.reformat(probe, "yuv444p")
    # Pixels 8 and 9 lie either side of sample 4, if that is centred.
    x, y = (round(4 * (4 - rows_of(plane)[8:10, 8:10].mean() / _SLOPE)) / 2 for plane in full.planes[1:])
    return next((name for name, offsets in OFFSETS.items() if offsets == (x, y)), usual(codec))
