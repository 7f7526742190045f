"""The options of `pack`. It imports nothing heavy, so that `--help` is quick."""

import argparse
import re
from fractions import Fraction
from pathlib import Path

from shards_tool.choices import Choices
from streamvid import cli
from streamvid.cli import usable_cores
from streamvid.labels import UNUSED, SplitNames

_SPLITS = {"train": "train", "val": "val", "test": "test", "unused": UNUSED, "none": None}
_ROLES = ("path", "label", "split", "group", "start", "end", "duration", "field")


def _part(text: str) -> tuple[int, int]:
    part, _, parts = text.partition("/")
    if not (part.isdecimal() and parts.isdecimal() and int(part) < int(parts)):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 0 to N - 1, such as 0/8, not {text!r}")
    return int(part), int(parts)


def _split_of(text: str) -> tuple[str, str | None]:
    name, equals, split = text.rpartition("=")
    if not equals or split.lower() not in _SPLITS:
        raise argparse.ArgumentTypeError(f"expected NAME=SPLIT with one of {', '.join(_SPLITS)}, not {text!r}")
    return name, _SPLITS[split.lower()]


def _column(text: str) -> tuple[str, str | None]:
    role, _, name = text.partition("=")
    if role not in _ROLES or not name or (role in ("path", "field") and name == "none"):
        raise argparse.ArgumentTypeError(f"expected ROLE=NAME with one of {', '.join(_ROLES)}, not {text!r}")
    return role, None if name == "none" else name


def _ticks_per_second(text: str) -> float:
    rate = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)fps", text)
    if not (ticks := float(rate[1]) if rate else {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "min": 1 / 60}.get(text)):
        raise argparse.ArgumentTypeError(f"expected s, ms, us, ns, min, or a frame rate such as 30fps, not {text!r}")
    return ticks


def _rate(text: str) -> Fraction:
    if re.fullmatch(r"\d{1,6}(\.\d{1,9}|/[1-9]\d{0,5})?", text) and 0.001 <= (rate := Fraction(text)) <= 1000:
        return rate.limit_denominator(1001)
    raise argparse.ArgumentTypeError(f"expected a frame rate up to 1000, such as 25 or 30000/1001, not {text!r}")


def choices(options: argparse.Namespace) -> Choices:
    columns: dict[str, list[str | None]] = {}
    for role, name in options.column or ():
        columns.setdefault(role, []).append(name)
    fields = list(filter(None, columns.pop("field", ())))
    return Choices(SplitNames(dict(options.split_of or ())), columns, options.time_unit, options.spellings, fields)


def add(pack: cli.Parser) -> None:
    pack.add_argument("folder", type=Path, help="the videos; the layout is recognised from it")
    pack.add_argument("--out", type=Path, default=Path("shards"), metavar="DIR", help="where to write the shards")
    pack.add_argument(
        "--shards",
        type=cli.number(int, 1, 1_000_000),
        metavar="N",
        help="how many (default: 100; more to keep each near 1 GB, fewer if there are fewer videos)",
    )
    labels = pack.add_mutually_exclusive_group()
    labels.add_argument(
        "--annotations",
        nargs="+",
        type=Path,
        metavar="CSV",
        help="official files, or CSV or JSON Lines lists of paths, labels and fields (default: found in the folder)",
    )
    labels.add_argument(
        "--splits", type=Path, metavar="DIR", help="the official split lists (default: found in or beside the folder)"
    )
    labels.add_argument(
        "--no-annotations",
        dest="annotations",
        action="store_const",
        const=(),
        help="use no label file, only the names of folders and videos",
    )
    pack.add_argument("--workers", type=cli.positive, default=usable_cores(), metavar="N", help="processes that decode")
    pack.add_argument(
        "--resize",
        type=cli.number(int, 16, 4096),
        metavar="SHORT_SIDE",
        help="encode again at this size, for much faster loading (default: the original bytes; 256 for cut actions)",
    )
    pack.add_argument(
        "--no-tone-map",
        action="store_true",
        help="when encoding again, keep the values and tags of HDR videos, in 8 bits",
    )
    pack.add_argument(
        "--fps",
        type=_rate,
        metavar="RATE",
        help="pack each folder of numbered pictures as a video of this frame rate (default: they are ignored)",
    )
    pack.add_argument("--frames", default="*", metavar="GLOB", help="which pictures, such as 'img_*.jpg'")
    pack.add_argument(
        "--part",
        type=_part,
        metavar="I/N",
        help="pack share I of N, counting from 0, as one job of an array (default: all)",
    )
    existing = pack.add_mutually_exclusive_group()
    existing.add_argument("--overwrite", action="store_true", help="replace the shards that are in DIR")
    existing.add_argument("--append", action="store_true", help="add the videos that the shards in DIR lack")
    pack.add_argument(
        "--skip-bad", action="store_true", help="leave out missing and undecodable videos instead of stopping"
    )

    pack.add_argument(
        "--keep-splits",
        metavar="PATTERN",
        help="shards whose videos keep their splits, or none to make splits anew (default: those in DIR)",
    )

    unclear = pack.add_argument_group("what names and columns mean")
    unclear.add_argument(
        "--split-of",
        nargs="+",
        action="extend",
        type=_split_of,
        metavar="NAME=SPLIT",
        help="a list, folder or cell is train, val, test, unused, or none if it names no split (default: by its name)",
    )
    unclear.add_argument(
        "--column",
        nargs="+",
        action="extend",
        type=_column,
        metavar="ROLE=NAME",
        help=f"the column, or none, that holds the {', '.join(_ROLES[:-1])}, or is only a field (default: by its name)",
    )
    unclear.add_argument(
        "--time-unit",
        type=_ticks_per_second,
        metavar="UNIT",
        help="of a list's times: s, ms, us, ns, min, or frames at a rate such as 30fps (default: s, or ms if so named)",
    )
    unclear.add_argument(
        "--spellings",
        choices=("merge", "keep"),
        help="whether Run and run are one class (default: across splits they are; side by side they are refused)",
    )
