"""`pack` and `verify` destroy nothing, and blame no video for what is not its fault."""

import errno
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import av
import psutil
import pytest

import streamvid as sv
from shards_tool import pack, prepare
from shards_tool.__main__ import main
from shards_tool.sources import Encoding
from streamvid.shards import ShardFile, Staging, pool
from streamvid.video import container, scan
from tests.support import videos
from tests.support.commands import call, fails, succeeds


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def own_clips(clips, tmp_path):
    return shutil.copytree(clips, tmp_path / "videos")


def test_overwrite_removes_only_what_is_provably_ours(clips, own_shards):
    (own_shards / "2023.tar").write_text("tax papers")
    shutil.copy(own_shards / "001.tar", own_shards / "2024.tar")
    (own_shards / ".unfinished-thesis").mkdir()
    theirs = {name: content for name, content in files(own_shards).items() if name.startswith("202")}
    succeeds(main, "pack", clips, "--out", own_shards, "--shards", 1, "--overwrite")
    assert sorted(files(own_shards)) == ["000.tar", *sorted(theirs)] and theirs.items() <= files(own_shards).items()
    assert (own_shards / ".unfinished-thesis").is_dir()
    (own_shards / "001.tar").write_text("mine")
    assert "001.tar is in the way" in fails(main, "pack", clips, "--out", own_shards, "--shards", 2, "--overwrite")
    assert (own_shards / "001.tar").read_text() == "mine"


def test_a_second_job_is_refused_and_the_first_is_not_harmed(clips, shards, tmp_path, monkeypatch):
    arguments, real, refusals = ["pack", clips, "--out", tmp_path, "--shards", 4], Staging.finish, []

    def finish(*given):
        if not refusals:
            refusals.extend(fails(main, *arguments, *more) for more in ([], ["--part", "1/2", "--overwrite"]))
            with pytest.raises(sv.ShardError, match="Another job"):
                sv.ShardWriter(tmp_path)
        return real(*given)

    monkeypatch.setattr(Staging, "finish", finish)
    succeeds(main, *arguments)
    assert ["Another job is writing" in text for text in refusals] == [True, True] and files(tmp_path) == files(shards)


def test_different_parts_run_side_by_side(clips, data, tmp_path, monkeypatch):
    arguments, real, others = (
        ["pack", clips, "--out", tmp_path, "--shards", 4, "--part"],
        Staging.finish,
        ["0/2", "1/2"],
    )
    codes = []

    def finish(*given):
        while others:
            codes.append(call(main, *arguments, others.pop(0)).code)
        return real(*given)

    monkeypatch.setattr(Staging, "finish", finish)
    succeeds(main, *arguments, "0/2")
    assert codes == [1, 0] and sv.Dataset(tmp_path).fingerprint == data.fingerprint


def test_a_source_that_is_replaced_after_its_decoding_is_not_stored(own_clips, tmp_path, monkeypatch):
    real, replaced = pack._store, []

    def store(shard, entry, *rest):
        if not replaced:
            replaced.append(entry.file)
            videos.write_numbered(tmp_path / "new.mp4", 5).replace(own_clips / entry.file)
        real(shard, entry, *rest)

    monkeypatch.setattr(pack, "_store", store)
    arguments = ["pack", own_clips, "--out", tmp_path / "out", "--skip-bad"]
    assert "changed while it was packed" in fails(main, *arguments) and not list(tmp_path.rglob("*.tar"))
    succeeds(main, *arguments)
    data = sv.Dataset(tmp_path / "out")
    assert [data.location(n).source for n in range(24) if data.column("frames")[n] == 5] == replaced


def test_the_writer_refuses_a_source_that_changes_and_goes_on(own_clips, tmp_path, monkeypatch):
    first, second, *_ = sorted(own_clips.glob("*/*"))
    real = ShardFile.add
    with sv.ShardWriter(tmp_path / "out") as writer:
        with monkeypatch.context() as patch, pytest.raises(sv.VideoError, match="changed while it was read"):
            patch.setattr(ShardFile, "add", lambda *given: [first.write_bytes(second.read_bytes()), real(*given)])
            writer.write(first)
        writer.write(second)
    assert "1 shards and 1 videos, all decoded" in succeeds(main, "verify", tmp_path / "out", "--decode")


@pytest.mark.parametrize("code", [errno.EMFILE, errno.ENOMEM])
def test_the_machines_faults_are_not_blamed_on_the_video(clips, tmp_path, monkeypatch, code):
    entry = pack.Entry(next(clips.glob("apple/*")).relative_to(clips).as_posix(), None, "")
    monkeypatch.setattr("streamvid.video.encode._Clip", lambda *_: av.error.err_check(-code))
    with pytest.raises(sv.StreamvidError, match="the machine is at fault"):
        prepare.Preparer(clips, Encoding(32), tmp_path)([entry])


@pytest.mark.skipif(sys.platform == "win32", reason="no limit to set")
def test_skip_bad_drops_no_good_video_when_too_many_files_are_open(clips, tmp_path):
    first, second = (path.relative_to(clips) for path in sorted(clips.glob("apple/*"))[:2])
    rows = [f"{first},x,0,{0.5 + n / 1000}\n" for n in range(80)] + [f"{second},x,0,0.5\n"]
    (tmp_path / "cuts.csv").write_text("path,label,start,end\n" + "".join(rows))
    arguments = [clips, "--annotations", tmp_path / "cuts.csv", "--out", tmp_path / "out", "--resize", 16, "--skip-bad"]
    command = shlex.join(map(str, [sys.executable, "-m", "shards_tool", "pack", *arguments, "--workers", 1]))
    result = subprocess.run(f"ulimit -n 50; {command}", shell=True, capture_output=True, text=True)
    assert result.returncode == 1 and "Too many open files" in result.stderr and not list(tmp_path.rglob("*.tar"))


