"""`preview`: pictures of what a model will see."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw
from torch import Tensor

import streamvid as sv
from shards_tool.preview_chunks import chunk_rows, in_one_palette
from streamvid import transforms as T

_CAPTION = 14  # Pixels above each row.
_BURSTS = 16


@dataclass
class _Panel:
    """One video: captioned rows of uint8 frames (T, 3, H, W), and perhaps a plot to their right."""

    title: str
    rows: list[tuple[str, Tensor]]
    plot: Tensor | None = None

    def draw(self, time: int | None) -> Image.Image:
        """With time running across or, at one `time`, with the rows side by side."""
        if time is None:
            lines = [[("" if t else caption, frame) for t, frame in enumerate(frames)] for caption, frames in self.rows]
        else:
            cells = [(caption.split(";")[0].split(",")[0], frames[time]) for caption, frames in self.rows]
            lines = [cells] if self.plot is None else [cells[::2], cells[1::2]]
        height, width = self.rows[0][1].shape[2:]
        right, bottom = len(lines[0]) * (width + 2), _CAPTION + len(lines) * (height + _CAPTION)
        plot_height, plot_width = (0, 0) if self.plot is None else self.plot.shape[1:]
        page = Image.new("RGB", (right + plot_width, max(bottom, plot_height + _CAPTION)), "white")
        pen = ImageDraw.Draw(page)
        pen.text((1, 0), self.title, "navy")
        for y, line in enumerate(lines):
            for x, (caption, frame) in enumerate(line):
                left, top = x * (width + 2), _CAPTION + y * (height + _CAPTION)
                page.paste(_image(frame), (left, top + _CAPTION))
                pen.text((left + 1, top), caption, "black")
        if self.plot is not None:
            page.paste(_image(self.plot), (right, _CAPTION))
        return page


def _image(frame: Tensor) -> Image.Image:
    return Image.fromarray(frame.permute(1, 2, 0).numpy())


def _page(panels: list[_Panel], time: int | None) -> Image.Image:
    parts = [panel.draw(time) for panel in panels]
    page, top = Image.new("RGB", (parts[0].width, sum(part.height for part in parts)), "white"), 0
    for part in parts:
        page.paste(part, (0, top))
        top += part.height
    return page


def _panel(data: sv.Dataset, batch: sv.Batch, row: int) -> _Panel:
    names = data.describe(int(batch.indices[row]))["classes"].values()
    title = ascii(" ".join([batch.sources[row], *names]))[1:-1]  # The built-in font has few letters.
    if "chunks" in batch:
        return _Panel(title, *chunk_rows(batch, row))
    flow, _ = sv.ops.flow_colours(batch["flow"][row])
    return _Panel(title, [("RGB", batch["rgb"][row]), ("flow", flow), ("dynamic image", batch["rank"][row])])


def preview(
    data: sv.Dataset, path: Path, *, show: str | None, videos: int | None, frames: int, size: int, seed: int
) -> None:
    """Save a contact sheet or, for a .gif, an animation. `show` is "motion", "chunks", or None to suit the labels."""
    chunks = show == "chunks" if show else "verb" in data.label_classes
    outputs: dict[str, T.Output] = {"chunks": T.EgoChunks()} if chunks else {"flow": T.Flow(), "rank": T.RankPool()}
    loader = sv.Loader(
        data,
        sv.Bursts(_BURSTS, 6) if chunks else sv.Segments(frames),
        size=size,
        transforms=[T.CenterCrop(size)],
        outputs={"rgb": T.RGB(), **outputs},
        batch_size=videos or (1 if chunks else 3),
        device="cpu",
        shuffle=True,
        seed=seed,
        workers=0,
    )
    batch = next(iter(loader))
    panels = [_panel(data, batch, row) for row in range(len(batch))]
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".gif":
        pages = [_page(panels, time) for time in range(6 if chunks else frames)]
        first, *rest = in_one_palette(pages) if chunks else pages
        first.save(path, save_all=True, append_images=rest, duration=160, loop=0)
    else:
        _page(panels, None).save(path)
