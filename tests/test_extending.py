"""Each extension point, written as a user would write it: from exported names alone."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import streamvid as sv
from streamvid import transforms as T
from tests.support import videos
from tests.support.commands import fails, succeeds
from train import evaluate, recipes, run


def first(data, sampler=None, **options):
    options = {"batch_size": 3, "workers": 0, "device": "cpu"} | options
    return next(iter(sv.Loader(data, sampler or sv.Clip(3), **options)))


class Backward(sv.Sampler):
    def frames(self, seconds, rng):
        return [len(seconds) - 1, 7, 7, 0]


class Timed(sv.Sampler):
    fps = 5

    def frames(self, seconds, rng):
        return np.array([[0, 1], [2, 3]])


class TopHalf(T.Geometric):
    def place(self, view, rng):
        return view.crop(0, 0, view.height // 2, view.width)


class Difference(T.Output):
    neighbours = (0, 2)

    def compute(self, scene):
        now, later = scene.frames().around(0, 2).float().unbind(2)
        return later - now


@dataclasses.dataclass
class Overview(T.Output):
    uncropped = True

    def compute(self, scene):
        return scene.uncropped.sampled()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sampler_a_crop_and_outputs_work_together(data, clips, workers):
    outputs = {"rgb": T.RGB(), "change": Difference(), "whole": Overview()}
    batch = first(data, Backward(), transforms=[TopHalf()], outputs=outputs, workers=workers)
    for row, source in enumerate(batch.sources):
        frames = torch.from_numpy(videos.decode_all(clips / source).copy())
        last = len(frames) - 1
        assert batch.frame_indices[row].tolist() == (numbers := [last, 7, 7, 0])
        assert torch.equal(batch["whole"][row], frames[numbers])
        assert torch.equal(batch["rgb"][row], frames[numbers, :, :24])
        assert torch.equal(batch["change"][row], (frames[[last, 9, 9, 2]].float() - frames[numbers])[:, :, :24])


def test_a_sampler_with_fps_counts_steps_of_time(data):
    assert first(data, Timed()).frame_indices.tolist() == [[0, 5, 10, 15]] * 3


@pytest.mark.parametrize("numbers", [[], [0.5], [[0, 1], [0, 2]], [[3, 2]], None, "01"])
def test_a_sampler_that_returns_no_frame_numbers_is_told_so(data, numbers):
    with pytest.raises(sv.InputError, match=r"Wrong\.frames"):
        first(data, type("Wrong", (sv.Sampler,), {"frames": lambda *_: numbers})())


@pytest.mark.parametrize("others", [{"c": T.EgoChunks(2, 3)}, {"f": T.Flow(on=T.EgoChunks(2, 3))}])
def test_chunks_change_no_other_output_and_no_transforms_view(data, others):
    sizes = set()

    def centre(clips, ctx):
        sizes.add(clips.shape[-2:])
        mean = clips.float().mean((1, 3, 4), keepdim=True)
        return (clips - mean + 128 * ctx.uniform(shape=(1, 1, 1, 1))).clamp(0, 255).byte()

    transforms = [T.CornerCrop(32), T.RandomFlip(), centre, T.RandomCrop(24)]
    options = {"sampler": sv.Bursts(3, 3), "size": 40, "transforms": transforms, "shuffle": True}
    both = first(data, outputs={"rgb": T.RGB(), **others}, **options)
    assert torch.equal(both["rgb"], first(data, **options)["rgb"]) and sizes == {(32, 32)}
    assert both[f"{next(iter(others))}.mask"].shape == (3, 2, 3, 1, 24, 24)


@pytest.mark.parametrize("max_value", [1, 255])
def test_normalize_is_told_what_floats_run_to(data, max_value):
    def to_float(clips, ctx):
        return clips * (max_value / 255)

    found = first(data, transforms=[to_float, T.Normalize(max_value=max_value)])["rgb"]
    torch.testing.assert_close(found, first(data, transforms=[T.Normalize()])["rgb"])
    with pytest.raises(sv.InputError, match=r"max_value=255"):
        first(data, transforms=[to_float, T.Normalize()])


def test_only_ops_use_float64_and_they_leave_a_device_that_lacks_it(data, monkeypatch):
    """On such a device an op runs on the CPU. Inside ops gradients are off, which tells them from the rest."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.is_meta and torch.is_grad_enabled():
                assert result.dtype != torch.float64, function
            return result

    monkeypatch.setattr("streamvid._kernels.transfer._WITHOUT_FLOAT64", ("meta",))
    monkeypatch.setattr("streamvid.ops.yuv.Planes.convert_into", lambda *_: None)
    outputs = {"c": T.EgoChunks(2, 3), "g": T.FlowGuided(T.RankPool(3)), "rgb": T.RGB()}
    with Watch():
        batch = first(data, sv.Bursts(3, 3), transforms=[T.Normalize()], outputs=outputs, device="meta", shuffle=True)
    assert batch["c"].is_meta


class MeanColour(recipes.Classifier):
    def __init__(self, classes):
        super().__init__()
        self.stem, self.head = torch.nn.Conv2d(3, 4, 1), torch.nn.Linear(4, classes)

    def forward(self, outputs):
        features = self.stem(outputs["rgb"].float().mean(1) / 255).mean((2, 3))
        return {"class": self.head(features).log_softmax(1)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Colour(recipes.Recipe):
    name = "colour"
    frames: int = 2

    def model(self, classes, actions):
        return MeanColour(len(classes["class"]))

    def pipeline(self, view):
        crop = view.crop(self.crop) if view else T.RandomCrop(self.crop)
        return {"sampler": sv.Segments(self.frames), "transforms": [crop]}


def test_a_recipe_trains_resumes_and_is_evaluated(shards, tmp_path, monkeypatch):
    common = "--stream", shards, "--workers", 0, "--device", "cpu"
    with monkeypatch.context() as patch:
        patch.setattr(recipes, "_PRESETS", dict(recipes._PRESETS))
        recipes.register(Colour(size=24, crop=16, epochs=1))
        succeeds(run.main, *common, "--recipe", "colour", "--frames", 3, "--out", tmp_path)
        assert "Epoch 2" in succeeds(run.main, *common, "--resume", tmp_path, "--epochs", 2)
        assert "class: top-1" in succeeds(evaluate.main, tmp_path, *common)
    assert "no recipe 'colour'" in fails(evaluate.main, tmp_path, *common)
