"""The check's own working, with stand-in programs for its parts."""

import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from benchmarks import gpu, gpu_check, report
from benchmarks.measure import Row
from tests.support.commands import fails, succeeds

ROOT = Path(__file__).parents[2]


def python(part, code):
    return part.run(sys.executable, "-c", code)


def good(part):
    return python(part, "print('all | <fine>')")


def bad(part):
    return python(part, "raise SystemExit('it broke')")


def endless(part):
    return python(part, "import time; time.sleep(999)")


@pytest.fixture
def machine(monkeypatch):
    row = Row("Machine", note="a card")
    monkeypatch.setattr(gpu_check, "_machine", lambda: row)
    monkeypatch.setattr(gpu_check, "PARTS", {endless: 1, bad: 500, good: 500})
    return row


def notes(folder):
    return {row.work: row.note.rsplit(" (", 1)[0] for row in report.load(folder / "report.json")["gpu_checks"]}


def test_a_part_that_fails_or_hangs_is_reported_and_the_rest_still_run(machine, tmp_path):
    assert "2 of 3 parts failed" in fails(gpu_check.main, "--out", tmp_path, "--minutes", 2)
    found = notes(tmp_path)
    assert found["bad"] == "FAILED: status 1: it broke" and "FAILED: it ran out of time" in found["endless"]
    assert found["good"].split() == ["passed:", "all", "fine"]
    page = report.with_tables((ROOT / "docs/gpu.md").read_text(), report.load(tmp_path / "report.json"))
    assert "| Machine | a card |" in page and "| bad | FAILED" in page


def test_parts_run_alone_add_to_a_report_of_the_same_machine(machine, tmp_path):
    fails(gpu_check.main, "bad", "--out", tmp_path)
    succeeds(gpu_check.main, "good", "--out", tmp_path)
    assert list(notes(tmp_path)) == ["Machine", "bad", "good"]
    machine.note = "another card"
    succeeds(gpu_check.main, "good", "--out", tmp_path)
    assert list(notes(tmp_path)) == ["Machine", "good"]
    assert "The parts: endless, bad, good" in fails(gpu_check.main, "best")


def test_a_folder_without_the_real_clips_is_refused(machine, tmp_path):
    (tmp_path / "ucf101").mkdir()
    assert "no folder epic/clips" in fails(gpu_check.main, "good", "--data", tmp_path, "--out", tmp_path)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_part_ends_with_the_check(machine, tmp_path, monkeypatch, name):
    def stopping(part):
        python(part, f"import os, signal, time; print(os.getpid(), flush=True); os.kill(os.getppid(), signal.{name}); time.sleep(99)")  # fmt: skip # noqa: E501

    monkeypatch.setattr(gpu_check, "PARTS", {stopping: 1})
    with pytest.raises(SystemExit):
        gpu_check.main(["--out", str(tmp_path)])
    assert not psutil.pid_exists(int((tmp_path / "stopping.log").read_text().split()[-1]))


def test_a_machine_without_nvdec_is_told_why(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "_machine", lambda: Row("Machine"))
    monkeypatch.setattr("streamvid.video.nvdec.hwdevices_available", list)
    fails(gpu_check.main, "nvdec", "--out", tmp_path)
    assert "PyAV has no NVDEC" in notes(tmp_path)["nvdec"]


def test_the_sanitizer_sees_every_allocation_and_its_findings_fail_the_check(tmp_path, monkeypatch):
    tool = tmp_path / "compute-sanitizer"
    tool.write_text('#!/bin/sh\necho "cache off: $PYTORCH_NO_CUDA_MEMORY_CACHING"\n[ "$2" = memcheck ] || exit "$4"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpu_check, "_machine", lambda: Row("Machine"))
    fails(gpu_check.main, "sanitizer", "--out", tmp_path)
    assert notes(tmp_path)["sanitizer"] == "FAILED: status 1: cache off: 1"
    assert re.findall(r"--tool (\w+) --error-exitcode 1", (tmp_path / "sanitizer.log").read_text()) == [
        "memcheck",
        "racecheck",
    ]


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_with_no_gpu_the_check_and_its_tests_fail(tmp_path):
    assert "no CUDA device" in fails(gpu_check.main, "--out", tmp_path)
    command = [*gpu_check._PYTEST, "-m", "cuda", "tests/ops/test_warp.py"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1 and "no CUDA device" in result.stdout


def test_a_missing_peer_drops_its_row_and_nothing_else(monkeypatch):
    monkeypatch.setitem(sys.modules, "kornia.geometry", None)
    frames, matrices = torch.zeros(1, 3, 8, 8), torch.eye(3)[None]
    peers = {"Kornia": (1, lambda: gpu._kornia_warps(frames, matrices)), "a sum": (1, frames.sum)}
    rows = list(gpu._rows("Work", (1, frames.clone), peers, frames.device))
    assert [row.peer for row in rows] == ["a sum"] and all(row.ours for row in rows)


@pytest.mark.parametrize("target", ["demo", "test", "gpu-check"])
def test_make_installs_the_cupy_that_matches_torch(tmp_path, target):
    (tmp_path / "pyproject.toml").touch()
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    for name in "python", "ruff", "mypy", "lint-imports":
        (programs / name).write_text('#!/bin/sh\necho "$@" >> calls\n[ "$1" != -c ] || echo cuda12\n')
        (programs / name).chmod(0o755)
    for _ in range(2):
        subprocess.run(["make", "-sf", ROOT / "Makefile", target], cwd=tmp_path, check=True)
    assert (tmp_path / "calls").read_text().count("pip install -q -e .[cuda12]") == 1
