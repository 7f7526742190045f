"""A batch as one picture, to look at."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from streamvid.errors import require_positive
from streamvid.ops import flow_colours

if TYPE_CHECKING:
    from streamvid.loading.batch import Batch

_LINE, _GAP = 14, 2  # Pixels.
_MIN_HEIGHT, _MAX_HEIGHT = 96, 180
_MAX_CLIPS = 6  # Views or chunks of one output.
_MAX_TITLE = 200

Strip = tuple[str, list[Image.Image]]


def _tile(frame: Tensor) -> Image.Image:
    image = Image.fromarray(frame.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())
    height = min(max(image.height, _MIN_HEIGHT), _MAX_HEIGHT)
    return image.resize((min(max(round(image.width * height / image.height), 1), 4 * height), height))


def _key(side: int) -> Image.Image:
    """Each point has the colour of a motion from the centre to that point."""
    axis = torch.linspace(-1, 1, side)
    flow = torch.stack(torch.meshgrid(axis, axis, indexing="xy"))
    key = _tile(flow_colours((flow * (flow.norm(dim=0) <= 1))[None])[0][0])
    pen = ImageDraw.Draw(key)
    pen.text((side - 2, side // 2), "right", "black", anchor="rm")
    pen.text((side // 2, side - 2), "down", "black", anchor="md")
    return key


def _strips(name: str, clip: Tensor) -> Iterator[Strip]:
    """For (T, C, H, W): a picture, flow, or a picture joined to flow."""
    channels = clip.shape[1]
    if channels % 2:
        pixels = clip[:, :3]
        if pixels.dtype != torch.uint8:
            pixels = pixels.float().nan_to_num()
            pixels = ((pixels - pixels.min()) * 255 / (pixels.max() - pixels.min()).clamp_min(1e-9)).round().byte()
        yield name if clip.dtype == torch.uint8 else f"{name}, stretched to its range", list(map(_tile, pixels))
    if channels not in (1, 3):
        flow, is_bytes = clip[:, 3 * (channels % 2) :][:, :2].float().nan_to_num(), clip.dtype == torch.uint8
        colours, limit = flow_colours((flow - 127.5).trunc() if is_bytes else flow)
        tiles = list(map(_tile, colours))
        yield f"{name}: full colour is {limit:.3g} {'levels' if is_bytes else 'px'}", [*tiles, _key(tiles[0].height)]


def _wave(samples: Tensor, width: int) -> Image.Image:
    image = Image.new("RGB", (width, _MIN_HEIGHT // 2), "whitesmoke")
    pen, middle = ImageDraw.Draw(image), image.height / 2
    for x, part in enumerate(samples.float().clamp(-1, 1).tensor_split(width)):
        if len(part):
            pen.line([(x, middle * (1 - float(part.max()))), (x, middle * (1 - float(part.min())))], "steelblue")
    return image


def _of_sample(batch: "Batch", row: int, frames: int) -> Iterator[Strip]:
    notes = [f"{name}: {int(labels[row])}" for name, labels in batch.labels.items()]
    yield ascii("   ".join([batch.sources[row], *notes]))[1:-1][:_MAX_TITLE], []  # The built-in font has few letters.
    for name in filter(batch.outputs.__contains__, batch.keys()):
        values = batch.outputs[name][row].detach().cpu()
        if f"{name}.length" in batch.outputs:
            yield name, [_wave(values.reshape(-1, values.shape[-1])[0], 6 * _MIN_HEIGHT)]
        elif values.ndim >= 4:
            clips = values.reshape(-1, *values.shape[-4:])
            real = int((batch.frame_indices[row] >= 0).sum(-1).max())
            for number, clip in enumerate(clips[:_MAX_CLIPS]):
                clip = clip[:real] if len(clip) == batch.frame_indices.shape[-1] else clip
                shown = clip[np.linspace(0, len(clip) - 1, min(frames, len(clip))).round().astype(int)]
                yield from _strips(f"{name} {number + 1} of {len(clips)}" if len(clips) > 1 else name, shown)


def draw(batch: "Batch", samples: int, frames: int) -> Image.Image:
    require_positive(samples=samples, frames=frames)
    strips = [strip for row in range(min(samples, len(batch))) for strip in _of_sample(batch, row, frames)]
    heights = [_LINE + (tiles[0].height + _GAP if tiles else _GAP) for _, tiles in strips]
    width = max(max(sum(tile.width + _GAP for tile in tiles), 6 * len(text)) for text, tiles in strips)
    page, top = Image.new("RGB", (width, sum(heights)), "white"), 0
    pen = ImageDraw.Draw(page)
    for (text, tiles), height in zip(strips, heights, strict=True):
        pen.text((1, top + _GAP), text, "black" if tiles else "navy")
        left = 0
        for tile in tiles:
            page.paste(tile, (left, top + _LINE))
            left += tile.width + _GAP
        top += height
    return page
