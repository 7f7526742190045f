"""Which members of another program's tar make a sample.

webdataset ends a key at its first dot and joins the neighbours that share it. That stands wherever it leaves one
video to a sample, and is mended where it would lose a video or give one another's label.
"""

import io
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from streamvid.errors import ShardError
from streamvid.labels.folder import is_video_field, main_video

Value = TypeVar("Value")
TEXT_FIELDS = ("cls", "json", "txt")
NO_VIDEO, EMPTY, LINK, UNREAD, REPEATED = "no video", "empty", "link", "unread", "repeated"
NOTES = {  # What `notes` count.
    NO_VIDEO: "{:,} sample(s) or stray file(s) have no video, and are left out",
    EMPTY: "{:,} tar(s) hold nothing, and are left out",
    LINK: "{:,} member(s) are links to files that the tar lacks, and are left out. Make it with --dereference",
    UNREAD: "{:,} sample(s) hold several videos, of which only the first is read",
    REPEATED: "{:,} key(s) occur more than once. Each video has the fields that were written with it",
}


class Sample(NamedTuple, Generic[Value]):
    key: str  # Up to the first dot.
    fields: dict[str, Value]  # By the rest of their names.
    video: str  # Its field.
    rest_of_key: str  # Such as "5_20.5." in `yt_10.5_20.5.mp4`. The sample's own fields start with it.
    merged: dict[str, Value] | None = None  # If no other video shares the key, the last of each of the key's fields.

    def own(self, field: str) -> str:
        """A field's name without the rest of the key."""
        return field.removeprefix(self.rest_of_key)

    @property
    def other_videos(self) -> list[str]:
        """The fields with another view, which are not read."""
        return [field for field in self.fields if is_video_field(field) and _middle(field) != _middle(self.video)]

    @property
    def label_field(self) -> str | None:
        return next((field for field in (f"{_middle(self.video)}cls", "cls") if field in self.fields), None)


def split_name(name: str) -> tuple[str, str] | None:
    """A member's key and field, or None if webdataset would pass over it."""
    parts = re.fullmatch(r"((?:.*/)?[^./]+)\.([^/]*)", name)
    return (parts[1], parts[2].lower()) if parts and not re.match(r"(\./)?__[^/]*__($|/)", name) else None


def is_text(field: str) -> bool:
    return field.rpartition(".")[2] in TEXT_FIELDS


def decoded(field: str, data: bytes, sample: str) -> Any:
    """A text member, or a `.npy` one."""
    try:
        if is_text(field):
            return json.loads(data) if field.endswith("json") else data.decode()
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, RecursionError, MemoryError):
        raise ShardError(f"{sample} has a .{field} field that is not valid.") from None
    return array if array.ndim else array.item()


def _middle(field: str) -> str:
    """What lies between the key and the ending, with its last dot."""
    return field[: field.rfind(".") + 1]


def _is_word(middle: str) -> bool:
    """As in `left.mp4`, which names a field. In `5_20.5.mp4` the middle can only be more of the key."""
    return re.fullmatch(r"([a-z_][\w-]*\.)*", middle) is not None


def _by_whole_name(members: list[tuple[str, Value]]) -> dict[str, list[tuple[str, Value]]] | None:
    """A key's members by the video whose name they share, or None if they are the fields of one sample."""
    middles = {_middle(field) for field, _ in members if is_video_field(field)}
    texts = {field for field, _ in members if is_text(field)}
    bare, dotted = texts.intersection(TEXT_FIELDS), middles - {""}
    own = {field for field in texts if _middle(field) in dotted}
    if bare:  # Beside `a.json`, `a.left.json` is one more field, and only a label or a number sets a video apart.
        own = {field for field in own if field.endswith(".cls") or not _is_word(_middle(field))}
    are_fields = all(map(_is_word, middles)) or (bare and "" not in middles)
    if len(middles) < 2 or (are_fields and not own):
        return None
    groups = defaultdict(list)
    for field, value in members:
        starts = [field[: dot.end()] for dot in re.finditer(r"\.", field)]
        owner = next((start for start in reversed(starts) if start in middles), "")
        # What follows a video's name may still be another sample's, as `1.5.json` is beside `1.mp4`.
        groups[owner if _is_word(_middle(field[len(owner) :])) else _middle(field)].append((field, value))
    return groups


