"""`pack --append`: which videos a set lacks, and their classes and splits in it. Old shards are only read."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shards_tool.choices import Choices
from shards_tool.layouts import Entry, Listing
from shards_tool.layouts.groups import Contents, joined_groups, leak_notes
from shards_tool.layouts.listing import examples, group_in_name
from shards_tool.layouts.splitting import continued_splits, lacking_splits
from shards_tool.pack import Base
from shards_tool.salvage import index_of
from streamvid import InputError, ShardError
from streamvid.labels import class_key
from streamvid.shards import (
    Index,
    Sample,
    Staging,
    cut_of,
    own_shards,
    read_contents,
    read_fields,
    read_indexes,
    shard_name,
)


class _Old(NamedTuple):
    entry: Entry
    content: int | None  # Of its source. Format 1 does not know that of a video that was encoded again.


def _finish_publishing(staging: Staging) -> None:
    """A job that was killed while it moved its shards into place left the rest of them whole."""
    last = next((index_of(path) for path in own_shards(staging.folder)[-1:]), None)
    if last is None or last.stamp is None:
        return
    for number in range(last.stamp.number + 1, last.stamp.shards):
        target = staging.folder / shard_name(number, last.stamp.shards)
        for path in (job / staging.staged_name(number) for job in staging.jobs()):
            index = index_of(path) if path.exists() and not target.exists() else None
            if index is not None and index.stamp == last.stamp._replace(number=number):
                path.replace(target)


def open_set(staging: Staging) -> list[Index]:
    _finish_publishing(staging)
    if not (paths := own_shards(staging.folder)):
        raise InputError(f"{staging.folder} holds no shards to add to. Check --out, or leave out --append.")
    indexes = read_indexes(paths)
    if (stamp := indexes[0].stamp) and stamp.shards != len(indexes):
        raise ShardError(f"{staging.folder} holds {len(indexes):,} of a set's {stamp.shards:,} shards. Copy the rest.")
    return indexes


def base_of(indexes: list[Index]) -> Base:
    assert indexes[-1].stamp is not None
    return Base(len(indexes), (*indexes[-1].extends, indexes[-1].stamp.set_id))


def _group(sample: Sample, otherwise: str) -> str:
    """The group that a list or the video's name gives, as far as a shard records it."""
    if isinstance(group := sample.metadata.get("group"), str):
        return f"/{group}"
    return otherwise if (named := group_in_name(sample.source)) == sample.source else named


def _old(index: Index, folds: int) -> Iterator[_Old]:
    contents = read_contents(index, np.arange(len(index)))[:, 1].tolist()
    splits = [index.splits_in(fold + 1) for fold in range(folds)]
    for row, fields in enumerate(read_fields(index)):
        source, is_encoded = index.sources[row].decode(errors="surrogatepass"), "short_side" in fields
        labels = {name: int(column[row]) for name, column in index.labels.items() if column[row] >= 0}
        kept = {name: value for name, value in fields.items() if name in ("group", "short_side")}
        sample = Sample(source, labels, tuple(fold[row].decode() for fold in splits), kept)
        file, is_sure = f"{source} in {Path(index.file.name).name}", index.contents is not None or not is_encoded
        entry = Entry(file, sample, _group(sample, file if is_sure else source), cut_of(fields))
        yield _Old(entry, contents[row] if is_sure else None)


def _already_there(entries: list[Entry], old: list[_Old], contents: Contents) -> list[Entry | None]:
    """For each entry, the old one with its file name, cut and content, or its path where the content is unknown."""
    by_name: dict[object, list[_Old]] = {}
    for one in old:
        by_name.setdefault((Path(one.entry.sample.source).name, one.entry.span, one.content), []).append(one)

    def twin(entry: Entry) -> Entry | None:
        name, path = Path(entry.file).name, f"/{entry.file}"
        if same := by_name.get((name, entry.span, contents(entry.file))):
            return max(same, key=lambda one: one.entry.sample.source == entry.file).entry
        unsure = (one.entry for one in by_name.get((name, entry.span, None), ()))
        return next((e for e in unsure if path.endswith(own := f"/{e.sample.source}") or own.endswith(path)), None)

    return list(map(twin, entries))


def _class_numbers(
    classes: list[str], names: list[str], wanted: set[int], choices: Choices, notes: list[str]
) -> dict[int, int]:
    """Where each of `names` stands in `classes`, which grows by those that it lacks and are `wanted`."""
    if choices.spellings != "keep" and all(map(str.isdecimal, classes)) != all(map(str.isdecimal, names)):
        raise InputError(
            f"The shards have classes such as {classes[0]}, and the new videos such as {names[0]}. "
            "Label both by name or both by number, or pass --spellings keep if they are different classes."
        )
    exact, count = {name: number for number, name in enumerate(classes)}, len(classes)
    alike = {} if choices.spellings == "keep" else {class_key(name): number for name, number in exact.items()}
    numbers = {}
    for number, name in enumerate(names):
        if (found := exact.get(name, alike.get(class_key(name)))) is not None:
            numbers[number] = found
        elif number in wanted or name.isdecimal():  # A number stays its own class number.
            numbers[number] = len(classes)
            classes.append(name)
    if len(classes) > count:
        notes.append(f"New classes, numbered from {count}: {examples(classes[count:], 10)}.")
    return numbers


