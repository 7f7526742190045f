"""Testing checkpoints on a split, and reporting the result."""

import argparse
import json
import sys
from typing import Any

from torch import Tensor

import streamvid as sv
from train import inference, metrics, submission
from train import ranks as job
from train.ensemble import Ensemble
from train.models.classifier import NO_TARGET
from train.options import open_dataset


def _scores(ensemble: Ensemble, found: dict[str, Tensor], targets: dict[str, Tensor]) -> dict[str, Any]:
    """Figures for each head, with the headline head's at the top level."""
    heads: dict[str, dict[str, Any]] = {}
    many_shot = metrics.many_shot_classes(ensemble.checkpoints[0].actions)
    for head, values in found.items():
        heads[head] = {"top1": metrics.top_k(values, targets[head], 1), "top5": metrics.top_k(values, targets[head], 5)}
        if head in many_shot:
            heads[head] |= metrics.precision_and_recall(values, targets[head], many_shot[head])
        if head != "action":
            per_class = metrics.per_class(values, targets[head], ensemble.class_names(head))
            heads[head] |= {"mean_class": sum(per_class.values()) / len(per_class), "per_class": per_class}
    return heads[list(found)[-1]] | (heads if len(heads) > 1 else {})


def _as_text(report: dict[str, Any], heads: list[str]) -> str:
    lines = [f"{report['videos']:,} videos of the split {report['split']}, fold {report['fold']}"]
    if "per_class" in report:
        lines += [f"  {share:6.1%}  {name}" for name, share in report["per_class"].items()]
    names = {
        "top1": "top-1",
        "top5": "top-5",
        "mean_class": "mean over classes",
        "precision": "many-shot precision",
        "recall": "many-shot recall",
    }
    for head in heads:
        figures = report.get(head, report)
        lines.append(
            f"{head}: "
            + ", ".join(f"{title} {figures[key]:.1%}" for key, title in names.items() if figures.get(key) is not None)
        )
    if "gap" in report:
        lines.append(f"top-1 on the training split {report['train_top1']:.1%}, a gap of {report['gap']:.1%}")
    return "\n".join(lines)


def evaluate(options: argparse.Namespace) -> None:
    with job.join(options.device) as ranks:
        ensemble = Ensemble(options.checkpoints, ranks)
        first, model = ensemble.checkpoints[0], ensemble.models[0]
        fold = options.fold or first.fold
        if fold != first.fold:
            raise sv.InputError(
                f"{options.checkpoints[0]} was trained on fold {first.fold}, whose training videos include fold "
                f"{fold}'s test videos. Train with --fold {fold}."
            )
        data = open_dataset(options, None if options.split == "all" else options.split, fold)
        first.require_classes(data, options.checkpoints[0])
        targets = inference.targets_of(model, data, ranks.device) if data.labels else {}
        labelled = bool(targets) and bool((targets[model.reported[-1]] != NO_TARGET).any())
        if options.submission:
            submission.check(data)
        elif not labelled:
            raise sv.InputError(
                f"The split {options.split} has no labels. Choose another, or for EPIC pass --submission."
            )
        train = data.subset("train") if options.gap else None

        looks = {name: getattr(options, name) for name in ("clips", "crops", "batch_size", "workers")}
        found = ensemble.probabilities(data, **looks)
        report = {"split": options.split, "fold": fold, "videos": len(data)}
        if options.submission and ranks.is_first:
            submission.write(options.submission, data, found, first.actions)
            print(f"Wrote {options.submission}.", file=sys.stderr)
        if not labelled:
            ranks.say(json.dumps(report) if options.json else _as_text(report, []))
            return
        report |= _scores(ensemble, found, targets)
        if train is not None:
            seen = _scores(
                ensemble, ensemble.probabilities(train, **looks), inference.targets_of(model, train, ranks.device)
            )
            report |= {"train_top1": seen["top1"], "gap": seen["top1"] - report["top1"]}
        ranks.say(json.dumps(report, indent=2) if options.json else _as_text(report, list(found)))
        if options.confusion and ranks.is_first:
            head = model.reported[0]
            metrics.draw_confusion(found[head], targets[head], ensemble.class_names(head), options.confusion)
