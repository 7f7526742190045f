"""From patterns such as `shards/<000..099>.tar` to the names of shards."""

import glob
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from braceexpand import UnbalancedBracesError, braceexpand

from streamvid.errors import ShardError, require_type
from streamvid.storage.files import Storage
from streamvid.storage.remote import is_http, is_url, public_name

Patterns = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
MAX_SHARDS = 1_000_000
_RANGE = re.compile(r"[<{](\d+)\.\.(\d+)[>}]")


def as_list(patterns: Patterns) -> list[str]:
    names = list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
    for name in names:
        require_type(str | os.PathLike, "a pattern, a path or a list of these", shards=name)
    return [os.fspath(name) for name in names]


def expand_braces(pattern: str) -> list[str]:
    """The names that a pattern's ranges and choices stand for."""
    names = None
    if all(abs(int(last) - int(first)) < MAX_SHARDS for first, last in _RANGE.findall(pattern)):
        try:
            names = list(itertools.islice(braceexpand(_RANGE.sub(r"{\1..\2}", pattern), False), MAX_SHARDS + 1))
        except UnbalancedBracesError:
            raise ShardError(f"The pattern {public_name(pattern)} has a brace that is not closed.") from None
    if names is None or len(names) > MAX_SHARDS:
        raise ShardError(f"The pattern {public_name(pattern)} names more than {MAX_SHARDS:,} shards.")
    return names


def _literal_start(pattern: str) -> tuple[str, str]:
    """The longest start of a pattern that is a folder, which is text whatever marks its name holds, and the rest."""
    end = 0
    for separator in re.finditer(rf"[/{re.escape(os.sep)}]", "" if is_url(pattern) else pattern):
        if not os.path.isdir(pattern[: separator.end()]):  # noqa: PTH112  (Path.is_dir raises for a long name.)
            break
        end = separator.end()
    return pattern[:end], pattern[end:]


def _expand_ranges(pattern: str) -> list[str]:
    if not pattern:
        raise ShardError("The pattern of shards is empty.")
    if os.path.lexists(pattern):
        return [pattern]
    folder, rest = _literal_start(pattern)
    return [folder + name for name in expand_braces(rest)]


def _is_glob(name: str) -> bool:
    if is_url(name):
        return not is_http(name) and "*" in name
    return re.search(r"[*?[]", name) is not None


def globs(patterns: Patterns) -> list[tuple[str, bool]]:
    """Each name after ranges are expanded, and whether it is still a glob. A folder of shards stands for them."""
    found = []
    for name in itertools.chain.from_iterable(map(_expand_ranges, as_list(patterns))):
        if not is_url(name) and any(Path(name).glob("*.tar")):
            found.append((str(Path(glob.escape(name), "*.tar")), True))
        elif _is_glob(name) and not os.path.lexists(name):
            folder, rest = _literal_start(name)
            found.append((glob.escape(folder) + rest, True) if _is_glob(rest) else (name, False))
        else:
            found.append((name, False))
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
