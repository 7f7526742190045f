import contextlib
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import streamvid as sv
from shards_tool.__main__ import main as shards_tool
from streamvid.ops import cuda, dispatch
from streamvid.video import nvdec
from tests.support import cuda_host, videos
from tests.support.commands import succeeds

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-cuda", action="store_true", help="fail the GPU's tests that would be skipped")


def pytest_runtest_setup(item):
    if _needs_a_gpu(item) and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if _needs_a_gpu(item) and (fault := cuda.cupy_fault()):
        pytest.skip(fault)
    if item.get_closest_marker("nvdec"):
        try:
            nvdec.require()
        except sv.InputError as error:
            pytest.skip(str(error))


def _needs_a_gpu(item):
    return item.get_closest_marker("cuda") or item.get_closest_marker("nvdec")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and _needs_a_gpu(item) and item.config.getoption("--require-cuda"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture
def tmp_path(tmp_path):
    """With no neighbours, since `pack` looks for lists beside a folder."""
    (own := tmp_path / tmp_path.name).mkdir()
    return own


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(scope="session")
def head_camera_clips(real_data):
    """The first 49 frames of each real head-camera clip."""
    return [
        torch.from_numpy(videos.decode_all(path)[:49].copy()) for path in sorted((real_data / "epic/clips").iterdir())
    ]


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.cuda)])
def with_cuda_kernels(request):
    """Calls an op through the CUDA kernels, on a GPU or executed on the host. Tensors go in and out on the CPU."""

    def call(op, *args, **options):
        with contextlib.ExitStack() as stack:
            if request.param == "host":
                patch = stack.enter_context(pytest.MonkeyPatch.context())
                patch.setattr(dispatch, "uses_cuda", lambda _: True)
                patch.setattr(cuda, "_run", cuda_host.run_on_host)
            return dispatch._moved(
                op(*dispatch._moved(args, "cpu" if request.param == "host" else "cuda"), **options), "cpu"
            )

    if request.param == "host" and not shutil.which("g++"):
        pytest.skip("no g++")
    return call


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("STREAMVID_TEST_DATA")
    if not folder:
        pytest.skip("STREAMVID_TEST_DATA is not set")
    if not Path(folder).is_dir():
        pytest.fail(f"STREAMVID_TEST_DATA is {folder}, which is no folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def real_shards(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("ucf101")
    succeeds(shards_tool, "pack", real_data / "ucf101", "--out", out)
    return out


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """24 numbered clips of 20 to 43 frames, in three classes and eight groups, named like UCF101's."""
    folder = tmp_path_factory.mktemp("clips") / "videos"
    for seed, (name, group) in enumerate((n, g) for n in ("apple", "Berry", "cherry") for g in (1, 2, *range(8, 14))):
        videos.write_numbered(folder / name / f"v_{name}_g{group:02d}_c01.mp4", 20 + seed, seed=seed, g=8, crf=14)
    return folder


@pytest.fixture(scope="session")
def shards(clips):
    """`clips` in four shards. Tests that change them take `own_shards`."""
    succeeds(shards_tool, "pack", clips, "--out", clips.parent / "shards", "--shards", 4)
    return clips.parent / "shards"


@pytest.fixture
def own_shards(shards, tmp_path):
    return shutil.copytree(shards, tmp_path / "shards")


@pytest.fixture(scope="session")
def data(shards):
    return sv.Dataset(shards)


@pytest.fixture
def dataset_of(tmp_path):
    """Packs video files, in order, into a Dataset."""

    def pack(*paths):
        with sv.ShardWriter(tmp_path / "packed", overwrite=True) as writer:
            for path in paths:
                writer.write(path)
        return sv.Dataset(writer.pattern)

    return pack
