"""Marks in the files that options write, so that an option replaces only its own."""

from pathlib import Path

import streamvid as sv

_MARK_BYTES = 256  # It lies this near to the start or the end.
_SUFFIXES = {"plot": ".png", "confusion": ".png", "submission": ".zip"}


def mark_for(path: Path, command: str, option: str) -> str:
    """The text to put into the file. Raises unless the path is new, or holds what this option wrote before."""
    mark = f"streamvid train.{command} --{option}"
    if not path.is_file() and not path.is_dir():
        if path.suffix.lower() not in ("", suffix := _SUFFIXES[option]):
            raise sv.InputError(f"--{option} writes only {suffix} files. Name it {path.with_suffix(suffix)}.")
        return mark
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(_MARK_BYTES)
            file.seek(max(path.stat().st_size - _MARK_BYTES, 0))
            if mark.encode() in start + file.read():
                return mark
    raise sv.InputError(f"--{option} would replace {path}, which it did not write. Choose another name.")
