"""`info`, `verify`, `preview` and `unpack`."""

import json
import tarfile

import pytest
from PIL import Image

import streamvid as sv
from shards_tool.__main__ import main
from tests.support import videos
from tests.support.commands import fails, succeeds


def tree(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_info_counts_what_was_packed(shards, clips):
    facts = json.loads(succeeds(main, "info", shards, "--json"))
    assert (facts["videos"], facts["shards"], facts["splits"]) == (24, 4, {"train": 15, "val": 3, "test": 6})
    assert facts["classes"] == {"class": {"apple": 8, "Berry": 8, "cherry": 8}}
    assert (
        facts["bytes"] == sum(map(len, tree(clips).values())) and facts["seconds"]["total"] == sum(range(20, 44)) / 25
    )
    assert (facts["sizes"], facts["codecs"]) == ({"64x48": 24}, {"h264": 24})
    assert "3 of 3 classes occur" in succeeds(main, "info", shards)


def test_verify_lists_every_fault(own_shards):
    assert "4 shards and 24 videos, all decoded" in succeeds(main, "verify", own_shards, "--decode")
    assert "1 of a set's 4 shards are missing: 003.tar" in fails(main, "verify", own_shards / "<000..002>.tar")
    for name, in_header in ("000.tar", False), ("001.tar", True):
        with tarfile.open(own_shards / name) as tar:
            member = tar.getmembers()[4]
        content = bytearray((own_shards / name).read_bytes())
        content[member.offset if in_header else member.offset_data + member.size - 1] ^= 1
        (own_shards / name).write_bytes(content)
    message = fails(main, "verify", own_shards)
    assert "2 fault(s)" in message and "fails its checksum" in message and "001.tar has a damaged tar header" in message


def test_awkward_names_come_back_byte_for_byte(tmp_path):
    for seed, name in enumerate(
        ["a/x.1.mp4", "a/x.2.mp4", "b/x.1.mp4", "b/two words.MOV", "b/深/видео.mkv", f"b/{'long' * 50}.avi"]
    ):
        videos.write_numbered(tmp_path / "in" / name, 2, seed=seed)
    before = tree(tmp_path / "in")
    succeeds(main, "pack", tmp_path / "in", "--out", tmp_path / "shards", "--shards", 1)
    succeeds(main, "unpack", tmp_path / "shards", "--out", tmp_path / "out")
    assert tree(tmp_path / "out") == tree(tmp_path / "in") == before
    assert "not empty" in fails(main, "unpack", tmp_path / "shards", "--out", tmp_path / "in")


@pytest.mark.parametrize("source", ["../out.mp4", "/out.mp4", "a\\..\\..\\out.mp4"])
def test_unpack_stays_inside_its_folder(clips, tmp_path, source):
    with sv.ShardWriter(tmp_path / "shards") as writer:
        writer.write(next(clips.glob("*/*")), source=source.replace("/out", f"{tmp_path}/out", source[0] == "/"))
    assert "not a path inside a folder" in fails(main, "unpack", tmp_path / "shards", "--out", tmp_path / "files")
    assert not list(tmp_path.rglob("*.mp4"))


@pytest.mark.parametrize(
    ("name", "show", "pages"),
    [("a.png", "motion", 1), ("a.gif", "motion", 8), ("b.png", "chunks", 1), ("b.gif", "chunks", 6)],
)
def test_preview_draws_sheets_and_animations(shards, tmp_path, name, show, pages):
    succeeds(main, "preview", shards, "--show", show, "--size", 48, "--out", tmp_path / name)
    with Image.open(tmp_path / name) as picture:
        assert picture.n_frames == pages and len(picture.convert("RGB").getcolors(1 << 20)) > 100
