import csv
from fractions import Fraction

import pytest

import streamvid as sv
from shards_tool.__main__ import main
from shards_tool.layouts import read_folder
from tests.support import videos
from tests.support.commands import fails, succeeds

HEADER = "narration_id,participant_id,video_id,start_timestamp,stop_timestamp,start_frame,verb_class,noun_class\n"
ROWS = "a,P01,P01_01,00:00:00.14,00:00:01.37,8,3,299\nb,P01,P01_01,00:00:01.00,00:00:01.50,60,0,1\n"
RATES = [Fraction(60000, 1001), Fraction(50), Fraction(48000, 1001), Fraction(30000, 1001), Fraction(90)]


def listing(tmp_path, text, name="EPIC_100_train.csv"):
    (tmp_path / "P01").mkdir(exist_ok=True)
    (tmp_path / "P01/P01_01.MP4").touch()
    (tmp_path / name).write_bytes(text.encode())
    return read_folder(tmp_path, annotations=[tmp_path / name])


def test_actions_start_within_one_frame_at_every_rate(tmp_path):
    spans = [(0, 0.3), (0.14, 1.37), (1.0, 1.5), (7.51, 7.51), (8.97, 9.6), (9.5, 12)]
    rows = []
    for person, rate in enumerate(RATES):
        videos.write_numbered(tmp_path / f"epic/P0{person}_01.MP4", int(10 * rate), fps=rate, preset="veryfast")
        rows += [f"{person}_{a},P,P0{person}_01,00:00:{a:05.2f},00:00:{b:05.2f},999,1,2\n" for a, b in spans]
    (tmp_path / "val.csv").write_text(HEADER + "".join(reversed(rows)))
    out = succeeds(main, "pack", tmp_path / "epic", "--annotations", tmp_path / "val.csv", "--out", tmp_path / "out")
    assert out.count("clipped, since it runs 2.0") == 5
    data = sv.Dataset(tmp_path / "out", "val")
    assert len(data) == 30 and [len(names) for names in data.label_classes.values()] == [97, 300]
    for number, batch in enumerate(sv.Loader(data, sv.EveryFrame(), workers=0, device="cpu")):
        facts, found = data.describe(number)["metadata"], [videos.read_number(frame) for frame in batch["rgb"][0]]
        rate = float(RATES[int(facts["id"][0])])
        assert batch["rgb"].shape[-2:] == (256, 342) and found == list(range(found[0], found[-1] + 1))
        assert (
            abs(found[0] - facts["start"] * rate) < 1
            and abs(found[-1] - min(facts["stop"] * rate, int(10 * rate))) <= 1.06
        )
        assert batch.timestamps[0].tolist() == pytest.approx([n / rate for n in range(len(found))], abs=1e-4)


def test_an_action_after_the_end_names_its_row(tmp_path):
    videos.write_numbered(tmp_path / "P01_01.MP4", 20)
    (tmp_path / "EPIC_100_train.csv").write_text(HEADER + ROWS)
    message = fails(main, "pack", tmp_path, "--out", tmp_path / "out")
    assert "EPIC_100_train.csv, row 3): it starts after the recording ends" in message


@pytest.mark.parametrize(("edition", "names", "verbs", "nouns", "cupboard"), [
    ("55", ["train_action_labels", "test_s1_timestamps", "test_s2_timestamps"], 125, 352, 8),
    ("100", ["100_uda_source_train", "100_validation", "100_test_timestamps"], 97, 300, 3),
])  # fmt: skip
def test_every_real_annotation_file_parses(real_data, tmp_path, edition, names, verbs, nouns, cupboard):
    paths = [real_data / f"epic/annotations-{edition}/EPIC_{name}.csv" for name in names]
    rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    found = read_folder(videos.touch(tmp_path, {f"{row['video_id']}.MP4" for row in rows}), annotations=paths)
    assert [len(names) for names in found.classes.values()] == [verbs, nouns] and found.classes["noun"][
        cupboard
    ] == "cupboard"
    for entry, row in zip(found.entries, rows, strict=True):
        assert entry.sample.labels == (
            {"verb": int(row["verb_class"]), "noun": int(row["noun_class"])} if "verb" in row else {}
        )
        assert entry.span[1] == pytest.approx(
            sum(float(part) * 60**i for i, part in enumerate(row["stop_timestamp"].split(":")[::-1]))
        )
    assert {entry.sample.splits for entry in found.entries} == {("train",), ("val",), ("test",)}
    assert len({(entry.file, entry.sample.splits) for entry in found.entries}) == len(
        {entry.file for entry in found.entries}
    )


@pytest.mark.parametrize("save", [
    lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
    lambda text: "My kitchen;;\n;;\n" + text.replace(",", ";").replace(".", ","),
    lambda text: text.replace(",", "\t").replace("video_id", " Video ID").replace("00:00:0", "0:0"),
])  # fmt: skip
def test_files_as_people_save_them(tmp_path, save):
    found = listing(tmp_path, save(HEADER + ROWS))
    assert [(e.span, e.sample.labels["noun"]) for e in found.entries] == [((0.14, 1.37), 299), ((1.0, 1.5), 1)]


@pytest.mark.parametrize(("old", "new", "cause"), [
    ("P01_01,00:00:01.00", "P02_07,00:00:01.00", "row 3: there is no recording P02_07"),
    ("stop_timestamp", "stop", "the header row has no column stop_timestamp"),
    ("00:00:01.37", "00:00:00.10", "row 2: it ends at 00:00:00.10, before it starts"),
    ("00:00:01.37", "soon", "row 2: 'soon' is not a time"),
    ("299", "300", "row 2: noun_class must be a number below 300"),
    ("b,P01", "a,P01", "row 3: the narration_id 'a' is empty, or is used again"),
])  # fmt: skip
def test_faults_name_the_file_and_row(tmp_path, old, new, cause):
    with pytest.raises(sv.InputError, match=rf"EPIC_100_train\.csv.*{cause}"):
        listing(tmp_path, (HEADER + ROWS).replace(old, new))
