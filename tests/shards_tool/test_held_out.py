"""What the user holds out is never trained on."""

import contextlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamvid as sv
from tests.support.listings import in_split, labels_of, lay_out, listing_of, notes_of, splits_of

SEEN = [f"{name}/{number}.mp4" for name in ("run", "swim") for number in range(4)]
HELD = ["run/8.mp4", "swim/9.mp4"]


def table(videos, header="path,label", extra=""):
    return f"{header}\n" + "".join(f"{video},{video.split('/')[0]}{extra}\n" for video in videos)


def two_lists(tmp_path, first, second):
    lay_out(tmp_path / "videos", SEEN + HELD)
    lay_out(tmp_path, files={first: table(SEEN), second: table(HELD)})
    return [tmp_path / "videos", "--annotations", tmp_path / first, tmp_path / second]


def with_column(tmp_path, name, seen, held):
    text = table(SEEN, f"path,label,{name}", f",{seen}") + table(HELD, "", f",{held}")
    return lay_out(tmp_path, SEEN + HELD, {"labels.csv": text})


@pytest.mark.parametrize(("first", "second", "split"), [
    ("train.csv", "testset.csv", "test"), ("train.csv", "eval.csv", "test"), ("train.csv", "holdout.csv", "test"),
    ("TrainingData.csv", "held-out_2024.csv", "test"), ("k400_train.csv", "k400_dev.csv", "val"),
    ("labels.csv", "test.csv", "test"), ("train/labels.csv", "test/labels.csv", "test"),
])  # fmt: skip
def test_a_lists_name_gives_its_split(tmp_path, first, second, split):
    listing = listing_of(*two_lists(tmp_path, first, second))
    assert in_split(listing, split) == set(HELD) and in_split(listing, "train") <= set(SEEN)


@pytest.mark.parametrize("first", ["train.csv", "lernen.csv"])
def test_a_list_whose_name_says_nothing_is_refused_until_it_is_given_a_split(tmp_path, first):
    arguments = two_lists(tmp_path, first, "pruefen.csv")
    with pytest.raises(sv.InputError, match=r"--split-of 'pruefen\.csv=SPLIT'"):
        listing_of(*arguments)
    assert in_split(listing_of(*arguments, "--split-of", "pruefen.csv=test"), "test") == set(HELD)
    assert len(listing_of(*arguments, "--split-of", "pruefen.csv=none").entries) == 10
    with pytest.raises(sv.InputError, match=r"names 'prufen\.csv', which is no"):
        listing_of(*arguments, "--split-of", "pruefen.csv=test", "prufen.csv=val")


def test_numbered_lists_and_one_list_for_each_class_are_one_pool(tmp_path):
    assert len(in_split(listing_of(*two_lists(tmp_path, "part1.csv", "part2.csv")), "train")) == 6
    lay_out(tmp_path, files={"run.csv": table(SEEN[:4]), "swim.csv": table(SEEN[4:])})
    listing = listing_of(tmp_path / "videos", "--annotations", tmp_path / "run.csv", tmp_path / "swim.csv")
    assert len(in_split(listing, "train")) == 4


@pytest.mark.parametrize("novel", [["run/8.mp4", "run/0.mp4"], ["swim/9.mp4", "dive/1.mp4"]])
def test_a_list_of_some_videos_or_of_further_classes_could_be_held_out(tmp_path, novel):
    base = [*SEEN[:4], "run/8.mp4", "walk/1.mp4"]
    lay_out(tmp_path, base + novel, {"base.csv": table(base), "novel.csv": table(novel)})
    with pytest.raises(sv.InputError, match=r"--split-of 'novel\.csv=SPLIT'"):
        listing_of(tmp_path)
    assert in_split(listing_of(tmp_path, "--split-of", f"{tmp_path}/novel.csv=test"), "test") == set(novel)


def test_a_bare_list_of_some_videos_is_refused_until_settled(tmp_path):
    with pytest.raises(sv.InputError, match=r"--split-of 'exam\.txt=SPLIT'"):
        listing_of(lay_out(tmp_path, SEEN + HELD, {"exam.txt": "\n".join(HELD)}))
    assert in_split(listing_of(tmp_path, "--split-of", "exam.txt=test"), "test") == set(HELD)
    assert len(listing_of(tmp_path, "--split-of", "exam.txt=none").entries) == 10


def test_each_class_folder_may_list_its_own_test_videos(tmp_path):
    listing = listing_of(lay_out(tmp_path, SEEN + HELD, {"run/test.txt": "8.mp4", "swim/test.txt": "9"}))
    assert in_split(listing, "test") == set(HELD) and len(listing.entries) == 10


def test_eval_is_val_beside_a_test_split(tmp_path):
    names = [f"{split}/a/1.mp4" for split in ("train", "eval", "test")]
    assert splits_of(listing_of(lay_out(tmp_path, names))) == dict(zip(names, ["train", "val", "test"], strict=True))


