"""Running the command lines inside the test's process."""

import contextlib
import io
from typing import NamedTuple


class Result(NamedTuple):
    code: int
    out: str
    err: str


def call(main, *arguments):
    """As the interpreter would: a message given to `exit` goes to standard error, with status 1."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = 1 if isinstance(stop.code, str) else stop.code or 0
            err.write(stop.code if isinstance(stop.code, str) else "")
    return Result(code, out.getvalue(), err.getvalue())


def succeeds(main, *arguments):
    result = call(main, *arguments)
    assert result.code == 0, result.err
    return result.out


def fails(main, *arguments):
    result = call(main, *arguments)
    assert result.code != 0, result.out
    return result.err
