"""`make gpu-check`: all that only a card can show, within a time limit, written to one report."""

import contextlib
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks import report
from benchmarks.gpu import head_camera_actions
from benchmarks.inputs import Inputs
from benchmarks.measure import Row
from streamvid import InputError, StreamvidError, cli
from streamvid.machine import usable_cores
from streamvid.video.nvdec import require as require_nvdec

_PYTEST = sys.executable, "-m", "pytest", "-q", "--require-cuda"


class Failed(Exception):
    """A part did not pass. The message goes into the report."""


@dataclass(frozen=True)
class Part:
    """What one part of the check works with."""

    log: Path
    report: Path
    data: Path | None
    deadline: float  # On the monotonic clock.

    def run(self, *command: object, **environment: str) -> str:
        """Run a command into the log, and return the last line that it printed."""
        with self.log.open("a") as log:
            print("$", *command, file=log, flush=True)
            words, output = list(map(str, command)), {"stdout": log, "stderr": log}
            process = subprocess.Popen(words, env=os.environ | environment, start_new_session=True, **output)  # type: ignore[call-overload]
            try:
                status = process.wait(max(self.deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                raise Failed("it ran out of time. Run it alone, or with more MINUTES") from None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        last = self.log.read_text(errors="replace").strip().splitlines()[-1].strip("= ")[:200]
        if status:
            raise Failed(f"status {status}: {last}")
        return last


def doctor(part: Part) -> str:
    part.run(sys.executable, "-m", "streamvid", "doctor", "--device", "cuda")
    return "every op agrees with the CPU"


def tests(part: Part) -> str:
    return part.run(*_PYTEST, "-m", "cuda")


def nvdec(part: Part) -> str:
    try:
        require_nvdec()
    except InputError as error:
        raise Failed(str(error)) from None
    return part.run(*_PYTEST, "-m", "nvdec", "tests/cuda/test_nvdec.py")


def _sanitizer() -> str:
    """From the CUDA toolkit, or from NVIDIA's wheel, which keeps it out of the PATH."""
    wheels = Path(torch.__file__).parent.parent.glob("nvidia/*/compute-sanitizer")
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin", *map(str, wheels)]
    if found := shutil.which("compute-sanitizer", path=os.pathsep.join(folders)):
        return found
    raise Failed("compute-sanitizer was not found. It comes with the CUDA toolkit, and as nvidia-cuda-sanitizer-api")


def sanitizer(part: Part) -> str:
    for tool in "memcheck", "racecheck":
        # Libraries probe the driver with calls that may fail, and inside torch's cached blocks no overrun is seen.
        options = "--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"
        kernels = "-m", "cuda", "tests/ops", "tests/cuda/test_without_a_gpu.py"
        part.run(_sanitizer(), *options, *_PYTEST, *kernels, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    return "memcheck and racecheck find nothing"


def benchmarks(part: Part) -> str:
    data = ["--data", part.data] if part.data else []
    part.run(sys.executable, "-m", "benchmarks", "--device", "cuda", "--save", part.report, *data)
    return f"on {'real' if part.data else 'generated'} clips"


def training(part: Part) -> str:
    losses = []
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(part.data, Path(scratch))
        for recipe, videos in ("tcdc", inputs.action_folder), ("chunks", head_camera_actions(inputs)):
            shards, run = Path(scratch, f"{recipe}-shards"), Path(scratch, recipe)
            part.run(sys.executable, "-m", "shards_tool", "pack", videos, "--out", shards)
            options = "--recipe", recipe, "--device", "cuda", "--epochs", 2, "--out", run
            part.run(sys.executable, "-m", "train.run", "--stream", shards, *options)
            loss = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["train_loss"]
            if not 0 < loss < math.inf:
                raise Failed(f"{recipe} ended with a loss of {loss}")
            losses.append(f"{recipe} {loss:.2f}")
    return f"two epochs of each paper preset; loss {', '.join(losses)}"


# Each with its share of the time. What one leaves goes to the next.
PARTS: dict[Callable[[Part], str], int] = {doctor: 3, nvdec: 1, tests: 6, training: 4, sanitizer: 4, benchmarks: 6}


def _machine() -> Row:
    if not torch.cuda.is_available():
        raise StreamvidError("torch finds no CUDA device. `python -m streamvid doctor` may say why.")
    versions = f"torch {torch.__version__}, CUDA {torch.version.cuda}"
    return Row("Machine", note=f"{torch.cuda.get_device_name()}, {usable_cores()} cores; {versions}")


def check(names: Sequence[str], out: Path, data: Path | None, minutes: float) -> None:
    """Run the named parts, or all. Their rows replace those of an earlier report from the same machine."""
    known = [part.__name__ for part in PARTS]
    if unknown := set(names) - set(known):
        raise InputError(f"There is no part {min(unknown)}. The parts: {', '.join(known)}.")
    if data and (absent := [name for name in ("ucf101", "epic/clips") if not (data / name).is_dir()]):
        raise InputError(f"{data} has no folder {absent[0]}. Name the real data, or none to use generated clips.")
    chosen = {part: share for part, share in PARTS.items() if part.__name__ in names or not names}
    machine, saved, failed, deadline = _machine(), out / "report.json", [], time.monotonic()
    out.mkdir(parents=True, exist_ok=True)
    results = report.load(saved) if names and saved.exists() else {}
    if results.get("gpu_checks", [])[:1] != [machine]:
        results = {"gpu_checks": [machine]}
    if benchmarks in chosen:
        results = {"gpu_checks": results["gpu_checks"]}
    saved.unlink(missing_ok=True)
    report.save(results, saved)
    rows = {row.work: row for row in results["gpu_checks"]}
    for work, share in chosen.items():
        name, began = work.__name__, time.monotonic()
        deadline += 60 * minutes * share / sum(chosen.values())
        part = Part(out / f"{name}.log", saved, data, deadline)
        part.log.write_text("")
        print(f"{name}: ", end="", flush=True)
        try:
            outcome = f"passed: {work(part)}"
        except Failed as failure:
            outcome = f"FAILED: {failure}"
            failed.append(str(part.log))
        rows[name] = Row(name, note=re.sub(r"[^\w ,.:;()%/'-]", " ", outcome) + f" ({time.monotonic() - began:.0f} s)")
        print(rows[name].note)
        report.save({"gpu_checks": list(rows.values())}, saved)
    print(f"\n{report.tables([row for found in report.load(saved).values() for row in found])}\n\nWrote {saved}.")
    if failed:
        raise StreamvidError(f"{len(failed)} of {len(chosen)} parts failed. See {', '.join(failed)}.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.Parser.of("benchmarks.gpu_check", "Check and time streamvid on this machine's GPU.")
    names = ", ".join(part.__name__ for part in PARTS)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {names} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), metavar="DIR", help="for the report and logs")
    parser.add_argument("--minutes", type=cli.number(float, 0), default=7.75, metavar="N", help="for all parts")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("STREAMVID_TEST_DATA") or None,
        metavar="DIR",
        help="real data, also named by $STREAMVID_TEST_DATA; without it, clips are generated",
    )
    options = parser.parse_args(arguments)
    # A part has a session of its own, so it would outlive this program.
    before = {
        number: signal.signal(number, lambda number, _: sys.exit(128 + number))
        for number in (signal.SIGTERM, signal.SIGHUP)
    }
    try:
        cli.run(lambda: check(options.parts, options.out, options.data, options.minutes))
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


if __name__ == "__main__":
    main()
