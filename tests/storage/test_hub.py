import logging
import shutil
import traceback

import pytest
from huggingface_hub import constants

import streamvid as sv
from streamvid.sampling import Plan
from streamvid.shards import open_stored
from tests.support import videos
from tests.support.hub import REPO, serving_a_hub
from tests.support.sources import pixels, write_tar


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving_a_hub(tmp_path / "hub") as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.server.url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        for name in "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN":
            monkeypatch.delenv(name, raising=False)
        yield hub


def fetched(hub):
    return sum(hub.server.sent) + sum(hub.cdn.sent)


@pytest.mark.parametrize("ending", ["", "/", "/*.tar", "/00?.tar", "/<000..003>.tar", "/**/*.tar", "@refs/pr/1/*.tar"])
def test_every_way_of_naming_shards_takes_a_few_api_calls(hub, shards, expected, ending):
    hub.commit(shards, "refs/pr/1" if "@" in ending else "main")
    assert pixels(sv.Dataset(REPO + ending)) == expected
    assert hub.used["api"] <= 3 and hub.used["resolvers"] == 4


@pytest.mark.parametrize(("redirects", "workers"), [(True, 0), (False, 2)])
def test_an_epoch_fetches_each_byte_once(hub, shards, expected, redirects, workers):
    hub.redirects = redirects
    hub.commit(shards)
    assert pixels(sv.Dataset(REPO), workers=workers) == expected
    assert fetched(hub) <= 1.2 * sum(path.stat().st_size for path in shards.iterdir())


def test_ten_thousand_shuffled_samples_stay_within_the_quotas(hub, tmp_path, monkeypatch):
    video = videos.write_numbered(tmp_path / "one.mp4", 2).read_bytes()
    with sv.ShardWriter(tmp_path / "one") as writer:
        writer.write(video)
    table = open_stored(sv.Dataset(writer.pattern).location(0))[1]
    monkeypatch.setattr("streamvid.shards.preparing.scan", lambda _: table)  # Or packing would take most of the time.
    with sv.ShardWriter(tmp_path / "many", shard_bytes=20 << 20) as writer:
        for _ in range(10_000):
            writer.write(video)
    hub.redirects = False  # So that every request counts.
    hub.commit(tmp_path / "many")
    data = sv.Dataset(REPO, storage=sv.Storage(retries=0))
    (step,) = Plan(len(data), len(data), shuffle=True, seed=0).steps(0)
    assert sum(open_stored(data.location(n))[0].read() == video for n in step.samples) == 10_000
    assert fetched(hub) <= 1.2 * sum(path.stat().st_size for path in (tmp_path / "many").iterdir())
    assert hub.used["resolvers"] < 30


def test_a_set_too_large_for_the_cache_is_read_by_the_sample(hub, shards, expected, tmp_path, caplog):
    hub.commit(shards)
    size = sum(path.stat().st_size for path in shards.iterdir())
    assert pixels(sv.Dataset(REPO, storage=sv.Storage(tmp_path / "cache", size // 2))) == expected
    assert fetched(hub) <= 1.2 * size and "limits requests" in caplog.text
    assert pixels(sv.Dataset(REPO, storage=sv.Storage(tmp_path / "cache", size // 2)), workers=1) == expected
    assert hub.used["resolvers"] == 8  # One for each shard that is opened, since its redirect is remembered.


@pytest.mark.parametrize(("cache_bytes", "share"), [(10**9, 1.01), (8 << 20, 0.35)])
def test_other_programs_shards_are_fetched_at_opening_only_if_they_can_stay(hub, tmp_path, cache_bytes, share):
    for number in range(4):
        write_tar(tmp_path / f"repo/data/{number}.tar", [(f"{key}.mp4", bytes(1 << 21)) for key in "ab"])
    hub.commit(tmp_path / "repo")
    data = sv.Dataset(f"{REPO}/**", storage=sv.Storage(tmp_path / "cache", cache_bytes))
    assert len(data) == 8 and fetched(hub) < share * (16 << 20)


def test_a_commit_renews_what_it_changed_and_no_open_dataset(hub, clips, tmp_path):
    video, storage, opened = next(clips.glob("*/*")).read_bytes(), sv.Storage(tmp_path / "cache"), []
    for label in b"0", b"1", b"1":
        write_tar(tmp_path / "repo/my data/0.tar", [("a.mp4", video), ("a.cls", label)])
        sha, _ = hub.commit(tmp_path / "repo"), hub.cdn.sent.clear()
        opened.append(sv.Dataset(f"{REPO}/my data", storage=storage))
        assert opened[-1].labels["class"].tolist() == [int(label)]
    assert hub.cdn.sent == [1024]
    shutil.rmtree(tmp_path / "cache")
    hub.signature += 1
    assert [data.describe(0)["metadata"]["cls"] for data in opened] == ["0", "1", "1"]
    hub.used.clear()
    assert len(sv.Dataset(f"{REPO}@{sha}/my data/0.tar")) == 1 and not hub.used["api"]


@pytest.mark.parametrize("source", ["variable", "file", "option"])
def test_the_token_goes_to_the_hub_alone(hub, shards, expected, tmp_path, monkeypatch, caplog, source):
    caplog.set_level(logging.DEBUG)
    hub.token, _ = "hf_hunter2", hub.commit(shards)
    with pytest.raises(sv.ShardError, match="set HF_TOKEN"):
        sv.Dataset(REPO)
    if source == "variable":
        monkeypatch.setenv("HF_TOKEN", hub.token)
    elif source == "file":
        (tmp_path / "token").write_text(hub.token + "\n")
    storage = sv.Storage(options={"token": hub.token} if source == "option" else {})
    remote = sv.Dataset(REPO, storage=storage)
    assert pixels(remote) == expected
    with pytest.raises(sv.ShardError, match=r"lab/clips/004\.tar does not exist") as caught:
        sv.Dataset(f"{REPO}/004.tar", storage=storage)
    seen = [hub.cdn.requests, caplog.text, remote.location(0), traceback.format_exception(caught.value)]
    assert hub.cdn.requests and "hunter2" not in str(seen)


def test_splits_come_from_folders_and_split_files(hub, tmp_path):
    for name in "train/0.tar", "test/0.tar":
        write_tar(tmp_path / "repo" / name, [("a.mp4", b"video")])
    hub.commit(tmp_path / "repo")
    assert sv.Dataset(f"{REPO}/*/*.tar").splits == {"train": 1, "test": 1}
    (tmp_path / "repo/.nv-meta").mkdir()
    (tmp_path / "repo/.nv-meta/split.yaml").write_text("split_parts: {val: [train/0.tar], train: [test/0.tar]}")
    hub.commit(tmp_path / "repo", "other")
    assert sv.Dataset(f"{REPO}@other/*/*.tar").splits == {"train": 1, "val": 1}


@pytest.mark.parametrize(("url", "cause"), [
    (f"{REPO}/*.tar", r"clips/002\.tar is missing"), (f"{REPO}@v9/*.tar", "revision that does not exist"),
    (f"{REPO}/nowhere", "does not exist"), (f"{REPO}/x*.tar", "No shard matches"),
    ("hf://datasets/lab", "no repository"),
])  # fmt: skip
def test_what_cannot_work_says_why(hub, own_shards, url, cause):
    (own_shards / "002.tar").unlink()
    hub.commit(own_shards)
    with pytest.raises(sv.ShardError, match=cause):
        sv.Dataset(url)
