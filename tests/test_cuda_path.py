"""What can be checked of the CUDA path with no GPU, and what only a GPU can show."""

import sys
from importlib import resources

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import streamvid as sv
from streamvid import ops
from streamvid import transforms as T
from streamvid.__main__ import main
from streamvid.ops import cuda
from streamvid.ops.yuv import Planes
from tests.support import cuda_host, videos
from tests.support.commands import succeeds
from train import run

PIPELINES = {
    "two-stream": (
        sv.Segments(3),
        {"rgb": T.RGB(), "stack": T.Flow(2), "guided": T.FlowGuided(T.RankPool()), "svr": T.RankPool(9, "svr")},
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
    transforms = [T.CornerCrop((45, 51)), T.RandomFlip()]
    return sv.Loader(data, sv.Clip(2), batch_size=6, transforms=transforms, device=device, **{"workers": 0} | options)


class OneDevice(TorchDispatchMode):
    """Fails on an op that mixes host and device tensors, which `meta` alone lets pass for indexing and copies."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [arg for arg in torch.utils._pytree.tree_leaves((args, kwargs)) if isinstance(arg, torch.Tensor)]
        if function is not torch.ops.aten.copy_.default or args[1].is_pinned() or args[1].dtype != torch.uint8:
            assert len({tensor.device.type for tensor in tensors if tensor.ndim}) <= 1, function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines_never_wait_for_the_device(data, name):
    # Reading a value, or a shape that depends on values, is an error on the meta device.
    with OneDevice():
        batch = next(iter(loader(data, name, "meta")))
    expected = next(iter(loader(data, name, "cpu")))
    assert {key: (v.shape, v.dtype) for key, v in batch.outputs.items()} == {
        key: (v.shape, v.dtype) for key, v in expected.outputs.items()
    }
    assert all(value.is_meta for value in (*batch.outputs.values(), *batch.labels.values(), batch.valid))


def test_every_kernel_compiles_for_ampere_and_hopper(data, monkeypatch):
    launched = set()
    monkeypatch.setattr(cuda, "_run", lambda device, kernel, *_: launched.add((kernel[0], kernel[2])))
    for name in "two-stream", "chunks":
        next(iter(loader(data, name, "meta")))
    next(iter(zoomed(data, "meta")))
    odd = torch.empty(1, 3, 5, 7, device="meta")
    ops.rank_pool(odd.expand(20, -1, -1, -1), "svr")
    ops.warp(odd, torch.eye(3)[None])
    assert {path for path, _ in launched} == {
        f"{path.parent.name}/{path.name}" for path in resources.files("streamvid.ops").glob("*/*.cu")
    }
    for path, defines in launched:
        cuda_host.compile_with_nvrtc(cuda.source(path, defines))


@pytest.mark.parametrize("options", [{}, {"workers": 2, "prefetch_bytes": 1}])
def test_planes_finished_by_the_kernel_equal_frames_finished_by_a_worker(
    with_cuda_kernels, tmp_path, dataset_of, options
):
    def bt709_upside_down(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2
        stream.set_display_rotation(180)

    kinds = [
        {},
        {"setup": bt709_upside_down},
        {"pix_fmt": "yuv422p"},
        {"size": (47, 63), "codec": "libvpx-vp9"},
        {"count": 1},
        {"size": (96, 64)},
    ]
    data = dataset_of(
        *(videos.write_numbered(tmp_path / f"{n}.mp4", **{"count": 3} | kind) for n, kind in enumerate(kinds))
    )
    calls, real = [], Planes.convert_into
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Planes, "convert_into", lambda *args: calls.append(real(*args)))
        found = with_cuda_kernels(
            lambda probe: next(iter(zoomed(data, probe.device, **options)))["rgb"], torch.empty(0)
        )
    difference = (found.int() - next(iter(zoomed(data, "cpu")))["rgb"]).abs()
    assert calls and difference.max() <= 1 and difference.float().mean() < 0.01


def test_cuda_without_cupy_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    with pytest.raises(sv.StreamvidError, match=r"\[cuda12\]"):
        cuda.import_cupy()


def test_nvdec_needs_cuda(data):
    with pytest.raises(ValueError, match="'nvdec' with a CUDA device"):
        loader(data, "chunks", "cpu", decoder="nvdec")


def test_the_doctor_names_versions_kernels_and_the_limit(dataset_of, clips, tmp_path):
    dataset_of(*sorted(clips.glob("*/*"))[:2])
    out = succeeds(main, "doctor", tmp_path / "packed")
    assert (
        f"torch {torch.__version__.split('+')[0]}" in out and "estimate_homographies" in out and "The limit is" in out
    )


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{"workers": 2}, {"workers": 2, "prefetch_bytes": 1}, {"decoder": "nvdec"}])
@pytest.mark.parametrize("name", PIPELINES)
def test_an_epoch_on_cuda_equals_the_cpu(data, name, options):
    with loader(data, name, "cuda", **options) as on_gpu, torch.cuda.stream(torch.cuda.Stream()):
        for ours, expected in zip(on_gpu, loader(data, name, "cpu"), strict=True):
            torch.cuda._sleep(10**7)  # Keeps the batch in use while later ones are copied.
            for key, value in ours.outputs.items():
                allowed = 0.01 if value.is_floating_point() and "decoder" not in options else 0.5
                assert (value.cpu().float() - expected[key].float()).abs().mean() < allowed, key


@pytest.mark.cuda
@pytest.mark.parametrize("name", PIPELINES)
def test_transforms_do_not_synchronise_and_ignore_tf32_and_autocast(data, name, monkeypatch):
    expected = next(iter(loader(data, name, "cuda")))
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            batch = next(iter(loader(data, name, "cuda")))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(batch.outputs, expected.outputs)


@pytest.mark.cuda
def test_ops_run_on_the_last_device():
    frames = torch.randint(0, 255, (3, 1, 40, 40), dtype=torch.uint8)
    on_last = frames.to(f"cuda:{torch.cuda.device_count() - 1}")
    torch.testing.assert_close(ops.rank_pool(on_last).cpu(), ops.rank_pool(frames), atol=1e-4, rtol=1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", ["tcdc", "chunks"])
def test_both_recipes_train_on_cuda(shards, tmp_path, recipe):
    assert "on 1 x cuda" in succeeds(run.main, "--stream", shards, "--recipe", recipe, "--epochs", 2, "--out", tmp_path)
