"""Submission files for the EPIC-KITCHENS action recognition challenges."""

import json
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

import streamvid as sv
from streamvid.storage import replacing
from train.engine.checkpoint import Checkpoint
from train.scoring.epic import NEWER, OLDER

_ACTIONS = 100  # The server wants exactly this many. Without them it would form the product itself, with no prior.
TEST_IDS = {OLDER: {"seen": 8_047, "unseen": 2_929}, NEWER: {"test": 13_092}}  # In each file of an entry.
_PRETRAINING_LEVELS = {"": 0, "images": 1, "videos": 2}


def places(data: sv.Dataset, *, allow_partial: bool) -> list[tuple[str, str]]:
    """Each row's file and id. Raises unless they are the whole test set."""
    if data.name not in TEST_IDS:
        raise sv.InputError(f"--submission needs EPIC-KITCHENS shards, and these hold {data.name}.")
    metadata = (data.describe(row)["metadata"] for row in range(len(data)))
    found = [(one.get("test_set", "seen") if data.name == OLDER else "test", one["id"]) for one in metadata]
    counts = Counter(name for name, _ in set(found))
    for name, wanted in TEST_IDS[data.name].items():
        if counts[name] != wanted and not allow_partial:
            raise sv.InputError(
                f"The server wants all {wanted:,} test ids in {name}.json, and these videos have {counts[name]:,}. "
                "Pack every test recording, and evaluate the split test of all the shards. "
                "For a trial, pass --allow-partial."
            )
    return found


def header(data: sv.Dataset, checkpoints: Sequence[Checkpoint], asked: Mapping[str, int | None]) -> dict[str, Any]:
    """An entry's version and, for EPIC-100, its supervision levels: those `asked`, or what the checkpoints show."""
    given = {name: level for name, level in asked.items() if level is not None}
    if data.name == OLDER:
        if given:
            raise sv.InputError("An EPIC-55 entry has no supervision levels. Leave the --sls options out.")
        return {"version": "0.1"}
    shown = {
        "sls_pt": max(_PRETRAINING_LEVELS[saved.pretrained_on] for saved in checkpoints),
        "sls_tl": 3,  # Start and end times.
        "sls_td": 4 if any(saved.with_val for saved in checkpoints) else 3,
    }
    if shown["sls_pt"] and given.get("sls_pt") == 0:
        raise sv.InputError("--sls-pt 0 declares no pretraining, but a checkpoint began from pretrained weights.")
    return {"version": "0.2"} | shown | given


def _result(found: Mapping[str, Tensor], row: int, actions: Sequence[Sequence[int]]) -> dict[str, dict[str, float]]:
    result = {
        label: {str(number): p for number, p in enumerate(found[label][row].tolist())} for label in ("verb", "noun")
    }
    best = found["action"][row].topk(min(_ACTIONS, len(actions)))
    ranked = {
        f"{actions[i][0]},{actions[i][1]}": p for p, i in zip(best.values.tolist(), best.indices.tolist(), strict=True)
    }
    for noun in range(_ACTIONS):  # Under the prior, every other pair has probability 0.
        if len(ranked) < _ACTIONS:
            ranked.setdefault(f"0,{noun}", 0.0)
    return result | {"action": ranked}


def write(
    path: Path,
    head: Mapping[str, Any],
    rows: Sequence[tuple[str, str]],
    found: Mapping[str, Tensor],
    actions: Sequence[Sequence[int]],
    *,
    mark: str,
) -> None:
    """A flat zip: `seen.json` and `unseen.json` for EPIC-55, and `test.json` for EPIC-100. `mark` is its comment."""
    results: dict[str, dict[str, Any]] = {name: {} for name, _ in sorted(rows)}
    for row, (name, identifier) in enumerate(rows):
        results[name][identifier] = _result(found, row, actions)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = mark.encode()
        for name, entries in results.items():
            archive.writestr(
                f"{name}.json",
                json.dumps({**head, "challenge": "action_recognition", "results": entries}),
            )
