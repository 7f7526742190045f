"""The part of a frame table that a video's stream and first frame give."""

from typing import Any, BinaryIO

import av

from streamvid.video import siting
from streamvid.video.colour import Converter
from streamvid.video.container import Orientation, codec_tag
from streamvid.video.crop import container_crop
from streamvid.video.decode import REFRESHING
from streamvid.video.table import FrameTable


def check_convertible(frame: av.VideoFrame) -> None:
    """What cannot be converted to RGB is refused in the scan, so that whatever packs also loads."""
    converter = Converter(tone_map=False)
    if converter.form(frame).planar != frame.format.name:
        converter.reformat(frame, "rgb24")


def described(file: BinaryIO, stream: av.VideoStream, first: av.VideoFrame, **found: Any) -> FrameTable:
    """The table of a stream whose decoder has given `first`. `found` has the fields that take a whole scan."""
    decoder = stream.codec_context
    codec = decoder.name
    sited = siting.of_frame(first, codec)
    return FrameTable(
        codec=codec,
        codec_tag=codec_tag(decoder),
        extradata=(decoder.extradata or b"").hex(),
        reorder_depth=decoder.reorder_depth,
        width=first.width,
        height=first.height,
        pix_fmt=first.format.name,
        colorspace=int(first.colorspace),
        color_range=int(first.color_range),
        pixel_aspect=float(stream.sample_aspect_ratio or decoder.sample_aspect_ratio or 1),
        orientation=Orientation.of(first),
        time_base=float(stream.time_base or 1),
        transfer=int(first.color_trc),
        primaries=int(first.color_primaries),
        siting="" if sited == siting.usual(codec) else sited,
        field_order=int(decoder.field_order) if first.interlaced_frame and codec not in REFRESHING else 0,
        coded_bits=0 if codec in REFRESHING else decoder.bits_per_coded_sample,
        crop=container_crop(file, stream, first.width, first.height),
        **found,
    )
