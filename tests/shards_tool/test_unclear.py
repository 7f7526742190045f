"""What could be a split, a label or a time is refused, with advice that works. What could not is packed."""

import gzip
import json
import re
import shlex

import pytest

import streamvid as sv
from shards_tool.layouts import read_folder
from shards_tool.sources import Encoding
from tests.support import videos
from tests.support.listings import in_split, labels_of, lay_out, listing_of, notes_of

CLASSES = ("run", "swim")


def clips(form, numbers=range(4), classes=CLASSES):
    """Paths and their labels."""
    return {form.format(c=name, n=f"{name[0]}{number}") + ".mp4": name for name in classes for number in numbers}


SEEN, HELD = clips("{c}/{n}"), clips("{c}/{n}", (8, 9))
ALL = SEEN | HELD


def table(labels, header="path,label", more=lambda video: ""):
    return f"{header}\n" + "".join(f"{video},{label}{more(video)}\n" for video, label in labels.items())


def refusal(*arguments):
    with pytest.raises(sv.InputError) as error:
        listing_of(*arguments)
    return str(error.value)


def advice(option, *arguments):
    """The first use of an option that a refusal suggests, as a shell would split it."""
    value = r"(?:'[^']*'|/\S*\w|\w+=\w+)"
    return shlex.split(re.search(rf"{option}(?: {value})+", refusal(*arguments))[0])


def spans(listing):
    return {entry.span for entry in listing.entries}


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(("held", "split", "classes"), [
    ("valid", "val", ("valid", "invalid")), ("test", "test", ("car", "train", "test_tube")),
    ("test", "test", ("test", "control")),
])  # fmt: skip
def test_classes_in_split_folders_may_be_named_like_splits(tmp_path, held, split, classes, listed):
    seen, held = clips("train/{c}/{n}", classes=classes), clips(held + "/{c}/{n}", [9], classes)
    listing = listing_of(lay_out(tmp_path, seen | held, {"labels.csv": table(seen | held)} if listed else {}))
    assert in_split(listing, split) == set(held) and labels_of(listing) == seen | held


@pytest.mark.parametrize(
    ("classes", "listed"), [(("valid", "invalid"), False), (("valid", "not_valid"), False), (("car", "train"), True)]
)
def test_classes_that_sound_like_splits_need_no_option(tmp_path, classes, listed):
    labels = clips("{c}/{n}", classes=classes)
    listing = listing_of(lay_out(tmp_path, labels, {"labels.csv": table(labels)} if listed else {}))
    assert labels_of(listing) == labels and len(in_split(listing, "test")) == 2


def test_one_answer_settles_all_classes_that_sound_like_splits(tmp_path):
    labels = clips("{c}/{n}", classes=("car", "train", "test_tube"))
    assert "'test_tube=none' 'train=none' if" in refusal(lay_out(tmp_path, labels))
    assert labels_of(listing_of(tmp_path, "--split-of", "test_tube=none", "train=none")) == labels


@pytest.mark.parametrize("name", ["not_train", "no_train", "train_excluded"])
@pytest.mark.parametrize("way", ["folder", "list", "bare list", "cell", "file"])
def test_a_name_that_says_more_than_train_is_not_believed(tmp_path, name, way):
    seen, held = SEEN, HELD
    if way == "folder":
        seen, held = clips("train/{c}/{n}"), clips(name + "/{c}/{n}", (8, 9))
    elif way == "file":
        seen, held = ({f"{c}/{s}_{n}.mp4": c for c in CLASSES for n in range(3)} for s in ("train", name))
    files = {
        "list": {"train.csv": table(SEEN), f"{name}.csv": table(HELD)},
        "bare list": {f"{name}.txt": "\n".join(HELD)},
        "cell": {"all.csv": table(ALL, "path,label,split", lambda video: f",{name}" if video in HELD else ",train")},
    }
    assert "--split-of" in refusal(lay_out(tmp_path, seen | held, files.get(way)))
    listing = listing_of(tmp_path, "--split-of", f"{name}=test")
    assert in_split(listing, "test") == set(held) and labels_of(listing) == seen | held


