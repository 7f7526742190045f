"""Taking videos from the shards of an interrupted job, so that none is decoded twice."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shards_tool.layouts import Entry
from shards_tool.sources import Encoding
from streamvid import ShardError
from streamvid.shards import Index, Sample, ShardFile, Staging, describe, open_stored, read_index, video_facts

_INPUTS = "inputs.json"

Versions = Mapping[str, Sequence[int] | None]  # Each source's `version_of`, or None if it is missing.


@dataclass(frozen=True, slots=True)
class Staged:
    index: Index
    row: int

    def copy_to(self, shard: ShardFile, sample: Sample, extension: str) -> None:
        video, table = open_stored(self.index.location(self.row))
        source_content = None if self.index.contents is None else int(self.index.contents[self.row, 1])
        shard.add(sample, video, extension, video_facts(table), source_content)


def index_of(path: Path) -> Index | None:
    try:
        return read_index(str(path))
    except ShardError:
        return None


def record_inputs(staging: Staging, versions: Versions, encoding: Encoding) -> None:
    staging.path.mkdir(parents=True, exist_ok=True)
    (staging.path / _INPUTS).write_text(json.dumps([repr(encoding), versions]))


def salvage(staging: Staging, entries: list[Entry], versions: Versions, encoding: Encoding) -> dict[str, Staged]:
    """By `Entry.key`, those entries that an earlier job has staged from the same file in the same way."""
    wanted, found = {entry.key for entry in entries}, {}
    for job in staging.jobs():
        with contextlib.suppress(OSError, ValueError, ShardError):  # What is not found here is only made again.
            was_encoded, was = json.loads((job / _INPUTS).read_text())
            if was_encoded != repr(encoding):
                continue
            for index in filter(None, map(index_of, sorted(job.glob("*.whole")))):
                for row in range(len(index)):
                    location = index.location(row)
                    metadata = describe(location)["metadata"] if encoding.short_side else {}
                    span = (metadata["start"], metadata["stop"]) if "start" in metadata else ""
                    key = f"{location.source}{span}"
                    if key in wanted and was[location.source] == list(versions[location.source] or ()):
                        found[key] = Staged(index, row)
    return found
