"""Two shards and a checkpoint of format 2. Every later release must open them. Never rewrite them.

The first holds videos 0 and 1 of the version 1 shard, resized and with fields. The second adds video 2 and a class.
The checkpoint was trained on the version 1 shard.
"""

import hashlib
import io
import json
import struct
import tarfile
import zlib
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from shards_tool.__main__ import main as shards_tool
from streamvid.shards import content_of, read_extent, read_indexes
from tests.support import videos
from tests.support.commands import fails, succeeds
from train import evaluate, load

PINNED = Path(__file__).with_name("version-2")


def content_id(video):
    """As docs/format.md defines it."""
    blocks = [video[start : start + 16384] for start in range(0, len(video), 16384)]
    chosen = sorted({(len(blocks) - 1) * step // 3 for step in range(4)})
    facts = struct.pack("<Q", len(video)) + b"".join(struct.pack("<I", zlib.crc32(blocks[n])) for n in chosen)
    return int(hashlib.sha256(facts).hexdigest()[:16], 16) >> 1


def ids_of_videos(path):
    with tarfile.open(path) as tar:
        return [content_id(tar.extractfile(member).read()) for member in tar if member.name.endswith(".mp4")]


@given(st.integers(1, 200_000))
def test_content_ids_are_as_documented(size):
    video = hashlib.shake_128(b"video").digest(size)
    assert content_of(io.BytesIO(video)) == content_id(video)


def test_the_shard_opens_whole_with_the_ids_of_its_videos_and_their_sources():
    assert "2 videos, all decoded" in succeeds(shards_tool, "verify", PINNED / "000.tar", "--decode")
    data, sources = sv.Dataset(PINNED / "000.tar"), ids_of_videos(PINNED.with_name("version-1") / "000.tar")
    assert data.classes == ["even", "odd"] and data.splits == {"train": 1, "test": 1}
    assert data.contents[:, 0].tolist() == ids_of_videos(PINNED / "000.tar")
    assert data.contents[:, 1].tolist() == [sources[label] for label in data.labels["class"]]


def test_the_addition_joins_the_set_and_the_fields_are_whole():
    assert "2 shards and 3 videos, all decoded" in succeeds(shards_tool, "verify", PINNED, "--decode")
    data, indexes = sv.Dataset(PINNED), read_indexes(PINNED)
    assert data.classes == ["even", "odd", "high"] and data.labels["class"].tolist() == [0, 1, 2]
    for number, batch in enumerate(sv.Loader(data, sv.EveryFrame(), workers=0, device="cpu")):
        assert list(map(videos.read_number, batch["rgb"][0])) == list(range(10 + number))
    fields = [
        {"caption": "Ten frames.", "speed": 0.5, "steps": [1, 2], "short_side": 32},
        {"caption": "Eleven frames.", "speed": None, "steps": [], "short_side": 32},
        {"short_side": 32},
    ]
    assert [data.describe(number)["metadata"] for number in range(3)] == fields
    assert [one for index in indexes for one in json.loads(read_extent(index.file, index.metadata, ""))] == fields
    assert [index.made_splits for index in indexes] == [("val",), ("val",)]


def test_the_checkpoint_knows_its_training_videos():
    arguments = [PINNED / "best.pt", "--stream", PINNED / "000.tar", "--workers", 0, "--crops", 1, "--json"]
    assert "1 of the 1 videos of the split test" in fails(evaluate.main, *arguments)
    assert json.loads(succeeds(evaluate.main, *arguments, "--split", "all"))["overlap_videos"] == 2


def test_the_finetune_checkpoint_builds_its_backbone_and_predicts_the_same():
    wave = torch.arange(2 * 3 * 32 * 32).view(1, 2, 3, 32, 32).div(40).sin()
    scores = load(PINNED / "finetune.pt", device="cpu").network(
        {"rgb": (127 * wave + 128).byte(), "flow": wave[:, :, :2]}
    )
    assert scores["class"].exp()[0].tolist() == pytest.approx([0.55440, 0.44560], abs=1e-4)
