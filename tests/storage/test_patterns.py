import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from streamvid.storage import expand


@given(st.integers(0, 120), st.integers(0, 20), st.integers(3, 6), st.sampled_from(["<>", "{}"]))
def test_ranges_are_inclusive_and_keep_their_zeros(first, more, digits, marks):
    pattern = f"a b/x-{marks[0]}{first:0{digits}d}..{first + more:0{digits}d}{marks[1]}.tar"
    assert expand(pattern) == [f"a b/x-{number:0{digits}d}.tar" for number in range(first, first + more + 1)]


@given(st.text("<>{}.,01a", max_size=14))
def test_any_text_expands_or_is_refused_clearly(text):
    try:
        assert expand(f"nowhere-{text}")
    except sv.ShardError as error:
        assert "pattern" in str(error)


def test_every_way_of_naming_shards_gives_the_same_data(shards, data):
    files = sorted(shards.glob("*.tar"))
    for pattern in (
        f"{shards}/<000..003>.tar",
        f"{shards}/{{000..003}}.tar",
        f"{shards}/*.tar",
        files,
        [f"{shards}/00[01].tar", *files[2:]],
    ):
        assert sv.Dataset(pattern).fingerprint == data.fingerprint


def test_brackets_in_a_folders_name_are_text(own_shards):
    folder = own_shards.rename(own_shards.with_name("run [1]"))
    assert len(sv.Dataset(f"{folder}/<000..003>.tar")) == len(sv.Dataset(folder)) == 24


@pytest.mark.parametrize(
    ("pattern", "cause"), [("none/*.tar", "No shard matches"), ("<0..99999999999>", "more than"), ([], "empty")]
)
def test_patterns_that_cannot_work_say_why(pattern, cause):
    with pytest.raises(sv.ShardError, match=cause):
        sv.Dataset(pattern)
