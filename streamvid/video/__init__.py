"""Frame tables and decoding: the library's only reader of video."""

from streamvid.video.auditing import audit
from streamvid.video.colour import BT2020
from streamvid.video.container import Orientation, open_video
from streamvid.video.decode import Selection
from streamvid.video.encode import BYTES_PER_SECOND_AND_SIDE_SQUARED, WHOLE, transcode
from streamvid.video.pictures import Picture, series, write_movie
from streamvid.video.scanner import scan
from streamvid.video.sequence import Playback, damage_note
from streamvid.video.table import FrameTable

__all__ = [
    "BT2020",
    "BYTES_PER_SECOND_AND_SIDE_SQUARED",
    "WHOLE",
    "FrameTable",
    "Orientation",
    "Picture",
    "Playback",
    "Selection",
    "audit",
    "damage_note",
    "open_video",
    "scan",
    "series",
    "transcode",
    "write_movie",
]
