"""Command-line options that several commands share. It imports nothing heavy, so that `--help` is quick."""

import argparse
import sys

import streamvid as sv
from streamvid import cli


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


def open_dataset(options: argparse.Namespace, split: str | None, fold: int) -> "sv.Dataset":
    storage = sv.Storage(options.cache, int(options.cache_gb * 1e9))
    data = sv.Dataset(options.stream, split, fold=fold, storage=storage)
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
    parser.add_argument("--crops", type=int, choices=(1, 5), help="the centre alone, or with the corners (default: 5)")
