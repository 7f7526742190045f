"""Results as a table, a saved file and a chart."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.measure import Rate, Row

HEADER = "| Work | Ours, per second | Peer | Its rate | Ratio | Checks and notes |\n|" + " --- |" * 6
_FACTS_HEADER = "| Work | Result |\n| --- | --- |"


def _rate(rate: Rate | None) -> str:
    if rate is None:
        return ""
    return f"{rate.per_second:,.{0 if rate.per_second >= 100 else 1}f} ±{rate.spread:.0%}"


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def line(row: Row) -> str:
    ratio = "" if row.ratio is None else f"**{_times(row.ratio)}**"
    return "| " + " | ".join([row.work, _rate(row.ours), row.peer, _rate(row.theirs), ratio, row.note]) + " |"


def tables(rows: list[Row]) -> str:
    races = [line(row) for row in rows if row.ours]
    facts = [f"| {row.work} | {row.note} |" for row in rows if not row.ours]
    filled = [[header, *lines] for header, lines in [(HEADER, races), (_FACTS_HEADER, facts)] if lines]
    return "\n\n".join(map("\n".join, filled))


def with_tables(page: str, results: dict[str, list[Row]]) -> str:
    """A page with the results of the named suites between each `<!-- suites: NAME... -->` and `<!-- end -->`.

    A place stays as it is if `results` has none of its suites.
    """

    def filled(match: re.Match[str]) -> str:
        rows = [row for suite in match[1].split() for row in results.get(suite, [])]
        if not rows:
            return match[0]
        return f"<!-- suites: {match[1]} -->\n\n{tables(rows)}\n\n<!-- end -->"

    return re.sub(r"<!-- suites: (.*?) -->.*?<!-- end -->", filled, page, flags=re.DOTALL)


def save(results: dict[str, list[Row]], path: Path) -> None:
    """Put these suites' rows into a JSON file, beside those of other suites."""
    stored = json.loads(path.read_text()) if path.exists() else {}
    stored |= {suite: [dataclasses.asdict(row) for row in rows] for suite, rows in results.items()}
    path.write_text(json.dumps(stored, indent=1) + "\n")


def load(path: Path) -> dict[str, list[Row]]:
    def row(fields: dict[str, Any]) -> Row:
        rates: dict[str, Any] = {side: fields[side] and Rate(*fields[side]) for side in ("ours", "theirs")}
        return Row(**fields | rates)

    return {suite: list(map(row, rows)) for suite, rows in json.loads(path.read_text()).items()}


def draw(rows: list[Row], path: Path) -> None:
    rows = [row for row in reversed(rows) if row.ratio and row.target]
    figure = Figure((10, 1 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    names, ratios = (
        [f"{row.work}\nagainst {row.peer}".replace("`", "") for row in rows],
        [row.ratio or 0 for row in rows],
    )
    axes.bar_label(
        axes.barh(names, ratios, color="#4c78a8"),
        [_times(ratio) for ratio in ratios],
        label_type="center",
        color="white",
        fontsize=9,
    )
    axes.set(xscale="log", xlim=(0.5, 2 * max(ratios)), xlabel="times as fast, side by side")
    axes.tick_params("y", labelsize=8)
    figure.savefig(path, dpi=100)
