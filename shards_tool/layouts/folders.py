"""Folders whose names say it all: `Class/video`, `train/Class/video`, or no labels."""

from shards_tool.layouts.listing import Entry, Listing, examples, hold_out
from streamvid.folder import label_by_folders
from streamvid.shards import Sample


def read(videos: list[str]) -> Listing:
    found = label_by_folders(videos)
    numbers = {name: number for number, name in enumerate(found.classes)}
    entries = [
        Entry(video, Sample(video, {"class": numbers[name]} if name else {}, (split,)), video)
        for video, name, split in zip(videos, found.class_names, found.splits, strict=True)
    ]
    notes = []
    if found.classes and (loose := [entry.file for entry in entries if not entry.sample.splits[0]]):
        notes.append(f"Packed with no split, since they lie outside the class folders: {examples(loose)}.")
    if found.classes:
        if not found.has_splits:
            entries = hold_out(entries, "test")
        entries = hold_out(entries, "val")
    layout = "split folders" if found.has_splits else "class folders" if found.classes else "unlabelled videos"
    return Listing(layout, entries, {"class": found.classes} if found.classes else {}, notes)
