"""Folders whose names say it all: `Class/video`, `train/Class/video`, or no labels."""

from shards_tool.layouts.listing import Entry, Listing, coverage_notes, hold_out
from streamvid.folder import label_by_folders
from streamvid.shards import Sample


def read(videos: list[str]) -> Listing:
    found = label_by_folders(videos)
    numbers = {name: number for number, name in enumerate(found.classes)}
    entries = [
        Entry(video, Sample(video, {"class": numbers[name]} if name else {}, (split,)), video)
        for video, name, split in zip(videos, found.class_names, found.splits, strict=True)
    ]
    notes = coverage_notes(0, 0, entries)
    if found.classes:
        if not found.has_splits:
            entries = hold_out(entries, "test")
        entries = hold_out(entries, "val")
    layout = "split folders" if found.has_splits else "class folders" if found.classes else "unlabelled videos"
    return Listing(layout, entries, {"class": found.classes} if found.classes else {}, notes)
