"""What holds for every command."""

import argparse
import importlib
import tomllib
from pathlib import Path

import pytest
from numba.core import caching

from streamvid import cli
from streamvid._kernels import jit
from tests.support.commands import fails, succeeds

SCRIPTS = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]["scripts"]


def main_of(script):
    module, name = SCRIPTS[script].split(":")
    return getattr(importlib.import_module(module), name)


def options_of(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from (option for command in action.choices.values() for option in options_of(command))
        else:
            yield action, parser._get_formatter()._expand_help(action)


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_option_has_help_with_its_default(script, monkeypatch):
    parsers, real = [], cli.Parser.parse_args
    monkeypatch.setattr(cli.Parser, "parse_args", lambda self, words: parsers.append(self) or real(self, words))
    monkeypatch.setattr("sys.argv", [f"/somewhere/bin/{script}"])
    assert succeeds(main_of(script), "--help").startswith(f"usage: {script} ")
    for action, text in options_of(parsers[0]):
        assert text[0] != "(" and (action.required or action.nargs == 0 or "(default: " in text), action.dest


@pytest.mark.parametrize(("script", "words", "cause"), [
    ("streamvid-shards", ["info", ""], "pattern of shards is empty"),
    ("streamvid-shards", ["verify", "CLIPS"], "holds no shards"),
    ("streamvid-train", ["--stream", "CLIPS"], "Pack them"),
    ("streamvid-train", ["--stream", "CLIPS", "--cache-gb", "inf"], "expected a number"),
    ("streamvid-train", ["--stream", "CLIPS", "--device", "meta"], "meta device"),
    ("streamvid-predict", ["CLIPS", "a.mp4"], "best.pt does not exist"),
    ("streamvid-evaluate", ["CLIPS", "--stream", "CLIPS"], "best.pt does not exist"),
])  # fmt: skip
def test_a_mistake_gives_one_line(clips, script, words, cause):
    message = fails(main_of(script), *(clips if word == "CLIPS" else word for word in words))
    assert cause in message and "\n" not in message.strip()


def test_kernels_run_where_nothing_can_be_cached(monkeypatch, caplog):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert jit.kernel(lambda a: a + 1)(1) == 2 and "set NUMBA_CACHE_DIR" in caplog.text