BARE = "\n".join(HELD)
MARKED = table(ALL, "path,label,is_test", lambda video: f",{video in HELD:d}")


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(("name", "content", "more"), [
    ("test.txt", BARE, []), ("lists/test.txt", BARE, []), ("meta/v1/val_or_test", BARE, []),
    ("exam.txt", BARE, ["--split-of", "exam.txt=test"]),
    ("info.csv", MARKED, ["--column", "split=is_test", "--split-of", "0=train", "1=test"]),
])  # fmt: skip
def test_lists_beside_the_folder_are_refused_until_named(tmp_path, name, content, more, listed):
    folder = lay_out(tmp_path / "d", ALL, {"labels.csv": table(ALL)} if listed else {})
    lay_out(tmp_path, files={name: content})
    listing = listing_of(folder, *advice("--annotations", folder), *more)
    assert in_split(listing, "test") == set(HELD) and labels_of(listing) == ALL


@pytest.mark.parametrize(("name", "content"), [
    ("splits.json", json.dumps({"a": list(SEEN), "b": list(HELD)})), ("annotations/test.json", json.dumps(list(HELD))),
    ("data.json", json.dumps({"train": list(SEEN), "test": list(HELD)})), ("test.txt", BARE.encode("utf-16")),
    ("test.csv.gz", gzip.compress(BARE.encode())), ("d/test.csv.gz", gzip.compress(BARE.encode())),
], ids=range(6))  # fmt: skip
def test_lists_that_cannot_be_read_are_refused(tmp_path, name, content):
    folder = lay_out(tmp_path / "d", ALL)
    lay_out(tmp_path, files={name: content})
    assert str(tmp_path / name) in (message := refusal(folder)) and "--no-annotations" in message
    assert labels_of(listing_of(folder, "--no-annotations")) == ALL


def test_a_table_of_the_recordings_that_clips_came_from_is_no_list_of_them(tmp_path):
    cuts = [f"P0{n}_01_{n}0_{n}9.mp4" for n in range(4)]
    rows = "".join(f"P0{n},P0{n}_01,{start}\n" for n in range(4) for start in range(3))
    lay_out(tmp_path, files={"annotations/train.csv": f"participant,recording,start\n{rows}"})
    assert in_split(listing_of(lay_out(tmp_path / "clips", cuts)), "train") == set(cuts)


def test_what_else_lies_in_and_beside_class_folders_needs_no_option(tmp_path):
    sums = "".join(f"{'0' * 32}  {video}\n" for video in ALL)
    litter = {"README.md": "# Ours\n\nSee\nrun/r0.mp4\nfirst.\n", "LICENSE": "MIT", "MD5SUMS": sums}
    beside = {"train.py": "import x\nopen('run/r0.mp4')\nx.fit()\n", "all.csv": table(ALL), "test.txt": "1\n2\n"}
    lay_out(tmp_path / "other", ALL, {"test.txt": BARE})
    lay_out(tmp_path, files=litter | beside)
    listing = listing_of(lay_out(tmp_path / "d", ALL, litter))
    assert labels_of(listing) == ALL and f"Not used: {tmp_path / 'all.csv'}." in listing.notes


@pytest.mark.parametrize("ending", ["", ".dat", ".lab"])
def test_lists_are_found_whatever_their_ending(tmp_path, ending):
    labels = {video: label.upper()[::-1] for video, label in ALL.items()}
    files = {"labels": table(labels, ""), "train": "\n".join(SEEN), "test": BARE}
    listing = listing_of(lay_out(tmp_path, ALL, {name + ending: text for name, text in files.items()}))
    assert labels_of(listing) == labels and in_split(listing, "test") == set(HELD)


@pytest.mark.parametrize("named", [False, True])
def test_kinetics_ids_are_matched_once_the_user_says_so(real_data, tmp_path, named):
    lines = (real_data / "lists/kinetics-400_val.csv").read_text().splitlines()
    rows = [line.split(",") for line in lines[1::400]]
    labels = {f"{id}_{int(start):06d}_{int(end):06d}.mp4": label.strip('"') for label, id, start, end, *_ in rows}
    lay_out(tmp_path, labels, {"k400.csv": "\n".join([lines[0].replace("youtube_", "yt_"), *lines[1::400]])})
    arguments = [tmp_path, *(["--annotations", tmp_path / "k400.csv"] if named else [])]
    listing = listing_of(*arguments, *advice("--column", *arguments))
    assert labels_of(listing) == labels and in_split(listing, "val") == set(labels) and spans(listing) == {None}


