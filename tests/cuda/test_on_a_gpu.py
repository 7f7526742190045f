"""What only a CUDA device can show: streams, contexts, memory, and waits."""

import contextlib
import dataclasses
import gc
import os
import subprocess
import sys

import pytest
import torch

import streamvid as sv
from streamvid import ops
from streamvid import transforms as T
from streamvid.loading import carrier
from streamvid.ops import cuda, dispatch
from tests.support.commands import succeeds
from tests.support.pipelines import PIPELINES, assert_alike, loader, zoomed
from train import run
from train.engine.ranks import Ranks
from train.engine.stepper import Stepper
from train.recipes import presets_of

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module")
def few(data):
    return data.subset("test")


@contextlib.contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def noise(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("workers", [0, 2])
def test_windows_views_fields_and_sound_on_cuda_equal_the_cpu(few, tmp_path, workers):
    (tmp_path / "list.csv").write_text(f"path,score\n{few[0].path},0.5\n")
    windows = few.annotate(tmp_path / "list.csv").select([0]).windows(6, hop=3)
    options = {
        "batch_size": 4,
        "transforms": [T.ThreeCrop(32)],
        "outputs": {"rgb": T.RGB(), "flow": T.Flow(), "sound": T.Audio()},
    }
    with sv.Loader(windows, sv.Clip(6), device="cuda", workers=workers, **options) as on_gpu:
        for ours, expected in zip(
            on_gpu, sv.Loader(windows, sv.Clip(6), device="cpu", workers=0, **options), strict=True
        ):
            found, wanted = (
                {"score": b.fields["score"], "mask": b.mask, "matrices": b.matrices} for b in (ours, expected)
            )
            assert all(values.is_cuda for values in found.values())
            assert_alike(ours.outputs | found, expected.outputs | wanted)


@pytest.mark.parametrize("options", [{"workers": 2}, {"workers": 2, "prefetch_bytes": 1}])
@pytest.mark.parametrize("name", PIPELINES)
def test_an_epoch_on_cuda_equals_the_cpu(few, name, options):
    with loader(few, name, "cuda", **options) as on_gpu:
        for ours, expected in zip(on_gpu, loader(few, name, "cpu"), strict=True):
            assert_alike(ours.outputs, expected.outputs)


@pytest.mark.parametrize("late", ["copy", "reader"])
def test_frames_are_read_after_their_copy_and_before_their_memory_is_used_again(data, late):
    def frames(device):
        return sv.Loader(data, sv.Clip(2), batch_size=2, device=device, workers=0)

    expected, on_gpu, reader = [batch["rgb"] for batch in frames("cpu")], frames("cuda"), torch.cuda.Stream()
    with torch.cuda.stream(reader):
        [batch["rgb"].clone() for batch in on_gpu]  # New memory would make the host wait.
        torch.cuda.synchronize()
        with no_waiting():
            with torch.cuda.stream(reader if late == "reader" else carrier.copy_stream(on_gpu.device)):
                torch.cuda._sleep(2 * 10**9)  # About a second, in which the host queues the whole epoch.
            found = [batch["rgb"].clone() for batch in on_gpu]
        torch.testing.assert_close([pixels.cpu() for pixels in found], expected)


def test_workers_do_not_overwrite_frames_whose_copy_is_late(data):
    def frames(device, workers):
        return sv.Loader(data, sv.Clip(2), batch_size=2, device=device, workers=workers)

    with frames("cuda", 2) as on_gpu:
        [batch["rgb"].clone() for batch in on_gpu]
        found = []
        for batch in on_gpu:
            with carrier.copying_to(on_gpu.device):
                torch.cuda._sleep(10**8)
            found.append(batch["rgb"].clone())
    torch.testing.assert_close([pixels.cpu() for pixels in found], [batch["rgb"] for batch in frames("cpu", 0)])


def test_memory_that_the_driver_refuses_to_pin_leaves_no_error_behind():
    memory, device = noise(1 << 20).numpy(), torch.device("cuda", 0)
    for _ in range(2):  # It refuses memory that is pinned already.
        carrier.pin(memory, device)
    assert (torch.from_numpy(memory).to(device) // 2).sum().item() == (memory // 2).sum()


@pytest.fixture
def tf32():
    before = torch.get_float32_matmul_precision()
    yield lambda: torch.set_float32_matmul_precision("high")
    torch.set_float32_matmul_precision(before)
    assert not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("name", PIPELINES)
def test_transforms_do_not_synchronise_and_ignore_tf32_and_autocast(data, name, tf32):
    expected = next(iter(loader(data, name, "cuda")))
    tf32()
    with no_waiting(), torch.autocast("cuda", torch.bfloat16):
        batch = next(iter(loader(data, name, "cuda")))
    torch.testing.assert_close(batch.outputs, expected.outputs, rtol=0, atol=0)


def test_windows_and_matrices_from_the_host_cause_no_wait():
    frames, windows, matrices = noise(20, 3, 8, 8), torch.arange(20)[None], (torch.eye(3) + 0.01).expand(20, 3, 3)

    def results(frames):
        return {"pooled": ops.dynamic_images(frames, windows, "svr"), "warped": ops.warp(frames, matrices)}

    on_gpu = frames.cuda()
    with no_waiting():
        found = results(on_gpu)
    assert_alike(found, results(frames))


def test_tensors_on_two_devices_are_refused():
    found = ops.detect_features(noise(1, 3, 32, 32))
    with pytest.raises(ValueError, match="one device"):
        ops.match_features(ops.Features(*(part.cuda() for part in found)), found)


def test_reserved_memory_stays_flat_over_epochs_and_loaders(few):
    reserved = []
    for _ in range(4):
        with zoomed(few, "cuda", batch_size=2) as frames:
            for _ in range(10):
                assert sum(map(len, frames)) == len(few)
                torch.cuda.synchronize()
                reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[4]


def test_only_the_chosen_device_gets_a_context(few, request):
    if "STREAMVID_FRESH_PROCESS" not in os.environ:
        plugins = [f"-p{name}" for name in request.config.getoption("plugins")]
        command = [sys.executable, "-m", "pytest", "-q", *plugins, request.node.nodeid]
        environment = os.environ | {"STREAMVID_FRESH_PROCESS": "1"}
        result = subprocess.run(command, env=environment, cwd=request.config.rootpath, capture_output=True, text=True)
        assert result.stdout.splitlines()[-1].startswith("1 passed"), result.stdout
        return
    last = torch.cuda.device_count() - 1
    for workers in 1, 0:
        for name in "two-stream", "chunks":
            with loader(few, name, f"cuda:{last}", workers=workers, batch_size=1) as on_last:
                assert_alike(next(iter(on_last)).outputs, next(iter(loader(few, name, "cpu", batch_size=1))).outputs)
        with zoomed(few, f"cuda:{last}", workers=workers) as on_last:
            assert {batch["rgb"].device.index for batch in on_last} == {last}
    assert [n for n in range(last + 1) if torch._C._cuda_hasPrimaryContext(n)] == [last]


class Collecting(sv.Clip):
    def choose(self, *args):
        if torch.utils.data.get_worker_info():
            gc.collect()
        return super().choose(*args)


def test_a_worker_survives_a_batch_that_was_garbage_at_its_fork(few):
    gc.disable()
    try:
        cycle = [next(iter(zoomed(few, "cuda"))), next(iter(sv.Loader(few, sv.Clip(2), workers=0)))]
        cycle.append(cycle)
        del cycle
        with sv.Loader(few, Collecting(2), batch_size=6, workers=1, start_method="fork") as frames:
            assert sum(map(len, frames)) == len(few)
    finally:
        gc.enable()


def test_without_cupy_rgb_loads_in_silence_and_ops_name_the_extra_once(few, monkeypatch, caplog, request):
    for cached in cuda.cupy_fault, dispatch._announce_cpu:
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    monkeypatch.setitem(sys.modules, "cupy", None)
    found = next(iter(zoomed(few, "cuda")))["rgb"]
    assert found.is_cuda and torch.equal(found.cpu(), next(iter(zoomed(few, "cpu")))["rgb"])
    assert "CuPy" not in caplog.text
    for name in "two-stream", "chunks":
        batch = next(iter(loader(few, name, "cuda")))
        assert all(output.is_cuda for output in batch.outputs.values())
        assert_alike(batch.outputs, next(iter(loader(few, name, "cpu"))).outputs)
    assert sv.ops.warp(matrices=torch.eye(3).expand(2, 3, 3), frames=found[:2, 0]).is_cuda
    assert caplog.text.count(f"'.[{cuda.extra()}]'") == 1

    class Network(torch.nn.Module):
        def forward(self, first, second):
            assert first.is_cuda
            return first[:, :2]

    assert next(iter(sv.Loader(few, sv.Clip(1), outputs={"flow": T.Flow(method=Network())}, workers=0)))["flow"].is_cuda


@pytest.mark.parametrize("begun_on_the_cpu", [False, True])
def test_sgd_in_float16_skips_an_overflow_and_never_waits(few, monkeypatch, begun_on_the_cpu):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _=None: (7, 5))
    recipe = dataclasses.replace(presets_of("tcdc")["small"], optimizer="sgd", streams="rgb", frames=2, crop=32)
    batch = next(iter(recipe.loader(few, None, batch_size=2, workers=0, device="cuda")))

    def stepper_on(device):
        return Stepper(recipe.model(few.label_classes, []).placed(device), recipe, Ranks(device))

    stepper = stepper_on(batch.valid.device)
    if begun_on_the_cpu:
        stepper.load_state_dict(stepper_on(torch.device("cpu")).state_dict())
    first = next(stepper.model.parameters())
    before, hook = first.detach().clone(), first.register_hook(lambda gradient: gradient * torch.inf)
    with no_waiting():
        stepper.step(batch, 0, 0.01)
    assert torch.equal(first, before)
    assert not any(state["momentum_buffer"].any() for state in stepper.optimizer.state.values())
    hook.remove()
    with no_waiting():
        for number in range(1, 9):  # The scale may have to fall further.
            stepper.step(batch, number, 0.01)
    assert first.isfinite().all() and not torch.equal(first, before)


@pytest.mark.parametrize("recipe", ["tcdc", "chunks"])
def test_both_recipes_train_on_cuda(shards, tmp_path, recipe):
    options = "--recipe", recipe, "--preset", "small", "--batch-size", 5, "--epochs", 1, "--out", tmp_path
    assert "on 1 x cuda" in succeeds(run.main, "--stream", shards, *options)
    assert all(value.isfinite().all() for value in torch.load(tmp_path / "last.pt")["model"].values())
