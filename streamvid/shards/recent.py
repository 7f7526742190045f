"""Keeping the tables of long videos at hand, so that a clip of one costs no more than a clip of a short one."""

import os
import threading
from collections import OrderedDict
from typing import Any

from streamvid.shards.index import Location
from streamvid.shards.videos import open_stored
from streamvid.video import FrameTable

_LONG = 1000  # Frames.
_MAX_FRAMES = 4_000_000  # In all kept tables, at about 50 bytes each.
_kept = OrderedDict[tuple[str, int, str, int], tuple[Any, FrameTable]]()
_lock = threading.Lock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def open_recent(location: Location) -> tuple[Any, FrameTable]:
    """As `open_stored`."""
    file = location.file
    key = file.url, file.size, file.version + file.salt, location.video_offset
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key][0].opened_again(location), _kept[key][1]
    video, table = open_stored(location)
    if len(table) >= _LONG and file.stored:
        with _lock:
            _kept[key] = video.opened_again(location), table
            while len(_kept) > 1 and sum(len(kept) for _, kept in _kept.values()) > _MAX_FRAMES:
                _kept.popitem(last=False)
    return video, table
