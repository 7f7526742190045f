import errno
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.shards import ShardFile
from tests.support.commands import fails, succeeds


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def spoiled(clips, tmp_path):
    """The clips, with an empty file, a cut-off MP4 and an MP4 that has only sound."""
    folder = shutil.copytree(clips, tmp_path / "videos")
    whole = next(folder.glob("apple/*")).read_bytes()
    (folder / "apple/v_apple_g20_c01.mp4").write_bytes(b"")
    (folder / "apple/v_apple_g21_c01.mp4").write_bytes(whole[: len(whole) // 2])
    with av.open(str(folder / "apple/v_apple_g22_c01.mp4"), "w") as container:
        stream, sound = (
            container.add_stream("aac", rate=8000),
            av.AudioFrame.from_ndarray(np.zeros((1, 4096), "f4"), "fltp", "mono"),
        )
        sound.sample_rate = 8000
        container.mux(stream.encode(sound) + stream.encode())
    return folder


def test_the_command_works_as_typed_without_importing_torch(clips, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "shards_tool", "pack", clips]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.endswith("'shards/<000..023>.tar'\n") and "| torch" not in result.stderr
    assert len(sv.Dataset(tmp_path / "shards/<000..023>.tar")) == 24


def test_the_same_input_gives_the_same_bytes(clips, shards, tmp_path):
    copy = shutil.copytree(clips, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    succeeds(main, "pack", copy, "--out", tmp_path / "out", "--shards", 4, "--workers", 1)
    assert files(tmp_path / "out") == files(shards)


def test_every_shard_holds_every_class(shards):
    for path in shards.iterdir():
        assert np.bincount(sv.Dataset(path).labels["class"]).tolist() == [2, 2, 2]


def test_shards_are_replaced_only_when_asked_and_none_is_left_stale(clips, own_shards):
    (own_shards / "notes.tar").write_text("mine")
    before = files(own_shards)
    assert "--overwrite" in fails(main, "pack", clips, "--out", own_shards, "--shards", 2)
    assert files(own_shards) == before
    succeeds(main, "pack", clips, "--out", own_shards, "--shards", 2, "--overwrite")
    assert sorted(files(own_shards)) == ["000.tar", "001.tar", "notes.tar"]


def test_all_bad_videos_are_listed_and_left_out_only_when_told(spoiled, own_shards):
    before, arguments = files(own_shards), ["pack", spoiled, "--out", own_shards, "--overwrite"]
    message = fails(main, *arguments)
    for expected in (
        "g20_c01.mp4: the file is empty",
        "g21_c01.mp4: it is damaged",
        "g22_c01.mp4: the file has no video",
    ):
        assert expected in message
    assert {path.name: path.read_bytes() for path in own_shards.glob("*.tar")} == before
    assert "Left out 3" in succeeds(main, *arguments, "--skip-bad")
    assert len(sv.Dataset(own_shards)) == 24 and all(name.endswith(".tar") for name in files(own_shards))


def test_mistakes_give_one_clear_message(tmp_path, clips):
    assert "holds no videos" in fails(main, "pack", tmp_path)
    assert "missing does not exist" in fails(main, "pack", tmp_path / "missing")
    assert "--shards: expected a whole number" in fails(main, "pack", clips, "--shards", 0)
    assert "unrecognized arguments: --fast" in fails(main, "pack", clips, "--fast")
    assert "is not a folder with lists" in fails(main, "pack", clips, "--splits", tmp_path)


def test_an_interrupted_pack_resumes_to_the_same_bytes(clips, shards, tmp_path, monkeypatch):
    real, added = ShardFile.add, []

    def add(*arguments):
        added.append(1)
        if len(added) == 15:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*arguments)

    monkeypatch.setattr(ShardFile, "add", add)
    assert "No space left" in fails(main, "pack", clips, "--out", tmp_path, "--shards", 4)
    assert not list(tmp_path.rglob("*.tar"))
    assert "2 of 4 shards are done" in succeeds(main, "pack", clips, "--out", tmp_path, "--shards", 4)
    assert len(added) == 15 + 12 and files(tmp_path) == files(shards)


def test_parts_from_separate_jobs_make_one_set(clips, data, tmp_path):
    arguments = ["pack", clips, "--out", tmp_path, "--shards", 4, "--part"]
    succeeds(main, *arguments, "2/3")
    succeeds(main, *arguments, "0/3")
    assert "001.tar" in fails(main, "verify", tmp_path) and "--overwrite" in fails(main, *arguments, "0/3")
    succeeds(main, *arguments, "1/3")
    assert sv.Dataset(tmp_path).fingerprint == data.fingerprint


def test_parts_share_out_whole_recordings(clips, tmp_path):
    rows = [
        f"{path.relative_to(clips)},x,{start},0.7\n" for path in sorted(clips.glob("apple/*")) for start in (0, 0.2)
    ]
    (tmp_path / "cuts.csv").write_text("path,label,start,end\n" + "".join(rows))
    for part in "0/2", "1/2":
        succeeds(
            main,
            "pack",
            clips,
            "--annotations",
            tmp_path / "cuts.csv",
            "--resize",
            32,
            "--out",
            tmp_path / "out",
            "--shards",
            2,
            "--part",
            part,
        )
    halves = [sv.Dataset(tmp_path / f"out/00{n}.tar") for n in range(2)]
    assert [len({half.location(n).source for n in range(8)}) for half in halves] == [4, 4] and len(
        sv.Dataset(tmp_path / "out")
    ) == 16
