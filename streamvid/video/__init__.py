"""Frame tables and decoding: the library's only reader of video."""

from streamvid.video.container import Orientation, open_video
from streamvid.video.decode import Selection
from streamvid.video.scanner import scan
from streamvid.video.sequence import timed_frames
from streamvid.video.table import FrameTable

__all__ = ["FrameTable", "Orientation", "Selection", "open_video", "scan", "timed_frames"]
