"""Which entries must stay on one side of a split: those of one file, of its copies, and of one named group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

from shards_tool.layouts.listing import Entry, examples
from shards_tool.sources import content_at, version_of
from streamvid.labels import folder_of, shared_start


class Contents:
    """The content ids of a folder's files, each read when first needed. A file that cannot be read has the id 0."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._known = folder, dict[str, int]()

    def _read(self, file: str, measure: Callable[[Path], int]) -> int:
        try:
            return measure(self._folder / file)
        except (FileNotFoundError, PermissionError):  # Reported later, with all other bad videos.
            return 0

    def __call__(self, file: str) -> int:
        if file not in self._known:
            self._known[file] = self._read(file, content_at)
        return self._known[file]

    def originals(self, files: list[str]) -> dict[str, str]:
        """For each file, the first that has the same content. Only files of equal size are read."""
        sizes = {file: self._read(file, lambda path: version_of(path)[0]) for file in files}
        counts, first = Counter(sizes.values()), dict[Hashable, str]()
        return {
            file: first.setdefault((size and counts[size] > 1 and self(file)) or file, file)
            for file, size in sizes.items()
        }


def joined_groups(entries: list[Entry], originals: dict[str, str]) -> list[str]:
    """A name for each entry's group: its first path, below the folder that holds all videos."""
    leader: dict[str, str] = {}

    def top(file: str) -> str:
        while (above := leader.setdefault(file, file)) != file:
            leader[file] = file = leader[above]
        return file

    first_of_group: dict[str, str] = {}
    for entry in entries:
        for other in originals[entry.file], first_of_group.setdefault(entry.group, entry.file):
            low, high = sorted((top(entry.file), top(other)))
            leader[high] = low
    shared = sum(len(name) + 1 for name in shared_start(list(map(folder_of, originals))))
    return [top(entry.file)[shared:] for entry in entries]


def _across_splits(entries: list[Entry], key: Callable[[Entry], str]) -> list[str]:
    found = {}
    uses = Counter(map(key, entries))
    shared = [entry for entry in entries if uses[key(entry)] > 1]
    for fold in range(len(entries[0].sample.splits)):
        sides = defaultdict[str, dict[str, str]](dict)
        for entry in shared:
            if split := entry.sample.splits[fold]:
                sides[key(entry)].setdefault(split, entry.file)
        for name, files in sides.items():
            if len(files) > 1 and name not in found:
                found[name] = " and ".join(f"{file} ({split})" for split, file in files.items())
    return list(found.values())


def leak_notes(entries: list[Entry], originals: dict[str, str], *, of_groups: bool) -> list[str]:
    """What lies in more than one split."""
    copies = _across_splits(entries, lambda entry: originals[entry.file])
    notes = [f"{len(copies):,} video(s) have copies in different splits: {examples(copies, 10)}."] if copies else []
    if of_groups and (groups := _across_splits(entries, lambda entry: entry.group)):
        notes.append(f"{len(groups):,} group(s) have clips in different splits: {examples(groups)}.")
    return notes
