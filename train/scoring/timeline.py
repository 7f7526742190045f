"""A long video's classes over time, from those of its windows."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import streamvid as sv
from streamvid.cli import printable
from train.scoring.figures import save_figure

MAX_DRAWN_VIDEOS = 16
_COLOURS = 10  # So many classes are drawn: those that last longest.
_STILLS, _STILL_SIZE = 10, (84, 112)
_MAX_LETTERS = 40


class Segment(NamedTuple):
    start: float
    end: float
    name: str
    probability: float  # The mean over its windows.


def clock(seconds: float) -> str:
    """Such as 1:02:03.4, or 02:03.4."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{f'{minutes // 60}:' if minutes >= 60 else ''}{minutes % 60:02d}:{tenths / 10:04.1f}"


@dataclass
class Timeline:
    video: str
    starts: NDArray[np.float64]  # Of each window, in seconds.
    ends: NDArray[np.float64]
    probabilities: NDArray[np.float32]  # (windows, classes)
    names: Sequence[str]
    window: float  # The seconds that were asked for. One that ends on a held frame lasts longer.

    @property
    def edges(self) -> NDArray[np.float64]:
        """Around the time that each window speaks for: the moments that it covers, and whose nearest centre is its."""
        centres = self.starts + np.minimum(self.ends - self.starts, self.window) / 2
        shared = np.sort([self.starts[1:], self.ends[:-1]], axis=0)  # What neighbours both cover, or their gap.
        return np.r_[self.starts[0], ((centres[:-1] + centres[1:]) / 2).clip(*shared), self.ends[-1]]

    def segments(self) -> list[Segment]:
        """Runs of windows with one likeliest class."""
        best, edges = self.probabilities.argmax(1), self.edges
        changes = [0, *(np.flatnonzero(np.diff(best)) + 1), len(best)]
        return [
            Segment(
                float(edges[a]), float(edges[b]), self.names[best[a]], float(self.probabilities[a:b, best[a]].mean())
            )
            for a, b in itertools.pairwise(changes)
        ]


def _draw_one(line: Timeline, colours: dict[str, str], stills: Any, band: Any, curves: Any) -> None:
    from matplotlib.ticker import FuncFormatter

    video, segments, span = sv.Video(line.video), line.segments(), (line.starts[0], line.ends[-1])
    times = video.timestamps[0] + (np.arange(_STILLS) + 0.5) / _STILLS * video.seconds
    frames = video.read(video.timestamps.searchsorted(times, "right") - 1, size=_STILL_SIZE)
    stills.imshow(np.hstack(list(frames.permute(0, 2, 3, 1).numpy())), extent=(*span, 0, 1), aspect="auto")
    stills.set_title(printable(line.video)[-120:], loc="left", fontsize=10, parse_math=False)
    band.broken_barh(
        [(one.start, one.end - one.start) for one in segments],
        (0, 1),
        color=[colours.get(one.name, "lightgrey") for one in segments],
    )
    for axes in stills, band:
        axes.set(xlim=span, ylim=(0, 1))
        axes.axis("off")
    shown = [name for name in dict.fromkeys(one.name for one in segments) if name in colours]
    times, heights = line.edges.repeat(2)[1:-1], line.probabilities.repeat(2, 0)
    drawn = [curves.plot(times, heights[:, line.names.index(name)], color=colours[name])[0] for name in shown]
    labels = [f" {printable(name)[:_MAX_LETTERS]}" for name in shown]
    for text in curves.legend(drawn, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8).get_texts():
        text.set_parse_math(False)
    curves.set(xlim=span, ylim=(0, 1.03), ylabel="probability", xlabel="time")
    curves.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: clock(seconds).removesuffix(".0")))


def draw(lines: Sequence[Timeline], path: Path, *, mark: str) -> None:
    """Save a PNG with each video's stills, segments and probabilities, and `mark` in its header."""
    from matplotlib.figure import Figure

    seconds: Counter[str] = Counter()
    for one in itertools.chain.from_iterable(line.segments() for line in lines):
        seconds[one.name] += one.end - one.start  # type: ignore[assignment]
    colours = {name: f"C{number}" for number, (name, _) in enumerate(seconds.most_common(_COLOURS))}
    figure = Figure((12, 3.8 * len(lines)), layout="constrained")
    grid = figure.subplots(3 * len(lines), height_ratios=[4, 1, 10] * len(lines))
    for line, axes in zip(lines, grid.reshape(-1, 3), strict=True):
        _draw_one(line, colours, *axes)
    save_figure(figure, path, mark)
