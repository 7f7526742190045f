"""`info`: what a set of shards holds."""

from collections import Counter
from typing import Any

import numpy as np

from streamvid.cli import printable
from streamvid.shards import Index, read_fields, read_indexes
from streamvid.storage import Patterns

_MAX_FIELD_BYTES = 1 << 25


def _spread(values: np.ndarray) -> dict[str, float]:
    measures: dict[str, Any] = {"total": np.sum, "min": np.min, "median": np.median, "max": np.max}
    return {name: round(float(measure(values)), 3) if len(values) else 0.0 for name, measure in measures.items()}


def _counts(values: np.ndarray) -> dict[str, int]:
    names, counts = np.unique(values, return_counts=True)
    return {name.decode() or "none": int(count) for name, count in zip(names, counts, strict=True)}


def _field_names(indexes: list[Index]) -> list[str]:
    """Of all samples or, where their fields are too large to read for this, of each shard's first."""
    is_small = sum(index.metadata.size for index in indexes if index.metadata) <= _MAX_FIELD_BYTES
    found = (read_fields(index, None if is_small and index.metadata else 1) for index in indexes)
    return sorted({name for samples in found for fields in samples for name in fields})


def info(shards: Patterns) -> dict[str, Any]:
    """Read from the indexes, and a little of the fields."""
    indexes = read_indexes(shards)

    def column(name: str) -> np.ndarray:
        return np.concatenate([index.column(name) for index in indexes])

    folds = [
        _counts(np.concatenate([i.splits_in(fold) for i in indexes]))
        for fold in range(1, max(1, *(len(i.splits) for i in indexes)) + 1)
    ]
    classes = {}
    for label, names in indexes[0].classes.items():
        numbers = np.concatenate([index.labels[label] for index in indexes])
        classes[label] = dict(
            zip(names, np.bincount(numbers[numbers >= 0], minlength=len(names)).tolist(), strict=True)
        )
    sizes = Counter(zip(column("width").tolist(), column("height").tolist(), strict=True))
    facts = {
        "dataset": indexes[0].dataset,
        "shards": len(indexes),
        "videos": sum(map(len, indexes)),
        "bytes": int(column("video_size").sum()),
        "splits": folds[0],
        "folds": folds,
        "classes": classes,
    }
    if not all(index.stamp for index in indexes):  # Only a decode could tell the rest.
        return facts
    return facts | {
        "fields": _field_names(indexes),
        "frames": _spread(column("frames")),
        "seconds": _spread(column("milliseconds") / 1000),
        "sizes": {f"{width}x{height}": count for (width, height), count in sizes.most_common()},
        "codecs": _counts(np.concatenate([index.codecs for index in indexes])),
    }


def _listed(counts: dict[str, int], max_items: int = 12) -> str:
    ranked = Counter({name: count for name, count in counts.items() if count}).most_common()
    shown = ", ".join(f"{name} {count:,}" for name, count in ranked[:max_items])
    return shown + (f" and {len(ranked) - max_items:,} more (see --json)" if len(ranked) > max_items else "")


def as_text(facts: dict[str, Any]) -> str:
    size = f"{facts['videos']:,} videos in {facts['shards']:,} shards, {facts['bytes'] / 1e6:,.1f} MB"
    lines = {"Dataset": f"{facts['dataset']}: {size}"}
    for fold, counts in enumerate(facts["folds"], 1):
        lines["Splits" if len(facts["folds"]) == 1 else f"Fold {fold}"] = _listed(counts)
    for label, counts in facts["classes"].items():
        lines[f"Label {label}"] = f"{sum(map(bool, counts.values()))} of {len(counts)} classes occur: {_listed(counts)}"
    if facts.get("fields"):
        lines["Fields"] = ", ".join(facts["fields"])
    if "frames" in facts:
        for name in "frames", "seconds":
            lines[name.title()] = ", ".join(f"{kind} {round(value, 1):,.10g}" for kind, value in facts[name].items())
    lines |= {name.title(): _listed(facts[name]) for name in ("sizes", "codecs") if name in facts}
    return "\n".join(printable(f"{title:<12} {value}") for title, value in lines.items())
