import gc
import json
import os
import weakref
from collections import Counter
from urllib.parse import unquote, urlsplit

import fsspec
import pytest

import streamvid as sv
from tests.support.server import Answer, serving
from tests.support.sources import pixels


@pytest.fixture(autouse=True)
def _no_metadata_look_ups(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")


def options_for(protocol, url):
    if protocol in ("gs", "gcs"):
        pytest.importorskip("gcsfs")
        return {"token": "anon", "endpoint_url": url, "project": "test"}
    return {"key": "test", "secret": "test", "endpoint_url": url, "client_kwargs": {"region_name": "eu-west-1"}}


@pytest.fixture(scope="module")
def s3(shards):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = options_for("s3", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        store = fsspec.filesystem("s3", **options)
        store.mkdir("bucket")
        for folder in "whole", "run [1]", "holed":
            for path in shards.iterdir():
                if (folder, path.name) != ("holed", "002.tar"):
                    store.pipe_file(f"bucket/{folder}/{path.name}", path.read_bytes())
    yield sv.Storage(options=options)
    server.stop()


def test_s3_gives_the_same_pixels(s3, expected):
    assert pixels(sv.Dataset("s3://bucket/whole/*.tar", storage=s3), workers=2) == expected


@pytest.mark.parametrize(
    "path", ["whole", "whole/", "whole/00?.tar", "whole/00[0-3].tar", "run [1]/<000..003>.tar", "run [1]"]
)
def test_folders_and_globs_are_as_on_disk(s3, data, path):
    assert sv.Dataset(f"s3://bucket/{path}", storage=s3).fingerprint == data.fingerprint


@pytest.mark.parametrize("protocol", ["s3", "s3a"])
@pytest.mark.parametrize("path", ["holed/*.tar", "holed", "holed/???.tar", "holed/**/*.tar", "holed/<000..003>.tar"])
def test_a_missing_shard_is_noticed(s3, protocol, path):
    with pytest.raises(sv.ShardError, match=rf"{protocol}://bucket/holed/002\.tar (is missing|does not exist)"):
        sv.Dataset(f"{protocol}://bucket/{path}", storage=s3)


def test_a_folder_without_shards_says_so(s3):
    with pytest.raises(sv.ShardError, match="s3://bucket holds no shards"):
        sv.Dataset("s3://bucket", storage=s3)


def gcs_answers(folder):
    def described(path):
        return {
            "kind": "storage#object",
            "bucket": "bucket",
            "name": f"set/{path.name}",
            "size": str(path.stat().st_size),
        }

    def answer(request):
        url = urlsplit(request.target)
        name = unquote(url.path.partition("/o/")[2])
        path = folder / name.removeprefix("set/")
        if name and (url.path.startswith("/download") or not path.is_file()):
            return Answer(200, {}, path)
        listing = {"kind": "storage#objects", "items": list(map(described, folder.iterdir()))}
        body = json.dumps(described(path) if name else listing).encode()
        return Answer(200, {"Content-Type": "application/json"}, body)

    return answer


@pytest.mark.parametrize("protocol", ["gs", "gcs"])
def test_gcs_gives_the_same_pixels_and_misses_no_shard(own_shards, expected, protocol):
    with serving(own_shards) as server:
        server.answer, storage = gcs_answers(own_shards), sv.Storage(options=options_for(protocol, server.url))
        assert pixels(sv.Dataset(f"{protocol}://bucket/set", storage=storage)) == expected
        (own_shards / "002.tar").unlink()
        with pytest.raises(sv.ShardError, match=rf"{protocol}://bucket/set/002\.tar is missing"):
            sv.Dataset(f"{protocol}://bucket/set/*.tar", storage=storage)


@pytest.mark.parametrize("protocol", ["s3", "gs"])
@pytest.mark.parametrize("fault", [403, 401, 503, 429, "drop"])
def test_only_our_own_retries_count(tmp_path, pauses, protocol, fault):
    with serving(tmp_path) as server:
        server.answer = lambda _: Answer(fault, {"Retry-After": "20"} if fault in (503, 429) else {})
        server.fault = lambda: "drop" * (fault == "drop")
        storage = sv.Storage(retries=2, options=options_for(protocol, server.url))
        with pytest.raises(sv.ShardError, match="denied" if fault in (401, 403) else "3 tries failed"):
            sv.Dataset(f"{protocol}://bucket/000.tar", storage=storage)
    tries = 1 if fault in (401, 403) else 3
    repeats = max(Counter(request.target for request in server.requests).values())
    assert len(pauses) == tries - 1 and repeats <= tries * (1 + (fault == "drop"))  # aiohttp reconnects once itself.
    assert fault not in (503, 429) or min(pauses) >= 20


def test_a_forked_process_never_collects_the_parents_connections(s3, data):
    url = "s3://bucket/whole/000.tar"
    sv.Dataset(url, storage=s3)
    filesystem = weakref.ref(s3.remote(url)._located()[0])
    if not (child := os.fork()):
        try:
            sv.Dataset(url, storage=s3)
            gc.collect()
            os._exit(filesystem() is None)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and len(sv.Dataset("s3://bucket/whole", storage=s3)) == len(data)
