"""Loaders that between them use every op, for comparing devices."""

import torch

import streamvid as sv
from streamvid import transforms as T

PIPELINES = {
    "two-stream": (
        sv.Segments(3),
        {"rgb": T.RGB(), "stack": T.Flow(2), "guided": T.FlowGuided(T.RankPool()), "svr": T.RankPool(19, "svr")},
    ),
    "chunks": (sv.Bursts(5, 3), {"chunks": T.EgoChunks(4, 3), "flow": T.Flow(on=T.EgoChunks(4, 3)), "rgb": T.RGB()}),
    "every frame": (sv.EveryFrame(), {"chunks": T.EgoChunks(2, 3)}),
}


def loader(data, name, device, **options):
    sampler, outputs = PIPELINES[name]
    transforms = [T.RandomCrop(40), T.RandomFlip(), T.Normalize()]
    options = {"batch_size": 3, "shuffle": True, "workers": 0} | options
    return sv.Loader(data, sampler, transforms=transforms, outputs=outputs, device=device, **options)


def zoomed(data, device, **options):
    """Small boxes scaled up, which are fewer bytes as YUV."""
    transforms, options = [T.CornerCrop((45, 51)), T.RandomFlip()], {"batch_size": 6, "workers": 0} | options
    return sv.Loader(data, sv.Clip(2), transforms=transforms, device=device, **options)


def assert_alike(found, expected):
    """Flags and frame numbers are equal. Pixels, masks and flow may differ by a device's rounding."""
    assert found.keys() == expected.keys()
    for name, theirs in expected.items():
        ours = found[name].cpu()
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        allowed = 0.001 if name.endswith(".mask") else {torch.float32: 0.01, torch.uint8: 0.05}.get(ours.dtype, 0)
        assert (ours.double() - theirs.double()).abs().mean() <= allowed, name
