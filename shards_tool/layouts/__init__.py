"""Dataset layouts: from a folder and its label files to a Listing."""

from collections.abc import Sequence
from pathlib import Path

from shards_tool.layouts import epic, folders, hmdb51, lists, text, ucf101
from shards_tool.layouts.listing import Entry, Listing
from streamvid import InputError
from streamvid.folder import find_videos

__all__ = ["Entry", "Listing", "read_folder"]


def read_folder(
    folder: Path, *, splits: Path | None = None, annotations: Sequence[Path] = (), skip_missing: bool = False
) -> Listing:
    """Recognise the layout of `folder`. `splits` is a folder of official lists; `annotations` are label files."""
    videos = find_videos(folder)
    if not annotations:
        is_ucf101 = ucf101.holds_lists(text.files_by_name(splits)) if splits else ucf101.recognises(videos)
        if is_ucf101:
            return ucf101.read(folder, videos, splits)
        found = splits or text.find_lists(folder, lambda files: hmdb51.holds_lists(files, videos))
        if found and hmdb51.holds_lists(text.files_by_name(found), videos):
            return hmdb51.read(videos, found)
        if splits:
            raise InputError(f"{splits} is not a folder with lists such as trainlist01.txt or wave_test_split1.txt.")
    files = (
        list(dict.fromkeys(annotations))
        or epic.find_annotations(folder, videos)
        or lists.find_annotations(folder, videos)
    )
    if not files:
        return folders.read(videos)
    layout = epic if any(map(epic.recognises, files)) else lists
    return layout.read(folder, videos, files, skip_missing=skip_missing)
