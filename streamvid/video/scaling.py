"""From any decoded frame to what the encoder takes: upright, progressive, 8-bit 4:2:0 with square pixels."""

from typing import BinaryIO

import av
import av.filter
from av.video.frame import PictureType

from streamvid.video import siting
from streamvid.video.colour import BT601, BT709, BT2020, HDR_TRANSFERS, UNTAGGED, Converter
from streamvid.video.container import Orientation
from streamvid.video.crop import container_crop

_MATRIX_NAMES = {BT709: "bt709", BT2020: "bt2020"}  # Any other becomes BT.601.
# These codecs flag each interlaced frame. For any other, the container's field order counts too.
_FLAG_FIELDS = ("h264", "mpeg2video", "mpeg4", "vc1", "prores", "dnxhd", "dvvideo")
_PROGRESSIVE = 1  # AV_FIELD_PROGRESSIVE. Greater values are orders of fields.


class Scaler:
    """The first frame decides the size and the tags. Later ones may differ from it in either."""

    def __init__(
        self, file: BinaryIO, stream: av.VideoStream, first: av.VideoFrame, short_side: int, *, tone_map: bool
    ) -> None:
        self._orientation, self._converter = Orientation.of(first), Converter(tone_map=tone_map)
        self._codec = stream.codec_context.name
        self._has_fields = self._codec not in _FLAG_FIELDS and stream.codec_context.field_order > _PROGRESSIVE
        self._first_size = first.width, first.height
        self._crop = container_crop(file, stream, *self._first_size)
        *_, width, height = self._crop.window(self._first_size, self._first_size)
        aspect = width * float(stream.sample_aspect_ratio or 1) / height
        long_side = max(2 * round(short_side * max(aspect, 1 / aspect) / 2), short_side)  # Many tools need it even.
        self._stored = (long_side, short_side) if aspect >= 1 else (short_side, long_side)
        self.width, self.height = self._stored[::-1] if self._orientation.transpose else self._stored
        form = self._converter.form(first)
        self.colorspace = BT709 if form.hdr else form.colorspace if form.colorspace in _MATRIX_NAMES else BT601
        # The muxer writes no matrix unless these are set too.
        kept = first.color_trc in HDR_TRANSFERS and not tone_map
        self.transfer = first.color_trc if kept else BT709
        self.primaries = (BT2020 if first.color_primaries == UNTAGGED else first.color_primaries) if kept else BT709
        self._graph = av.filter.Graph()
        self._kind: object = None

    def _filters(self, frame: av.VideoFrame, interlaced: bool) -> list[tuple[str, str]]:
        left, top, width, height = self._crop.window(self._first_size, (frame.width, frame.height))
        filters, sited = [], siting.of_frame(frame, self._codec)
        source = f"in_chroma_loc={sited}"  # The filter ignores the frame's tag.
        if any(self._crop):  # At full chroma, since the crop may be odd.
            filters += [("scale", source), ("format", "yuv444p|gbrp"), ("crop", f"{width}:{height}:{left}:{top}")]
        if interlaced:  # Each row takes half of itself and half of the other field, which leaves no comb.
            blend = ":".join(f"{plane}m=1 2 1:{plane}rdiv=0.25:{plane}mode=column" for plane in range(3))
            filters += [("setfield", "prog"), ("convolution", blend)]
        matrix = _MATRIX_NAMES.get(self.colorspace, "bt601")
        is_converted = matrix != _MATRIX_NAMES.get(frame.colorspace, "bt601") or frame.format.is_rgb
        flags = "bicubic+accurate_rnd+full_chroma_int+full_chroma_inp" if is_converted else "bicubic"
        scale = f"{self._stored[0]}:{self._stored[1]}:flags={flags}:{source}:out_range=tv:out_color_matrix={matrix}"
        # Chroma moves to MPEG-4's place only in a pass that scales it, and only once the frame is upright.
        if any(self._orientation) or (sited != "left" and (width, height) == self._stored):
            turns = zip([("transpose", "cclock_flip"), ("hflip", ""), ("vflip", "")], self._orientation, strict=True)
            filters += [("scale", scale), ("format", "yuv444p"), *(turn for turn, needed in turns if needed)]
            scale = "flags=bicubic"
        return [*filters, ("scale", f"{scale}:out_chroma_loc=left"), ("format", "yuv420p")]

    def _build(self, frame: av.VideoFrame, interlaced: bool) -> None:
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        shape = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1000"
        source = "buffer", f"{shape}:colorspace={frame.colorspace}:range={frame.color_range}"
        nodes = [graph.add(name, settings or None) for name, settings in (source, *self._filters(frame, interlaced))]
        graph.link_nodes(*nodes, graph.add("buffersink")).configure()

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        form, interlaced = self._converter.form(frame), frame.interlaced_frame or self._has_fields
        if form.beyond_ffmpeg:
            size = min(2 * self._stored[0], frame.width), min(2 * self._stored[1], frame.height)
            frame = self._converter.as_gbrp(frame, form, (frame.width, frame.height) if any(self._crop) else size)
            form = self._converter.form(frame)
        frame.colorspace, frame.color_trc, frame.color_primaries = form.colorspace, UNTAGGED, UNTAGGED
        kind = frame.format.name, frame.width, frame.height, frame.colorspace, frame.color_range, interlaced
        if kind != self._kind:
            self._build(frame, interlaced)
            self._kind = kind
        self._graph.vpush(frame)
        scaled = self._graph.vpull()
        scaled.pict_type = PictureType.NONE  # Or the encoder would copy the source's keyframes.
        return scaled
