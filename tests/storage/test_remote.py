import itertools
import logging
import shutil
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.storage.cache import Cache, key_of
from streamvid.storage.names import public_name
from tests.support import videos
from tests.support.commands import succeeds
from tests.support.server import serving
from tests.support.sources import pixels

PATTERN = "/<000..003>.tar"


@pytest.mark.parametrize(("ranges", "workers"), [(True, 0), (True, 2), (False, 2)])
def test_faults_are_retried_and_the_pixels_equal_the_local_ones(shards, data, ranges, workers, pauses):
    with serving(shards, ranges=ranges) as server:
        faults, injected = itertools.cycle(["drop", "", "", "503", "", "", "cut", "", "", "short", "", "", ""]), []
        server.fault = lambda: injected.append(fault := next(faults)) or fault
        remote = sv.Dataset(server.url + PATTERN, storage=sv.Storage(retries=12))
        assert pixels(remote, workers=workers) == pixels(data) and remote.fingerprint == data.fingerprint
    assert sum(map(bool, injected)) >= 3


@pytest.mark.parametrize(("fault", "cause"), [("503", "HTTP 503"), ("stall", "Timeout"), ("drop", "Disconnected")])
def test_a_lasting_fault_is_raised_without_credentials_and_never_replaced(shards, caplog, fault, cause):
    caplog.set_level(logging.INFO)
    with serving(shards) as server:
        url = server.url.replace("//", "//user:hunter2@") + PATTERN + "?signature=hunter2"
        remote = sv.Dataset(url, storage=sv.Storage(retries=1, timeout_seconds=0.5 if fault == "stall" else 30))
        shown = [repr(remote), repr(remote.location(0)), sv.Loader(remote, sv.Clip(1)).state_dict()]
        server.fault = lambda: fault
        with pytest.raises(sv.ShardError, match=rf"00\d\.tar cannot be read: 2 tries failed.*{cause}") as caught:
            pixels(remote, on_error="replace")
    assert "hunter2" not in str(
        [shown, caplog.text, traceback.format_exception(caught.value)[-1], caught.value.__context__]
    )


@given(st.text("ab:/?#@", max_size=5).filter(lambda text: not set(text) & set("?#")), st.sampled_from(["https", "s3"]))
def test_no_password_survives_in_a_name(password, scheme):
    assert public_name(f"{scheme}://me:{password}@host/a.tar") == f"{scheme}://host/a.tar"


def test_a_url_never_reaches_a_shell(tmp_path):
    for pattern in f"{tmp_path}/$(touch {tmp_path}/ran)", f"nothing://x; touch {tmp_path}/ran":
        with pytest.raises(sv.ShardError):
            sv.Dataset(pattern)
    assert not (tmp_path / "ran").exists()


def test_a_clip_of_a_ten_minute_video_reads_under_two_percent(tmp_path, dataset_of):
    size = videos.write_numbered(tmp_path / "long.mp4", 15_000, codec="mpeg4", g=8, qmin=2, qmax=2).stat().st_size
    dataset_of(tmp_path / "long.mp4")
    with serving(tmp_path / "packed") as server:
        batch = next(iter(sv.Loader(sv.Dataset(f"{server.url}/000.tar"), sv.Clip(16), workers=0, device="cpu")))
    assert list(map(videos.read_number, batch["rgb"][0])) == (batch.frame_indices[0] % 4096).tolist()
    assert sum(server.sent) < 0.02 * size


def test_a_small_sample_takes_one_request(shards):
    with serving(shards) as server:
        remote = sv.Dataset(server.url + PATTERN)
        server.sent.clear()
        pixels(remote)
    assert len(server.sent) == len(remote)


def test_a_proxy_in_the_environment_is_used(shards, data, monkeypatch):
    with serving(shards) as proxy, serving(shards) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.delenv("no_proxy")
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert pixels(sv.Dataset(server.url + PATTERN)) == pixels(data)
    assert proxy.sent and not server.sent


def test_the_cache_spares_the_server_and_never_serves_stale_or_damaged_bytes(own_shards, clips, data, tmp_path):
    storage = sv.Storage(tmp_path / "cache")
    with serving(own_shards) as server:
        remote = sv.Dataset(server.url + PATTERN, storage=storage)
        server.sent.clear()
        assert pixels(remote) == pixels(data) and not server.sent
        for piece in (tmp_path / "cache").glob("*/*.piece"):
            piece.write_bytes(piece.read_bytes()[::-1])
        assert pixels(remote) == pixels(data)
        # Other data of the same size under the same URLs, from a server that gives no dates.
        other = shutil.copytree(clips, tmp_path / "other")
        (other / "apple").rename(other / "apply")
        succeeds(main, "pack", other, "--out", own_shards, "--shards", 4, "--overwrite")
        assert (
            pixels(sv.Dataset(server.url + PATTERN, storage=storage)) == pixels(sv.Dataset(own_shards)) != pixels(data)
        )


def fill(cache, name):
    for number in range(60):
        cache.put(key_of(name, number), bytes([number]) * 1000)
        assert cache.get(key_of(name, number)) in (None, bytes([number]) * 1000)


def test_the_cache_keeps_its_limit_across_processes(tmp_path):
    cache = Cache(tmp_path, 20_000)
    with ProcessPoolExecutor(3) as pool:
        list(pool.map(fill, [cache] * 3, "abc"))
    assert 10_000 < sum(path.stat().st_size for path in tmp_path.glob("*/*.piece")) <= 20_000
    assert cache.get(key_of("a", 0)) is None
