"""`python -m benchmarks`."""

import argparse
import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import gpu, kernels, loading, report, studies, system
from benchmarks.inputs import Inputs
from benchmarks.measure import Row, cores
from streamvid import InputError, cli
from streamvid.feed import resolve_device

Suite = Callable[[Inputs], Iterator[Row]]
DEFAULT: list[Suite] = [
    *(loading.loader, kernels.flow, kernels.rank, kernels.homographies, kernels.kmeans, kernels.warp),
    *(loading.two_stream, loading.ego_chunks, loading.two_cores),
]
ON_ONE_CORE: list[Suite] = [*DEFAULT, kernels.op_sizes, loading.video_kinds, system.remote]
ON_ALL_CORES: list[Suite] = [
    *(system.packing, system.scale, system.commands, studies.operator, studies.bursts, studies.features),
    *(studies.streams_table, studies.chunks_table),
]
SUITES = {suite.__name__: suite for suite in ON_ONE_CORE + ON_ALL_CORES}


def _run(options: argparse.Namespace) -> None:
    if unknown := set(options.suites) - SUITES.keys():
        raise InputError(f"There is no suite {min(unknown)}. The suites: {', '.join(SUITES)}.")
    if options.chart:
        saved = report.load(options.save or Path("benchmarks/results.json"))
        report.draw([row for suite in DEFAULT for row in saved[suite.__name__]], options.chart)
        return
    chosen = {name: SUITES[name] for name in options.suites or [suite.__name__ for suite in DEFAULT]}
    if (device := resolve_device(options.device)).type == "cuda":
        chosen = {
            f"gpu_{suite.__name__}": functools.partial(suite, device=device) for suite in (gpu.kernels, gpu.training)
        }
    print(f"On {f'the data in {options.data}' if options.data else 'generated clips'}.\n\n{report.HEADER}")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(options.data, Path(scratch))
        for name, suite in chosen.items():
            rows = []
            with cores(1) if suite in ON_ONE_CORE else contextlib.nullcontext():
                for row in suite(inputs):
                    print(report.line(row), flush=True)
                    rows.append(row)
            if options.save:
                report.save({name: rows}, options.save)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.Parser(
        prog="python -m benchmarks", description="Time streamvid beside its peers. Needs the bench extra."
    )
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: the first {len(DEFAULT)})"
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("STREAMVID_TEST_DATA"),
        metavar="DIR",
        help="real data; without it, clips are generated",
    )
    parser.add_argument("--device", default="cpu", help="cuda runs the GPU table instead of the suites")
    parser.add_argument("--save", type=Path, metavar="JSON", help="put the results into this file")
    parser.add_argument("--chart", type=Path, metavar="PNG", help="measure nothing, and draw the saved results")
    options = parser.parse_args(arguments)
    cli.run(lambda: _run(options))


if __name__ == "__main__":
    main()
