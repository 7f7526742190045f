"""For comparing what comes from different sources, and for writing other programs' tars."""

import io
import tarfile

import streamvid as sv


def pixels(data, **options):
    options = {"batch_size": 4, "shuffle": True, "workers": 0, "device": "cpu"} | options
    with sv.Loader(data, sv.Segments(3), **options) as loader:
        return [(batch.sources, batch["rgb"].numpy().tobytes()) for batch in loader]


def write_tar(path, members):
    """`members` are (name, bytes)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path
