"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import argparse
import json
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from shards_tool import pack_options, score_options
from streamvid import cli
from streamvid.cli import usable_cores


def _pack(options: argparse.Namespace) -> None:
    from shards_tool.pack_command import run

    print(f"Stream them with: --stream {cli.printable(shlex.quote(run(options)))}")


def _info(options: argparse.Namespace) -> None:
    from shards_tool.info import as_text, info

    facts = info(options.pattern)
    print(json.dumps(facts, indent=2) if options.json else as_text(facts))


def _verify(options: argparse.Namespace) -> None:
    from shards_tool.verify import verify

    print(verify(options.pattern, decode=options.decode, workers=options.workers))


def _unpack(options: argparse.Namespace) -> None:
    from shards_tool.unpack import unpack
    from streamvid import Dataset

    data = Dataset(options.pattern, options.split)
    unpack(data, options.out)
    print(f"Wrote {len(data):,} videos to {options.out}.")


def _preview(options: argparse.Namespace) -> None:
    from shards_tool.preview import preview
    from streamvid import Dataset, InputError

    if options.out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".gif"):
        raise InputError(f"--out must end in .png, .jpg or .gif, not {options.out.name}.")
    data = Dataset(options.pattern, options.split)
    preview(
        data,
        options.out,
        show=options.show,
        videos=options.videos,
        frames=options.frames,
        size=options.size,
        seed=options.seed,
    )
    print(f"Wrote {options.out}.")


def _score(options: argparse.Namespace) -> None:
    from shards_tool.score import score
    from streamvid import Dataset

    data, settings = Dataset(options.pattern, options.split), {"part": options.part, "workers": options.workers}
    score(data, options.out, picture=not options.no_picture, overwrite=options.overwrite, **settings)


def _flow(options: argparse.Namespace) -> None:
    from shards_tool.flow import Settings, flow
    from streamvid import Dataset

    data = Dataset(options.pattern, options.split)
    flow(data, options.out, Settings(options.bound, options.size), part=options.part, workers=options.workers)


def _reading_command(commands: Any, name: str, run: Callable[[argparse.Namespace], None], purpose: str) -> cli.Parser:
    command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
    command.set_defaults(command=run)
    what = "the shards, such as 'shards/<000..099>.tar'" + (", or a folder of videos" if run in (_score, _flow) else "")
    command.add_argument("pattern", nargs="+", metavar="PATTERN", help=what)
    return command


def _parser() -> cli.Parser:
    parser = cli.Parser.of("shards_tool", "Pack videos into shards, and inspect shards.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    pack = commands.add_parser(
        "pack", help="pack a folder of videos", description="Pack a folder of videos into shards."
    )
    pack.set_defaults(command=_pack)
    pack_options.add(pack)

    info = _reading_command(commands, "info", _info, "count what shards hold")
    info.add_argument("--json", action="store_true", help="print everything, as JSON")

    verify = _reading_command(commands, "verify", _verify, "check every checksum, and that no shard is missing")
    verify.add_argument("--decode", action="store_true", help="also compare every frame with a sequential decode")
    verify.add_argument("--workers", type=cli.positive, default=usable_cores(), metavar="N", help="processes")

    unpack = _reading_command(commands, "unpack", _unpack, "write the packed videos out as files")
    unpack.add_argument("--out", type=Path, default=Path("unpacked"), metavar="DIR", help="a new or empty folder")
    unpack.add_argument("--split", help="only this split (default: all videos)")

    preview = _reading_command(commands, "preview", _preview, "draw what a model will see")
    preview.add_argument(
        "--out",
        type=Path,
        default=Path("preview.png"),
        metavar="FILE",
        help="a contact sheet, or with .gif an animation",
    )
    preview.add_argument(
        "--show",
        choices=("motion", "chunks"),
        help="RGB, flow and dynamic images, or ego-motion chunks (default: what the labels call for)",
    )
    preview.add_argument("--split", help="draw from this split (default: all videos)")
    preview.add_argument(
        "--videos",
        type=cli.number(int, 1, 64),
        metavar="N",
        help="how many, chosen at random (default: 3; 1 for chunks)",
    )
    preview.add_argument("--frames", type=cli.number(int, 1, 64), default=8, metavar="N", help="per video, for motion")
    preview.add_argument("--size", type=cli.number(int, 16, 1080), default=128, metavar="SIDE", help="of each picture")
    preview.add_argument("--seed", type=cli.number(int, 0), default=0, metavar="N", help="for the choice of videos")

    score_options.add_to_score(_reading_command(commands, "score", _score, "measure motion, camera and cuts"))
    score_options.add_to_flow(_reading_command(commands, "flow", _flow, "write optical flow as denseflow's files"))
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    cli.run(lambda: options.command(options))


if __name__ == "__main__":
    main()
