"""Loading from elsewhere than our own shards on a local disk."""

import tarfile
import time
from collections import deque
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch

import streamvid as sv
from benchmarks import decoders
from benchmarks.inputs import Inputs
from benchmarks.loading import SAMPLERS, SIZE, against_decoders, epoch, make_loader
from benchmarks.measure import Row, race
from tests.support.hub import REPO, serving_a_hub
from tests.support.server import serving
from train import synthetic


def _serve(folder: Path, connection: Any) -> None:
    with serving(folder, delay_seconds=0.05) as server:
        connection.send(server.url)
        connection.recv()


def remote(inputs: Inputs) -> Iterator[Row]:
    # An epoch of some length, since each starts with two round trips.
    shards = inputs.shards(inputs.repeated(inputs.action_folder, 4), "--shards", 10)
    here, there = get_context("spawn").Pipe()
    server = get_context("spawn").Process(target=_serve, args=(shards, there), daemon=True)
    server.start()
    datasets = {"remote": sv.Dataset(f"{here.recv()}/<000..009>.tar"), "local": sv.Dataset(shards)}
    for name, sampler in SAMPLERS.items():
        loaders = {where: make_loader(data, sampler, workers=1) for where, data in datasets.items()}
        rates = race({where: epoch(loader) for where, loader in loaders.items()}, 3)
        yield Row(
            f"Clips over HTTP with 50 ms a request, {name}",
            rates["remote"],
            "ours from local disk",
            rates["local"],
            0.9,
        )
        for loader in loaders.values():
            loader.close()
    here.send(None)


def hub(inputs: Inputs) -> Iterator[Row]:
    """One epoch from a mock Hub that refuses requests past its quotas. It never redirects, so all of them count."""
    clip = synthetic.moving_object(
        rng := np.random.default_rng(0), next(iter(synthetic.MOTIONS)), 4, synthetic.texture(rng, 120, 160), 2.4
    )
    synthetic.encode(video := inputs.scratch / "small.avi", clip, codec="mpeg4", qmax="2")
    with sv.ShardWriter(folder := inputs.scratch / "hub-shards", shard_bytes=50 << 20) as writer:
        for _ in range(10_000):
            writer.write(video.read_bytes())
    size = sum(path.stat().st_size for path in folder.glob("*.tar"))
    with serving_a_hub(inputs.scratch / "hub") as mock:
        mock.redirects, _ = False, mock.commit(folder)
        options = {"endpoint": mock.server.url, "token": False}
        data = sv.Dataset(REPO, storage=sv.Storage(inputs.scratch / "hub-cache", retries=0, options=options))
        with make_loader(data, sv.Clip(1), size=None, workers=2) as loader:
            samples = sum(len(batch.sources) for batch in loader)
    note = (
        f"{samples:,} samples, {size / 1e6:,.0f} MB: {sum(mock.server.sent) / size:.3f} times as many bytes fetched, "
        f"in {mock.used['resolvers']} file requests and {mock.used['api']} API calls"
    )
    yield Row("A shuffled epoch from a mock Hub", note=note)


def _foreign_shard(inputs: Inputs) -> Path:
    with tarfile.open(shard := inputs.scratch / "foreign.tar", "w", dereference=True) as tar:
        for path in sorted(inputs.action_folder.glob("*/*")):
            tar.add(path, path.relative_to(inputs.action_folder))
    return shard


def foreign(inputs: Inputs) -> Iterator[Row]:
    import webdataset as wds

    shard, peers = _foreign_shard(inputs), ("torchcodec", "PyAV")
    for name, source in ("another program's shard", shard), ("a plain folder", inputs.action_folder):
        loader = make_loader(sv.Dataset(source, storage=sv.Storage(inputs.scratch / "cache")), sv.Clip(16))
        yield against_decoders(f"Clips from {name}", loader, inputs.action_folder, None, peers=peers)

    stages = sv.Stages(sv.Clip(16), size=SIZE, storage=sv.Storage(inputs.scratch / "cache"))
    ours = wds.WebDataset(str(shard), shardshuffle=False).compose(stages.decode, stages.batch(32))
    began = time.perf_counter()
    numbers = {
        name: row.tolist() for batch in ours for name, row in zip(batch.sources, batch.frame_indices, strict=True)
    }
    first = f"first pass {len(numbers) / (time.perf_counter() - began):,.0f}/s"
    peer, decode = decoders.fastest()

    def clip(sample: dict[str, Any]) -> tuple[torch.Tensor]:
        return (decode(sample["avi"], numbers[f"{sample['__key__']}.avi"], SIZE),)

    theirs = wds.WebDataset(str(shard), shardshuffle=False).map(clip).batched(32)
    videos = len(numbers)
    rates = race({"ours": (videos, lambda: deque(ours, 0)), peer: (videos, lambda: deque(theirs, 0))}, 3)
    yield Row("Clips through `sv.Stages`", rates["ours"], f"webdataset and {peer}", rates[peer], note=first)
