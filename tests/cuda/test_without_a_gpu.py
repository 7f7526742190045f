"""What can be checked of the CUDA path with no GPU."""

import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from streamvid import ops
from streamvid.__main__ import main
from streamvid.ops import cuda
from streamvid.ops.yuv import Planes
from tests.support import videos
from tests.support.commands import succeeds
from tests.support.pipelines import PIPELINES, assert_alike, loader, zoomed
from train.recipes import presets_of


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


class Launches(TorchDispatchMode):
    """Notes our kernels, and each torch op that computes something on the device."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.names = []
        monkeypatch.setattr(cuda, "_run", lambda device, kernel, *_: self.names.append(kernel[1]))

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        on_device = any(getattr(leaf, "is_meta", False) for leaf in torch.utils._pytree.tree_leaves(result))
        if on_device and not function.is_view and "empty" not in name:
            self.names.append(name)
        return result


def test_512_homographies_take_few_launches(monkeypatch):
    frames = torch.empty(512, 3, 256, 456, dtype=torch.uint8, device="meta")
    with Launches(monkeypatch) as launches:
        ops.estimate_homographies(frames, frames)
    assert "refine" in launches.names and len(launches.names) <= 100


def test_a_batch_of_the_chunks_preset_takes_few_launches(tmp_path, dataset_of, monkeypatch):
    data = dataset_of(*[videos.write_numbered(tmp_path / "a.mp4", 2, (256, 456), codec="mpeg4")] * 32)
    with Launches(monkeypatch) as launches:
        batch = next(iter(presets_of("chunks")["paper"].loader(data, None, batch_size=32, device="meta", workers=0)))
    assert batch["clips"].shape == (32, 4, 6, 3, 224, 224) and len(launches.names) <= 300


def test_svr_calls_no_solver_of_torchs(monkeypatch):
    with Launches(monkeypatch) as launches:
        ops.rank_pool(torch.empty(2, 40, 3, 8, 8, device="meta"), "svr")
    assert "solve" in launches.names and not any("linalg" in name for name in launches.names)


@pytest.mark.parametrize("key", ["chunks.ok", "chunks.mask", "chunks.frame_indices"])
def test_the_comparison_of_devices_sees_a_few_wrong_flags(data, key):
    outputs = next(iter(loader(data, "chunks", "cpu"))).outputs
    wrong = outputs[key].clone()
    wrong.view(-1)[::100] ^= True
    with pytest.raises(AssertionError, match=key):
        assert_alike(outputs | {key: wrong}, outputs)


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


@pytest.mark.parametrize(("version", "extra"), [("12.8", "cuda12"), ("13.0", "cuda13")])
def test_a_missing_cupy_names_the_extra_that_matches_torch(monkeypatch, version, extra):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(torch.version, "cuda", version)
    assert cuda.extra() == extra and f"pip install '.[{extra}]'" in cuda.cupy_fault.__wrapped__()


def test_a_cache_that_cupy_cannot_make_is_named(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("import os; os.makedirs(os.path.join(__file__, 'cache'))")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert "Set CUPY_CACHE_DIR" in cuda.cupy_fault.__wrapped__()


def test_the_doctor_names_versions_kernels_and_the_limit(dataset_of, clips, tmp_path):
    dataset_of(*sorted(clips.glob("*/*"))[:2])
    out = succeeds(main, "doctor", tmp_path / "packed")
    assert (
        f"torch {torch.__version__.split('+')[0]}" in out and "estimate_homographies" in out and "The limit is" in out
    )
