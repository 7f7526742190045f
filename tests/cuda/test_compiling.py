"""Every kernel, in every form that a driver asks for, as NVIDIA's compiler builds it for each kind of card."""

import re
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

import pytest
import torch

from streamvid import ops
from streamvid.ops import cuda
from streamvid.ops.adjusting import Kind, Step, adjust
from streamvid.ops.cropping import resized_crops
from tests.support.pipelines import loader, zoomed

SHARED_BYTES = 48 << 10  # What a block may have on every card without asking for more.
REGISTERS = 1 << 16  # Of a block.


def faults(source, architecture, threads):
    """What is wrong with each kernel of a source, by the assembler's report."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"--ptxas-options=-v"]
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        options.append(b"--no-cache")  # A cached result comes with no report.
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        return dict.fromkeys(re.findall(r"^KERNEL (\w+)", source, re.MULTILINE), log.decode())
    found = {}
    for name, report in re.findall(r"entry function '(\w+)'(.*?Used.*?\n)", log.decode(), re.DOTALL):
        used = {what: int(n) for n, what in re.findall(r"(\d+) (?:bytes )?(stack|spill \w+|registers|smem)", report)}
        fits = used.get("smem", 0) <= SHARED_BYTES and used["registers"] * threads <= REGISTERS
        found[name] = None if fits and not (used["stack"] or used["spill stores"] or used["spill loads"]) else used
    return found


@pytest.fixture(scope="module")
def launched(data):
    """For each (file, macros), the size of a block and the kernels that are launched."""
    found = {}

    def note(device, kernel, blocks, threads, arguments):
        found.setdefault((kernel[0], kernel[2]), (threads, set()))[1].add(kernel[1])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "_run", note)
        for name in "two-stream", "chunks":
            next(iter(loader(data, name, "meta")))
        next(iter(zoomed(data, "meta")))
        adjust(torch.empty(1, 1, 3, 5, 7, dtype=torch.uint8, device="meta"), [[Step(Kind.EQUALIZE)]])
        resized_crops(torch.empty(1, 3, 5, 7, dtype=torch.uint8, device="meta"), [(0, 0, 7, 5)], (3, 3))
        ops.tvl1(*torch.empty(2, 1, 1, 160, 160, dtype=torch.uint8, device="meta"))
        ops.rank_pool(torch.empty(512, 3, 5, 7, device="meta"), "svr")
        ops.rank_pool(torch.empty(512, 3, 4, 4, device="meta"))
        ops.warp(torch.empty(1, 3, 5, 7, device="meta"), torch.eye(3)[None])
    return found


def test_the_drivers_launch_every_kernel(launched):
    written = {
        (path.relative_to(resources.files("streamvid.ops")).as_posix(), name)
        for path in resources.files("streamvid.ops").rglob("*.cu")
        for name in re.findall(r"^KERNEL (\w+)", path.read_text(), re.MULTILINE)
    }
    assert {(path, name) for (path, _), (_, names) in launched.items() for name in names} == written


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
def test_no_kernel_spills_uses_the_stack_or_outgrows_a_block(launched, architecture):
    def check(form):
        threads, names = launched[form]
        found = faults(cuda.source(*form), architecture, threads)
        return [(form, name, found[name]) for name in names if found[name]]

    with ThreadPoolExecutor(2) as pool:
        assert [fault for found in pool.map(check, launched) for fault in found] == []


@pytest.mark.parametrize(
    "body",
    [
        "__shared__ float a[13000]; a[threadIdx.x] = *out; __syncthreads(); *out = a[n];",
        "float a[64]; for (int i = 0; i < 64; ++i) a[i] = out[i]; a[n / 2] = 0; *out = a[n];",
        "float a[99] = {}; while (n--) UNROLLED(i, 99) a[i] += a[98 - i] * out[n]; UNROLLED(i, 99) out[i] = a[i];",
    ],
    ids=["shared memory", "stack", "spill"],
)
def test_that_check_sees_a_bad_kernel(body):
    source = cuda.source("yuv/yuv.cu", (("THREADS", 1024),)) + f"\nKERNEL bad(float* out, int n) {{ {body} }}"
    assert faults(source, "sm_90", 1024)["bad"]
