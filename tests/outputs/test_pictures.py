import pytest
import torch

import streamvid as sv
from streamvid import ops
from streamvid import transforms as T
from tests.support import videos


def load(data, outputs, sampler=None, **options):
    options = {"batch_size": 3, "shuffle": True, "workers": 0, "device": "cpu"} | options
    return next(iter(sv.Loader(data, sampler or sv.Segments(3), outputs=outputs, **options)))


@pytest.mark.parametrize("sampler", [sv.Clip(4), sv.Clip(3, 2, at=1), sv.Segments(20), sv.Bursts(2, 2)])
def test_outputs_equal_the_ops_on_the_neighbouring_frames(data, clips, sampler):
    outputs = {"rgb": T.RGB(), "flow": T.Flow(), "stack": T.Flow(stack=3, gap=2), "rank": T.RankPool(5, "svr")}
    batch = load(data, outputs, sampler, shuffle=False, batch_size=2)
    for row, numbers in enumerate(batch.frame_indices):
        frames = torch.from_numpy(videos.decode_all(clips / batch.sources[row]))
        at = {step: frames[(numbers + step).clamp(0, len(frames) - 1)] for step in range(7)}
        assert torch.equal(batch["rgb"][row], at[0])
        assert torch.equal(batch["flow"][row], ops.tvl1(at[0], at[1]))
        assert torch.equal(batch["stack"][row], torch.cat([ops.tvl1(at[n], at[n + 2]) for n in (0, 2, 4)], 1))
        assert torch.equal(
            batch["rank"][row], ops.dynamic_images(frames, numbers[:, None] + torch.arange(-2, 3), "svr")
        )


@pytest.mark.parametrize(("flip", "size", "expected"), [(0, None, 1), (1, None, -1), (1, 96, -2)])
def test_flow_follows_flips_and_scale(data, flip, size, expected):
    crop = T.FixedCrop(32, y=1)  # Below the frame's number.
    flow = load(data, {"flow": T.Flow()}, shuffle=False, size=size, transforms=[crop, T.RandomFlip(flip)])["flow"]
    assert flow.mean((0, 1, 3, 4)).tolist() == pytest.approx([expected, 0], abs=0.1)


def test_bounded_flow_is_tsns_eight_bit_form(data):
    batch = load(data, {"raw": T.Flow(), "bytes": T.Flow(bound=0.75)})
    assert batch["bytes"].dtype == torch.uint8
    assert (batch["bytes"] - (255 * (batch["raw"] + 0.75) / 1.5).clamp(0, 255)).abs().max() <= 0.501


def test_flow_guided_stacks_five_channels_and_computes_flow_once(data, monkeypatch):
    calls, real = [], ops.optical_flow
    monkeypatch.setattr(ops, "optical_flow", lambda *args: calls.append(1) or real(*args))
    batch = load(
        data,
        {"a": T.FlowGuided(), "b": T.FlowGuided(T.RankPool()), "rgb": T.RGB(), "rank": T.RankPool(), "flow": T.Flow()},
    )
    for name, image in ("a", "rgb"), ("b", "rank"):
        torch.testing.assert_close(batch[name], torch.cat([batch[image] / 127.5 - 1, batch["flow"]], 2))
    assert len(calls) == 1


def test_normalize_changes_rgb_and_leaves_flow_alone(data):
    outputs, crop = {"rgb": T.RGB(), "flow": T.Flow()}, T.RandomCrop(32)
    plain = load(data, outputs, transforms=[T.RandomFlip(0), crop])
    normal = load(data, outputs, transforms=[T.Normalize((0.1, 0.2, 0.3), 0.5), crop])
    torch.testing.assert_close(normal["rgb"], (plain["rgb"] / 255 - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5)
    assert torch.equal(normal["flow"], plain["flow"])


def test_custom_draws_belong_to_the_sample_and_the_transform(data):
    def draw(clips, ctx):
        return torch.stack([ctx.uniform(), ctx.uniform()], 1)

    many, few = (load(data, {"a": draw, "b": draw}, batch_size=size) for size in (8, 3))
    assert torch.equal(many["a"][:3], few["a"])
    assert len(torch.cat([many["a"], many["b"]]).unique()) == 32


def test_custom_transforms_come_before_derived_outputs(data):
    batch = load(data, {"flow": T.Flow()}, transforms=[lambda clips, ctx: torch.zeros_like(clips)])
    assert not batch["flow"].any()
    with pytest.raises(ValueError, match="Flow needs uint8"):
        load(data, {"flow": T.Flow()}, transforms=[lambda clips, ctx: clips / 255])
    with pytest.raises(ValueError, match="must return a tensor whose shape starts"):
        load(data, {"flow": T.Flow()}, transforms=[lambda clips, ctx: clips[:, :2]])
    with pytest.raises(TypeError, match="one of the outputs"):
        load(data, None, transforms=[T.Flow()])
