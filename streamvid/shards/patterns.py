"""From patterns such as `shards/<000..099>.tar` to the names of shards."""

import glob
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from braceexpand import UnbalancedBracesError, braceexpand

from streamvid.errors import ShardError

Patterns = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
MAX_SHARDS = 1_000_000
_RANGE = re.compile(r"[<{](\d+)\.\.(\d+)[>}]")


def as_list(patterns: Patterns) -> list[str]:
    return [os.fspath(one) for one in ([patterns] if isinstance(patterns, str | os.PathLike) else patterns)]


def _expand_ranges(pattern: str) -> list[str]:
    if os.path.lexists(pattern):
        return [pattern]
    names = None
    if all(abs(int(last) - int(first)) < MAX_SHARDS for first, last in _RANGE.findall(pattern)):
        try:
            names = list(itertools.islice(braceexpand(_RANGE.sub(r"{\1..\2}", pattern), False), MAX_SHARDS + 1))
        except UnbalancedBracesError:
            raise ShardError(f"The pattern {pattern} has a brace that is not closed.") from None
    if names is None or len(names) > MAX_SHARDS:
        raise ShardError(f"The pattern {pattern} names more than {MAX_SHARDS:,} shards.")
    return names


def globs(patterns: Patterns) -> list[tuple[str, bool]]:
    """Each name after ranges are expanded, and whether it is still a glob. A folder stands for its shards."""
    found = []
    for name in itertools.chain.from_iterable(map(_expand_ranges, as_list(patterns))):
        if Path(name).is_dir():
            found.append((str(Path(glob.escape(name), "*.tar")), True))
        else:
            found.append(
                (
                    name,
                    re.search(r"[*?[]", Path(name).name if Path(name).parent.is_dir() else name) is not None
                    and not os.path.lexists(name),
                )
            )
    return found


def expand(patterns: Patterns) -> list[str]:
    """The shards named by `<a..b>` and `{a..b}` ranges, `{a,b}` choices, globs, folders, or a list of these."""
    shards = []
    for name, is_glob in globs(patterns):
        matches = sorted(glob.glob(name, recursive=True)) if is_glob else [name]  # noqa: PTH207
        if not matches:
            raise ShardError(f"No shard matches {name}. Write some with: python -m shards_tool pack FOLDER")
        shards += matches
    if not shards:
        raise ShardError("The list of shards is empty.")
    return shards
