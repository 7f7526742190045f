import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from streamvid import ops
from streamvid import transforms as T
from streamvid.video import decode
from tests.support import videos


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    path = videos.write_numbered(tmp_path_factory.mktemp("long") / "long.mp4", 1101, g=50, preset="ultrafast", bf=2)
    with sv.ShardWriter(path.parent / "shards") as writer:
        writer.write(path)
    return sv.Dataset(writer.pattern), torch.from_numpy(videos.decode_all(path))


@given(st.integers(1, 50), st.integers(1, 50))
def test_windows_start_a_hop_apart_and_the_last_reaches_the_end(data, length, hop):
    rows = data.select([0, 7, 23])
    expected = [
        (start, min(start + length, count))
        for count in rows.column("frames")
        for start in [*range(0, count - length, hop), max(count - length, 0)]
    ]
    assert rows.windows(length, hop).rows.spans.tolist() == list(map(list, expected))
    assert rows.windows(length / 25, hop / 25, unit="seconds").rows.spans.tolist() == list(map(list, expected))


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2, "prefetch_bytes": 8_000_000}, {"shuffle": True}])
def test_windows_hold_the_frames_of_a_sequential_decode(long, options):
    data, frames = long
    windows, seen = data.windows(16, hop=4), []
    for batch in sv.Loader(windows, sv.Clip(16), **{"batch_size": 7, "workers": 0, "device": "cpu"} | options):
        assert torch.equal(batch["rgb"], frames[batch.frame_indices])
        seen += zip(batch.indices.tolist(), batch.frame_indices[:, 0].tolist(), strict=True)
    assert sorted(seen) == list(enumerate([*range(0, 1085, 4), 1085]))


def test_neighbouring_windows_share_their_decoding_and_their_flow(long, monkeypatch):
    data, frames = long
    packets, pairs, real_decode, real_flow = [], [], decode.decode_or_skip, ops.optical_flow
    monkeypatch.setattr(decode, "decode_or_skip", lambda *args: packets.append(1) or real_decode(*args))
    monkeypatch.setattr(ops, "optical_flow", lambda a, *args: pairs.append(len(a)) or real_flow(a, *args))
    windows = data.windows(16, hop=4)
    assert sum(map(len, sv.Loader(windows, sv.Clip(16), batch_size=3, workers=0, device="cpu"))) == len(windows)
    assert len(packets) < 1.1 * len(frames)
    options = {"outputs": {"flow": T.Flow()}, "workers": 0, "device": "cpu"}
    together = next(iter(sv.Loader(windows.select(range(8)), sv.Clip(16), batch_size=8, **options)))["flow"]
    assert sum(pairs) == 43 + 8  # The flow from a window's last frame is that of the frame to itself.
    alone = torch.cat([batch["flow"] for batch in sv.Loader(windows.select([7, 3]), sv.Clip(16), **options)])
    assert torch.equal(together[[7, 3]], alone)


def test_windows_with_their_own_draws_do_not_share_flow(long):
    def shade(clips, ctx):
        return (clips * ctx.uniform(0.3, 1, (1, 1, 1, 1)).cpu()).byte()

    windows = long[0].windows(6, hop=2).select(range(4))
    options = {"transforms": [shade], "outputs": {"flow": T.Flow()}, "workers": 0, "device": "cpu"}
    flows = [torch.cat([b["flow"] for b in sv.Loader(windows, sv.Clip(6), batch_size=n, **options)]) for n in (1, 4)]
    assert torch.equal(*flows)


def test_damage_fails_only_the_windows_that_it_touches(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (60, 128, 128, 3), np.uint8)
    with sv.ShardWriter(tmp_path / "shards") as writer:
        writer.write(videos.write(tmp_path / "noise.mp4", noise, g=5, preset="ultrafast"))
    windows = sv.Dataset(writer.pattern).windows(5)
    location = windows.location(0)
    with open(location.file.url, "r+b") as file:  # noqa: PTH123
        file.seek(location.video_offset + location.video_size // 2)
        file.write(bytes(8))
    options = {"on_error": "replace", "workers": 0, "device": "cpu"}
    together = torch.cat([batch.valid for batch in sv.Loader(windows, sv.Clip(5), batch_size=5, **options)])
    alone = torch.cat([batch.valid for batch in sv.Loader(windows.select(np.arange(12)[::-1]), sv.Clip(5), **options)])
    assert together.tolist() == alone.flip(0).tolist() and 0 < together.sum() < 12


def test_videos_of_any_length_share_a_batch_under_a_mask(data):
    rows = data.select(np.argsort(data.column("frames"))[[23, 0, 10]])  # 43, 20 and 30 frames at 25 fps.
    outputs = {"rgb": T.RGB(), "flow": T.Flow()}
    sampler = sv.EveryFrame(fps=5, at_most=7)
    (batch,) = sv.Loader(rows, sampler, batch_size=3, outputs=outputs, workers=0, device="cpu")
    assert batch["rgb"].shape[:2] == batch["flow"].shape[:2] == (3, 7) and batch.mask.sum(1).tolist() == [7, 4, 6]
    assert batch.frame_indices[1].tolist() == [0, 5, 10, 15, -1, -1, -1] and batch.frame_indices[0, -1] >= 35
    assert [videos.read_number(frame) for frame in batch["rgb"][batch.mask]] == batch.frame_indices[batch.mask].tolist()
    assert not batch["rgb"][~batch.mask].any()
    assert np.asarray(batch.show()).std() > 20
