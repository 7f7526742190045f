"""Submission files for the EPIC-KITCHENS action recognition challenges."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

import streamvid as sv

_ACTIONS = 100  # The server wants exactly this many. Without them it would form the product itself, with no prior.
_HEADERS: dict[str, dict[str, Any]] = {
    "epic-kitchens-55": {"version": "0.1"},
    # Supervision levels: no pre-training, start and end times as labels, and the training set alone.
    "epic-kitchens-100": {"version": "0.2", "sls_pt": 0, "sls_tl": 3, "sls_td": 3},
}


def check(data: sv.Dataset) -> None:
    if data.name not in _HEADERS:
        raise sv.InputError(f"--submission needs EPIC-KITCHENS shards, and these hold {data.name}.")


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
    path: Path, data: sv.Dataset, found: Mapping[str, Tensor], actions: Sequence[Sequence[int]], *, mark: str
) -> None:
    """A flat zip: `seen.json` and `unseen.json` for EPIC-55, and `test.json` for EPIC-100. `mark` is its comment."""
    older = data.name == "epic-kitchens-55"
    results: dict[str, dict[str, Any]] = {name: {} for name in (("seen", "unseen") if older else ("test",))}
    for row in range(len(data)):
        metadata = data.describe(row)["metadata"]
        results[metadata.get("test_set", "seen") if older else "test"][metadata["id"]] = _result(found, row, actions)
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = mark.encode()
        for name, entries in results.items():
            archive.writestr(
                f"{name}.json",
                json.dumps({**_HEADERS[data.name], "challenge": "action_recognition", "results": entries}),
            )