@pytest.mark.parametrize(("name", "seen", "held"), [
    ("phase", "train", "test"), ("Usage", "Training", "PublicTest"), ("x", "TRAIN", "hold-out"),
    ("tag", "train", "test"), ("", "train", "test"),
])  # fmt: skip
def test_a_column_of_split_names_is_used_whatever_it_is_called(tmp_path, name, seen, held):
    listing = listing_of(with_column(tmp_path, name, seen, held))
    assert in_split(listing, "test") == set(HELD) and f"split={name}" in notes_of(listing)


@pytest.mark.parametrize(("name", "seen", "held"), [
    ("is_test", "0", "1"), ("fold", "1", "2"), ("phase", "train", "unseen"), ("note", "", "test"),
    ("phase", "tr", "te"), ("istest", "0", "1"), ("conjunto", "treino", "teste"), ("划分", "训练", "测试"),
    ("phase", "warm-up", "race"), ("status", "valid", "blurred"), ("held", "", "x"), ("round", "1", "2"),
])  # fmt: skip
def test_a_column_that_could_hold_splits_is_refused_until_settled(tmp_path, name, seen, held):
    with pytest.raises(sv.InputError, match=r"--split-of.*--column split="):
        listing_of(with_column(tmp_path, name, seen, held))
    listing = listing_of(tmp_path, "--column", f"split={name}", "--split-of", f"{seen}=train", f"{held}=test")
    assert in_split(listing, "test") == set(HELD)
    assert f"labels.csv: {name} (" in notes_of(listing_of(tmp_path, "--column", "split=none"))


@pytest.mark.parametrize(("name", "seen", "held"), [("status", "valid", "valid"), ("fps", "25", "30")])
def test_other_columns_are_reported_and_need_no_option(tmp_path, name, seen, held):
    notes = notes_of(listing_of(with_column(tmp_path, name, seen, held)))
    assert (
        f"labels.csv: {name} (" in notes and "Made from whole groups of the training videos: test (2), val (2)" in notes
    )


@pytest.mark.parametrize(("seen", "held"), [
    ("{c}/train/{n}", "{c}/test/{n}"), ("train_set/{c}/{n}", "test_set/{c}/{n}"), ("{c}/{n}", "{c}/Holdout/{n}"),
    ("{c}/{n}", "{c}/final_test/{n}"),
    ("all/ucf_train/{c}/{n}", "all/ucf_test/{c}/{n}"), ("train/videos/{c}/{n}", "test/videos/{c}/{n}"),
    ("train/train/{c}/{n}", "test/test/{c}/{n}"), ("{c}/train_{n}", "{c}/test_{n}"),
    ("train/v_{c}_g01_c0{n}", "test/v_{c}_g20_c0{n}"),
])  # fmt: skip
def test_paths_give_splits_at_any_depth(tmp_path, seen, held):
    def paths(form, videos):
        return {form.format(c=video.split("/")[0], n=video.split("/")[1]): video.split("/")[0] for video in videos}

    seen, held = paths(seen, SEEN), paths(held, HELD)
    listing = listing_of(lay_out(tmp_path, seen | held))
    assert in_split(listing, "test") == set(held) and labels_of(listing) == seen | held


def test_a_folder_that_could_be_a_split_or_a_class_is_refused_until_settled(tmp_path):
    lay_out(tmp_path / "a", ["train/1.mp4", "car/1.mp4"])
    with pytest.raises(sv.InputError, match="'train=none'"):
        listing_of(tmp_path / "a")
    assert listing_of(tmp_path / "a", "--split-of", "train=none").classes == {"class": ["car", "train"]}

    lay_out(tmp_path / "b", SEEN + [f"test/{video}" for video in HELD])
    with pytest.raises(sv.InputError, match="'test=SPLIT'"):
        listing_of(tmp_path / "b")
    listing = listing_of(tmp_path / "b", "--split-of", "test=test")
    assert in_split(listing, "test") == {f"test/{video}" for video in HELD} and len(listing.classes["class"]) == 2

    lay_out(tmp_path / "c", [f"aprender/{video}" for video in SEEN] + [f"prueba/{video}" for video in HELD])
    with pytest.raises(sv.InputError, match="hold the same subfolders"):
        listing_of(tmp_path / "c")
    listing = listing_of(tmp_path / "c", "--split-of", "aprender=train", "prueba=test")
    assert in_split(listing, "test") == {f"prueba/{video}" for video in HELD}
    assert listing_of(tmp_path / "c", "--split-of", "aprender=none").classes == {"class": ["aprender", "prueba"]}


@pytest.mark.parametrize(
    "classes", [["test_tube", "dog_training", "contest"], ["train/train", "train/car", "test/car"]]
)
def test_classes_may_mention_splits(tmp_path, classes):
    listing = listing_of(lay_out(tmp_path, [f"{name}/1.mp4" for name in classes]))
    assert list(labels_of(listing).values()) == [name.split("/")[-1] for name in sorted(classes)]


