"""Something-Something v2: JSON files of numbered videos and their templates, and one that numbers the classes."""

import json
import re
from pathlib import Path
from typing import Any

from shards_tool.layouts import official
from shards_tool.layouts.official import Layout, Record
from streamvid import InputError
from streamvid.labels import Finder, SplitNames, files_by_name, matching_rows, read_text, whole_number

_CLASSES = re.compile(r'\s*\{\s*"[^"]*something[^"]*"\s*:\s*"?\d', re.IGNORECASE)
_VIDEOS = re.compile(r'\s*\[\s*\{(\s*"id"\s*:\s*"?\d+"?\s*\}|[^{}]*"template"\s*:)')
_ANSWER = re.compile(r"(\d+);(.+)")


def _is_classes(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file() and bool(_CLASSES.match(official.head(path)))


def _is_answers(path: Path) -> bool:
    return path.name.lower().endswith("answers.csv") and bool(_ANSWER.match(official.head(path)))


def _recognises(path: Path) -> bool:
    is_list = path.suffix.lower() == ".json" and bool(_VIDEOS.match(official.head(path)))
    return is_list or _is_classes(path) or _is_answers(path)


def _load(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Download it again.") from None


def _classes(path: Path) -> list[str]:
    named = _load(path)
    names = {whole_number(str(number)): name for name, number in named.items()}
    if names.keys() != set(range(len(named))):
        raise InputError(f"{path} must number its classes from 0, each once.")
    return [names[number] for number in range(len(names))]


def _records(path: Path, answers: dict[str, str], names: SplitNames) -> list[Record]:
    split, records = SplitNames.settle([official.split_in_name(path, names)])[0], []
    for number, item in enumerate(_load(path), 1):
        place = f"{path}, item {number}"
        if not isinstance(item, dict) or "id" not in item:
            raise InputError(f"{place}: expected an object with an id.")
        video = str(item["id"])
        label = re.sub(r"[\[\]]", "", str(item.get("template") or answers.get(video, "")))
        fields = {"caption": item.get("label"), "placeholders": item.get("placeholders")}
        records.append(Record((video,), label, split, video, fields, place))
    return records


def _read(paths: list[Path], find: Finder, names: SplitNames) -> tuple[list[Record], list[str], list[Path]]:
    around = (path for folder in (paths[0].parent, find.folder) for path in files_by_name(folder).values())
    if (class_file := next(filter(_is_classes, (*paths, *around)), None)) is None:
        raise InputError(f"{paths[0]} needs the labels.json that numbers its classes. Put that beside it.")
    classes, answer_files = _classes(class_file), list(filter(_is_answers, paths))
    answers = {m[1]: m[2] for path in answer_files for _, m in matching_rows(path, _ANSWER.fullmatch, "id;class")}
    lists = [path for path in paths if path not in answer_files and not _is_classes(path)]
    records, known = [record for path in lists for record in _records(path, answers, names)], {"", *classes}
    for record in records:
        if record.label not in known:
            raise InputError(f"{record.place}: {class_file} has no class {record.label!r}.")
    return records, classes, [*lists, *answer_files, class_file]


# Any numbered videos have its ids.
LAYOUT = Layout("something-something-v2", re.compile(r"\d{1,6}"), _recognises, _read, ending=".webm")
