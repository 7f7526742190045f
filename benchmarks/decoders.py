"""The peers' ways of getting chosen frames of a file as uint8 (T, 3, h, w), each on one thread."""

import functools
import importlib
import io
import sys
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from torch import Tensor
from torch.nn import functional as F

Size = tuple[int, int]
Decode = Callable[[Path | bytes, list[int], Size], Tensor]


def _opened(video: Path | bytes) -> str | io.BytesIO:
    return io.BytesIO(video) if isinstance(video, bytes) else str(video)


def _pyav(video: Path | bytes, numbers: list[int], size: Size) -> Tensor:
    found, wanted, reformatter = {}, set(numbers), VideoReformatter()
    with av.open(_opened(video), "r") as container:
        container.streams.video[0].thread_count = 1
        for number, frame in zip(range(max(numbers) + 1), container.decode(video=0), strict=False):
            if number in wanted:
                found[number] = reformatter.reformat(frame, size[1], size[0], "rgb24", threads=1).to_ndarray()
    return torch.from_numpy(np.stack([found[number] for number in numbers])).permute(0, 3, 1, 2)


def _torchcodec(video: Path | bytes, numbers: list[int], size: Size) -> Tensor:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(video, seek_mode="approximate", num_ffmpeg_threads=1)
    frames = decoder.get_frames_at(numbers).data
    return frames if frames.shape[2:] == size else F.interpolate(frames, size, mode="bilinear", antialias=True)


def _decord(video: Path | bytes, numbers: list[int], size: Size) -> Tensor:
    from decord import VideoReader

    frames = VideoReader(_opened(video), width=size[1], height=size[0], num_threads=1).get_batch(numbers)
    return torch.from_numpy(frames.asnumpy()).permute(0, 3, 1, 2)


@functools.cache
def available() -> dict[str, Decode]:
    """The peers that work here, the usual fastest last."""
    peers: dict[str, Decode] = {"PyAV": _pyav}
    for name, module, decode in ("decord", "decord", _decord), ("torchcodec", "torchcodec.decoders", _torchcodec):
        try:
            importlib.import_module(module)
            peers[name] = decode
        except (ImportError, RuntimeError, OSError):
            print(f"{name} is left out: it needs the bench extra, and torchcodec a system FFmpeg.", file=sys.stderr)
    return peers


def fastest() -> tuple[str, Decode]:
    return list(available().items())[-1]
