"""Folders of stand-ins for videos, for tests of what `pack` makes of names and label files."""

from shards_tool import pack_options
from shards_tool.layouts import read_folder
from streamvid import cli


def lay_out(folder, names=(), files=None):
    """A small file of its own content for each name, and `files` with the given text or bytes."""
    for name, content in {**{name: f"video {name}" for name in names}, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def listing_of(folder, *arguments):
    """What `pack FOLDER ARGUMENTS` would pack."""
    pack_options.add(parser := cli.Parser())
    options = parser.parse_args(list(map(str, [folder, *arguments])))
    return read_folder(
        folder, splits=options.splits, annotations=options.annotations, choices=pack_options.choices(options)
    )


def splits_of(listing):
    return {entry.file: entry.sample.splits[0] for entry in listing.entries}


def labels_of(listing):
    names = [*listing.classes.get("class", []), None]
    return {entry.file: names[entry.sample.labels.get("class", -1)] for entry in listing.entries}


def in_split(listing, split):
    return {file for file, found in splits_of(listing).items() if found == split}


def notes_of(listing):
    return "\n".join(listing.notes)
