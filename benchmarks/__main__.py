"""`python -m benchmarks`."""

import argparse
import contextlib
import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import (
    augmentation,
    avx2,
    commands,
    first_use,
    flow,
    gpu,
    kernels,
    learning,
    loading,
    measure,
    report,
    scale,
    scores,
    shaping,
    sources,
    studies,
)
from benchmarks.inputs import Inputs
from benchmarks.measure import Row, cores
from streamvid import InputError, cli, resolve_device

_DOCS = Path(__file__).parent.parent / "docs"

Suite = Callable[[Inputs], Iterator[Row]]
HEADLINE: list[Suite] = [
    *(loading.loader, kernels.flow, kernels.rank, kernels.homographies, kernels.kmeans, kernels.warp),
    *(loading.two_stream, loading.ego_chunks, loading.two_cores),
]
ON_ONE_CORE: list[Suite] = [
    *HEADLINE,
    kernels.op_sizes,
    loading.video_kinds,
    shaping.windows,
    shaping.views,
    sources.remote,
    sources.foreign,
    first_use.first_epoch,
    first_use.first_clip,
    first_use.frame_by_frame,
]
ON_ONE_CORE += [augmentation.recipe, augmentation.augmentations]
ON_ONE_CORE += [flow.flow_sizes, flow.flow_errors, scores.scores, scores.score_errors]
ON_AVX2 = [suite for suite in HEADLINE if suite is not loading.two_cores]
SPEED: list[Suite] = [*ON_ONE_CORE, sources.hub, commands.packing, scale.scale, commands.commands]
STUDIES: list[Suite] = [studies.operator, studies.bursts, studies.features, studies.streams_table, studies.chunks_table]
STUDIES += [learning.finetune, learning.evaluation_views, learning.paper_fits]
SUITES = {suite.__name__: suite for suite in SPEED + STUDIES}


def _run(options: argparse.Namespace) -> None:
    if unknown := set(options.suites) - SUITES.keys():
        raise InputError(f"There is no suite {min(unknown)}. The suites: {', '.join(SUITES)}.")
    if options.publish:
        saved = report.load(options.publish)
        for page in _DOCS / "benchmarks.md", _DOCS / "gpu.md":
            page.write_text(report.with_tables(page.read_text(encoding="utf-8"), saved), encoding="utf-8")
        if all(suite.__name__ in saved for suite in HEADLINE):
            report.draw([row for suite in HEADLINE for row in saved[suite.__name__]], _DOCS / "benchmarks.png")
        return
    chosen = {name: SUITES[name] for name in options.suites or [suite.__name__ for suite in SPEED]}
    if options.avx2:
        names = options.suites or [suite.__name__ for suite in ON_AVX2]
        chosen = {f"avx2_{name}": SUITES[name] for name in names}
    if (device := resolve_device(options.device)).type == "cuda":
        on_gpu = gpu.kernels, gpu.loading, gpu.training
        chosen = {f"gpu_{suite.__name__}": functools.partial(suite, device=device) for suite in on_gpu}
    print(f"On {f'the data in {options.data}' if options.data else 'generated clips'}.\n\n{report.HEADER}")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(options.data, Path(scratch))
        for name, suite in chosen.items():
            rows = []
            is_in_process = suite in ON_ONE_CORE and suite not in (loading.two_cores, sources.remote)
            measure.clock = time.process_time if is_in_process else time.perf_counter
            with cores(1) if suite in ON_ONE_CORE else contextlib.nullcontext():
                for row in suite(inputs):
                    print(report.line(row), flush=True)
                    rows.append(row)
            if options.save:
                report.save({name: rows}, options.save)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.Parser.of("benchmarks", "Time streamvid beside its peers. Needs the bench extra.")
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: the first {len(SPEED)})"
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("STREAMVID_TEST_DATA"),
        metavar="DIR",
        help="real data, also named by $STREAMVID_TEST_DATA; without it, clips are generated",
    )
    parser.add_argument("--device", default="cpu", help="cuda runs the GPU table instead of the suites")
    parser.add_argument(
        "--avx2", action="store_true", help="keep both sides from AVX-512 (default suites: the headline's on one core)"
    )
    parser.add_argument(
        "--save", type=Path, metavar="JSON", help="put the results into this file (default: only print them)"
    )
    parser.add_argument(
        "--publish", type=Path, metavar="JSON", help="measure nothing, and put these saved results into the manual"
    )
    options = parser.parse_args(arguments)
    if options.avx2:
        avx2.limit(sys.argv[1:] if arguments is None else arguments)
    cli.run(lambda: _run(options))


if __name__ == "__main__":
    main()
