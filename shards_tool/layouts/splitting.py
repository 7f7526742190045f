"""Making the splits that a dataset lacks."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

from shards_tool.layouts.earlier import Earlier, Splits
from shards_tool.layouts.groups import Contents, joined_groups, leak_notes
from shards_tool.layouts.listing import Entry, Listing, examples, scrambled

HELD_OUT_SHARE = 0.1
# Rounding up in every class may take this share of all groups, or this many.
_ROUNDED_SHARE, _ROUNDED_GROUPS = 0.15, 5
_SEVERAL_CLASSES = "several"


@dataclass
class _Group:
    name: str
    size: int = 0
    classes: set[int | None] = field(default_factory=set)
    split: str | None = None  # Once it is settled.


def _quotas(counts: dict[Hashable, int], split: str, *, official: bool) -> dict[Hashable, int]:
    """How many groups to hold out of each class: a tenth, rounded up where that does not cost too much."""
    quotas = {key: min(math.ceil(count * HELD_OUT_SHARE), count - 1) for key, count in counts.items()}
    total = sum(counts.values())
    if official or sum(quotas.values()) <= max(total * _ROUNDED_SHARE, _ROUNDED_GROUPS):
        return quotas
    floors = {key: count // 10 for key, count in counts.items()}
    turns = sorted(
        (k for k in counts if quotas[k] > floors[k]), key=lambda k: (-(counts[k] % 10), scrambled(f"{split}{k}"))
    )
    for key in turns[: math.ceil(total * HELD_OUT_SHARE) - sum(floors.values())]:
        floors[key] += 1
    return floors


def _hold_out(groups: list[_Group], split: str, *, official: bool, gently: bool = False) -> None:
    """Settle about a tenth of the groups of each class as `split`. Those of several classes count as one more.

    `gently` takes no more than a tenth of the unsettled ones, however few the split has.
    """
    strata = defaultdict[Hashable, list[_Group]](list)
    for group in groups:
        if group.split in (None, "train", split):
            strata[next(iter(group.classes)) if len(group.classes) == 1 else _SEVERAL_CLASSES].append(group)
    training = Counter(label for group in groups if group.split in (None, "train") for label in group.classes)
    quotas = _quotas({key: len(members) for key, members in strata.items()}, split, official=official)
    for key, members in strata.items():
        wanted = quotas[key] - sum(group.split == split for group in members)
        if gently:
            wanted = min(wanted, math.ceil(HELD_OUT_SHARE * sum(group.split is None for group in members)))
        sizes = [group.size for group in members]
        large = math.inf if official else max(3 * HELD_OUT_SHARE * sum(sizes), 2 * min(sizes))
        order = sorted(members, key=lambda group: (group.size > large, scrambled(group.name)))
        # A group that is a class's last goes only from among many, if no other can.
        for spare in (1, 0) if len(members) * HELD_OUT_SHARE >= 1 else (1,):
            for group in order:
                if wanted > 0 and group.split is None and all(training[label] > spare for label in group.classes):
                    group.split, wanted = split, wanted - 1
                    training.subtract(group.classes)


def lacking_splits(listing: Listing, fold: int) -> list[str]:
    """The splits to make in a fold."""
    given = {entry.sample.splits[fold] for entry in listing.entries} | listing.official_splits
    wanted = ("val",) if any(entry.split_is_stated for entry in listing.entries) else ("test", "val")
    return [split for split in wanted if split not in given] if listing.classes or listing.is_official else []


def continued_splits(
    old: list[Entry], new: list[Entry], names: list[str], fold: int, made: list[str], *, official: bool
) -> list[str]:
    """The splits in a fold of entries that join `old` ones. `names` are the groups of both, the old first."""
    groups: dict[str, _Group] = {}
    for number, (entry, name) in enumerate(zip([*old, *new], names, strict=True)):
        split = entry.sample.splits[fold]
        if split == "train" or (split and number < len(old) and (split in made or not official)):
            group = groups.setdefault(name, _Group(name))
            group.size += 1
            group.classes.add(entry.sample.labels.get("class"))
            if number < len(old) and group.split != "train":
                group.split = split
    for split in made:
        _hold_out(list(groups.values()), split, official=official, gently=True)
    given = (entry.sample.splits[fold] for entry in new)
    pairs = zip(given, names[len(old) :], strict=True)
    return [split if split != "train" else groups[name].split or "train" for split, name in pairs]


def _fold(listing: Listing, names: list[str], fold: int, before: dict[str, Splits]) -> tuple[list[str], list[str]]:
    """Each entry's split in a fold, and the names of the splits that had to be made."""
    entries = listing.entries
    given = [entry.sample.splits[fold] for entry in entries]
    made = lacking_splits(listing, fold)
    groups: dict[str, _Group] = {}
    kept: list[str | None] = [None] * len(entries)
    for number, (entry, name) in enumerate(zip(entries, names, strict=True)):
        if given[number] == "train":
            group = groups.setdefault(name, _Group(name))
            group.size += 1
            group.classes.add(entry.sample.labels.get("class"))
            was = "".join(before.get(entry.file, ())[fold : fold + 1])
            if was in ("train", *made) or (was and not entry.split_is_stated):
                kept[number] = was
                group.split = "train" if group.split == "train" else was
    for split in made:
        _hold_out(list(groups.values()), split, official=listing.is_official)
    splits = [
        split if split != "train" else was or groups[name].split or "train"
        for split, was, name in zip(given, kept, names, strict=True)
    ]
    return splits, made


