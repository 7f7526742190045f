"""Runs the CUDA drivers and kernel sources with no GPU: compiled by NVRTC to check them, and by g++ to run them."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from streamvid.ops import cuda

FAILURES = {1: "its arguments have the wrong number or types", 2: "its threads do not all reach a barrier"}


def compile_with_nvrtc(source):
    """Raise unless the source compiles for sm_80 and sm_90."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    for architecture in (b"sm_80", b"sm_90"):
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"--gpu-architecture=" + architecture, b"--std=c++17"])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        nvrtc.nvrtcDestroyProgram(program)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


@functools.cache
def _library(path, defines):
    source = cuda.source(path, defines)
    names = re.findall(r"^KERNEL (\w+)\(", source, re.MULTILINE)
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernels.so")
        flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-w", "-Wl,-Bsymbolic", "-fno-gnu-unique", "-U_FORTIFY_SOURCE"]
        checks = ["-fsanitize=bounds,alignment,float-cast-overflow", "-fno-sanitize-recover"]
        shim = ["-include", str(Path(__file__).with_name("cuda_shim.h"))]
        text = source + "".join(f"\nEXPORT({name})" for name in names)
        subprocess.run(["g++", *flags, *checks, *shim, "-x", "c++", "-", "-o", built], input=text.encode(), check=True)
        return ctypes.CDLL(str(built))


def run_on_host(device, kernel, blocks, threads, arguments):
    """A stand-in for `cuda._run`."""
    path, name, defines = kernel
    slots = b"".join(argument.tobytes().ljust(8, b"\0") for argument in arguments)
    kinds = "".join(argument.dtype.kind for argument in arguments).encode()
    status = getattr(_library(path, defines), f"launch_{name}")(blocks, threads, slots, kinds)
    assert not status, f"{name}: {FAILURES[status]}"
