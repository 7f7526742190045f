"""The ego-motion paper's figures: the camera's path coloured by chunk, and original beside stabilised frames."""

from typing import Any

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor

import streamvid as sv


def _path_picture(path: Tensor, times: Tensor, chunk_of: Tensor, side: int) -> Tensor:
    figure = Figure((3.2, 3.2), dpi=side / 3.2)
    axes: Any = figure.add_axes((0.03, 0.08, 0.77, 0.9), projection="3d")
    axes.plot(*path.T, times, color="grey", linewidth=1)
    axes.scatter(*path.T, times, c=chunk_of, cmap="tab10", vmin=0, vmax=9, s=40, depthshade=False)
    axes.set(xlabel="x (px)", ylabel="y (px)", zlabel="frame")
    axes.tick_params(labelsize=7, pad=0)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return torch.from_numpy(np.array(canvas.buffer_rgba())[..., :3]).permute(2, 0, 1)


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
