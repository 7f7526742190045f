import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import streamvid as sv
from benchmarks import report
from shards_tool.__main__ import main
from tests.support.commands import succeeds
from train import synthetic

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}
PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (sv, sv.transforms, sv.ops)
    for name in module.__all__
    if inspect.isclass(value := getattr(module, name)) or inspect.isfunction(value)
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    synthetic.write_action_clips(folder / "videos", frames=8, size=(48, 64))
    succeeds(main, "pack", folder / "videos", "--out", folder / "shards")
    return folder


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(project, monkeypatch, name):
    monkeypatch.chdir(project)
    exec(compile(EXAMPLES[name], name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstrings_examples_run(project, monkeypatch, name):
    monkeypatch.chdir(project)
    names = {"sv": sv, "T": sv.transforms, "ops": sv.ops, "torch": torch, "np": np, "Path": Path}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs=names):
        runner.run(test)
    assert not runner.failures and ">>>" in PUBLIC[name].__doc__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", ["benchmarks.md", "gpu.md"])
def test_the_benchmark_tables_are_the_saved_results(name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert "| Work |" in page and report.with_tables(page, report.load(ROOT / "benchmarks/results.json")) == page
