"""Lists of videos: CSV or TSV with a header, and the `path label` files of mmaction2 and pytorchvideo."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from shards_tool.layouts import text
from shards_tool.layouts.listing import Entry, Listing, examples, hold_out, settle_missing
from streamvid import InputError
from streamvid.folder import MAX_CLASSES, SPLIT_NAMES, class_order, split_in_name
from streamvid.shards import Sample

SHORT_SIDE = 256  # For clips that are cut out, and so have to be encoded again.
_COLUMNS = {
    "path": (
        "path",
        "video_path",
        "file_path",
        "filepath",
        "file",
        "filename",
        "file_name",
        "video",
        "video_name",
        "clip",
    ),
    "label": (
        "label",
        "class",
        "class_name",
        "label_name",
        "category",
        "action",
        "tag",
        "target",
        "labels",
        "class_id",
    ),
    "split": ("split", "subset", "set", "partition"),
    "start": ("start", "start_time", "time_start", "start_seconds", "start_sec", "start_s", "start_timestamp"),
    "end": ("end", "end_time", "time_end", "end_seconds", "end_sec", "end_s", "end_timestamp", "stop", "stop_time"),
}


def _rows(path: Path) -> Iterator[text.Row]:
    if table := text.read_table(path, _COLUMNS, "path"):
        header, rows = table
        found = {column for column, names in _COLUMNS.items() if set(names) & set(header)}
        unknown = set(header) - {"", *(name for names in _COLUMNS.values() for name in names)}
        timing = [name for name in unknown if re.match("start|end|stop", name)]
        if "label" not in found and unknown:
            raise InputError(f"{path}: no column is named label. If {min(unknown)} holds the labels, rename it.")
        if len(found & {"start", "end"}) == 1 or (timing and "start" not in found):
            raise InputError(f"{path}: to cut clips, the header needs both a start and an end column, in seconds.")
        yield from rows
        return
    for place, video, cells in text.path_rows(path):
        if len(cells) > 2 or (cells and re.fullmatch(r"\d+(\s+\S+)+", cells[0])):
            raise InputError(f"{place}: several values follow the path. Add a header row, such as path,label,split.")
        yield place, dict(zip(("path", "label", "split"), [video, *cells], strict=False))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class _Finder:
    """Finds the video that a row means: by its exact path, or else by the end of its path in any letter case."""

    def __init__(self, folder: Path, videos: list[str]) -> None:
        self._folder, self._exact, self._by_name = folder, set(videos), defaultdict(list)
        for video in videos:
            path = PurePosixPath(_folded(video))
            self._by_name[path.name].append(video)
            self._by_name[path.stem].append(video)

    def __call__(self, listed: str, list_folder: Path) -> list[str]:
        path = PurePosixPath(listed.replace("\\", "/"))
        if str(path) in self._exact:
            return [str(path)]
        if (beside := Path(os.path.relpath(list_folder / path, self._folder)).as_posix()) in self._exact:
            return [beside]
        wanted = "/" + _folded(str(path))
        alike = {video: "/" + _folded(video) for video in self._by_name.get(_folded(path.name), [])}
        inside = [
            video for video, full in alike.items() if full.endswith(wanted) or full.rpartition(".")[0].endswith(wanted)
        ]
        # A path from another machine runs through a folder of this one's name.
        root = "/" + _folded(self._folder.resolve().name)
        return inside or [video for video, full in alike.items() if wanted.endswith(root + full)]


def find_annotations(folder: Path, videos: list[str]) -> list[Path]:
    """The lists at the top of a folder: those files that name its videos in most of their rows, with labels."""
    names = {_folded(PurePosixPath(video).name) for video in videos}
    found = []
    for name, path in text.files_by_name(folder).items():
        if name.endswith((".csv", ".tsv", ".txt")) and path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                lines = [line for line in file.read(1 << 16).splitlines()[:50] if line.strip(" ,;\t")]
            rows = sum(text.names_a_labelled_video(line, lambda video: _folded(video) in names) for line in lines)
            if rows and 2 * rows >= len(lines):
                found.append(path)
    return found


def _label(cell: str, place: str) -> str:
    if any(unicodedata.category(character) == "Cc" for character in cell):
        raise InputError(f"{place}: the label {cell!r} holds a control character.")
    return "" if cell == "-1" else unicodedata.normalize("NFC", cell)  # -1 is pytorchvideo's "no label".


def _class_numbers(labels: dict[str, str]) -> tuple[list[str], dict[str, int]]:
    """The classes, and the number of each label as written. `labels` maps each to the first row that has it."""
    numbers = {label: number for label in labels if (number := text.whole_number(label)) is not None}
    if len(numbers) == len(labels):
        for label in (label for label, number in numbers.items() if number >= MAX_CLASSES):
            raise InputError(f"{labels[label]}: the class number {label} is over the limit of {MAX_CLASSES:,}.")
        return list(map(str, range(max(numbers.values(), default=-1) + 1))), numbers
    spelling: dict[str, str] = {}
    for label, place in labels.items():
        if (other := spelling.setdefault(_folded(label), label)) != label:
            raise InputError(
                f"{place}: is {label!r} the class {other!r} of {labels[other]}? Spell them alike, or apart."
            )
    classes = class_order(set(labels))
    return classes, {label: number for number, label in enumerate(classes)}


def read(folder: Path, videos: list[str], annotations: list[Path], *, skip_missing: bool) -> Listing:
    find, missing, any_split = _Finder(folder, videos), [], False
    clips: dict[tuple[str, tuple[float, float] | None], tuple[str, str, str]] = {}
    first_use: dict[str, tuple[str, str]] = {}
    for path in annotations:
        file_split = split_in_name(path.stem)
        for place, row in _rows(path):
            split = SPLIT_NAMES.get(row["split"].lower()) if "split" in row else file_split or "train"
            if split is None:
                raise InputError(f"{place}: the split must be train, val or test, not {row['split']!r}.")
            any_split |= "split" in row or file_split is not None
            span = text.span(row["start"], row["end"], place) if row.get("start") or row.get("end") else None
            label = _label(row.get("label", ""), place)
            match find(row["path"], path.parent):
                case []:
                    missing.append(f"{place}: there is no video {row['path']!r} in {folder}")
                case [video]:
                    if (used := first_use.setdefault(video, (split, place)))[0] != split:
                        raise InputError(f"{place}: {video} is listed for {split}, and for {used[0]} in {used[1]}.")
                    if (before := clips.setdefault((video, span), (label, split, place)))[0] != label:
                        raise InputError(f"{place}: {video} is labelled {label!r}, and {before[0]!r} in {before[2]}.")
                case several:
                    raise InputError(
                        f"{place}: {row['path']} could be {several[0]} or {several[1]}. Give its whole path."
                    )

    classes, numbers = _class_numbers({label: place for label, _, place in reversed(clips.values()) if label})
    entries = []
    for (video, span), (label, split, place) in sorted(clips.items(), key=lambda clip: (clip[0][0], clip[0][1] or ())):
        metadata = {"start": span[0], "stop": span[1]} if span else {}
        entries.append(
            Entry(
                video, Sample(video, {"class": numbers[label]} if label else {}, (split,), metadata), video, span, place
            )
        )
    notes = [f"Labels from {', '.join(map(str, annotations))}.", *settle_missing(missing, entries, skip_missing)]
    if unlisted := [video for video in videos if video not in first_use]:
        notes.append(f"Not listed, and so not packed: {examples(unlisted)}.")
    if classes and (bare := [entry.origin for entry in entries if not entry.sample.labels]):
        notes.append(f"Packed with no label: {examples(bare)}.")
    if classes:
        entries = hold_out(entries if any_split else hold_out(entries, "test"), "val")
    cut = any(entry.span for entry in entries)
    return Listing("list", entries, {"class": classes} if classes else {}, notes, SHORT_SIDE if cut else None)
