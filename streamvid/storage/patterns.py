"""From patterns such as `shards/<000..099>.tar` to the names of shards."""

import glob
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from braceexpand import UnbalancedBracesError, braceexpand

from streamvid.errors import InputTypeError, ShardError
from streamvid.storage.files import Storage
from streamvid.storage.names import (
    COMMAND_STARTS,
    TAR_ENDING,
    Command,
    Name,
    is_http,
    is_url,
    names_a_tar,
    public_name,
    split_query,
    tar_stem,
)

Patterns = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
MAX_SHARDS = 1_000_000
_GLOB = re.compile(r"[*?[]")
_MISTYPED = re.compile(r"\bpipe\s*:|[a-z][a-z0-9]:/", re.IGNORECASE)  # What makes a path look like more than one.
_RANGE = re.compile(r"[<{](\d+)\.\.(\d+)[>}]")


def as_list(patterns: Patterns) -> list[str]:
    """A path object stays a path, even if its name reads as a command."""
    names = list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
    for name in names:
        if not isinstance(name, str | os.PathLike):  # Its value is not shown, since it may hold a token.
            raise InputTypeError(f"shards must be a pattern, a path or a list of these, not {type(name).__name__}.")
    return [name if isinstance(name, str) else _as_path(os.fspath(name)) for name in names]


def _as_path(name: str) -> str:
    return f"./{name}" if name.startswith(COMMAND_STARTS) else name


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


def _alternatives(pattern: str) -> list[str]:
    """The parts of webdataset's `a.tar::b.tar`. Within a folder's name, an address or a token, `::` is text."""
    folder, rest = _literal_start(pattern)
    first, *others = rest.split("::")
    parts = [folder + first]
    for other in others:
        last = split_query(parts[-1])[0] if is_url(parts[-1]) and names_a_tar(other.rstrip("}")) else parts[-1]
        is_open = (is_url(last) or last.startswith(COMMAND_STARTS)) and not names_a_tar(last.rstrip("}"))
        if is_open and not is_url(other) and not other.startswith(COMMAND_STARTS):
            parts[-1] += f"::{other}"
        else:
            parts.append(other)
    return parts


def _expand_ranges(pattern: str) -> Iterator[str]:
    """The names and globs in a pattern. Whether one is a command is decided here, from the user's own text."""
    if isinstance(pattern, Name):
        yield pattern if isinstance(pattern, Command) else Name(pattern)
        return
    for part in [pattern] if os.path.lexists(pattern) else _alternatives(pattern):
        if not part:
            raise ShardError("The pattern of shards is empty, or a part of it is.")
        if os.path.lexists(part):
            yield part
            continue
        is_command = part.startswith(COMMAND_STARTS)
        # webdataset's variables. Any other is left to the shell.
        part = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(f"WDS_{found[1]}", found[0]), part)
        if is_command:
            yield from map(Command, expand_braces(Command(part)))
        else:
            folder, rest = _literal_start(re.sub(r"^file:(?!//)", "", part))
            if not is_url(rest) and _MISTYPED.search(rest):
                raise ShardError(
                    "A pattern of shards does not exist as a path, and is not shown since it may hold a token. "
                    "A command must be a str that starts with pipe:, and a URL one that starts as https:// does."
                )
            yield from (folder + name for name in expand_braces(rest))


def _found(names: Iterable[str], by: str) -> list[Name]:
    found = [Name(name) for name in sorted(names)]
    for name in found:
        name.glob = by
    return found


def _series(name: str) -> str:
    """Equal for names that differ only in their digits and their kind of tar."""
    return re.sub(r"\d", "0", tar_stem(name))


def _shards_among(files: list[Name], folder: str, has_videos: Callable[[], bool]) -> list[Name]:
    """A folder stands for its plain tars, and the compressed ones of their series or where it holds nothing else."""
    tars = [name for name in files if names_a_tar(name)]
    plain = {name for name in tars if name.endswith(".tar")}
    if not plain:
        return tars if tars and not has_videos() else []
    series = {_series(name) for name in plain}
    # Beside `7.tar`, `7.tar.gz` is the same shard.
    others = [name for name in tars if f"{tar_stem(name)}.tar" not in plain]
    if left_out := [name for name in others if _series(name) not in series]:
        message = "%s holds plain tars, so its %d other tar(s) are left out. Name them in the pattern to load them."
        logging.getLogger("streamvid").warning(message, public_name(folder), len(left_out))
    return sorted(plain.union(others).difference(left_out))


def _local(name: str, has_videos: Callable[[str], bool]) -> list[Name]:
    if os.path.isdir(name):  # noqa: PTH112
        pattern = str(Path(glob.escape(name), "*.t*"))
        files = _found(glob.glob(pattern), pattern)  # noqa: PTH207
        return _shards_among(files, name, lambda: has_videos(name)) or [Name(name)]
    folder, rest = _literal_start(name)
    if os.path.lexists(name) or not _GLOB.search(rest):
        return [Name(name)]
    return _found(glob.glob(pattern := glob.escape(folder) + rest, recursive=True), pattern)  # noqa: PTH207


def _listed(pattern: str, storage: Storage) -> list[Name]:
    return _found(storage.remote(pattern).glob(), pattern)


def _remote(name: str, storage: Storage) -> list[Name]:
    place, query = split_query(name)
    if is_http(name) and ("*" in place or (place.endswith("/") and not query) or re.search(rf"\?{TAR_ENDING}$", name)):
        raise ShardError(
            f"{public_name(name)} cannot be listed, since HTTP has no folders. Name its shards, as in <000..099>.tar"
        )
    if is_http(name) or query:
        return [Name(name)]
    if _GLOB.search(name):
        found = _listed(name, storage)
        if found or re.search("[*?]", name):  # Otherwise its brackets may be text, as in `run [1]`.
            return found
    if names_a_tar(name) or not (name.endswith("/") or storage.remote(name).is_folder()):
        return [Name(name)]
    folder = name.rstrip("/")
    files = _listed(f"{glob.escape(folder)}/*.t*", storage)
    if not (shards := _shards_among(files, name, bool)):
        raise ShardError(
            f"{public_name(name)} holds no shards. For those further down, write {public_name(folder)}/**/*.tar"
        )
    return shards


def expand(
    patterns: Patterns, storage: Storage = Storage(), *, has_videos: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """What `<a..b>` and `{a..b}` ranges, `{a,b}` choices, globs, folders, `a::b`, or a list of these name.

    A Hub repository is pinned to one commit. `has_videos` says whether a local folder holds plain videos.
    """
    shards: list[str] = []
    commits: dict[tuple[str, str], str] = {}
    for name in itertools.chain.from_iterable(map(_expand_ranges, as_list(patterns))):
        if isinstance(name, Name):
            matches = [name]
        elif is_url(name):
            matches = _remote(storage.remote(name).pinned(commits), storage)
        else:
            matches = _local(name, has_videos)
        if not matches:
            raise ShardError(
                f"No shard matches {public_name(name)}. Write some with: python -m shards_tool pack FOLDER"
            )
        shards += matches
    if not shards:
        raise ShardError("The list of shards is empty.")
    return shards
