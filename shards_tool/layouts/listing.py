"""What a layout finds in a folder: samples, classes and splits."""

import hashlib
import re
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path

from streamvid import InputError
from streamvid.shards import Sample

UCF101_NAME = re.compile(r"v_(?P<action>.+)_g(?P<group>\d+)_c\d+", re.IGNORECASE)
_HMDB51_NAME = re.compile(r"(?P<film>.+)_[fhlu]_[cn]m_np\d+_[a-z]{2}_(?:goo|med|bad)_\d+")


@dataclass(frozen=True, slots=True)
class Entry:
    file: str  # Below the packed folder, with "/".
    sample: Sample
    group: str  # Entries of one group come from one recording, and are held out together.
    span: tuple[float, float] | None = None  # The seconds to cut out; None for the whole file.
    origin: str = ""  # The label file and row that name it, for messages.
    split_is_stated: bool = True  # If not, it is "train" only until splits are made.

    def in_splits(self, splits: tuple[str, ...]) -> "Entry":
        if splits == self.sample.splits:
            return self
        return replace(self, sample=replace(self.sample, splits=splits))

    @property
    def key(self) -> str:
        return f"{self.file}{self.span or ''}"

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
    files: list[Path] = field(default_factory=list)  # The label files that were used.
    is_official: bool = False
    official_splits: frozenset[str] = frozenset()  # Those of its files. They are not made, even if no video has one.
    made_splits: tuple[str, ...] = ()  # Those that `pack` chose itself.


def scrambled(text: str) -> bytes:
    """A sort key that looks random and is the same everywhere."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def examples(names: Sequence[str], max_items: int = 3) -> str:
    return ", ".join(names[:max_items]) + (f" and {len(names) - max_items:,} more" if len(names) > max_items else "")


def group_in_name(video: str) -> str:
    """The source that a clip's name gives, by the rules of UCF101 and HMDB51, or else its own path."""
    name = video.rpartition("/")[2]
    if match := UCF101_NAME.match(name):
        return f"{match['action'].lower()}/{int(match['group'])}"
    return match["film"].lower() if (match := _HMDB51_NAME.match(name)) else video


def coverage_notes(present: int, listed: int) -> list[str]:
    """How a folder differs from a dataset's official lists."""
    return [f"The folder holds {present:,} of the {listed:,} listed clips."] if present < listed else []


def settle_missing(missing: list[str], entries: Sized, skip: bool) -> list[str]:
    """Raise for rows whose videos are missing or, with `skip`, return a note about them."""
    if missing and not (skip and entries):
        others = f" {len(missing) - 1:,} more rows lack their video." if len(missing) > 1 else ""
        raise InputError(f"{missing[0]}.{others}" + (" Pass --skip-bad to leave such rows out." if entries else ""))
    if not entries:
        raise InputError("The label files list no videos.")
    return [f"Left out {len(missing):,} row(s) that lack their video, such as {missing[0]}."] if missing else []