def _made_note(made: list[str], splits: list[str], *, kept: bool) -> str:
    if not made:
        return "No split was made."
    counts = Counter(splits)
    note = f"Made from whole groups of the training videos: {', '.join(f'{s} ({counts[s]:,})' for s in made)}."
    if all(counts[split] for split in made):
        return note
    return note + (" Pass --keep-splits none to make them anew." if kept else " There are too few groups for more.")


def _earlier_notes(earlier: Earlier, before: dict[str, Splits], entries: list[Entry]) -> list[str]:
    pairs = ((entry, zip(before.get(entry.file, ()), entry.sample.splits, strict=False)) for entry in entries)
    moved = list(dict.fromkeys(entry.file for entry, folds in pairs if any(old and old != new for old, new in folds)))
    notes = []
    if len(before) > len(moved):
        notes.append(f"{len(before) - len(moved):,} video(s) keep the split that they have in {earlier.name}.")
    if moved:
        notes.append(f"Given another split by your lists or folders than in {earlier.name}: {examples(moved)}.")
    if earlier.unreadable:
        notes.append(f"Damaged, so that their videos' splits could not be kept: {examples(earlier.unreadable)}.")
    return notes


def with_splits(listing: Listing, folder: Path, earlier: Earlier | None) -> Listing:
    """Add `val` where labelled data lacks it, and `test` where it has no splits at all, and say what was done."""
    entries, contents = listing.entries, Contents(folder)
    files = sorted({entry.file for entry in entries})
    originals = contents.originals(files)
    before = earlier.splits_of(files, contents) if earlier else {}
    # An official dataset's own groups are used as they are, so that its `val` is the same for everyone.
    names = [entry.group for entry in entries] if listing.is_official else joined_groups(entries, originals)
    folds, made = zip(
        *(_fold(listing, names, fold, before) for fold in range(len(entries[0].sample.splits))), strict=True
    )
    entries = [entry.in_splits(tuple(splits)) for entry, *splits in zip(entries, *folds, strict=True)]
    notes = [*listing.notes, _made_note(made[0], folds[0], kept=bool(before))]
    if unused := [entry.file for entry in entries if not any(entry.sample.splits)]:
        notes.append(f"Packed with no split, since nothing gives them one: {examples(unused)}.")
    notes += _earlier_notes(earlier, before, entries) if earlier else []
    notes += leak_notes(entries, originals, of_groups=not listing.is_official)
    return dataclasses.replace(listing, entries=entries, notes=notes, made_splits=tuple(made[0]))
