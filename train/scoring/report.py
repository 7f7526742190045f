"""Testing checkpoints on a split, and reporting the result."""

import argparse
import json
import sys
from typing import Any

import numpy as np
from torch import Tensor

import streamvid as sv
from streamvid.cli import printable
from train.engine import census
from train.engine import ranks as job
from train.marks import mark_for
from train.models.classifier import NO_TARGET
from train.options import open_dataset
from train.scoring import epic, metrics, probabilities, submission
from train.scoring.ensemble import Ensemble

MAX_OVERLAP = 0.05


def _overlap(ensemble: Ensemble, data: sv.Dataset, options: argparse.Namespace) -> dict[str, Any]:
    """How many of the videos a checkpoint trained on. None where a checkpoint does not know, and none is found."""
    known = [saved.trained_on.numpy() for saved in ensemble.checkpoints if saved.trained_on is not None]
    trained_on = np.concatenate([np.zeros(0, np.int64), *known])
    seen = census.seen_rows(data, trained_on) if known else trained_on
    if options.split not in ("train", "all") and len(seen) > MAX_OVERLAP * len(data) and not options.allow_overlap:
        raise sv.InputError(f"{census.overlap(data, seen, trained_on)} --allow-overlap scores it anyway.")
    if not len(seen) and len(known) < len(ensemble.checkpoints):
        return {"overlap_videos": None, "overlap": None}
    return {"overlap_videos": len(seen), "overlap": len(seen) / len(data)}


def _untrained(ensemble: Ensemble, targets: dict[str, Tensor]) -> dict[str, list[str]]:
    """For each label, the classes that are scored though no checkpoint had a training video of them."""
    found = {}
    for label in sorted(targets.keys() & ensemble.checkpoints[0].untrained.keys()):
        unknown = set.intersection(*(set(saved.untrained.get(label, ())) for saved in ensemble.checkpoints))
        scored = [ensemble.class_names(label)[number] for number in np.unique(targets[label].numpy()) if number >= 0]
        if names := [name for name in scored if name in unknown]:
            found[label] = names
    return found


def _scores(
    ensemble: Ensemble, data: sv.Dataset, found: dict[str, Tensor], targets: dict[str, Tensor]
) -> dict[str, Any]:
    """Figures for each head, with the headline head's at the top level."""
    heads: dict[str, dict[str, Any]] = {}
    for head, values in found.items():
        heads[head] = {"top1": metrics.top_k(values, targets[head], 1), "top5": metrics.top_k(values, targets[head], 5)}
        if head != "action":
            per_class = metrics.per_class(values, targets[head], ensemble.class_names(head))
            heads[head] |= {"mean_class": sum(per_class.values()) / len(per_class), "per_class": per_class}
    if trained := ensemble.checkpoints[0].actions:
        more = [epic.many_shot(found, targets, trained, epic.official_actions(data, trained))]
        if data.name == epic.NEWER:
            more.append(epic.subsets(found, targets, [data.location(row).source for row in range(len(data))]))
        for figures in more:
            heads = {head: heads[head] | figures[head] for head in heads}
    return heads[list(found)[-1]] | (heads if len(heads) > 1 else {})


def _as_text(report: dict[str, Any], heads: list[str]) -> str:
    lines = [f"{report['videos']:,} videos of the split {report['split']}, fold {report['fold']}"]
    if report["overlap"] is None:
        lines.append("overlap with the training videos: unknown, since a checkpoint of format 1 does not list them")
    else:
        lines.append(f"overlap with the training videos: {report['overlap_videos']:,} ({report['overlap']:.1%})")
    if "per_class" in report:
        lines += [f"  {share:6.1%}  {name}" for name, share in report["per_class"].items()]
    names = {
        "top1": "top-1",
        "top5": "top-5",
        "mean_class": "mean over classes",
        "precision": "many-shot precision",
        "recall": "many-shot recall",
        "tail_top1": "tail classes",
        "unseen_top1": "unseen participants",
    }
    for head in heads:
        figures = report.get(head, report)
        lines.append(
            f"{head}: "
            + ", ".join(f"{title} {figures[key]:.1%}" for key, title in names.items() if figures.get(key) is not None)
        )
    for label, classes in report.get("untrained", {}).items():
        lines.append(f"scored, but with no training video ({label}): {census.some(classes)}")
    if "gap" in report:
        lines.append(f"top-1 on the training split {report['train_top1']:.1%}, a gap of {report['gap']:.1%}")
    return "\n".join(map(printable, lines))


def evaluate(options: argparse.Namespace) -> None:
    paths = {"confusion": options.confusion, "submission": options.submission}
    marks = {option: mark_for(path, "evaluate", option) for option, path in paths.items() if path}
    with job.join(options.device) as ranks:
        ensemble = Ensemble(options.checkpoints, ranks)
        first, model = ensemble.checkpoints[0], ensemble.models[0]
        fold = options.fold or first.fold
        if fold != first.fold:
            raise sv.InputError(
                f"{options.checkpoints[0]} was trained on fold {first.fold}, whose training videos include fold "
                f"{fold}'s test videos. Train with --fold {fold}."
            )
        data = open_dataset(options, options.split, fold)
        targets = probabilities.targets_of(model, data, ranks.device, first.classes) if data.labels else {}
        labelled = bool(targets) and bool((targets[model.reported[-1]] != NO_TARGET).any())
        if options.submission:
            places = submission.places(data, allow_partial=options.allow_partial)
            levels = {name: getattr(options, name) for name in ("sls_pt", "sls_tl", "sls_td")}
            header = submission.header(data, ensemble.checkpoints, levels)
        elif not labelled:
            raise sv.InputError(
                f"The split {options.split} has no labels. Choose another, or for EPIC pass --submission."
            )
        if options.gap:  # Before the long work, since it can fail.
            train = data.subset("train")
            train_targets = probabilities.targets_of(model, train, ranks.device, first.classes) if labelled else {}
        report = {"split": options.split, "fold": fold, "videos": len(data), **_overlap(ensemble, data, options)}

        looks = {name: getattr(options, name) for name in ("clips", "crops", "batch_size", "workers")}
        found = ensemble.probabilities(data, **looks)
        if options.submission and ranks.is_first:
            submission.write(options.submission, header, places, found, first.actions, mark=marks["submission"])
            declared = ", ".join(f"{name} {value}" for name, value in header.items())
            print(f"Wrote {options.submission}, with {declared}.", file=sys.stderr)
        if not labelled:
            ranks.say(json.dumps(report) if options.json else _as_text(report, []))
            return
        report |= _scores(ensemble, data, found, targets)
        if untrained := _untrained(ensemble, targets):
            report["untrained"] = untrained
        if options.gap:
            seen = _scores(ensemble, train, ensemble.probabilities(train, **looks), train_targets)
            report |= {"train_top1": seen["top1"], "gap": seen["top1"] - report["top1"]}
        ranks.say(json.dumps(report, indent=2) if options.json else _as_text(report, list(found)))
        if options.confusion and ranks.is_first:
            head = model.reported[0]
            names, mark = ensemble.class_names(head), marks["confusion"]
            metrics.draw_confusion(found[head], targets[head], names, options.confusion, label=head, mark=mark)
