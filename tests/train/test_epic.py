import csv
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import streamvid as sv
from train.models.classifier import UNSEEN
from train.scoring import epic, metrics, submission


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_definitions_are_the_official_files(real_data):
    newer, older = real_data / "epic/annotations-100", real_data / "epic/annotations-55"
    for label, classes in epic.TAIL.items():
        assert classes == {int(row[label]) for row in rows_of(newer / f"EPIC_100_tail_{label}s.csv")}
    unseen = rows_of(newer / "EPIC_100_unseen_participant_ids_validation.csv")
    assert {row["participant_id"] for row in unseen} == epic.UNSEEN_PARTICIPANTS
    assert {
        epic.NEWER: {"test": len(rows_of(newer / "EPIC_100_test_timestamps.csv"))},
        epic.OLDER: {
            name: len(rows_of(older / f"EPIC_test_s{n}_timestamps.csv")) for n, name in ((1, "seen"), (2, "unseen"))
        },
    } == submission.TEST_IDS


def test_many_shot_classes_are_counted_in_the_whole_training_file(real_data):
    rows = rows_of(real_data / "epic/annotations-55/EPIC_train_action_labels.csv")
    splits = np.where(np.arange(len(rows)) < 0.9 * len(rows), "train", "val")

    def subset(names):
        labels = {label: np.array([int(row[f"{label}_class"]) for row in rows]) for label in ("verb", "noun")}
        return SimpleNamespace(labels={label: column[np.isin(splits, names)] for label, column in labels.items()})

    packed = SimpleNamespace(name=epic.OLDER, splits={"train": 1, "val": 1}, subset=subset)
    official = epic.official_actions(packed, epic.count_actions(subset(["train"])))
    assert [len(classes) for classes in metrics.many_shot_classes(official).values()] == [26, 71, 819]


def test_a_many_shot_action_that_was_never_trained_on_counts_as_missed():
    trained, official = [[0, 0, 200], [1, 1, 200]], [[0, 0, 200], [0, 1, 1], [1, 1, 200]]
    found = dict.fromkeys(("verb", "noun", "action"), torch.eye(2)[[0, 0]])
    targets = {"verb": torch.tensor([0, 0]), "noun": torch.tensor([0, 1]), "action": torch.tensor([0, UNSEEN])}
    assert epic.many_shot(found, targets, trained, official)["action"] == {"precision": 0.25, "recall": 0.5}


def test_tail_classes_and_unseen_participants():
    targets = {
        "verb": torch.tensor([0, 10, 11, 50]),
        "noun": torch.tensor([0, 0, 56, 100]),
        "action": torch.tensor([0, 1, 2, UNSEEN]),
    }
    guesses = {"verb": [0, 10, 11, 0], "noun": [0, 0, 56, 100], "action": [0, 1, 0, 0]}
    found = {head: torch.eye(300)[numbers] for head, numbers in guesses.items()}
    assert epic.subsets(found, targets, ["P01/P01_11.MP4", "P01_18.MP4", "P18/videos/P18_01.MP4", "p32_02.mp4"]) == {
        "verb": {"tail_top1": 0.5, "unseen_top1": 0.5},
        "noun": {"tail_top1": 1, "unseen_top1": 1},
        "action": {"tail_top1": pytest.approx(1 / 3), "unseen_top1": 0},
    }


def test_supervision_levels_follow_the_checkpoints_unless_they_are_given():
    data = SimpleNamespace(name=epic.NEWER)
    scratch, tuned = (SimpleNamespace(pretrained_on=on, with_val=bool(on)) for on in ("", "images"))
    assert list(submission.header(data, [scratch], {}).values())[1:] == [0, 3, 3]
    assert list(submission.header(data, [scratch, tuned], {"sls_tl": 4, "sls_td": None}).values())[1:] == [1, 4, 4]
    with pytest.raises(sv.InputError, match="began from pretrained weights"):
        submission.header(data, [tuned], {"sls_pt": 0})
