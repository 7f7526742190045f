"""TV-L1 beside OpenCV's DIS: its speed at each size, and its error where the truth is known."""

import functools
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from benchmarks.inputs import Inputs
from benchmarks.measure import Row, race
from streamvid import ops
from tests.support import oracles

_PEER = "OpenCV DIS, medium"
_METHODS = "tvl1", "opencv-dis"


def _dis(solver: Any, first: list[Any], second: list[Any]) -> None:
    for a, b in zip(first, second, strict=True):
        solver.calc(a, b, None)


def flow_sizes(inputs: Inputs) -> Iterator[Row]:
    sizes = (112, 112), (224, 224), (256, 340), (384, 512), (479, 641), (720, 1280), (1080, 1920)
    for count, size in [(1, sizes[0]), (16, sizes[0]), *((1, size) for size in sizes[1:])]:
        first, second = (frames.contiguous() for frames in inputs.action_frames(count, 2, size).unbind(1))
        solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        theirs = functools.partial(_dis, solver, oracles.grey(first), oracles.grey(second))
        rates = race({"ours": (count, functools.partial(ops.tvl1, first, second)), _PEER: (count, theirs)})
        yield Row(f"TV-L1, batch of {count} at {size[1]}x{size[0]}", rates["ours"], _PEER, rates[_PEER], 2)


def _shifted(picture: Any, size: tuple[int, int], right: int, down: int, gain: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Two cuts from the picture's middle, and the flow between them."""
    image, (height, width) = torch.from_numpy(picture).permute(2, 0, 1)[None], size
    top, left = (image.shape[2] - height + down) // 2, (image.shape[3] - width + right) // 2
    first, second = (image[..., top - y :, left - x :][..., :height, :width] for x, y in [(0, 0), (right, down)])
    return (
        first,
        (second * torch.as_tensor(gain).float()).round().clamp(0, 255).byte(),
        torch.tensor([right, down]).view(2, 1, 1),
    )


def _errors(scenes: list[tuple[Tensor, Tensor, Tensor]], method: str) -> list[float]:
    return [oracles.endpoint_error(ops.optical_flow(a, b, method)[0], truth) for a, b, truth in scenes]


def flow_errors(inputs: Inputs) -> Iterator[Row]:
    for name, read in ("middlebury", oracles.middlebury), ("sintel", oracles.sintel):
        if folder := inputs.real(name):
            ours, dis = (", ".join(f"{e:.3g}" for e in _errors(read(folder), method)) for method in _METHODS)
            yield Row(f"{name.title()}, each pair", note=f"{ours}; DIS {dis}")
    cases = {
        "10% brighter, at 256x200": ((200, 256), 3, -2, 1.1),
        "10% darker, at 256x200": ((200, 256), 3, -2, 0.9),
        "10% brighter, at 112x112": ((112, 112), 3, -2, 1.1),
        "A shade of 0 to 15% across, at 256x200": ((200, 256), 3, -2, torch.linspace(1, 0.85, 256)),
        "A shade of 0 to 15% across, at 112x112": ((112, 112), 3, -2, torch.linspace(1, 0.85, 112)),
        "A shift of 45 px, at 200x200": ((200, 200), 45, 0, 1),
        "A shift of 96 px, at 333x240": ((240, 333), -96, 10, 1),
        "A cut to black, at 256x200": ((200, 256), 0, 0, 0),
    }
    for name, case in cases.items():
        scenes = [_shifted(picture, *case) for picture in inputs.pictures]
        ours, dis = (
            f"median {np.median(errors):.2f}, mean {np.mean(errors):.2f}, worst {max(errors):.2f}"
            for errors in (_errors(scenes, method) for method in _METHODS)
        )
        yield Row(f"{name}; {len(scenes)} scenes", note=f"{ours}; DIS {dis}")