def test_a_table_of_classes_gives_no_ids(tmp_path):
    labels = {"run/run_1.mp4": "run", "swim/swim_1.mp4": "swim"}
    assert labels_of(listing_of(lay_out(tmp_path, labels, {"label_map.csv": "id,name\n0,run\n1,swim\n"}))) == labels


def test_an_id_may_be_the_end_of_a_name(tmp_path):
    labels = {"v_ab-1.mp4": "run", "v_cd_2.mp4": "swim"}
    lay_out(tmp_path, labels, {"all.csv": "id,label\nab-1,run\ncd_2,swim\n"})
    assert labels_of(listing_of(tmp_path, *advice("--column", tmp_path))) == labels


@pytest.mark.parametrize(("form", "classes", "listed"), [
    ("{s}/{c}/{n}", CLASSES, True), ("{s}/{n}", CLASSES, True), ("{s}/{c}/{n}", ("0", "1"), False),
    ("{c}/{s}/{n}", tuple("abcdef"), False), ("{c}/{s}/{n}", CLASSES, False), ("{c}/{s}/{n}", CLASSES, True),
])  # fmt: skip
@pytest.mark.parametrize("names", [
    ("treino", "teste"), ("训练集", "测试集"), ("Trainingsdaten", "Testdaten"), ("lernen", "pruefen", "wahl", "rest"),
])  # fmt: skip
def test_folders_that_share_out_the_same_classes_could_be_splits(tmp_path, form, classes, listed, names):
    parts = [clips(form.replace("{s}", name), range(3 * n, 3 * n + 3), classes) for n, name in enumerate(names)]
    labels = {video: label for part in parts for video, label in part.items()}
    assert "--split-of" in refusal(lay_out(tmp_path, labels, {"labels.csv": table(labels)} if listed else {}))
    listing = listing_of(tmp_path, "--split-of", f"{names[0]}=train", *(f"{name}=test" for name in names[1:]))
    assert in_split(listing, "test") == labels.keys() - parts[0].keys() and labels_of(listing) == labels
    assert len(listing_of(tmp_path, "--split-of", f"{names[0]}=none").entries) == len(labels)


def test_cameras_in_class_folders_are_reported_and_need_no_option(tmp_path):
    labels = clips("{c}/cam1/{n}") | clips("{c}/cam2/{n}")
    listing = listing_of(lay_out(tmp_path, labels))
    assert labels_of(listing) == labels and "the folders cam1, cam2." in notes_of(listing)


@pytest.mark.parametrize("form", ["prueba/{c}/{n}", "{c}/prueba/{n}"])
def test_one_folder_with_videos_of_all_classes_could_be_a_split(tmp_path, form):
    held = clips(form, [9])
    assert "'prueba=SPLIT'" in refusal(lay_out(tmp_path, SEEN | held))
    listing = listing_of(tmp_path, "--split-of", "prueba=test")
    assert in_split(listing, "test") == set(held) and labels_of(listing) == SEEN | held


@pytest.mark.parametrize("below", ["test/videos", "test/a/b"])
def test_a_folder_inside_a_test_folder_stays_test(tmp_path, below):
    lay_out(tmp_path / "train", SEEN)
    folder = lay_out(tmp_path / below, ALL)
    assert in_split(listing_of(folder), "test") == set(ALL)
    assert len(in_split(listing_of(folder, "--split-of", "test=none"), "test")) == 2


@pytest.mark.parametrize(("forms", "word"), [
    (["{c}/dev0/{n}", "{c}/dev1/{n}"], "dev"), (["{c}/test1/{n}", "{c}/test2/{n}"], "test"),
    (["{c}/{c}_ann_{i}", "{c}/{c}_bo_{i}", "{c}/{c}_val_{i}"], "val"), (["{c}/{i}", "{c}/test{i}"], "test"),
])  # fmt: skip
def test_held_out_names_without_a_train_name_need_the_users_word(tmp_path, forms, word):
    labels = {form.format(c=c, n=f"x{i}", i=i) + ".mp4": c for form in forms for c in CLASSES for i in range(4)}
    assert f"'{word}=none'" in refusal(lay_out(tmp_path, labels))
    listing = listing_of(tmp_path, "--split-of", f"{word}=none")
    assert labels_of(listing) == labels and "Splits from" not in notes_of(listing)
    assert in_split(listing_of(tmp_path, "--split-of", f"{word}=test"), "test") == {v for v in labels if word in v}