@pytest.mark.parametrize(("name", "codec", "pix_fmt"), [
    ("a.avi", "mjpeg", "yuvj420p"), ("a.mkv", "ffv1", "yuv420p"),
    ("a.mp4", "libx264", "yuv420p"), ("a.avi", "mpeg4", "yuv420p"),
])  # fmt: skip
def test_frames_over_the_size_limit_are_not_called_damaged(tmp_path, monkeypatch, name, codec, pix_fmt):
    path = videos.write_numbered(tmp_path / name, 2, codec=codec, pix_fmt=pix_fmt)
    monkeypatch.setattr(container, "MAX_PIXELS", 1000)
    with path.open("rb") as file, pytest.raises(sv.VideoError, match="64x48 frames are over the limit"):
        scan(file)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_too_many_frames_are_refused_before_any_is_decoded(tmp_path, monkeypatch, name):
    path = videos.write_numbered(tmp_path / name, 30)
    monkeypatch.setattr(container, "MAX_PACKETS", 30)
    with path.open("rb") as file:
        assert len(scan(file)) == 30
        for module in "container", "headers.proof", "headers.packets":
            monkeypatch.setattr(f"streamvid.video.{module}.MAX_PACKETS", 29)
        monkeypatch.delattr("streamvid.video.scanner._Pass")
        with pytest.raises(sv.VideoError, match="more than 29 frames"):
            scan(file)


@pytest.mark.parametrize("options", [[], ["--resize", 32]])
def test_after_a_bad_video_is_removed_no_other_is_decoded_again(own_clips, tmp_path, monkeypatch, options):
    arguments = ["pack", own_clips, "--shards", 4, *options, "--out"]
    succeeds(main, *arguments, tmp_path / "clean")
    (bad := own_clips / "apple/v_apple_g20_c01.mp4").write_text("broken")
    assert "Mend or remove them" in fails(main, *arguments, tmp_path / "out")
    bad.unlink()
    real, decoded = pack.prepare_in_order, []
    monkeypatch.setattr(pack, "prepare_in_order", lambda queue, *rest: decoded.extend(queue) or real(queue, *rest))
    assert "24 of 24 videos to pack are done already" in succeeds(main, *arguments, tmp_path / "out")
    assert (
        not decoded
        and files(tmp_path / "out") == files(tmp_path / "clean")
        and len(list((tmp_path / "out").iterdir())) == 4
    )


def test_verify_takes_its_workers_along_when_it_is_killed(shards, tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import os, sys, time\nfrom shards_tool import verify\n"
        "def check(*_):\n    os.write(1, b'%d\\n' % os.getpid())\n    time.sleep(60)\n"
        "if __name__ == '__main__':\n    verify._check_shard = check\n"
        "    verify.verify(sys.argv[1], decode=False, workers=2)\n"
    )
    with subprocess.Popen([sys.executable, tmp_path / "stuck.py", shards], stdout=subprocess.PIPE) as job:
        workers = [psutil.Process(int(job.stdout.readline())) for _ in range(2)]
        job.kill()
        try:
            job.communicate(timeout=20)  # The pipe closes when the last worker has ended.
        except subprocess.TimeoutExpired:
            for worker in workers:
                worker.kill()
            raise
    assert job.returncode != 0


@pytest.mark.parametrize("name", ["sh{a,b}", "x<0..1>", "run [1]*", "it's {"])
def test_the_printed_pattern_opens(clips, tmp_path, name):
    printed = succeeds(main, "pack", clips / "apple", "--out", tmp_path / name, "--shards", 2)
    pattern = shlex.split(printed.splitlines()[-1])[-1]
    assert len(sv.Dataset(pattern)) == len(sv.Dataset(tmp_path / name / "*.tar")) == 8


def test_names_reach_the_terminal_as_text(clips, tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    shutil.copy(next(clips.glob("*/*")), tmp_path / "in/a")
    (tmp_path / "in/a/\x1b[2J.mp4").touch()
    arguments = ["pack", tmp_path / "in", "--out", tmp_path / "out"]
    for text in fails(main, *arguments), succeeds(main, *arguments, "--skip-bad"):
        assert "\x1b" not in text and "\\x1b[2J.mp4" in text


def test_windows_gets_no_more_workers_than_it_can_wait_for(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pool, "sys", SimpleNamespace(platform="win32"))
        with pool.worker_pool(128) as workers:
            assert workers._max_workers == 61


def test_a_shard_is_closed_before_it_is_removed(tmp_path, monkeypatch):
    def unlink(path, **options):
        assert str(path) not in [file.path for file in psutil.Process().open_files()] or path.suffix == ".lock"
        removed.append(path)
        real(path, **options)

    removed, real = [], Path.unlink
    monkeypatch.setattr(Path, "unlink", unlink)
    with pytest.raises(sv.VideoError), sv.ShardWriter(tmp_path) as writer:
        writer.write(b"no video")
    assert any(path.suffix != ".lock" for path in removed)
