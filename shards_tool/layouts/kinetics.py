"""Kinetics: CSV files of YouTube ids and times, and clips that were cut at those times."""

import re
from pathlib import Path

from shards_tool.layouts import list_splits, official
from shards_tool.layouts.fields import TAKEN
from shards_tool.layouts.list_times import video_seconds
from shards_tool.layouts.lists import plain_label
from shards_tool.layouts.official import Layout, Record
from streamvid import InputError
from streamvid.labels import Finder, SplitNames, column_name, field_values, parse_span, read_cells

_COLUMNS = {"youtube_id", "time_start", "time_end"}
_ROLES = {*_COLUMNS, "label", "split", ""}
_PROBED_VIDEOS = 5


def _is_header(cells: list[str]) -> bool:
    return _COLUMNS.issubset(map(column_name, cells))


def _recognises(path: Path) -> bool:
    """A list of one's own with such columns may be of anything, but then has others, and no label or split."""
    if path.suffix.lower() != ".csv" or "youtube" not in official.head(path).lower():
        return False
    table = read_cells(path, _is_header, rows=0)
    if table is None or not set(table.names).isdisjoint((*TAKEN, "path")):
        return False
    return set(table.names) <= {*_ROLES, "is_cc"} or {"label", "split"} <= set(table.names)


def _records(path: Path, names: SplitNames) -> list[Record]:
    table = read_cells(path, _is_header)
    assert table is not None
    rows = table.named_rows({name: column for column, name in enumerate(table.names)})
    of_cell = list_splits.splits_of_cells([(place, row["split"]) for place, row in rows if "split" in row], names)
    of_file = "" if "split" in table.names else official.split_in_name(path, names)
    extras = {name: field_values(table, column) for column, name in enumerate(table.names) if name not in _ROLES}
    records = []
    for number, (place, row) in enumerate(rows):
        video, (start, end) = row["youtube_id"], parse_span(row["time_start"], row["time_end"], place)
        fields = {"group": video, "youtube_id": video, "time_start": start, "time_end": end}
        fields |= {name: values[number] for name, values in extras.items()}
        split = of_cell[row["split"]] if "split" in row else of_file
        own = f"{video}_{int(start):06d}_{int(end):06d}", f"{video}_{int(start)}_{int(end)}", video
        label = plain_label(row.get("label", ""), place)
        records.append(Record(own, label, "test" if split == "eval" else split, video, fields, place))
    return records


def _refuse_uncut(records: list[Record], path: Path, find: Finder) -> None:
    """A file that is named by its id alone could be the whole YouTube video."""
    lengths = {record.group: record.fields["time_end"] - record.fields["time_start"] for record in records}
    for video in [video for video in find.videos if official.stem_of(video) in lengths][:_PROBED_VIDEOS]:
        if 2 * lengths[official.stem_of(video)] + 1 < (seconds := video_seconds(find.folder / video)) < float("inf"):
            raise InputError(
                f"{video} lasts {seconds:.0f} s, so it is not yet cut to the times in {path}. To cut such videos, "
                f"pass --annotations {path} --column path=youtube_id --skip-bad; to keep them whole, add start=none."
            )


def _read(paths: list[Path], find: Finder, names: SplitNames) -> tuple[list[Record], list[str], list[Path]]:
    by_file = {path: _records(path, names) for path in paths}
    classes = {path: {record.label for record in own} - {""} for path, own in by_file.items()}
    fullest = max(paths, key=lambda path: len(classes[path]))
    for path, own in by_file.items():
        if len(classes[path]) >= 400 and not classes[path] <= classes[fullest]:
            raise InputError(f"{fullest} and {path} are of different editions. Name one's files with --annotations.")
        _refuse_uncut(own, path, find)
    return [record for own in by_file.values() for record in own], sorted(set().union(*classes.values())), paths


LAYOUT = Layout("kinetics", re.compile(r"[\w-]{11}(_\d+_\d+)?"), _recognises, _read)