def _by_occurrence(members: list[tuple[str, Value]]) -> list[dict[str, Value]]:
    """One set of fields for each time that a key was written, with or without a video."""
    if len(fields := dict(members)) == len(members):
        return [fields]
    counts = Counter(field for field, _ in members)
    videos = [field for field, _ in members if is_video_field(field)]
    times = max(map(counts.__getitem__, videos), default=1)
    slots = {field: field for field in counts}
    if times == 1 and len(videos) == max(counts.values()) > 1:  # As in `a.mp4 a.cls a.webm a.cls`.
        times, slots = len(videos), slots | dict.fromkeys(videos, videos[0])
    is_even = set(Counter(slots[field] for field, _ in members).values()) == {times}
    samples: list[dict[str, Value]] = [{}]
    last: dict[str, int] = {}  # The sample that each slot was last filled in.
    for field, value in members:
        number = last.get(slots[field], -1) + 1
        number = last[slots[field]] = number if is_even else max(number, len(samples) - 1)
        samples += [{}] * (number == len(samples))
        samples[number][field] = value
    return samples


def samples_of_key(key: str, members: list[tuple[str, Value]], notes: Counter[str]) -> Iterator[Sample[Value]]:
    """The samples among one key's (field, value). What is left out is counted in `notes`."""
    groups = _by_whole_name(members)
    for group in (groups or {"": members}).values():
        notes[REPEATED] += len(dict(group)) < len(group)
        occurrences = _by_occurrence(group)
        merged = dict(group) if sum(main_video(fields) is not None for fields in occurrences) == 1 else None
        for fields in occurrences:
            if (video := main_video(fields)) is None:
                notes[NO_VIDEO] += 1
                continue
            middle = _middle(video)
            sample = Sample(key, fields, video, middle if groups or not _is_word(middle) else "", merged)
            notes[UNREAD] += bool(sample.other_videos)
            if not _is_word(middle):
                others = {_middle(field) for field in fields if not field.startswith(middle)}
                videos = {_middle(field) for field in fields if is_video_field(field)}
                notes[NO_VIDEO] += sum(not _is_word(other) for other in others - videos)
            yield sample


def samples_of(members: Iterable[tuple[str, str, Value]], notes: Counter[str]) -> Iterator[Sample[Value]]:
    """The samples among a tar's (key, field, value), in order."""
    runs = [(key, [member[1:] for member in run]) for key, run in itertools.groupby(members, lambda member: member[0])]
    # Where a tar is not sorted, a video's fields lie apart from it.
    scattered = {key for key, run in runs if main_video(dict(run)) is None}
    if scattered:  # With dots in its key, they may also lie beside another video.
        scattered |= {key for key, run in runs if any("." in field for field, _ in run)}
    gathered: dict[str | int, tuple[str, list[tuple[str, Value]]]] = {}
    for number, (key, run) in enumerate(runs):
        gathered.setdefault(key if key in scattered else number, (key, []))[1].extend(run)
    uses = Counter(field for _, run in gathered.values() for field in dict(run))
    for key, run in gathered.values():
        # Views are named alike in all samples. `Mr.A.mp4` and `Mr.B.mp4` have names that no other sample has.
        if len(gathered) > 1 and all(is_video_field(field) and _middle(field) and uses[field] == 1 for field, _ in run):
            for _, video in itertools.groupby(run, lambda member: _middle(member[0])):
                yield from samples_of_key(key, list(video), notes)
        else:
            yield from samples_of_key(key, run, notes)
