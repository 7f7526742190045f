"""From patterns such as `shards/<000..099>.tar` to the names of shards."""

import glob
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from braceexpand import UnbalancedBracesError, braceexpand

from streamvid.errors import ShardError
from streamvid.shards.remote import is_http, is_url, public_name
from streamvid.shards.storage import Storage

Patterns = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
MAX_SHARDS = 1_000_000
_RANGE = re.compile(r"[<{](\d+)\.\.(\d+)[>}]")


def as_list(patterns: Patterns) -> list[str]:
    return [os.fspath(one) for one in ([patterns] if isinstance(patterns, str | os.PathLike) else patterns)]


def _expand_ranges(pattern: str) -> list[str]:
    if not pattern:
        raise ShardError("The pattern of shards is empty.")
    if os.path.lexists(pattern):
        return [pattern]
    names = None
    if all(abs(int(last) - int(first)) < MAX_SHARDS for first, last in _RANGE.findall(pattern)):
        try:
            names = list(itertools.islice(braceexpand(_RANGE.sub(r"{\1..\2}", pattern), False), MAX_SHARDS + 1))
        except UnbalancedBracesError:
            raise ShardError(f"The pattern {public_name(pattern)} has a brace that is not closed.") from None
    if names is None or len(names) > MAX_SHARDS:
        raise ShardError(f"The pattern {public_name(pattern)} names more than {MAX_SHARDS:,} shards.")
    return names


def _is_glob(name: str) -> bool:
    if is_url(name):
        return not is_http(name) and "*" in name
    return re.search(
        r"[*?[]", Path(name).name if Path(name).parent.is_dir() else name
    ) is not None and not os.path.lexists(name)


def globs(patterns: Patterns) -> list[tuple[str, bool]]:
    """Each name after ranges are expanded, and whether it is still a glob. A folder of shards stands for them."""
    found = []
    for name in itertools.chain.from_iterable(map(_expand_ranges, as_list(patterns))):
        if not is_url(name) and any(Path(name).glob("*.tar")):
            found.append((str(Path(glob.escape(name), "*.tar")), True))
        else:
            found.append((name, _is_glob(name)))
    return found


def expand(patterns: Patterns, storage: Storage = Storage()) -> list[str]:
    """What `<a..b>` and `{a..b}` ranges, `{a,b}` choices, globs, folders, or a list of these name."""
    shards = []
    for name, is_glob in globs(patterns):
        matches = [name]
        if is_glob:
            matches = storage.remote(name).glob() if is_url(name) else glob.glob(name, recursive=True)  # noqa: PTH207
        if not matches:
            raise ShardError(
                f"No shard matches {public_name(name)}. Write some with: python -m shards_tool pack FOLDER"
            )
        shards += sorted(matches)
    if not shards:
        raise ShardError("The list of shards is empty.")
    return shards
