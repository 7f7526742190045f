"""`python -m train.predict`: the command line of applying a model to plain video files."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from streamvid import cli
from train import options as shared


def _predict(options: argparse.Namespace) -> None:
    from train.scoring.predictions import predict

    predict(options)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.Parser.of("train.predict", "Print the likeliest classes of video files, or their timelines.")
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help=shared.CHECKPOINT_HELP)
    parser.add_argument(
        "videos", nargs="+", metavar="VIDEO", help="files or folders; without --window, each video is one action"
    )
    shared.add_windows(parser)
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the timelines (default: not drawn)")
    parser.add_argument("--top", type=cli.positive, default=5, metavar="N", help="classes to print")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    shared.add_views(parser)
    shared.add_machine(parser)
    options = parser.parse_args(arguments)
    cli.run(lambda: _predict(options))


if __name__ == "__main__":
    main()
