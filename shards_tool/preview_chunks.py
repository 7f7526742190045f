"""The ego-motion paper's figures: the camera's path coloured by chunk, and original beside stabilised frames."""

from typing import Any

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

import streamvid as sv

_CHUNK_COLOURS = ((31, 119, 180), (255, 127, 14), (44, 160, 44), (214, 39, 40))


def _path_picture(path: Tensor, times: Tensor, chunk_of: Tensor, side: int) -> Tensor:
    figure = Figure((3.2, 3.2), dpi=side / 3.2)
    axes: Any = figure.add_axes((0.03, 0.08, 0.77, 0.86), projection="3d")
    axes.plot(*path.T, times, color="grey", linewidth=1)
    for chunk in chunk_of.unique().tolist():
        own = chunk_of == chunk
        axes.scatter(
            *path[own].T,
            times[own],
            color=np.divide(_CHUNK_COLOURS[chunk], 255),
            s=40,
            depthshade=False,
            label=f"chunk {chunk + 1}",
        )
    figure.legend(loc="upper center", ncols=4, fontsize=7, frameon=False, handletextpad=0, columnspacing=0.6)
    axes.set(xlabel="x (px)", ylabel="y (px)", zlabel="frame")
    axes.tick_params(labelsize=7, pad=0)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return torch.from_numpy(np.array(canvas.buffer_rgba())[..., :3]).permute(2, 0, 1)


def in_one_palette(pages: list[Image.Image]) -> list[Image.Image]:
    """For a GIF. With a palette for each page, the path would take whichever colours that page's frames left it."""
    kept = [level for colour in (*_CHUNK_COLOURS, (255, 255, 255), (0, 0, 0)) for level in colour]
    palette = Image.fromarray(np.vstack([np.asarray(page) for page in pages])).quantize(256 - len(kept) // 3)
    palette.putpalette(kept + (palette.getpalette() or []))
    return [page.quantize(palette=palette, dither=Image.Dither.NONE) for page in pages]


def chunk_rows(batch: sv.Batch, row: int) -> tuple[list[tuple[str, Tensor]], Tensor]:
    """Captioned frames for each chunk, and a picture of the path. What a warp brings in from outside is dimmed."""
    numbers, rows = batch.frame_indices[row], []
    for chunk, shown in enumerate(batch["chunks.frame_indices"][row]):
        original = batch["rgb"][row, (numbers == shown[:, None]).byte().argmax(1)]
        steady = batch["chunks"][row, chunk]
        steady = steady.where(batch["chunks.mask"][row, chunk], steady // 3)
        fitted = f"{int(batch['chunks.ok'][row, chunk].sum())}/{len(shown)} fitted"
        for name, frames in ("original", original), (f"stabilised, {fitted}", steady):
            # The mean of steady frames is sharp, which a sheet of stills could not show otherwise.
            rows.append(
                (f"chunk {chunk + 1} {name}; last, the mean", torch.cat([frames, frames.float().mean(0, True).byte()]))
            )
    path = batch["chunks.path"][row]
    times = numbers.view(len(path), -1).median(1).values
    chunk_of = (times[:, None] >= batch["chunks.starts"][row]).sum(1) - 1
    return rows, _path_picture(path, times, chunk_of, 320)
