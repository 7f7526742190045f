"""`preview`: pictures of what a model will see."""

from pathlib import Path

from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.utils import flow_to_image

import streamvid as sv
from streamvid import transforms as T

_CAPTION = 14  # Pixels above each row.
Row = tuple[str, Tensor]  # A caption, and uint8 frames (T, 3, H, W).


def _flow_picture(flow: Tensor) -> Tensor:
    """Hue is direction. Speed is scaled per clip, so that a few wild vectors cannot wash the rest out."""
    speed = flow.norm(dim=1, keepdim=True)
    limit = speed.flatten().kthvalue(max(int(0.99 * speed.numel()), 1)).values.clamp_min(0.05)
    return flow_to_image(flow * (limit / speed.clamp_min(limit)))


def motion_rows(batch: sv.Batch) -> list[list[Row]]:
    return [
        [("RGB", rgb), ("flow", _flow_picture(flow)), ("dynamic image", rank)]
        for rgb, flow, rank in zip(batch["rgb"], batch["flow"], batch["rank"], strict=True)
    ]


def _page(cells: list[list[tuple[str, Tensor]]]) -> Image.Image:
    """Lay out rows of captioned (3, H, W) pictures."""
    height, width = (max(picture.shape[axis] for row in cells for _, picture in row) for axis in (1, 2))
    page = Image.new("RGB", (max(map(len, cells)) * (width + 2), len(cells) * (height + _CAPTION)), "white")
    pen = ImageDraw.Draw(page)
    for y, row in enumerate(cells):
        for x, (caption, picture) in enumerate(row):
            left, top = x * (width + 2), y * (height + _CAPTION)
            page.paste(Image.fromarray(picture.permute(1, 2, 0).numpy()), (left, top + _CAPTION))
            if caption:
                pen.rectangle((left, top, page.width, top + _CAPTION - 1), "white")
                pen.text((left + 1, top), caption, "black")
    return page


def save(videos: list[tuple[str, list[Row]]], path: Path) -> None:
    """A contact sheet with time running across or, for a .gif, an animation."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() != ".gif":
        rows = [(f"{title}: {caption}", frames) for title, kinds in videos for caption, frames in kinds]
        _page([[("" if t else caption, frame) for t, frame in enumerate(frames)] for caption, frames in rows]).save(
            path
        )
        return
    times = range(max(len(frames) for _, kinds in videos for _, frames in kinds))
    pages = [
        _page([[(caption, frames[t % len(frames)]) for caption, frames in kinds] for _, kinds in videos]) for t in times
    ]
    pages[0].save(path, save_all=True, append_images=pages[1:], duration=160, loop=0)


def preview(data: sv.Dataset, path: Path, *, videos: int, frames: int, size: int, seed: int) -> None:
    outputs = {"rgb": T.RGB(), "flow": T.Flow(), "rank": T.RankPool()}
    loader = sv.Loader(
        data, sv.Segments(frames), size=size, transforms=[T.CenterCrop(size)], outputs=outputs,
        batch_size=videos, device="cpu", shuffle=True, seed=seed, workers=0,
    )  # fmt: skip
    batch = next(iter(loader))
    titles = [title(data, batch, row) for row in range(len(batch))]
    save(list(zip(titles, motion_rows(batch), strict=True)), path)


def title(data: sv.Dataset, batch: sv.Batch, row: int) -> str:
    names = [
        data.label_classes[label][number]
        for label, numbers in batch.labels.items()
        if (number := int(numbers[row])) >= 0
    ]
    return ascii(batch.sources[row])[1:-1] + (f" ({' '.join(names)})" if names else "")
