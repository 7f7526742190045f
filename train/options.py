"""Command-line options that several commands share. It imports nothing heavy, so that `--help` is quick."""

import argparse
import sys
from pathlib import Path

import streamvid as sv
from streamvid import cli

CHECKPOINT_HELP = "best.pt, last.pt, or a run's folder for its best.pt"


def add_stream(parser: cli.Parser) -> None:
    parser.add_argument(
        "--stream",
        nargs="+",
        required=True,
        metavar="PATTERN",
        help="the shards, such as 'shards/<000..099>.tar', a URL or 'pipe:COMMAND'",
    )
    parser.add_argument(
        "--cache", metavar="DIR", help="keep remote data in this folder (default: only what cannot be streamed)"
    )
    parser.add_argument("--cache-gb", type=cli.number(float, 0.01), default=20, metavar="N", help="the cache's limit")
    parser.add_argument(
        "--list",
        type=Path,
        metavar="FILE",
        help="CSV or JSON Lines: only the videos that it names, with any labels, splits and times that it gives "
        "(default: all videos, as packed)",
    )


def open_dataset(options: argparse.Namespace, name: str, fold: int) -> "sv.Dataset":
    """The split of this name, or with "all" every video."""
    split = None if name == "all" else name
    storage = sv.Storage(options.cache, int(options.cache_gb * 1e9))
    # Checkpoints match classes by name, so a held-out set may number its own.
    data = sv.Dataset(options.stream, None if options.list else split, fold=fold, classes=(), storage=storage)
    if options.list:  # It comes first, since it may make the split.
        data = data.annotate(options.list, only=True).subset(split)
    if data.absent_shards:
        print(f"Note: the pattern leaves out {data.absent_shards:,} shard(s) of the set.", file=sys.stderr)
    return data


def add_machine(parser: cli.Parser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument(
        "--workers",
        type=cli.number(int, 0),
        metavar="N",
        help="decoding processes per rank (default: one per core, up to 16)",
    )


def add_views(parser: cli.Parser) -> None:
    parser.add_argument(
        "--clips", type=cli.positive, metavar="N", help="looks at each video in time (default: the recipe's)"
    )
    parser.add_argument(
        "--crops", type=int, choices=(1, 5), help="the centre alone, or with the corners (default: the recipe's)"
    )


def add_windows(parser: cli.Parser) -> None:
    seconds = cli.number(float, 0.001, 1e9)
    parser.add_argument(
        "--window", type=seconds, metavar="SECONDS", help="slide a window along each video (default: take it whole)"
    )
    parser.add_argument(
        "--hop", type=seconds, metavar="SECONDS", help="from one window to the next (default: half of one)"
    )


def hop_of(options: argparse.Namespace) -> float | None:
    return options.hop or (options.window and options.window / 2)


def windows_of(data: "sv.Dataset", options: argparse.Namespace) -> "tuple[sv.Dataset, list[int]]":
    """The rows' windows, and how many each row has."""
    if options.window is None:
        if options.hop is not None:
            raise sv.InputError("--hop needs --window SECONDS.")
        return data, [1] * len(data)

    def slid(rows: sv.Dataset) -> sv.Dataset:
        return rows.windows(options.window, hop_of(options), unit="seconds")

    return slid(data), [len(slid(data.select([row]))) for row in range(len(data))]


def add_weights(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--weights", type=Path, metavar="FILE", help="the timm backbone's weights (default: from huggingface.co)"
    )
