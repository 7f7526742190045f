"""What the project's commands share: help that shows defaults, and errors without tracebacks."""

import argparse
import io
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from streamvid.errors import StreamvidError
from streamvid.machine import usable_cores

__all__ = ["Parser", "number", "positive", "printable", "run", "usable_cores"]

# Control codes, marks that turn the direction of text, and the bytes of names that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line of text, with all that a terminal would obey or could not show written as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def _failure(message: str) -> NoReturn:
    sys.exit("\n".join(map(printable, f"error: {message}".split("\n"))))


class _Help(argparse.RawDescriptionHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        plain = any(action.default is value for value in (None, False, argparse.SUPPRESS))
        return (action.help or "") + ("" if plain else " (default: %(default)s)")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=_Help, allow_abbrev=False, **options)

    @classmethod
    def of(cls, module: str, description: str) -> "Parser":
        """For `python -m module`, or for its console command if that is what was typed."""
        typed = Path(sys.argv[0]).stem
        return cls(prog=typed if typed.startswith("streamvid") else f"python -m {module}", description=description)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def number(kind: type[int] | type[float], low: float, high: float = math.inf) -> Callable[[str], Any]:
    """An argparse type for a number in a closed range."""

    def parse(text: str) -> Any:
        try:
            if low <= (value := kind(text)) <= high and value != math.inf:
                return value
        except ValueError:
            pass
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise argparse.ArgumentTypeError(f"expected a {'whole ' * (kind is int)}number {limits}, not {text!r}")

    return parse


positive = number(int, 1)


def run(command: Callable[[], object]) -> None:
    """Run a command. Expected failures end the process with one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the terminal's encoding lacks.
    try:
        command()
    except StreamvidError as error:
        _failure(str(error))
    except BrokenPipeError:
        sys.exit(141)
    except OSError as error:
        _failure(f"{f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
