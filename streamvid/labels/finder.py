"""Finding the video that a row of a list means."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from streamvid.labels.naming import folded

_MIN_ID_LENGTH = 3


def _ends(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class Finder:
    """By the exact path, or else by the end of a path in any letter case, with or without the file ending."""

    def __init__(self, folder: Path, videos: list[str]) -> None:
        self.folder, self.videos, self._exact = folder, videos, set(videos)
        self._root = folded(folder.resolve().name)

    @functools.cached_property
    def _by_end(self) -> dict[str, list[str]]:
        """A whole path starts with "/"."""
        found = defaultdict(list)
        for video in self.videos:
            path = "/" + folded(video)
            for end in (*_ends(path), *_ends(path.rpartition(".")[0])):
                found[end].append(video)
        return dict(found)

    @functools.cached_property
    def _by_id(self) -> dict[str, str]:
        """The videos by each start or end of their names that fits only one."""
        found = defaultdict(set)
        for video in self.videos:
            stem = folded(PurePosixPath(video).stem)
            for gap in re.finditer(r"[\W_]", stem):
                found[stem[: gap.start()]].add(video)
                found[stem[gap.end() :]].add(video)
        return {key: videos.pop() for key, videos in found.items() if len(videos) == 1 and len(key) >= _MIN_ID_LENGTH}

    def by_id(self, cell: str) -> str | None:
        """The one video whose name starts or ends with a cell, as `abc123_000010_000020.mp4` does with `abc123`.

        A word that also names its folder is its class.
        """
        video = self._by_id.get(folded(cell))
        return (
            None
            if video and folded(cell) in folded(video).split("/")[:-1] and not any(map(str.isdigit, cell))
            else video
        )

    def has(self, path: str) -> bool:
        return path in self._exact

    def knows(self, name: str) -> bool:
        """Whether a path's last part is that of some video."""
        return folded(name.replace("\\", "/").rpartition("/")[2]) in self._by_end

    def __call__(self, listed: str, list_folder: Path) -> list[str]:
        """No video, the video, or two of those that it could be."""
        path = str(PurePosixPath(listed.replace("\\", "/")))
        if path in self._exact:
            return [path]
        if re.match(r"'[-+=@\t\r]", path):  # A spreadsheet's mark for text that looks like a formula.
            return self(listed[1:], list_folder)
        if (beside := Path(os.path.relpath(list_folder / path, self.folder)).as_posix()) in self._exact:
            return [beside]
        wanted = folded(path)
        # A path from another machine runs through a folder of this one's name.
        moved = [end.removeprefix(self._root) for end in _ends(wanted) if end.startswith(f"{self._root}/")]
        ends = f"/{wanted}", f"/{folded(beside)}", wanted, *moved
        return next((self._by_end[end][:2] for end in ends if end in self._by_end), [])
