"""Dataset layouts: from a folder and its label files to a Listing."""

from pathlib import Path

from shards_tool.layouts import folders, text, ucf101
from shards_tool.layouts.listing import Entry, Listing
from streamvid import InputError
from streamvid.folder import find_videos

__all__ = ["Entry", "Listing", "read_folder"]


def read_folder(folder: Path, *, splits: Path | None = None) -> Listing:
    """Recognise the layout of `folder`. `splits` is a folder of official lists."""
    videos = find_videos(folder)
    if splits is not None and not ucf101.holds_lists(text.files_by_name(splits)):
        raise InputError(f"{splits} is not a folder with lists such as trainlist01.txt.")
    if splits is not None or ucf101.recognises(videos):
        return ucf101.read(folder, videos, splits)
    return folders.read(videos)