def test_a_test_folder_that_is_packed_alone_stays_test(tmp_path):
    lay_out(tmp_path, [f"{split}/{video}" for split in ("train", "test") for video in SEEN])
    assert in_split(listing_of(tmp_path / "test"), "test") == set(SEEN)


def test_lists_of_bare_paths_give_splits_to_class_folders(tmp_path):
    listing = listing_of(lay_out(tmp_path, SEEN + HELD, {"splits/test.txt": "\n".join(HELD)}))
    assert in_split(listing, "test") == set(HELD) and labels_of(listing) == {v: v.split("/")[0] for v in SEEN + HELD}


def test_a_list_without_splits_leaves_them_to_the_folders(tmp_path):
    videos = [f"train/{video}" for video in SEEN] + [f"test/{video}" for video in HELD]
    listing = listing_of(lay_out(tmp_path, videos, {"labels.csv": "".join(f"{video},x\n" for video in videos)}))
    assert in_split(listing, "test") == set(videos[-2:])


def test_own_lists_outrank_ucf101_names_and_those_beside_the_folder_are_not_ignored(tmp_path):
    seen, held = [f"a/v_a_g0{group}_c01.avi" for group in (1, 2, 3)], ["a/v_a_g20_c01.avi"]
    lay_out(tmp_path, [f"videos/{video}" for video in seen + held], {"train.csv": table(seen), "test.csv": table(held)})
    assert in_split(listing_of(tmp_path), "test") == {f"videos/{held[0]}"}
    with pytest.raises(sv.InputError, match=r"test\.csv lies beside .* --no-annotations"):
        listing_of(tmp_path / "videos")
    assert in_split(listing_of(tmp_path / "videos", "--no-annotations"), "test") == set(seen)


def test_epic_files_follow_the_same_rules(tmp_path):
    header = "narration_id,video_id,start_timestamp,stop_timestamp,verb_class,noun_class\n"
    files = {f"{name}.csv": f"{header}{n},P0{n}_01,1,2,0,0\n" for n, name in enumerate(["train", "holdout", "other"])}
    lay_out(tmp_path, ["P00_01.MP4", "P01_01.MP4", "P02_01.MP4"], files)
    with pytest.raises(sv.InputError, match=r"--split-of 'other\.csv=SPLIT'"):
        listing_of(tmp_path)
    assert list(splits_of(listing_of(tmp_path, "--split-of", "other=val")).values()) == ["test", "val", "train"]


def spelled(words):
    forms = st.sampled_from(["{}", "{}set", "{}_set", "my-{}", "{} videos", "{}list01", "{}2"])
    cases = st.sampled_from([str.lower, str.upper, str.title])
    return st.builds(lambda word, form, case: case(form.format(word)), st.sampled_from(words), forms, cases)


KNOWN = spelled(["test", "testing", "val", "valid", "validation", "dev", "eval", "holdout", "held_out"])
UNKNOWN = st.text("abcxyzé", min_size=2, max_size=6)
TRAIN = spelled(["train", "training"])
PLACES = ["list", "found list", "bare list", "list folder", "column", "cell", "top folder", "inner folder"]
_folders = itertools.count()


@settings(max_examples=300)
@given(st.tuples(TRAIN, KNOWN | UNKNOWN) | st.tuples(UNKNOWN, KNOWN), st.sampled_from(PLACES), UNKNOWN, st.booleans())
def test_no_arrangement_of_names_puts_a_held_out_video_into_train(tmp_path_factory, names, place, other, wrapped):
    (seen, held), root = names, tmp_path_factory.getbasetemp() / "arranged" / str(next(_folders)) / "data"
    parts = {seen: SEEN, held: HELD}
    form = {"top folder": "{s}/{c}/{n}", "inner folder": "{c}/{s}/{n}"}.get(place, "{c}/{n}")
    paths = {
        video: f"{other}/" * wrapped + form.format(s=split, c=video.split("/")[0], n=video.split("/")[1])
        for split, videos in parts.items()
        for video in videos
    }
    marked = "".join(f"{video},{video[:3]},{split}\n" for split, videos in parts.items() for video in videos)
    files = {
        "list": {f"{split}.csv": table(videos) for split, videos in parts.items()},
        "found list": {f"annotations/{split}.txt": table(videos, "") for split, videos in parts.items()},
        "bare list": {f"{split}.txt": "\n".join(videos) for split, videos in parts.items()},
        "list folder": {f"lists/{split}/labels.csv": table(videos) for split, videos in parts.items()},
        "column": {"all.csv": f"path,label,{other}\n{marked}"},
        "cell": {"all.csv": marked},
    }.get(place, {})
    lay_out(root, paths.values(), files)
    arguments = ["--annotations", *(root / name for name in files)] if place == "list" else []
    with contextlib.suppress(sv.InputError):
        assert not in_split(listing_of(root, *arguments), "train") & {paths[video] for video in HELD}