def test_a_stray_name_and_a_class_called_train_make_no_splits(tmp_path):
    notes = notes_of(listing_of(lay_out(tmp_path / "a", [*SEEN, "run/test1.mp4"])))
    assert "Splits from" not in notes and "says so: run/test1.mp4." in notes
    labels = {f"{name}_{number}.mp4": name for name in ("car", "train") for number in range(4)}
    listing = listing_of(lay_out(tmp_path / "b", labels, {"labels.csv": table(labels)}))
    assert len(in_split(listing, "test")) == 2 and "Splits from" not in notes_of(listing)


def test_numbers_with_a_point_are_class_names_once_the_user_says_so(tmp_path):
    labels = {f"{n}.mp4": label for n, label in enumerate(["1.1", "1.2", "1.10", "2"])}
    assert "--column label=NAME" in refusal(lay_out(tmp_path, labels, {"labels.csv": table(labels)}))
    assert labels_of(listing_of(tmp_path, "--column", "label=label")) == labels


@pytest.mark.parametrize("other", ["label", "categoria"])
def test_lists_may_name_their_label_columns_differently(tmp_path, other):
    labels = {video: label[::-1] for video, label in ALL.items()}
    seen, held = ({video: labels[video] for video in part} for part in (SEEN, HELD))
    lay_out(tmp_path, ALL, {"train.csv": table(seen, f"path,{other}"), "test.csv": table(held, "path,clase")})
    arguments = [tmp_path, "--column", "label=clase"]
    assert labels_of(listing_of(*arguments, *(advice("--column", *arguments) if other != "label" else []))) == labels


@pytest.mark.parametrize(("seen", "held"), [
    ("train/01", "test/1"), ("train/HighJump", "test/high_jump"), ("train/run", "test/videos/run"),
    ("train/videos/run", "test/run"), ("train/clips/run", "test/videos/run"),
])  # fmt: skip
def test_a_class_is_the_same_in_each_split(tmp_path, seen, held):
    names = [f"{seen}/1.mp4", f"{seen.rpartition('/')[0]}/other/1.mp4", f"{held}/1.mp4"]
    listing = listing_of(lay_out(tmp_path, names))
    assert labels_of(listing)[names[2]] == seen.rpartition("/")[2] and len(listing.classes["class"]) == 2


def test_classes_that_training_lacks_are_reported_and_numbers_beside_names_refused(tmp_path):
    lay_out(tmp_path, ALL, {"train.csv": table(SEEN), "test.csv": table(dict.fromkeys(HELD, 1))})
    assert "--spellings keep" in refusal(tmp_path)
    assert "none for training: 1." in notes_of(listing_of(tmp_path, "--spellings", "keep"))


