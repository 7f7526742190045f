"""`python -m train.extract`: the command line of saving features."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from streamvid import cli
from train import options as shared


def _parser() -> cli.Parser:
    description = "Save features of videos, one file for each. Run it again to go on. Also runs under torchrun."
    parser = cli.Parser.of("train.extract", description)
    parser.add_argument(
        "checkpoint",
        nargs="?",
        type=Path,
        metavar="CHECKPOINT",
        help=f"{shared.CHECKPOINT_HELP} (default: the bare --backbone)",
    )
    shared.add_stream(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the features")
    parser.add_argument("--split", default="all", help="the split to take, or all")
    parser.add_argument(
        "--fold", type=cli.positive, metavar="N", help="which official split (default: the checkpoint's, or 1)"
    )
    shared.add_windows(parser)
    bare = parser.add_argument_group("without a checkpoint")
    bare.add_argument("--backbone", metavar="NAME", help="a timm model, hf-hub:OWNER/NAME or a folder (default: none)")
    shared.add_weights(bare)
    bare.add_argument(
        "--frames", type=cli.number(int, 1, 256), metavar="N", help="frames to average in a window (default: 4)"
    )
    bare.add_argument(
        "--size",
        type=cli.number(int, 16, 2048),
        metavar="N",
        help="the pixels that frames are scaled to (default: what suits the backbone)",
    )
    parser.add_argument(
        "--batch-size", type=cli.positive, metavar="N", help="per rank (default: 32 on CUDA, otherwise 4)"
    )
    shared.add_machine(parser)
    return parser


def _extract(options: argparse.Namespace) -> None:
    from train.scoring.extraction import extract

    extract(options)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    cli.run(lambda: _extract(options))


if __name__ == "__main__":
    main()
