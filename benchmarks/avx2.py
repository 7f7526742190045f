"""Keeping every library, ours and the peers', from AVX-512."""

import ctypes
import os
import sys
from collections.abc import Sequence

import psutil
from llvmlite import binding
from numpy._core._multiarray_umath import __cpu_dispatch__  # type: ignore[import-not-found, unused-ignore]

from benchmarks import decoders

_MARK = "STREAMVID_AVX2_ONLY"
_FFMPEG_AVX512 = 0x100000 | 0x200000  # AV_CPU_FLAG_AVX512 and AV_CPU_FLAG_AVX512ICL.


def environment() -> dict[str, str]:
    """What the libraries read as they load."""
    features = binding.get_host_cpu_features()
    is_wide = ("avx512", "avx10", "evex512", "amx")
    return {
        _MARK: "1",
        "NUMBA_CPU_FEATURES": ",".join(
            "-+"[has and not name.startswith(is_wide)] + name for name, has in features.items()
        ),
        "NPY_DISABLE_CPU_FEATURES": " ".join(name for name in __cpu_dispatch__ if "512" in name or name == "X86_V4"),
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
        "OPENCV_CPU_DISABLE": "AVX512F,AVX512-COMMON,AVX512-SKX,AVX512-CNL,AVX512-CLX,AVX512-ICL",
        "OPENCV_IPP": "avx2",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW",
    }


def limit_ffmpeg() -> list[ctypes.CDLL]:
    """FFmpeg reads no variable, and each decoding library may bring a copy of its own. Forked workers inherit this."""
    decoders.available()
    paths = {part.path for part in psutil.Process().memory_maps() if "/libavutil" in part.path}
    copies = [ctypes.CDLL(path) for path in paths]
    for copy in copies:
        copy.av_force_cpu_flags(copy.av_get_cpu_flags() & ~_FFMPEG_AVX512)
    return copies


def limit(arguments: Sequence[str]) -> None:
    """Start the benchmarks again under `environment`, or finish the job if that has been done."""
    if _MARK not in os.environ:
        os.execve(sys.executable, [sys.executable, "-m", "benchmarks", *arguments], os.environ | environment())
    limit_ffmpeg()
