"""`python -m streamvid doctor`."""

import argparse
from collections.abc import Sequence

from streamvid import cli


def _doctor(options: argparse.Namespace) -> None:
    from streamvid.doctor import examine

    examine(options.device, options.pattern)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.Parser.of(
        "streamvid",
        "Check streamvid. Its other commands are streamvid-shards, -train, -evaluate, -predict and -extract.",
    )
    purpose = "check the installation and, given shards, find what limits loading"
    doctor = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "doctor", help=purpose, description=f"{purpose.capitalize()}."
    )
    doctor.add_argument("pattern", nargs="*", metavar="PATTERN", help="shards to time (default: none)")
    doctor.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    options = parser.parse_args(arguments)
    cli.run(lambda: _doctor(options))


if __name__ == "__main__":
    main()
