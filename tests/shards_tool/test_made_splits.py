"""The splits that `pack` makes neither leak nor waste, and last."""

import random
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from shards_tool.__main__ import main
from shards_tool.layouts import Earlier, Entry, Listing
from shards_tool.layouts.earlier import _Video
from shards_tool.layouts.splitting import with_splits
from streamvid.shards import Sample
from tests.support import videos
from tests.support.commands import succeeds
from tests.support.listings import in_split, lay_out, listing_of, notes_of, splits_of

NAMES = [f"{name}/{number}.avi" for name in ("a", "b") for number in range(20)]


def sides(listing, key):
    """The numbers of splits that the groups of videos lie in."""
    return set(
        Counter(group for group, _ in {(key(file), split) for file, split in splits_of(listing).items()}).values()
    )


def test_copies_stay_together_whatever_they_are_called(tmp_path):
    copies = {name.replace(".avi", " (1).avi"): f"video {name}" for name in NAMES}
    listing = listing_of(lay_out(tmp_path, NAMES, copies | {f"b/z{n}.mp4": f"video b/{n}.avi" for n in range(20)}))
    assert sides(listing, lambda file: (tmp_path / file).read_text()) == {1} and len(in_split(listing, "test")) == 10


@pytest.mark.parametrize("way", ["list", "folders", "column", "named column"])
def test_the_clips_of_a_group_stay_together(tmp_path, way):
    stem = "v_a_g{:02d}_c0{}" if way in ("list", "folders") else "take_{:02d}_{}"
    groups = {f"train/a/{stem.format(group, clip)}.avi": group for group in range(20) for clip in range(4)}
    header = {"list": "path,label,x", "column": "path,label,Group", "named column": "path,label,person"}.get(way)
    rows = "".join(f"{file},a,{group}\n" for file, group in groups.items())
    lay_out(tmp_path, groups, {"train.csv": f"{header}\n{rows}"} if header else {})
    listing = listing_of(tmp_path, *(["--column", "group=person"] if way == "named column" else []))
    assert sides(listing, groups.get) == {1} and len(in_split(listing, "val")) == 8


def test_copies_and_groups_across_the_users_own_splits_are_reported(tmp_path):
    names = ["train/a/v_a_g01_c01.avi", "test/a/v_a_g01_c02.avi"]
    notes = notes_of(
        listing_of(lay_out(tmp_path, names, {"train/a/x.avi": "same", "test/a/y.avi": "same", "val/a/z.avi": "z"}))
    )
    assert "1 video(s) have copies in different splits: test/a/y.avi (test) and train/a/x.avi (train)" in notes
    assert "1 group(s) have clips in different splits" in notes


def test_a_wrapping_folder_does_not_change_the_choice(tmp_path):
    lay_out(tmp_path / "videos", NAMES)
    assert {f"videos/{file}": split for file, split in splits_of(listing_of(tmp_path / "videos")).items()} == splits_of(
        listing_of(tmp_path)
    )


@pytest.mark.parametrize("classes_in_each", [30, 1])
def test_fifty_recordings_in_25_classes_leave_four_fifths_for_training(tmp_path, classes_in_each):
    rng, names = random.Random(0), [f"{number}.mp4" for number in range(50)]
    rows = [
        f"{name},c{rng.randrange(25) if classes_in_each > 1 else number % 25},{action},{action + 1}\n"
        for number, name in enumerate(names)
        for action in range(30)
    ]
    listing = listing_of(lay_out(tmp_path, names, {"actions.csv": "path,label,start,end\n" + "".join(rows)}))
    assert Counter(entry.sample.splits[0] for entry in listing.entries) == {"train": 1200, "val": 150, "test": 150}
    assert len({entry.sample.labels["class"] for entry in listing.entries if entry.sample.splits == ("train",)}) == 25


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 40)), min_size=1, max_size=80), st.integers(1, 80))
def test_made_splits_keep_groups_whole_classes_trained_and_earlier_videos_in_place(videos, first):
    def split(count, earlier=None):
        entries = [
            Entry(f"{n}.mp4", Sample(f"{n}.mp4", {"class": label}, ("train",)), str(group), split_is_stated=False)
            for n, (label, group) in enumerate(videos[:count])
        ]
        return splits_of(with_splits(Listing("list", entries, {"class": list("abcdef")}), Path("nowhere"), earlier))

    before = split(first)
    trained = {videos[int(file[:-4])][0] for file, name in before.items() if name == "train"}
    assert trained == {label for label, _ in videos[:first]}
    assert len({(videos[int(file[:-4])][1], name) for file, name in before.items()}) == len(
        {g for _, g in videos[:first]}
    )
    after = split(
        len(videos), Earlier("", [_Video(file, n, [s], True) for n, (file, s) in enumerate(before.items(), 1)], [])
    )
    assert before.items() <= after.items()


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    return [videos.write_numbered(folder / f"{seed}.mp4", 2, seed=seed) for seed in range(40)]


def add(folder, paths, name="{}"):
    for path in paths:
        (target := folder / "ab"[int(path.stem) % 2] / name.format(path.name)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    return folder


def packed(shards):
    """Each video's split, by its number in the pool."""
    data = sv.Dataset(shards)
    found = map(data.describe, range(len(data)))
    return {Path(one["source"]).stem.removeprefix("new"): one["splits"][0] for one in found}


@pytest.mark.parametrize("options", [[], ["--resize", 16]])
def test_packing_over_a_set_keeps_each_videos_split_even_under_a_new_name(pool, tmp_path, options):
    out = ["--out", tmp_path / "out", "--shards", 2, "--workers", 1]
    succeeds(main, "pack", add(tmp_path / "first", pool[:12]), *out, *options)
    before, grown = packed(tmp_path / "out"), add(tmp_path / "second", pool, "new{}")
    succeeds(main, "pack", grown, "--out", tmp_path / "other", "--keep-splits", tmp_path / "out", "--shards", 1)
    assert "12 video(s) keep the split" in succeeds(main, "pack", grown, *out, "--overwrite")
    after = packed(tmp_path / "out")
    assert before.items() <= after.items() and after == packed(tmp_path / "other")
    assert Counter(after.values()) == {"train": 32, "val": 4, "test": 4}
    succeeds(main, "pack", grown, *out, "--overwrite", "--keep-splits", "none")
    assert not before.items() <= packed(tmp_path / "out").items()


def test_parts_that_replace_a_set_one_by_one_keep_its_splits(pool, tmp_path):
    arguments = ["pack", add(tmp_path / "videos", pool[:12]), "--out", tmp_path / "out", "--shards", 3, "--workers", 1]
    succeeds(main, *arguments)
    before = packed(tmp_path / "out")
    add(tmp_path / "videos", pool[12:])
    for part in range(3):
        succeeds(main, *arguments, "--overwrite", "--part", f"{part}/3")
    assert before.items() <= packed(tmp_path / "out").items() and "40 videos" in succeeds(
        main, "verify", tmp_path / "out"
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["000.tar", "001.tar", "002.tar"]