def _made_splits(listing: Listing, first: Index, old: list[_Old]) -> list[str]:
    """The splits that new videos are shared out to: those that `pack` made for the set, and the listing lacks."""
    # Format 1 does not say which were made.
    made = {one.entry.sample.splits[0] for one in old} if first.contents is None else set(first.made_splits)
    return [split for split in lacking_splits(listing, 0) if split in made]


def _with_splits(
    listing: Listing, old: list[_Old], new: list[Entry], contents: Contents, made: list[str]
) -> tuple[list[Entry], list[str]]:
    """The new entries in the splits of the set, and notes."""
    ids = {one.entry.file: one.content for one in old} | {entry.file: contents(entry.file) for entry in new}
    first: dict[object, str] = {}
    originals = {file: first.setdefault(content or file, file) for file, content in ids.items()}
    before = [one.entry for one in old]
    names = joined_groups([*before, *new], originals)
    folds = [
        continued_splits(before, new, names, fold, made, official=listing.is_official)
        for fold in range(len(before[0].sample.splits))
    ]
    settled = [entry.in_splits(tuple(splits)) for entry, *splits in zip(new, *folds, strict=True)]
    notes = leak_notes([*before, *settled], originals, of_groups=not listing.is_official)
    if moved := [a.file for a, b in zip(new, settled, strict=True) if a.sample.splits[0] != b.sample.splits[0]]:
        notes.insert(0, f"Held out, with their copies or groups or to keep the splits' shares: {examples(moved)}.")
    return settled, notes


def addition(listing: Listing, folder: Path, indexes: list[Index], choices: Choices) -> Listing:
    """The part of a listing that a set lacks, with the set's class numbers and splits."""
    classes = {label: list(names) for label, names in indexes[0].classes.items()}
    only_test = all(entry.sample.splits[0] in ("test", "") for entry in listing.entries)
    if listing.classes.keys() != classes.keys() and (listing.classes or not only_test):
        had, has = (", ".join(labels) or "none" for labels in (classes, listing.classes))
        raise InputError(
            f"The shards have other labels ({had}) than {folder} ({has}). "
            "Label the new videos in the same way, by class folders or a list, or pack them into another folder."
        )
    folds, contents, notes = max(1, *(len(index.splits) for index in indexes)), Contents(folder), list(listing.notes)
    old = [one for index in indexes for one in _old(index, folds)]
    pairs = list(zip(listing.entries, _already_there(listing.entries, old, contents), strict=True))
    numbers = {}
    for label, names in listing.classes.items():
        wanted = {entry.sample.labels.get(label, -1) for entry, twin in pairs if twin is None}
        numbers[label] = _class_numbers(classes[label], names, wanted, choices, notes)
    new, differing = [], []
    for entry, twin in pairs:
        labels = {label: numbers[label].get(number, -1) for label, number in entry.sample.labels.items()}
        splits = (entry.sample.splits + entry.sample.splits[-1:] * folds)[:folds]
        if twin is None:
            sample = dataclasses.replace(entry.sample, labels=labels, splits=splits)
            new.append(dataclasses.replace(entry, sample=sample, group=_group(sample, entry.file)))
        elif labels != twin.sample.labels or splits[0] not in ("train", twin.sample.splits[0]):
            differing.append(entry.file)
    if len(new) < len(pairs):
        notes.append(
            f"{len(pairs) - len(new):,} video(s) are in the shards already, and keep their labels, splits and fields."
        )
    if differing:
        notes.append(f"Now given another label or split, which only --overwrite applies: {examples(differing)}.")
    sources = {one.entry.sample.source for one in old if not one.entry.span}
    if namesakes := [entry.file for entry in new if entry.file in sources and not entry.span]:
        notes.append(f"Added beside another video of the same path: {examples(namesakes)}.")
    sides = {one.entry.sample.metadata.get("short_side") for one in old}
    if side := sides.pop() if len(sides) == 1 else None:
        notes.append(f"The shards were resized to {side}. So are new videos, unless --resize says otherwise.")
    new, split_notes = (
        _with_splits(listing, old, new, contents, _made_splits(listing, indexes[0], old)) if new else ([], [])
    )
    return dataclasses.replace(
        listing,
        entries=new,
        classes=classes,
        notes=notes + split_notes,
        resize=side or listing.resize,
        made_splits=indexes[0].made_splits,
    )