@pytest.fixture
def timed(tmp_path):
    """A list with more columns, for four real videos of over a second."""
    names = [videos.write_numbered(tmp_path / f"{name}.mp4", 50, seed=ord(name)).name for name in "abcd"]

    def write(header, *cells):
        rows = "".join(f"{name},x,{cell}\n" for name, cell in zip(names, cells * (4 // len(cells)), strict=True))
        return lay_out(tmp_path, files={"labels.csv": f"path,label,{header}\n{rows}"})

    return write


@pytest.mark.parametrize(("header", "cells", "more"), [
    ("inicio_ms,fin_ms", "500,1000", []), ("timestamp,duration", "0.5,0.5", []), ("inicio,duration", "0.5,0.5", []),
    ("segment", "0.5-1", []), ("segment", '"[0.5, 1.0]"', []), ("tramo", "0:00.5 - 0:01", []),
    ("inicio,fin", "500,1000", ["--time-unit", "ms"]), ("start,end", "500,1000", ["--time-unit", "ms"]),
])  # fmt: skip
def test_times_in_other_forms_are_refused_until_settled(timed, header, cells, more):
    folder = timed(header, cells)
    assert spans(listing_of(folder, *advice("--column", folder), *more)) == {(0.5, 1)}
    assert spans(listing_of(folder, "--column", "start=none")) == {None}


@pytest.mark.parametrize("cells", ["2019,2020", "0,1"])
def test_the_start_of_something_else_cuts_no_clips(timed, cells):
    assert "or of something else" in refusal(folder := timed("season_start,season_end", cells))
    assert spans(listing_of(folder, "--column", "start=none")) == {None}


def test_subjects_and_trials_are_no_times(timed):
    listing = listing_of(timed("subject,trial", "1,3", "1,4", "2,3", "2,4"))
    assert spans(listing) == {None} and "labels.csv: subject (numbers), trial (numbers)." in notes_of(listing)


def test_a_header_may_have_any_words(tmp_path):
    rows = "".join(f"{label},{video[:-4]},{number}\n" for number, (video, label) in enumerate(ALL.items(), 50))
    lay_out(tmp_path, ALL, {"labels.csv": f"My videos\ndeporte,archivo,peso\n{rows}"})
    assert labels_of(listing_of(tmp_path, *advice("--column", tmp_path))) == ALL


def test_charades_is_a_plain_list_once_its_columns_are_chosen(real_data, tmp_path):
    path = real_data / "lists/Charades_v1_train_first_500.csv"
    lay_out(tmp_path, [line[:5] + ".mp4" for line in path.read_text().splitlines()[1:]])
    listing = listing_of(tmp_path, "--annotations", path, "--column", "label=scene", "split=none")
    assert labels_of(listing)["46GP8.mp4"] == "Kitchen" and len(listing.entries) == 500


@pytest.mark.parametrize("row", ["Total,12,", "(file),(text),", ",12,"])
def test_a_row_of_totals_or_units_is_a_row_without_a_video(tmp_path, row):
    text = table(ALL, "path,label,split", lambda video: ",test" if video in HELD else ",train") + row
    assert re.search("row 14: there is no video.*--skip-bad", refusal(lay_out(tmp_path, ALL, {"labels.csv": text})))
    assert in_split(read_folder(tmp_path, skip_missing=True), "test") == set(HELD)


def test_tsn_lists_label_folders_of_frames(tmp_path):
    frames = [f"{name}/img_{number:05d}.jpg" for name in "abc" for number in (1, 2, 3)]
    lay_out(tmp_path, frames, {"train.txt": "a 3 1\nb 3 0\n", "val.txt": "c 3 1\n"})
    listing = read_folder(tmp_path, encoding=Encoding(fps=25))
    assert labels_of(listing) == {"a": "1", "b": "0", "c": "1"} and in_split(listing, "val") == {"c"}


@pytest.mark.parametrize(("train", "test"), [
    ("treino", "teste"), ("Entrenamiento", "Prueba"), ("entrai\u0302nement", "évaluation_2"), ("训练集", "测试集"),
    ("Trainingsdaten", "Testdaten"), ("обучение", "тест"), ("dados_treino", "dados_validação"), ("학습", "테스트"),
])  # fmt: skip
def test_splits_in_other_languages_that_hold_their_videos_directly_are_no_classes(tmp_path, train, test):
    lay_out(tmp_path, [f"{name}/{n}.mp4" for name in (train, test) for n in range(3)])
    assert f"--split-of '{train}=SPLIT'" in refusal(tmp_path)
    with pytest.raises(sv.InputError, match="could be splits or classes"):
        sv.Dataset(tmp_path)
    assert len(in_split(listing_of(tmp_path, "--split-of", f"{train}=train", f"{test}=test"), "test")) == 3
    assert len(listing_of(tmp_path, "--split-of", f"{train}=none").classes["class"]) == 2


@pytest.mark.parametrize("names", ["treino jogo", "prueba control", "train_station test_tube", "entrance exit"])
def test_classes_that_only_sound_like_splits_stay_classes(tmp_path, names):
    lay_out(tmp_path, [f"{name}/{n}.mp4" for name in names.split() for n in range(3)])
    assert listing_of(tmp_path).classes == {"class": sorted(names.split())}


def test_a_held_out_folder_that_is_read_alone_has_the_class_numbers_of_training(tmp_path):
    lay_out(tmp_path, [f"{name}/0.mp4" for name in ("train/cat", "train/Dog", "test/dog", "test/ant")])
    data, listing = sv.Dataset(tmp_path / "test"), listing_of(tmp_path / "test")
    assert data.classes == listing.classes["class"] == ["cat", "Dog", "ant"]
    assert data.labels["class"].tolist() == [entry.sample.labels["class"] for entry in listing.entries] == [2, 1]
