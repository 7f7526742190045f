"""Frame tables and decoding: the library's only reader of video."""

from streamvid.video.audit import audit
from streamvid.video.container import Orientation, open_video
from streamvid.video.decode import Selection
from streamvid.video.scanner import scan
from streamvid.video.sequence import Playback, damage_note
from streamvid.video.table import FrameTable

__all__ = ["FrameTable", "Orientation", "Playback", "Selection", "audit", "damage_note", "open_video", "scan"]
