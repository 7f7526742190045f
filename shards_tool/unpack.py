"""`unpack`: the packed files again, byte for byte."""

import shutil
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from tqdm import tqdm

from streamvid import Dataset, InputError, ShardError
from streamvid.shards import Location, cut_of, describe, open_stored


def relative_path(description: dict[str, Any], location: Location) -> PurePosixPath:
    path, metadata = PurePosixPath(description["source"]), description["metadata"]
    # Read as a Windows path too, where a backslash or a drive would lead out of the folder.
    if not path.name or "\0" in str(path) or (strict := PureWindowsPath(path)).anchor or ".." in strict.parts:
        raise ShardError(f"{location.name} is not a path inside a folder, so it cannot be unpacked.")
    if "frames_per_second" in metadata:  # The source was a folder.
        path = path.with_name(f"{path.name}.mov")
    if "short_side" not in metadata:
        return path
    # Encoded again by `pack`: no longer the source file, and perhaps one of several cuts from it.
    cut = f"_{span[0]:.3f}-{span[1]:.3f}" if (span := cut_of(metadata)) else ""
    return path.with_name(f"{path.stem}{cut}.mp4")


def unpack(data: Dataset, out: Path) -> None:
    """Write every video below `out`, which must be new or empty. Equal names get a number."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose another folder with --out.")
    for number in tqdm(range(len(data)), "Unpacking", unit=" videos", disable=None):
        location = data.location(number)
        target = out / relative_path(describe(location), location)
        while target.exists():
            target = target.with_stem(f"{target.stem}-{number}")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{number}.part")
        try:
            with partial.open("wb") as file:
                shutil.copyfileobj(open_stored(location)[0], file, 1 << 23)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
