"""Sliding windows and test views beside peers that take care to decode once, and the operations on a large table."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np
import psutil
import torch
from torch import Tensor
from torch.nn import functional as F

import streamvid as sv
from benchmarks import decoders
from benchmarks.inputs import Inputs, frames_of
from benchmarks.loading import make_loader
from benchmarks.measure import Row, race, seconds
from streamvid import transforms as T
from train import synthetic

_LENGTH, _HOP, _SIZE, _BATCH, _CHUNK = 16, 4, (224, 224), 8, 32
_MINUTE, _MINUTES = 1800, 10


def _sources(inputs: Inputs) -> Path:
    return inputs.real("captioned") or inputs.head_camera_folder


def _long_video(inputs: Inputs) -> Path:
    """A minute of joined clips at 640x360, with x264's keyframe interval of 250, stored ten times over."""
    paths = itertools.cycle(sorted(_sources(inputs).glob("*.mp4")))
    clips = (frames_of(path, sv.EveryFrame(), (360, 640)).permute(0, 2, 3, 1).contiguous().numpy() for path in paths)
    minute, long = inputs.scratch / "minute.mp4", inputs.scratch / "long/long.mp4"
    synthetic.encode(minute, itertools.islice(itertools.chain.from_iterable(clips), _MINUTE), crf="23")
    long.parent.mkdir()
    with av.open(str(long), "w") as out:
        for turn in range(_MINUTES):
            with av.open(str(minute)) as source:
                video = source.streams.video[0]
                stream = out.streams.video[0] if turn else out.add_stream_from_template(video)
                for packet in source.demux(video):
                    if packet.pts is not None and packet.dts is not None:
                        shift = round(turn * 60 / float(packet.time_base or 1))
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        out.mux(packet)
    return long


def _torchcodec_chunks(path: Path) -> Iterator[Tensor]:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)
    for start in range(0, len(decoder), _CHUNK):
        yield F.interpolate(decoder[start : start + _CHUNK], _SIZE, mode="bilinear", antialias=True)


def _scaling_torchcodec_chunks(path: Path) -> Iterator[Tensor]:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1, transforms=[Resize(_SIZE)])
    return (decoder[start : start + _CHUNK] for start in range(0, len(decoder), _CHUNK))


def _decord_chunks(path: Path) -> Iterator[Tensor]:
    from decord import VideoReader

    reader = VideoReader(str(path), width=_SIZE[1], height=_SIZE[0], num_threads=1)
    for start in range(0, len(reader), _CHUNK):
        frames = np.stack([reader.next().asnumpy() for _ in range(min(_CHUNK, len(reader) - start))])
        yield torch.from_numpy(frames).permute(0, 3, 1, 2)


def _slide(chunks: Iterator[Tensor]) -> Iterator[Tensor]:
    """Batches of windows, from frames that are each decoded and scaled once."""
    held = next(chunks)
    for chunk in itertools.chain(chunks, [held[:0]]):
        held = torch.cat([held, chunk])
        if starts := range(0, len(held) - _LENGTH + 1, _HOP):
            yield torch.stack([held[start : start + _LENGTH] for start in starts])
            held = held[starts[-1] + _HOP :]


def _drain(make: Callable[[], Iterator[object]]) -> None:
    collections.deque(make(), 0)


def _bare_decode(path: Path) -> Iterator[object]:
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        yield from container.decode(video=0)


def windows(inputs: Inputs) -> Iterator[Row]:
    """Windows per second."""
    path = _long_video(inputs)
    data = sv.Dataset(inputs.shards(path.parent)).windows(_LENGTH, hop=_HOP)
    loader = make_loader(data, sv.Clip(_LENGTH), size=_SIZE, batch_size=_BATCH, shuffle=False)
    kinds = {
        "torchcodec": _torchcodec_chunks,
        "torchcodec, scaling": _scaling_torchcodec_chunks,
        "decord": _decord_chunks,
    }
    peers = {name: chunks for name, chunks in kinds.items() if name.partition(",")[0] in decoders.available()}
    memory: list[int] = []

    def ours() -> Iterator[object]:
        memory.clear()
        for step, batch in enumerate(loader):
            memory.extend([psutil.Process().memory_info().rss] * (step % 20 == 0))
            yield batch

    def theirs(name: str) -> Iterator[Tensor]:
        return _slide(peers[name](path))

    works = {name: functools.partial(theirs, name) for name in peers} | {"ours": ours}
    works["bare"] = functools.partial(_bare_decode, path)
    rates = race({name: (len(data), functools.partial(_drain, work)) for name, work in works.items()}, 1)
    best = max(peers, key=lambda name: rates[name].per_second)
    error = (next(iter(loader))["rgb"][:4].float() - next(theirs(best))[:4]).abs().mean()
    half = len(memory) // 2
    note = (
        f"The decoder alone: {rates['bare'].per_second:.0f}/s. Pixels differ by {error:.2f} levels. "
        f"Peak memory: {max(memory[:half]) / 1e6:.0f} MB in one half, {max(memory[half:]) / 1e6:.0f} in the next"
    )
    yield Row("Windows of 16 frames, hop 4, over 10 minutes of H.264", rates["ours"], best, rates[best], 2, note)


def views(inputs: Inputs) -> Iterator[Row]:
    """Videos per second, as five clips of 16 frames with three crops of 224 each."""
    folder, (name, decode) = _sources(inputs), decoders.fastest()
    data, sampler = sv.Dataset(inputs.shards(folder)), sv.Clip(16, stride=4, views=5)
    loader = make_loader(data, sampler, size=224, batch_size=1, shuffle=False, transforms=[T.ThreeCrop(224)])
    shapes = zip(data.column("height").tolist(), data.column("width").tolist(), strict=True)
    sizes = [T.View.whole(shape, 224, shape[1] / shape[0]).size for shape in shapes]
    clips = [(folder / batch.sources[0], batch.frame_indices[0, ::3].numpy()) for batch in loader]

    def peer() -> Iterator[Tensor]:
        for (path, numbers), (height, width) in zip(clips, sizes, strict=True):
            distinct, uses = np.unique(numbers, return_inverse=True)
            frames = decode(path, distinct.tolist(), (height, width))
            corners = [((height - 224) * n // 2, (width - 224) * n // 2) for n in range(3)]
            crops = [frames[..., top : top + 224, left : left + 224] for top, left in corners]
            out = frames.new_empty((15, 16, 3, 224, 224))
            for place, (own, crop) in zip(
                out, itertools.product(torch.from_numpy(uses.reshape(5, 16)), crops), strict=True
            ):
                torch.index_select(crop, 0, own, out=place)
            yield out

    works = {name: peer, "ours": loader.__iter__}
    rates = race({who: (len(data), functools.partial(_drain, work)) for who, work in works.items()}, 3)
    error = np.mean(
        [(batch["rgb"][0].float() - other).abs().mean() for batch, other in zip(loader, peer(), strict=True)]
    )
    yield Row("5 x 3 test views", rates["ours"], name, rates[name], 2, f"Pixels differ by {error:.2f} levels")


def table_operations(folder: Path) -> str:
    data = sv.Dataset(folder)
    works: dict[str, Callable[[], object]] = {
        "select": lambda: data.select(data.column("class") % 2 == 0),
        "weighted": lambda: data.weighted("balanced"),
        "mix": lambda: sv.mix([data, data], shares=[3, 1]),
    }
    return ", ".join(f"`{name}` {seconds(work):.2f} s" for name, work in works.items())
