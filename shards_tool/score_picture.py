"""The distribution of each score, between frames of the videos at its extremes."""

import os
import warnings
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from streamvid import Dataset, StreamvidError
from streamvid.cli import printable
from streamvid.scores import Frames, Row
from streamvid.shards import Location

_MARK = "streamvid scores"
_UNITS = {
    "motion": "short sides a second",
    "object_motion": "short sides a second",
    "pan": "short sides a second; left to right",
    "tilt": "short sides a second; down to up",
    "roll": "radians a second; anticlockwise to clockwise",
    "zoom": "log of scale a second; out to in",
    "shake": "short sides",
    "cuts": "in a video",
}
_EXAMPLES, _SIDE = 2, 120  # At each extreme.
_APART_SECONDS = 1.0
_LATEST_SECONDS = 60.0  # A later cut is not worth decoding up to.


def is_replaceable(path: Path) -> bool:
    """Whether nothing is there, or a picture that this drew."""
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == _MARK
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _two_frames(location: Location, start: float, stop: float, tone_map: bool) -> Any:
    """The last frame up to `start`, beside the first from `stop` on or else the video's last."""
    first = last = np.zeros((3, _SIDE, _SIDE), np.uint8)
    try:
        for seconds, last in Frames(location, _SIDE, max_side=4 * _SIDE, tone_map=tone_map):
            first = last if seconds <= start else first
            if seconds >= stop:
                break
    except StreamvidError:  # It has gone since it was scored. The table matters more than its picture.
        first = last
    return np.concatenate([first, np.full_like(first[..., :4], 255), last], 2).transpose(1, 2, 0)


def _example(axes: Any, data: Dataset, row: Row, name: str) -> None:
    assert row.scores
    cuts = row.scores.cut_seconds
    at_a_cut = name == "cuts" and cuts and cuts[0] < _LATEST_SECONDS
    start, stop = (max(cuts[0] - 0.001, 0), cuts[0]) if at_a_cut else (0, _APART_SECONDS)
    axes.imshow(_two_frames(data.location(row.number), start, stop, data.tone_map))
    title = f"{getattr(row.scores, name):.3g}   {printable(PurePosixPath(row.path).name)[-36:]}"
    axes.set_title(title, fontsize=9, parse_math=False)


def draw(data: Dataset, rows: list[Row], path: Path) -> None:
    scored = [row for row in rows if row.scores]
    figure = Figure((19, 13), layout="constrained")
    figure.suptitle(
        f"{len(scored):,} videos. Least at the left, most at the right: frames at 0 s and 1 s, or at a cut."
    )
    for (name, unit), line in zip(_UNITS.items(), figure.subplots(len(_UNITS), 2 * _EXAMPLES + 1), strict=True):
        values = np.array([getattr(row.scores, name) for row in scored])
        histogram, order = line[_EXAMPLES], values.argsort(kind="stable").tolist()
        whole_bins = name == "cuts" and values.max() < 30
        histogram.hist(values, np.arange(values.max() + 2) - 0.5 if whole_bins else 30, color="#4c78a8")
        histogram.yaxis.get_major_locator().set_params(integer=True)
        histogram.xaxis.get_major_locator().set_params(nbins=5, integer=name == "cuts", min_n_ticks=1)
        histogram.set_title(f"{name} ({unit})", fontsize=10)
        for axes in (*line[:_EXAMPLES], *line[_EXAMPLES + 1 :]):
            axes.set_axis_off()
        for rank in range(min(_EXAMPLES, len(order))):
            for axes, number in (line[rank], order[rank]), (line[-1 - rank], order[-1 - rank]):
                _example(axes, data, scored[number], name)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # A name in a script that the font lacks.
            figure.savefig(draft, format="png", dpi=90, metadata={"Software": _MARK})
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
