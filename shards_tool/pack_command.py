"""`pack` from its options: what to list, which splits to keep, and whether to start a set or add to one."""

import argparse

from shards_tool import append, pack_options
from shards_tool.layouts import Earlier, list_folder
from shards_tool.layouts.splitting import with_splits
from shards_tool.pack import Base, pack
from shards_tool.sources import Encoding
from streamvid import InputError
from streamvid.cli import printable
from streamvid.shards import Staging, read_indexes


def _earlier(options: argparse.Namespace) -> Earlier | None:
    if options.append or options.keep_splits == "none":
        return None
    if options.keep_splits is None:
        return Earlier.in_folder(options.out, in_parts=bool(options.part) and options.part[1] > 1)
    return Earlier.of(options.keep_splits, read_indexes(options.keep_splits))


def run(options: argparse.Namespace) -> str:
    """Returns the pattern of the whole set."""
    if options.append and (options.part or options.keep_splits):
        raise InputError("--append is one job, and keeps the splits in --out. Leave out --part and --keep-splits.")
    encoding = Encoding(options.resize, not options.no_tone_map, options.fps, options.frames)
    part, choices = options.part or (0, 1), pack_options.choices(options)
    replace = "--append to add to them or --overwrite"
    with Staging(options.out, part=part, overwrite=options.overwrite, overwrite_option=replace) as staging:
        earlier, base = _earlier(options), Base()
        indexes = append.open_set(staging) if options.append else []
        listing = list_folder(
            options.folder,
            splits=options.splits,
            annotations=options.annotations,
            skip_missing=options.skip_bad,
            choices=choices,
            encoding=encoding,
        )
        found = len(listing.entries)
        if indexes:
            listing, base = append.addition(listing, options.folder, indexes, choices), append.base_of(indexes)
        else:
            listing = with_splits(listing, options.folder, earlier)
        classes = ", ".join(f"{len(names)} {label} labels" for label, names in listing.classes.items()) or "no labels"
        print(f"Layout: {listing.layout}; {found:,} videos, {classes}.")
        print(*map(printable, listing.notes), sep="\n", flush=True)
        if not listing.entries:
            staging.discard_other_jobs()
            print("Nothing to add.")
            return staging.pattern(base.shards)
        settings = {"workers": options.workers, "shards": options.shards, "encoding": encoding}
        return pack(options.folder, listing, staging, skip_bad=options.skip_bad, earlier=earlier, base=base, **settings)
