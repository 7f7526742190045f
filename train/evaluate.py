"""`python -m train.evaluate`: the command line of testing."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from streamvid import cli
from train import options as shared


def _parser() -> cli.Parser:
    description = "Test a checkpoint on shards. Several checkpoints are averaged with equal weights."
    parser = cli.Parser.of("train.evaluate", description)
    parser.add_argument("checkpoints", nargs="+", type=Path, metavar="CHECKPOINT", help=shared.CHECKPOINT_HELP)
    shared.add_stream(parser)
    parser.add_argument("--split", default="test", help="the split to test, or all")
    parser.add_argument(
        "--fold",
        type=cli.positive,
        metavar="N",
        help="which of the dataset's official splits (default: the checkpoint's)",
    )
    shared.add_views(parser)
    parser.add_argument("--gap", action="store_true", help="also test the training split, for the train-test gap")
    parser.add_argument(
        "--allow-overlap", action="store_true", help="go on even if over 5%% of a held-out split was trained on"
    )
    parser.add_argument("--confusion", type=Path, metavar="PNG", help="draw the confusion matrix (default: not drawn)")
    parser.add_argument(
        "--submission", type=Path, metavar="ZIP", help="write an EPIC-KITCHENS challenge entry (default: none)"
    )
    parser.add_argument("--allow-partial", action="store_true", help="write an entry even if it lacks test ids")
    for name, what in ("pt", "pretraining"), ("tl", "training labels"), ("td", "training data"):
        parser.add_argument(
            f"--sls-{name}",
            type=cli.number(int, 0, 5),
            metavar="N",
            help=f"EPIC-100's supervision level for {what} (default: what the checkpoints show)",
        )
    parser.add_argument("--json", action="store_true", help="print the results as JSON, with accuracies from 0 to 1")
    parser.add_argument(
        "--batch-size", type=cli.positive, metavar="N", help="views per rank (default: 32 on CUDA, otherwise 8)"
    )
    shared.add_machine(parser)
    return parser


def _evaluate(options: argparse.Namespace) -> None:
    from train.scoring.report import evaluate

    evaluate(options)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    cli.run(lambda: _evaluate(options))


if __name__ == "__main__":
    main()
