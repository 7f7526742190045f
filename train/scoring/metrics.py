"""Accuracy figures, from probabilities (videos, classes) and targets (videos,). Unlabelled videos are left out."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from streamvid.cli import printable
from train.models.classifier import NO_TARGET
from train.scoring.figures import save_figure

MAX_DRAWN_CLASSES = 200
_MAX_DRAWN_LETTERS = 60


def top_k(probabilities: Tensor, targets: Tensor, k: int) -> float:
    """The share of videos whose target is among the k likeliest classes."""
    best = probabilities.topk(min(k, probabilities.shape[1])).indices
    return (best == targets[:, None]).any(1)[targets != NO_TARGET].double().mean().item()


def per_class(probabilities: Tensor, targets: Tensor, names: Sequence[str]) -> dict[str, float]:
    """Top-1 accuracy for each class that occurs."""
    known = targets >= 0
    counts, right = (
        targets[rows].bincount(minlength=len(names)).tolist() for rows in (known, probabilities.argmax(1) == targets)
    )
    return {name: hits / count for name, hits, count in zip(names, right, counts, strict=True) if count}


def many_shot_classes(actions: Sequence[Sequence[int]]) -> dict[str, list[int]]:
    """By EPIC's rule, from (verb, noun, count) triples: over 100 training examples, and actions made of two such."""
    counts: dict[str, Counter[int]] = {"verb": Counter(), "noun": Counter()}
    for verb, noun, count in actions:
        counts["verb"][verb] += count
        counts["noun"][noun] += count
    verbs, nouns = (sorted(number for number, count in counter.items() if count > 100) for counter in counts.values())
    both = [column for column, (verb, noun, _) in enumerate(actions) if verb in verbs and noun in nouns]
    return {"verb": verbs, "noun": nouns, "action": both}


def precision_and_recall(guesses: Tensor, targets: Tensor, classes: Sequence[int]) -> dict[str, float | None]:
    """Unweighted means over those of `classes` that occur among the targets; None if none does."""
    from sklearn.metrics import precision_recall_fscore_support

    labelled = targets != NO_TARGET
    if not (present := sorted(set(classes) & set(targets.tolist()))):
        return {"precision": None, "recall": None}
    precision, recall, *_ = precision_recall_fscore_support(
        targets[labelled], guesses[labelled], labels=present, average="macro", zero_division=0
    )
    return {"precision": float(precision), "recall": float(recall)}


def confusion(truth: Tensor, guesses: Tensor) -> tuple[list[int], Tensor]:
    """The classes to draw, and the share of each one's videos that was taken for each. Of many, the most confused."""
    shown = torch.cat([truth, guesses]).unique()
    size, wrong = int(shown[-1]) + 1, truth != guesses
    mistakes = torch.cat([truth[wrong], guesses[wrong]]).bincount(minlength=size)
    shown = shown[mistakes[shown].argsort(descending=True, stable=True)[:MAX_DRAWN_CLASSES]].sort().values
    drawn = torch.isin(truth, shown) & torch.isin(guesses, shown)
    cells = torch.searchsorted(shown, truth[drawn]) * len(shown) + torch.searchsorted(shown, guesses[drawn])
    counts = cells.bincount(minlength=len(shown) ** 2).reshape(len(shown), -1)
    return shown.tolist(), counts / truth.bincount(minlength=size)[shown, None].clamp_min(1)


def draw_confusion(
    probabilities: Tensor, targets: Tensor, names: Sequence[str], path: Path, *, label: str, mark: str
) -> None:
    """Save a PNG of the confusion matrix over the classes that occur or are predicted, with `mark` in its header."""
    from matplotlib.figure import Figure

    truth, guesses = targets[targets >= 0], probabilities.argmax(1)[targets >= 0]
    shown, matrix = confusion(truth, guesses)
    side = min(4 + 0.14 * len(shown), 30)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    title = f"The {label} of {len(truth):,} videos"
    if (count := len(torch.cat([truth, guesses]).unique())) > len(shown):
        title += f": the {len(shown)} most confused of {count:,} classes"
    axes.set_title(title)
    figure.colorbar(
        axes.imshow(matrix.numpy(), cmap="Blues", vmin=0, vmax=1), label="share of the true class", shrink=0.7
    )
    labels = [printable(names[number])[:_MAX_DRAWN_LETTERS] for number in shown]
    axes.set_xticks(range(len(shown)), labels, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(len(shown)), labels, fontsize=8, parse_math=False)
    axes.set(xlabel=f"predicted {label}", ylabel=f"true {label}")
    save_figure(figure, path, mark)
