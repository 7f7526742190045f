"""Whatever is passed for any argument of a public name, the result is a result or one of our errors."""

import inspect

import numpy as np
import pytest
import torch

import streamvid as sv
from streamvid import ops
from streamvid import transforms as T
from tests.support import videos

JUNK = [None, "junk", -1, 0, 1.5, float("nan"), [], ["a"], (1, 2, 3), {"a": 1}, object(), T.RandomFlip, np.zeros(2)]
FRAMES = torch.zeros(2, 3, 32, 32, dtype=torch.uint8)
EYES = torch.eye(3).repeat(2, 1, 1)


def escapes(function, given, use=lambda result: None):
    """The (argument, value, error) for which an error that is not ours comes out."""
    found = []
    for name, parameter in inspect.signature(function).parameters.items():
        for value in JUNK[: -1 if isinstance(parameter.default, bool) else None]:  # All else is true or false.
            try:
                use(function(**given | {name: value}))
            except sv.StreamvidError:
                pass
            except Exception as error:
                found.append((name, value, error))
    return found


def load(data, sampler=None, **options):
    return next(iter(sv.Loader(data, sampler or sv.Clip(2), workers=0, device="cpu", **options)))


@pytest.mark.parametrize(("function", "given"), [
    (sv.Clip, {"length": 2}), (sv.Segments, {"count": 2}), (sv.Bursts, {"count": 2, "length": 2}), (sv.EveryFrame, {}),
    *((crop, {"size": 8}) for crop in (T.RandomCrop, T.CenterCrop, T.FixedCrop, T.CornerCrop)),
    *((one, {}) for one in (T.RandomFlip, T.Normalize, T.RGB, T.Flow, T.RankPool, T.FlowGuided, T.EgoChunks)),
], ids=lambda value: getattr(value, "__name__", ""))  # fmt: skip
def test_samplers_transforms_and_outputs(data, function, given):
    def use(made):
        if isinstance(made, sv.Sampler):
            return load(data, made)
        return load(data, **{"outputs": {"x": made}} if isinstance(made, T.Output) else {"transforms": [made]})

    assert escapes(function, given, use) == []


@pytest.mark.parametrize(("function", "given"), [
    (ops.tvl1, {"first": FRAMES, "second": FRAMES}), (ops.optical_flow, {"first": FRAMES, "second": FRAMES}),
    (ops.rank_pool, {"clips": FRAMES}), (ops.dynamic_images, {"frames": FRAMES, "windows": torch.zeros(1, 2)}),
    (ops.warp, {"frames": FRAMES, "matrices": EYES}), (ops.kmeans, {"points": EYES, "k": 2}), (ops.TVL1, {}),
    (ops.estimate_homographies, {"source": FRAMES, "target": FRAMES}), (ops.detect_features, {"frames": FRAMES}),
    (ops.homographies_between, {"clips": FRAMES[None], "pairs": [(0, 1)]}), (ops.camera_path, {"clips": FRAMES[None]}),
    (sv.Storage, {}), (sv.Stages, {"sampler": sv.Clip(2)}),
], ids=lambda value: getattr(value, "__name__", ""))  # fmt: skip
def test_ops_and_settings(function, given):
    assert escapes(function, given) == []


def test_the_stages_of_camera_motion():
    features = ops.detect_features(FRAMES)
    assert escapes(ops.match_features, {"source": features, "target": features}) == []
    assert escapes(ops.fit_homographies, {"matches": ops.match_features(features, features), "size": (32, 32)}) == []


def test_the_dataset_the_loader_and_the_batch(data, shards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"dataset": data, "sampler": sv.Clip(2), "workers": 0, "device": "cpu"}
    assert escapes(sv.Loader, given, lambda loader: next(iter(loader))) == []
    assert escapes(sv.Dataset, {"shards": shards}) == []
    loader = sv.Loader(**given)
    methods = data.subset, data.describe, data.column, data.of_files, loader.set_epoch, loader.load_state_dict
    for method in *methods, loader.skip, load(data).__getitem__:
        assert escapes(method, {}) == []


def test_the_writer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = videos.write_numbered(tmp_path / "a.mp4", 2)

    def write(writer):
        with writer:
            writer.write(path)

    assert escapes(sv.ShardWriter, {"folder": "out", "overwrite": True}, write) == []
    with sv.ShardWriter("more", classes=["a"]) as writer:
        assert escapes(writer.write, {"video": path}) == []


def test_errors_are_still_of_pythons_own_kinds(data):
    for kind, mistake in {
        TypeError: lambda: sv.Loader("shards", sv.Clip(2)),
        ValueError: lambda: T.RandomFlip(2),
        KeyError: lambda: load(data)["flow"],
        IndexError: lambda: data.describe(99),
    }.items():
        with pytest.raises(kind) as raised:
            mistake()
        assert isinstance(raised.value, sv.StreamvidError)
