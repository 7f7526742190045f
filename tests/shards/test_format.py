import json
import shutil
import tarfile

import pytest
import webdataset

import streamvid as sv
from shards_tool.__main__ import main as shards_tool
from tests.support.commands import succeeds


def members(path):
    with tarfile.open(path) as tar:
        return {member.name: member for member in tar}


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def read_everything(data):
    assert sum(map(len, sv.Loader(data, sv.Segments(50), batch_size=8, workers=0))) == len(data)
    return [data.describe(number) for number in range(len(data))]


def check_with_stock_webdataset(shards, folder, extension):
    samples = list(webdataset.WebDataset([str(path) for path in sorted(shards.glob("*.tar"))], shardshuffle=False))
    for sample in samples:
        assert {key for key in sample if not key.startswith("__")} == {extension, "json"}
        assert sample[extension] == (folder / json.loads(sample["json"])["source"]).read_bytes()
    assert len({sample["__key__"] for sample in samples}) == len(list(folder.glob("*/*")))


def test_stock_webdataset_reads_the_original_bytes(shards, clips):
    check_with_stock_webdataset(shards, clips, "mp4")


def test_stock_webdataset_reads_the_real_clips(real_shards, real_data):
    check_with_stock_webdataset(real_shards, real_data / "ucf101", "avi")


@pytest.mark.parametrize("where", ["empty", "in the header", "in a member", "between members", "in the padding"])
def test_a_cut_shard_is_named(own_shards, where):
    path = own_shards / "001.tar"
    second = members(path)["001-000001.mp4"]
    ends = {"empty": 0, "in the header": 600, "in a member": second.offset_data + 9, "between members": second.offset}
    path.write_bytes(path.read_bytes()[: ends.get(where, -1)])
    with pytest.raises(sv.ShardError, match=r"001\.tar .*Copy the shard again"):
        sv.Dataset(own_shards)


@pytest.mark.parametrize(
    "member",
    [
        "__streamvid__/header.json",
        "__streamvid__/index.json",
        "__streamvid__/002-000000.table",
        "002-000000.mp4",
        "002-000000.json",
    ],
)
def test_one_altered_bit_is_found(own_shards, member):
    info = members(own_shards / "002.tar")[member]
    flip(own_shards / "002.tar", info.offset_data + info.size // 2)
    with pytest.raises(sv.ShardError, match=r"002\.tar.*(checksum|damaged)"):
        read_everything(sv.Dataset(own_shards))


@pytest.mark.parametrize("pattern", ["<000..003>.tar", "*.tar", ""])
def test_a_missing_shard_is_named_even_under_a_glob(own_shards, pattern):
    (own_shards / "003.tar").unlink()
    with pytest.raises(sv.ShardError, match=r"003\.tar (does not exist|is missing)"):
        sv.Dataset(own_shards / pattern)
    assert len(sv.Dataset(own_shards / "00[02].tar")) == 12


def test_a_range_past_the_end_says_where_the_set_ends(shards):
    with pytest.raises(sv.ShardError, match=r"004\.tar does not exist.*ends with 003\.tar"):
        sv.Dataset(shards / "<000..099>.tar")


def test_swapped_shards_are_named(own_shards, clips, tmp_path):
    opened = sv.Dataset(own_shards)
    shutil.copy(own_shards / "000.tar", own_shards / "001.tar")
    with pytest.raises(sv.ShardError, match=r"001\.tar.*replaced"):
        read_everything(opened)
    with pytest.raises(sv.ShardError, match=r"001\.tar are the same shard"):
        sv.Dataset(own_shards)
    succeeds(shards_tool, "pack", clips, "--out", tmp_path / "other", "--shards", 3)
    shutil.copy(tmp_path / "other/001.tar", own_shards)
    with pytest.raises(sv.ShardError, match=r"001\.tar come from different packs"):
        sv.Dataset(own_shards)


def test_a_newer_format_asks_for_an_upgrade(own_shards):
    path = own_shards / "000.tar"
    path.write_bytes(path.read_bytes().replace(b'"version": 2', b'"version": 3', 1))
    with pytest.raises(sv.ShardError, match=r"format 3.*Upgrade"):
        sv.Dataset(own_shards)
