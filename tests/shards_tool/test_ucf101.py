import pytest

import streamvid as sv
from shards_tool.layouts import read_folder
from tests.support.videos import touch

CLASSES = "1 Hammering\n2 HammerThrow\n3 HandstandPushups\n"
TRAIN = """Hammering/v_Hammering_g01_c01.avi 1
HandstandPushups/v_HandStandPushups_g01_c01.avi 3
HammerThrow/v_HammerThrow_g09_c01.avi 2
"""
TEST = "Hammering/v_Hammering_g20_c01.avi\n"


def summary(listing, fold=0):
    return {e.file.split("/")[-1]: (e.sample.labels.get("class"), e.sample.splits[fold]) for e in listing.entries}


def with_lists(tmp_path, where="ucfTrainTestlist", train=TRAIN, test=TEST, classes=CLASSES):
    folder = touch(tmp_path / "ucf", [line.split()[0] for line in (TRAIN + TEST).splitlines() if "Throw" not in line])
    (tmp_path / where).mkdir(exist_ok=True)
    for name, text in {"classInd": classes, "trainlist01": train, "testlist01": test}.items():
        (tmp_path / where / f"{name}.txt").write_bytes(text.encode())
    return folder


EXPECTED = {
    "v_Hammering_g01_c01.avi": (0, "train"),
    "v_Hammering_g20_c01.avi": (0, "test"),
    "v_HandStandPushups_g01_c01.avi": (2, "train"),
}


@pytest.mark.parametrize("where", ["ucfTrainTestlist", "ucf/ucfTrainTestlist", "ucf", "elsewhere"])
def test_lists_are_used_and_a_partial_folder_is_reported(tmp_path, where):
    listing = read_folder(with_lists(tmp_path, where), splits=tmp_path / where if where == "elsewhere" else None)
    assert summary(listing) == EXPECTED and "3 of the 4 listed" in listing.notes[1]


@pytest.mark.parametrize("save", [
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\r"),
    lambda text: "My lists\n\n" + text.replace("\n", "\n;\n").replace(" ", ";"),
    lambda text: text.replace("/", "\\").replace(" ", "\t").replace(".avi", ".AVI"),
])  # fmt: skip
def test_lists_as_people_save_them(tmp_path, save):
    assert (
        summary(read_folder(with_lists(tmp_path, train=save(TRAIN), test=save(TEST), classes=save(CLASSES))))
        == EXPECTED
    )


@pytest.mark.parametrize(("change", "cause"), [
    ({"test": TEST + "Hammering/v_Hammering_g01_c01.avi"}, "row 1: .* both test and train"),
    ({"train": TRAIN.replace(" 3", " 2")}, "row 2: classInd.txt numbers HandstandPushups 3"),
    ({"train": TRAIN + "what is this"}, "row 4: expected"),
    ({"classes": CLASSES.replace("1 ", "0 ")}, "from 1"),
])  # fmt: skip
def test_faulty_lists_name_the_file_and_row(tmp_path, change, cause):
    with pytest.raises(sv.InputError, match=cause):
        read_folder(with_lists(tmp_path, **change))


def test_names_alone_give_the_official_splits_and_classes(real_data, tmp_path):
    lists = real_data / "ucfTrainTestlist"
    rows = {path.stem: [line.split() for line in path.read_text().splitlines()] for path in lists.iterdir()}
    listing = read_folder(touch(tmp_path / "ucf", [row[0] for row in rows["trainlist01"] + rows["testlist01"]]))
    assert listing.classes == {"class": [name for _, name in rows["classInd"]]}
    assert listing.entries == read_folder(tmp_path / "ucf", splits=lists).entries
    for fold in range(3):
        assert {e.file for e in listing.entries if e.sample.splits[fold] == "test"} == {
            row[0] for row in rows[f"testlist0{fold + 1}"]
        }
        # Validation holds out whole groups: two for each class.
        groups = {(e.group, e.sample.splits[fold]) for e in listing.entries}
        assert len(groups) == 101 * 25 and sum(split == "val" for _, split in groups) == 202


def test_the_real_folder_packs_into_split_one(real_shards):
    data = sv.Dataset(real_shards / "<000..099>.tar")
    assert data.splits == {"train": 144, "val": 18, "test": 63} and len(data.classes) == 101


def test_a_list_that_differs_from_the_official_ones_is_refused_until_one_is_chosen(tmp_path):
    folder = with_lists(tmp_path)
    (folder / "labels.csv").write_text("".join(f"{name},{label}\n" for name, (label, _) in EXPECTED.items()))
    assert (
        summary(listing := read_folder(folder)) == EXPECTED and f"Not used: {folder / 'labels.csv'}." in listing.notes
    )
    (folder / "test.txt").write_text("v_Hammering_g01_c01.avi")
    with pytest.raises(sv.InputError, match=r"test\.txt gives labels or splits.*--annotations.*--splits"):
        read_folder(folder)
    assert summary(read_folder(folder, splits=tmp_path / "ucfTrainTestlist")) == EXPECTED
