"""What a layout finds in a folder: samples, classes and splits."""

import dataclasses
import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from streamvid import InputError
from streamvid.shards import Sample

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Entry:
    file: str  # Below the packed folder, with "/".
    sample: Sample
    group: str  # Entries of one group come from one recording, and are held out together.
    span: tuple[float, float] | None = None  # The seconds to cut out; None for the whole file.
    origin: str = ""  # The label file and row that name it, for messages.

    @property
    def name(self) -> str:
        return f"{self.sample.source} ({self.origin})" if self.origin else self.sample.source


@dataclass
class Listing:
    layout: str
    entries: list[Entry]
    classes: dict[str, list[str]]
    notes: list[str] = field(default_factory=list)
    resize: int | None = None  # The short side that this layout is packed at, unless told otherwise.


def scrambled(text: str) -> bytes:
    """A sort key that looks random and is the same everywhere."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def examples(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def coverage_notes(present: int, listed: int, entries: list[Entry]) -> list[str]:
    """How a folder differs from a dataset's official lists."""
    notes = [f"The folder holds {present:,} of the {listed:,} listed clips."] if present < listed else []
    if unlisted := [entry.file for entry in entries if not any(entry.sample.splits)]:
        notes.append(f"Packed with no split, since nothing gives them one: {examples(unlisted)}.")
    return notes


def settle_missing(missing: list[str], entries: list[Entry], skip: bool) -> list[str]:
    """Raise for rows whose videos are missing or, with `skip`, return a note about them."""
    if missing and not (skip and entries):
        others = f" {len(missing) - 1:,} more rows lack their video." if len(missing) > 1 else ""
        raise InputError(f"{missing[0]}.{others}" + (" Pass --skip-bad to leave such rows out." if entries else ""))
    if not entries:
        raise InputError("The label files list no videos.")
    return [f"Left out {len(missing):,} row(s) that lack their video, such as {missing[0]}."] if missing else []


def hold_out(entries: list[Entry], split: str) -> list[Entry]:
    """In each fold that lacks `split`, move a tenth of each class's training groups to it, rounded up.

    A class keeps at least one training group.
    """
    for fold in range(max(len(entry.sample.splits) for entry in entries)):
        if any(entry.sample.splits[fold] == split for entry in entries):
            continue
        # A group that spans classes counts with its first.
        class_of = {
            e.group: e.sample.labels.get("class") for e in reversed(entries) if e.sample.splits[fold] == "train"
        }
        groups_of = defaultdict(list)
        for group, label in class_of.items():
            groups_of[label].append(group)
        moved = set()
        for groups in groups_of.values():
            moved |= set(sorted(groups, key=scrambled)[: min(math.ceil(len(groups) * HELD_OUT_SHARE), len(groups) - 1)])
        entries = [
            _moved(e, fold, split) if e.group in moved and e.sample.splits[fold] == "train" else e for e in entries
        ]
    return entries


def _moved(entry: Entry, fold: int, split: str) -> Entry:
    splits = (*entry.sample.splits[:fold], split, *entry.sample.splits[fold + 1 :])
    return dataclasses.replace(entry, sample=dataclasses.replace(entry.sample, splits=splits))
