"""Cells become the values that were written into them."""

import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from streamvid.labels import field_name, field_values, plain_json, read_cells, read_json_lines

NUMBERS = st.floats(allow_nan=False)
WHOLE = st.integers(-(10**17), 10**17)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | NUMBERS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Deep enough that other tests do not find its lists beside their videos."""
    (path := tmp_path_factory.mktemp("fields") / "a/b").mkdir(parents=True)
    return path


def read_back(folder, cells, separator=","):
    with (folder / "list.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("path", "x"), *(("a.mp4", cell) for cell in cells)])
    return field_values(read_cells(folder / "list.csv", lambda row: row[0] == "path"), 1)


@given(
    st.one_of(
        st.lists(st.none() | kind, min_size=1, max_size=5)
        for kind in (WHOLE, NUMBERS, st.booleans(), st.lists(WHOLE | st.text("ab' ,\"", max_size=4), max_size=3))
    ),
    st.sampled_from(",|\t"),
)
def test_what_python_writes_into_a_csv_comes_back(folder, values, separator):
    assert repr(read_back(folder, values, separator)) == repr(values)


@pytest.mark.parametrize(("cells", "values"), [
    (["0", "", "NA", "nan", "#N/A", "null"], [0, None, None, None, None, None]),
    (["1", "2.5", "1E-3", "-.5"], [1.0, 2.5, 0.001, -0.5]),
    (["0,5", "2"], [0.5, 2.0]),
    (["\u22121.5", "\uff12\uff0e\uff19", "#DIV/0!"], [-1.5, 2.9, None]),
    (["TRUE", "false", ""], [True, False, None]),
    (["007", "12"], ["007", "12"]),
    (["1" * 19, "2"], ["1" * 19, "2"]),
    (["1.5", "?"], ["1.5", "?"]),
    (["NA", "EU", ""], ["NA", "EU", None]),
    (["[music]", "[1]"], ["[music]", "[1]"]),
    (["[1, NaN]", '{"a": null}'], [[1, None], {"a": None}]),
    (["[print(1)]", "[" * 999 + "x" + "]" * 999], ["[print(1)]", "[" * 999 + "x" + "]" * 999]),
])  # fmt: skip
def test_a_column_has_one_type(folder, cells, values):
    assert repr(read_back(folder, cells, ";")) == repr(values)


@pytest.mark.parametrize(
    ("cells", "separator"), [(["1,234", "5"], ";"), (["1,5", "2.5"], ";"), (["1,10"], ","), (["1.200", "3"], ";")]
)
def test_an_unclear_mark_is_refused(folder, cells, separator):
    with pytest.raises(sv.InputError, match=f"column x: the (comma|point) in {cells[0]} could mark"):
        read_back(folder, cells, separator)


@given(st.lists(st.dictionaries(st.sampled_from(["a", "A", "b c"]), JSON, min_size=1), min_size=1, max_size=4))
def test_json_lines_keep_their_keys_and_values(folder, records):
    lines = (json.dumps(record, ensure_ascii=False) for record in records)
    (folder / "list.jsonl").write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    table = read_json_lines(folder / "list.jsonl")
    found = {field_name(table, column): field_values(table, column) for column in range(len(table.header))}
    assert found == {key: [other.get(key) for other in records] for record in records for key in record}


@pytest.mark.parametrize(("text", "cause"), [
    ('{"a": 1}\n{"a": ', "line 2: expected a whole JSON object"), ('[{"a": 1}]', "line 1"), ("\n", "lists no videos"),
    ("".join(f'{{"{n}.mp4": 1}}\n' for n in range(1100)), "1,100 different keys"),
], ids=range(4))  # fmt: skip
def test_bad_json_lines_name_the_cause(folder, text, cause):
    (folder / "list.jsonl").write_text(text)
    with pytest.raises(sv.InputError, match=cause):
        read_json_lines(folder / "list.jsonl")


def test_arrays_become_lists_and_nan_becomes_none():
    values = {"a": np.array([[1.5, np.nan]]), "b": torch.arange(2), "c": np.bool_(True), "d": (np.int8(1),)}
    assert plain_json(values) == {"a": [[1.5, None]], "b": [0, 1], "c": True, "d": [1]}
    with pytest.raises(TypeError, match="a set is no number"):
        plain_json({1})
