"""Commands and compressed tars."""

import bz2
import gzip
import itertools
import logging
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
import traceback
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.storage import archives, expand
from streamvid.storage.names import public_name
from tests.support.commands import succeeds
from tests.support.server import Answer, serving
from tests.support.sources import pixels, write_tar
from train import run

COMPRESSORS = {
    ".tar.gz": gzip.compress,
    ".tgz": gzip.compress,
    ".tar.bz2": bz2.compress,
    ".tar.xz": lzma.compress,
    ".tar": gzip.compress,
}


def compressed(shards, folder, ending=".tar.gz"):
    folder.mkdir()
    for path in shards.iterdir():
        (folder / (path.stem + ending)).write_bytes(COMPRESSORS[ending](path.read_bytes()))
    return folder


def test_a_plain_install_has_webdataset():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert any(name.startswith("webdataset") for name in project["dependencies"])


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_compressed_tars_give_the_same_pixels(shards, data, expected, tmp_path, ending):
    folder = compressed(shards, tmp_path / "packed", ending)
    assert pixels(sv.Dataset(folder)) == expected
    with serving(folder) as server:
        server.answer = lambda request: Answer(200, {"ETag": '"1"'}, folder / request.target[1:])
        for _ in range(2):
            server.sent.clear()
            assert sv.Dataset(f"{server.url}/<000..003>{ending}").fingerprint == data.fingerprint
    assert server.sent == [1024] * 4


@pytest.mark.parametrize("pattern", [
    "{0}/000.tar::{0}/<001..003>.tar", "pipe:cat {0}/<000..003>.tar", "pipe:gzip <{0}/{{000..003}}.tar",
    "pipe:cat {0}/{{000,001}}.tar::file:{0}/002.tar::pipe:cat {0}/003.tar", "${{ROOT}}/*.tar", "ais://{0}/<000..003>.tar",
])  # fmt: skip
def test_webdatasets_forms_give_the_same_pixels(shards, expected, tmp_path, monkeypatch, pattern):
    (tmp_path / "ais").write_text('#!/bin/sh\ncat "${2#ais://}"')
    (tmp_path / "ais").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("WDS_ROOT", str(shards))
    assert pixels(sv.Dataset(pattern.format(shards))) == expected


@given(
    st.lists(
        st.sampled_from(["no/a.tar", "no/{1..2}.tar", "pipe:cat {a,b}.tar", "http://[::1]/a.tar?k=1", "pipe:get 1"]),
        min_size=1,
        max_size=4,
    )
)
def test_joined_patterns_name_what_their_parts_name(parts):
    parts.sort(key=lambda part: part == "pipe:get 1")  # What follows it would be part of the command.
    assert expand("::".join(parts)) == [name for part in parts for name in expand(part)]


def test_two_colons_in_a_folders_name_are_text(own_shards):
    folder = own_shards.rename(own_shards.with_name("a::b"))
    assert len(sv.Dataset(f"{folder}/*.tar")) == len(sv.Dataset(str(folder))) == 24


def test_a_command_runs_once_and_its_state_resumes_anywhere(shards, data, expected, tmp_path):
    piped = sv.Dataset(f"pipe:echo >>{tmp_path}/runs; cat {shards}/<000..003>.tar")
    with sv.Loader(piped, sv.Segments(3), batch_size=4, shuffle=True, workers=2, device="cpu") as loader:
        next(iter(loader))
        state = loader.state_dict()
    for source in piped, data:
        loader = sv.Loader(source, sv.Segments(3), batch_size=4, shuffle=True, workers=0, device="cpu")
        loader.load_state_dict(state)
        assert [(batch.sources, batch["rgb"].numpy().tobytes()) for batch in loader] == expected[1:]
    assert (tmp_path / "runs").read_text() == "\n" * 4


def test_a_lost_or_damaged_copy_is_made_again_unless_the_source_changed(own_shards, expected, tmp_path):
    piped = sv.Dataset(f"pipe:cat {own_shards}/<000..003>.tar", storage=sv.Storage(tmp_path / "cache"))
    for piece in (tmp_path / "cache").glob("*/*.piece"):
        piece.write_bytes(piece.read_bytes()[::-1])
    assert pixels(piped) == expected
    shutil.rmtree(tmp_path / "cache")
    assert pixels(piped, workers=2) == expected
    shutil.rmtree(tmp_path / "cache")
    shutil.copy(own_shards / "000.tar", own_shards / "001.tar")
    with pytest.raises(sv.ShardError, match=r"001\.tar has changed"):
        pixels(piped)


@pytest.mark.parametrize(("command", "cause"), [
    ("cat /nowhere/hunter2/000.tar", "status 1"), ("hunter2", "status 127"), ("true hunter2", "is empty"),
    ("yes hunter2", "not a tar"), ("cat {0}/000.tar; exit 3 # a::hunter2", "status 3"), ("true hunter2 {{", "brace"),
    ("head -c 9000 {0}/000.tar # hunter2", "ends at byte"), ("gzip <{0}/000.tar | head -c 9000 # hunter2", "cut short"),
    ("exec sleep 60 # hunter2", "gave nothing"), ("false 'x/a.tar?key=hunter2.tar'", r"/a\.tar cannot"),
])  # fmt: skip
def test_a_bad_command_is_told_of_without_its_words(shards, capfd, caplog, command, cause):
    caplog.set_level(logging.DEBUG)
    pattern, storage = "pipe:" + command.format(shards), sv.Storage(timeout_seconds=0.1 if "sleep" in command else 30)
    with pytest.raises(sv.ShardError, match=cause) as caught:
        sv.Dataset(pattern, storage=storage)
    assert "hunter2" not in str([traceback.format_exception(caught.value), capfd.readouterr(), caplog.text])


