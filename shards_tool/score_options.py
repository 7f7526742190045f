"""The options of `score` and `flow`."""

from pathlib import Path

from shards_tool.pack_options import _part
from streamvid import cli


def _add_shared(command: cli.Parser) -> None:
    command.add_argument("--split", help="only this split (default: all videos)")
    command.add_argument("--workers", type=cli.positive, metavar="N", help="processes (default: one per core)")
    command.add_argument(
        "--part",
        type=_part,
        metavar="I/N",
        help="do share I of N, counting from 0, as one job of an array (default: all, or by rank under torchrun)",
    )


def add_to_score(command: cli.Parser) -> None:
    command.add_argument(
        "--out", type=Path, default=Path("scores.csv"), metavar="CSV", help="the table; its picture goes beside it"
    )
    _add_shared(command)
    command.add_argument("--no-picture", action="store_true", help="write only the table")
    command.add_argument("--overwrite", action="store_true", help="replace files that hold something else")


def add_to_flow(command: cli.Parser) -> None:
    command.add_argument("--out", type=Path, default=Path("flow"), metavar="DIR", help="a new or empty folder")
    command.add_argument(
        "--bound",
        type=cli.number(float, 0.01),
        default=32.0,
        metavar="PIXELS",
        help="the motion that becomes white; TSN and I3D need 20",
    )
    command.add_argument(
        "--size", type=cli.number(int, 2, 8192), metavar="SIDE", help="scale to this short side (default: as stored)"
    )
    _add_shared(command)
