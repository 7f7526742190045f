"""`pack --append` adds to a set, and changes nothing that is in it."""

import itertools
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import streamvid as sv
from shards_tool.__main__ import main
from tests.support import videos
from tests.support.commands import fails, succeeds

VERSION_1 = Path(__file__).parents[1] / "formats/version-1/000.tar"


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    return [videos.write_numbered(folder / f"{seed}.mp4", 3, seed=seed, codec="mpeg4") for seed in range(40)]


@pytest.fixture
def fill(stock, tmp_path):
    """Puts a different video at each of these paths."""
    unused = iter(stock)

    def put(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(next(unused), tmp_path / name)

    return put


@pytest.fixture
def pack(tmp_path):
    def run(folder, *options, expect=succeeds):
        return expect(main, "pack", tmp_path / folder, "--out", tmp_path / "out", "--workers", 1, *options)

    return run


def numbered(folder, count, start=0):
    return [f"{folder}/{number}.mp4" for number in range(start, start + count)]


def files(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def samples(shards, fold=1):
    """Each source's class, by the set's list of classes, and split."""
    data = sv.Dataset(shards)
    found = zip(map(data.describe, range(len(data))), data.labels["class"], strict=True)
    return {one["source"]: (data.classes[label], one["splits"][fold - 1]) for one, label in found}


def test_new_videos_and_classes_join_a_set_that_stays_as_it_is(fill, pack, tmp_path):
    out = tmp_path / "out"
    fill(*numbered("in/run", 10), *numbered("in/swim", 10))
    pack("in", "--shards", 2)
    before, old, fingerprint = files(out), samples(out), sv.Dataset(out).fingerprint
    fill(*numbered("in/dive", 10), "in/run/new.mp4")
    printed = pack("in", "--append")
    assert "20 video(s) are in the shards already" in printed and printed.endswith("<000..002>.tar'\n")
    now = samples(out)
    assert before.items() < files(out).items() and old.items() < now.items() and len(now) == len(sv.Dataset(out)) == 31
    assert sv.Dataset(out).classes == ["run", "swim", "dive"]
    assert all(source.startswith(name) for source, (name, _) in now.items())
    assert Counter(split for name, split in now.values() if name == "dive") == {"train": 8, "val": 1, "test": 1}
    assert sv.Dataset(out / "<000..001>.tar").fingerprint == fingerprint
    assert "3 shards and 31 videos" in succeeds(main, "verify", out, "--decode", "--workers", 1)
    before = files(out)
    assert "Nothing to add" in pack("in", "--append") and files(out) == before
    pack("in", "--overwrite", "--shards", 1)
    assert samples(out) == now and list(files(out)) == ["000.tar"]


def test_shards_of_another_addition_or_a_gap_are_noticed(fill, pack, tmp_path):
    out = tmp_path / "out"
    fill("in/a/0.mp4", "in/b/0.mp4", "one/c/0.mp4", "two/d/0.mp4", "three/A/1.mp4")
    pack("in", "--shards", 1)
    pack("one", "--append")
    other = (out / "001.tar").replace(tmp_path / "other")
    pack("two", "--append")
    pack("three", "--append")
    assert [name for name, _ in samples(out).values()][2:] == ["d", "a"]
    other.replace(out / "001.tar")
    with pytest.raises(sv.ShardError, match="different packs"):
        sv.Dataset(out)
    (out / "001.tar").unlink()
    with pytest.raises(sv.ShardError, match=r"001\.tar is missing"):
        sv.Dataset(out)
    assert "2 of a set's 3 shards" in pack("one", "--append", expect=fails)


def test_copies_and_group_mates_follow_the_old_split(fill, pack, tmp_path):
    fill(*numbered("in", 10), *numbered("more", 10, 10))
    for folder, start in ("in", 0), ("more", 10):
        rows = "".join(f"{start + n}.mp4,run,person {n}\n" for n in range(10))
        (tmp_path / folder / "labels.csv").write_text("path,label,group\n" + rows)
    pack("in", "--shards", 1)
    pack("more", "--append")
    (tmp_path / "copies/run").mkdir(parents=True)
    for n in range(10):
        shutil.copy(tmp_path / f"in/{n}.mp4", tmp_path / f"copies/run/copy{n}.mp4")
    pack("copies", "--append")
    now = samples(tmp_path / "out")
    assert all(now[f"{n}.mp4"] == now[f"{n + 10}.mp4"] == now[f"run/copy{n}.mp4"] for n in range(10))
    assert Counter(split for _, split in now.values()) == {"train": 24, "val": 3, "test": 3}


def test_splits_that_the_user_chose_get_only_what_the_user_gives_them(fill, pack, tmp_path):
    fill(*numbered("in/train/run", 3), "in/val/run/v.mp4", "in/test/run/t.mp4")
    fill(*numbered("more/swim", 10), "held/test/run/u.mp4")
    pack("in", "--shards", 1)
    pack("more", "--append")
    pack("held", "--append")
    assert sv.Dataset(tmp_path / "out").splits == {"train": 13, "val": 1, "test": 2}


def test_ucf101_in_two_steps_has_the_official_folds(clips, shards, pack, tmp_path):
    shutil.copytree(clips, tmp_path / "in", ignore=shutil.ignore_patterns("apple", "*g02*"))
    pack("in", "--shards", 1)
    pack(clips, "--append")
    for fold in 1, 2, 3:
        both = (
            {k: (name, split == "test") for k, (name, split) in samples(s, fold).items()}
            for s in (shards, tmp_path / "out")
        )
        assert next(both) == next(both)


def test_cuts_and_resized_videos_are_known_again_and_new_ones_get_their_size(fill, pack, tmp_path):
    fill("in/a.mp4")
    header, rows = "path,start,end,caption\n", ["a.mp4,0,0.08,first\n", "a.mp4,0.04,0.12,second\n"]
    (tmp_path / "in/cuts.csv").write_text(header + rows[0])
    pack("in", "--resize", 32)
    (tmp_path / "in/cuts.csv").write_text(header + "".join(rows))
    pack("in", "--append")
    data = sv.Dataset(tmp_path / "out")
    assert [data.describe(n)["metadata"]["caption"] for n in range(len(data))] == ["first", "second"]
    assert data.column("height").tolist() == [32, 32]


def test_a_set_of_format_1_can_grow(fill, pack, tmp_path):
    (tmp_path / "out").mkdir()
    shutil.copy(VERSION_1, tmp_path / "out")
    fill("in/odd/new.mp4", "in/big/new.mp4")
    succeeds(main, "unpack", VERSION_1, "--out", tmp_path / "old/even")
    pack("in", "--append")
    added = {"odd/new.mp4": ("odd", "train"), "big/new.mp4": ("big", "train")}
    assert samples(tmp_path / "out") == samples(VERSION_1) | added
    printed = pack("old", "--append")
    assert "Nothing to add" in printed and "another label or split, which only --overwrite" in printed


def test_what_cannot_be_added_changes_nothing(fill, pack, tmp_path):
    fill("in/a/0.mp4", "in/b/0.mp4", "flat/0.mp4", "numbers/0/a.mp4", "numbers/1/b.mp4", "bad/a/1.mp4")
    assert "no shards to add to" in pack("in", "--append", expect=fails) and not (tmp_path / "out").exists()
    pack("in")
    before = files(tmp_path / "out")
    assert "--append to add to them" in pack("bad", expect=fails)
    assert "other labels" in pack("flat", "--append", expect=fails)
    assert "both by name or both by number" in pack("numbers", "--append", expect=fails)
    assert "Leave out --part" in pack("bad", "--append", "--part", "0/2", expect=fails)
    assert files(tmp_path / "out") == before
    (tmp_path / "bad/a/2.mp4").write_text("broken")
    assert "Mend or remove" in pack("bad", "--append", expect=fails) and len(sv.Dataset(tmp_path / "out")) == 2
    pack("bad", "--append", "--skip-bad")
    assert "Nothing to add" in pack("bad", "--append", "--skip-bad") and len(sv.Dataset(tmp_path / "out")) == 3


KILLED = """
import os, sys
from shards_tool.__main__ import main
left = int(sys.argv[1])
def die(event, arguments):
    global left
    if event in ("os.rename", "shutil.rmtree") and (left := left - 1) < 0:
        os._exit(9)
sys.addaudithook(die)
main(sys.argv[2:])
"""


def test_after_a_kill_at_any_step_the_old_set_opens_and_the_same_command_finishes(fill, pack, tmp_path):
    out, options = tmp_path / "out", ["--append", "--shards", "2"]
    fill(*numbered("in/run", 3), *numbered("more/swim", 4))
    pack("in", "--shards", 1)
    old = samples(out)
    pack("more", *options)
    whole = files(out)
    for step in itertools.count():
        for name in "001.tar", "002.tar":
            (out / name).unlink()
        command = [sys.executable, "-c", KILLED, str(step), "pack", tmp_path / "more", "--out", out, *options]
        code = subprocess.run([*command, "--workers", "1"], stdout=subprocess.DEVNULL).returncode
        assert code in (0, 9) and samples(out / "000.tar") == old
        if (out / "001.tar").exists() and not (out / "002.tar").exists():
            with pytest.raises(sv.ShardError, match=r"002\.tar is missing"):
                sv.Dataset(out)
        pack("more", *options)
        assert files(out) == whole
        if code == 0:
            break
    assert step >= 5
