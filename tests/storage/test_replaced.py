import os

import numpy as np
import pytest

import streamvid as sv
from tests.support import videos
from tests.support.server import Answer, serving
from tests.support.sources import write_tar


def video_bytes(folder, seed, size):
    """Padded with a box that players pass over."""
    content = videos.write_numbered(folder / f"{seed}.mp4", 3, seed=seed).read_bytes()
    return content + (size - len(content)).to_bytes(4) + b"free".ljust(size - len(content) - 4, b"\0")


@pytest.mark.parametrize(("is_remote", "size"), [(False, 20_000), (False, 5_000_000), (True, 20_000)])
def test_another_programs_shard_that_is_replaced_before_its_first_use_is_refused(tmp_path, is_remote, size):
    path = tmp_path / "a.tar"

    def write(seed):
        write_tar(path, [("0.txt", bytes(2000)), ("0.mp4", video_bytes(tmp_path, seed, size))])
        os.utime(path, (seed, seed))

    with serving(tmp_path) as server:
        server.answer = lambda r: (
            Answer(200, {"ETag": f'"{path.stat().st_mtime}"'}, path) if "tar" in r.target else None
        )
        source, storage = f"{server.url}/a.tar" if is_remote else path, sv.Storage(tmp_path / "cache")
        write(1)
        data = sv.Dataset(source, storage=storage)
        write(2)
        with pytest.raises(sv.ShardError, match="has changed since it was opened"):
            data[0].read()
        for seed in 2, 1:
            write(seed)
            found = sv.Dataset(source, storage=storage)[0].read()
            assert np.array_equal(found, videos.decode_all(tmp_path / f"{seed}.mp4"))


@pytest.mark.parametrize("source", ["ranges", "no ranges", "disk"])
def test_a_new_shard_with_the_old_size_start_and_time_is_not_read_from_the_cache(tmp_path, source):
    with serving(tmp_path, ranges=source == "ranges") as server:
        for seed in 1, 2:
            video = video_bytes(tmp_path, seed, 20_000)
            path = write_tar(tmp_path / "a.tar", [("0.txt", bytes(2000)), ("0.mp4", video), ("0.cls", b"%d" % seed)])
            os.utime(path, (1, 1))
            name = path if source == "disk" else f"{server.url}/a.tar"
            row = sv.Dataset(name, storage=sv.Storage(tmp_path / "cache"))[0]
            assert row.labels == {"class": seed}
            assert np.array_equal(row.read(), videos.decode_all(tmp_path / f"{seed}.mp4"))