@pytest.mark.parametrize("pattern", [
    " pipe:get hunter2", "PIPE:get hunter2", "get hunter2 http://127.0.0.1/0.tar", Path("pipe:get hunter2"),
    Path("http://127.0.0.1/0.tar?key=hunter2"), [["pipe:get hunter2"]],
])  # fmt: skip
def test_a_mistyped_command_is_not_shown(pattern):
    with pytest.raises(sv.StreamvidError, match="must be a") as caught:
        sv.Dataset(pattern)
    assert "hunter2" not in str(caught.value)


def test_nothing_shown_or_saved_holds_the_command(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    for name in "train-0", "other-0":
        write_tar(tmp_path / f"ucf/{name}.tar", [("a.mp4", b"video"), ("README.md", b"")])
    data = sv.Dataset(
        f"pipe:T=hunter2 cat {tmp_path}/ucf/{{train,other}}-0.tar", storage=sv.Storage(tmp_path / "cache")
    )
    saved = [(path, path.read_bytes()) for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert data.splits == {"train": 1, "other": 1}
    assert "hunter2" not in str([data, data.location(0), data.location(0).name, data.describe(0), saved, caplog.text])


@given(
    st.text("ab:/@ '=.", max_size=8),
    st.sampled_from(["curl -H {} u/0.tar", "curl u/0.tar?k={}", "curl http://me:{}@h/0.tar"]),
)
def test_a_commands_name_is_at_most_its_tars(secret, form):
    assert public_name(expand("pipe:" + form.format(f"X{secret}X"))[0]) in ("pipe:.../0.tar", "pipe:...")


def test_a_stored_name_never_runs(shards, clips, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "pipe:touch ran; .tar", "a.tar::pipe:touch ran; .tar":
        shutil.copy(shards / "000.tar", name)
        for pattern in "*.tar", ".", name, Path(name), expand("*.tar"):
            assert len(sv.Dataset(pattern)) == 6
        Path(name).unlink()
    shutil.copy(next(clips.glob("*/*")), "pipe:touch ran; .mp4")
    assert pixels(sv.Dataset(".")) and pixels(sv.Dataset("*.mp4"))
    with pytest.raises(sv.ShardError, match="does not exist"):
        sv.Dataset(Path("pipe:touch ran"))
    assert not Path("ran").exists()


def test_what_expands_without_end_is_refused(shards, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREE_BYTES", 1 << 20)
    (member := tarfile.TarInfo("a.mp4")).size = 1 << 32
    zeros = itertools.repeat(gzip.compress(bytes(1 << 22)), 1 << 10)
    (tmp_path / "0.tgz").write_bytes(b"".join([gzip.compress(member.tobuf()), *zeros]))
    with pytest.raises(sv.ShardError, match="expands more than 100 times"):
        sv.Dataset(tmp_path / "0.tgz", storage=sv.Storage(tmp_path / "cache"))
    with pytest.raises(sv.ShardError, match="Raise cache_bytes"):
        sv.Dataset(f"pipe:cat {shards}/000.tar /dev/zero", storage=sv.Storage(tmp_path / "cache", 5 << 20))
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file()) < 100


def test_a_cache_that_cannot_hold_the_set_is_refused(shards, tmp_path):
    folder, size = compressed(shards, tmp_path / "packed"), sum(path.stat().st_size for path in shards.iterdir())
    with pytest.raises(sv.ShardError, match="Raise cache_bytes"):
        sv.Dataset(folder, storage=sv.Storage(tmp_path / "cache", size // 2))
    with pytest.raises(sv.ShardError, match="cannot be written"):
        sv.Dataset(folder, storage=sv.Storage(folder / "000.tar.gz/cache"))


def test_a_folder_prefers_plain_tars_and_videos(own_shards, clips, tmp_path, caplog):
    shutil.copytree(clips / "apple", tmp_path / "plain")
    for folder in own_shards, tmp_path / "plain":
        (folder / "notes.tar.gz").write_bytes(gzip.compress(b"notes"))
    assert (len(sv.Dataset(own_shards)), len(sv.Dataset(tmp_path / "plain"))) == (24, 8) and "left out" in caplog.text


def test_a_folder_gives_a_series_whole_if_only_some_of_it_is_compressed(tmp_path):
    for number in range(3):
        path = write_tar(tmp_path / f"theirs/{number}.tar", [(f"{number}.mp4", b"video")])
        if number:
            path.with_suffix(".tar.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    assert sv.Dataset(path.parent).column("path").tolist() == ["0.mp4", "1.mp4", "2.mp4"]


def test_the_tools_take_them_and_compression_needs_no_torch(shards, tmp_path):
    folder = compressed(shards, tmp_path / "packed")
    succeeds(main, "verify", f"pipe:cat {folder}/<000..003>.tar.gz", "--workers", 1)
    code = "import sys; from shards_tool.__main__ import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "info", f"{folder}/000.tar.gz::{shards}/<001..003>.tar"], check=True)
    (folder / "002.tar.gz").unlink()
    with pytest.raises(sv.ShardError, match=r"002\.tar\.gz is missing"):
        sv.Dataset(folder)


def test_training_from_a_command_resumes_and_saves_nothing_of_it(shards, tmp_path):
    stream = "--stream", f"pipe:T=hunter2 gzip <{shards}/<000..003>.tar", "--cache", tmp_path / "cache", "--workers", 0
    small = "--preset", "small", "--streams", "rgb", "--frames", 4, "--batch-size", 2, "--out", tmp_path / "run"
    said = succeeds(run.main, *stream, *small, "--max-steps", 1)
    said += succeeds(run.main, *stream, *small, "--max-steps", 2, "--resume")
    saved = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert (tmp_path / "run/last.pt").exists() and not any(b"hunter2" in text for text in (*saved, said.encode()))
