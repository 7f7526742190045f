"""Runs the CUDA drivers and kernel sources with no GPU, built by g++."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

from streamvid.ops import cuda

FAILURES = {1: "its arguments have the wrong number or types", 2: "its threads do not all reach a barrier"}


@functools.cache
def _library(path, defines):
    source = cuda.source(path, defines)
    names = re.findall(r"^KERNEL (\w+)\(", source, re.MULTILINE)
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernels.so")
        flags = [
            "-std=c++17",
            "-O1",
            "-shared",
            "-fPIC",
            "-w",
            "-Wl,-Bsymbolic",
            "-fno-gnu-unique",
            "-U_FORTIFY_SOURCE",
        ]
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
