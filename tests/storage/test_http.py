import email.utils
import gc
import itertools
import logging
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from streamvid.loading.decoder import Decoder
from streamvid.storage.connections import escaped
from streamvid.storage.names import lasting_name
from streamvid.storage.retrying import asked_wait
from tests.support.server import Answer, Server, serving
from tests.support.sources import pixels, write_tar

PATTERN = "/<000..003>.tar"


@pytest.fixture
def server(shards):
    with serving(shards) as server:
        yield server


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("habit", ["", "gzip", "deflate", "chunked", "short", "star", "wide"])
def test_odd_servers_give_the_same_pixels_with_no_retry(server, expected, habit, ranges):
    server.ranges, server.fault = ranges, lambda: habit
    server.answer = lambda request: Answer(200) if request.method == "HEAD" else None  # Of length 0.
    assert pixels(sv.Dataset(server.url + PATTERN, storage=sv.Storage(retries=0))) == expected


@pytest.mark.parametrize("cache_bytes", [10**9, 100])
def test_a_server_may_stop_serving_ranges(server, shards, expected, cache_bytes):
    server.fault = itertools.chain([""], itertools.repeat("whole")).__next__
    remote = sv.Dataset(
        server.url + PATTERN if cache_bytes > 100 else server.url + "/000.tar",
        storage=sv.Storage(None, cache_bytes, retries=0),
    )
    server.sent.clear()
    assert pixels(remote) == (expected if cache_bytes > 100 else pixels(sv.Dataset(shards / "000.tar")))
    assert not server.sent or cache_bytes == 100


@pytest.mark.parametrize("name", ["a b.tar?x=1", "a%20b.tar?x=a b", "é+[1].tar?x=%2f", "100%.tar"])
def test_what_a_url_may_not_hold_is_escaped(shards, tmp_path, name):
    shutil.copy(shards / "000.tar", tmp_path / unquote(name.partition("?")[0]))
    with serving(tmp_path) as server:
        assert len(sv.Dataset(f"{server.url}/{name}", storage=sv.Storage(retries=0))) == 6


@given(st.text(st.characters(codec="utf-8"), max_size=12) | st.text("%2fF é", max_size=8))
def test_escaping_keeps_the_meaning_and_is_done_once(text):
    once = escaped(text)
    assert once.isascii() and " " not in once and escaped(once) == once and unquote(once) == unquote(text)


def test_a_signed_redirect_is_followed_verbatim_renewed_and_given_no_credentials(server, shards, expected, caplog):
    caplog.set_level(logging.DEBUG)
    query = "?sig=a%2fb%2F%7E%3d~,:[x]|&hunter2=1"
    with serving(shards) as other:
        server.answer = lambda request: Answer(307, {"Location": other.url + request.target + query})
        other.answer = lambda request: None if request.target.endswith(query) else Answer(403)
        storage = sv.Storage(retries=0, options={"headers": {"X-Api-Key": "hunter2"}})
        remote = sv.Dataset(server.url.replace("//", "//me:hunter2@") + PATTERN, storage=storage)
        assert pixels(remote) == expected and len(server.requests) == 4
        query += "2"
        assert pixels(remote) == expected
    assert all({"authorization", "x-api-key"} <= request.headers.keys() for request in server.requests)
    assert not any({"authorization", "x-api-key"} & request.headers.keys() for request in other.requests)
    assert "hunter2" not in caplog.text


def test_a_cookie_set_on_the_way_is_sent_back(server, expected):
    welcome = {"Set-Cookie": "seen=1; Path=/"}
    server.answer = lambda r: (
        None if r.headers.get("cookie") == "seen=1" else Answer(302, welcome | {"Location": r.target})
    )
    assert pixels(sv.Dataset(server.url + PATTERN)) == expected


@pytest.mark.parametrize(("location", "cause"), [("/000.tar", "redirects more"), ("file:///000.tar", "not HTTP")])
def test_bad_redirects_are_refused(server, location, cause):
    server.answer = lambda _: Answer(302, {"Location": location})
    with pytest.raises(sv.ShardError, match=cause):
        sv.Dataset(server.url + "/000.tar")


def test_fsspecs_options_still_work(server):
    options = {"client_kwargs": {"headers": {"A": "1"}, "auth": ("me", "pw", "latin1")}, "params": {"k": "v"}}
    sv.Dataset(server.url + "/000.tar", storage=sv.Storage(options=options))
    _, target, headers = server.requests[0]
    assert (target, headers["a"], headers["authorization"]) == ("/000.tar?k=v", "1", "Basic bWU6cHc=")
    with pytest.raises(sv.InputError, match="no option 'header'"):
        sv.Dataset(server.url + "/000.tar", storage=sv.Storage(options={"header": {}}))


@pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl")
def test_certificates_are_checked(shards, expected, tmp_path, pauses):
    pem = tmp_path / "own.pem"
    names = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-pkeyopt", "ec_paramgen_curve:prime256v1"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-nodes", "-keyout", pem, "-out", pem, *names], check=True
    )
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    with Server(shards) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = server.url.replace("http", "https") + PATTERN
        with pytest.raises(sv.ShardError, match="certificate is not trusted"):
            sv.Dataset(url)
        for trust in ssl.create_default_context(cafile=pem), False:
            assert pixels(sv.Dataset(url, storage=sv.Storage(options={"ssl": trust}))) == expected
        server.shutdown()
    assert not pauses


@pytest.mark.parametrize(("query", "tag"), [("X-Amz-Signature={}&X-Amz-Date={}", {}), ("odd={}", {"ETag": '"1"'})])
def test_a_new_signature_keeps_the_cache(server, shards, expected, tmp_path, query, tag):
    server.answer = lambda request: Answer(200, tag, shards / request.target[1:8])
    for signature in "ab":
        server.sent.clear()
        url = f"{server.url}{PATTERN}?{query.format(signature, signature)}"
        assert pixels(sv.Dataset(url, storage=sv.Storage(tmp_path))) == expected
    assert server.sent == [1024] * 4


def test_a_query_that_chooses_the_file_keeps_files_apart(tmp_path):
    for label in "01":
        write_tar(tmp_path / label, [("a.mp4", bytes(2000)), ("a.cls", label.encode())])
    with serving(tmp_path) as server:
        server.answer = lambda r: Answer(200, {"ETag": '"1"'}, tmp_path / r.target[-1])
        assert [sv.Dataset(f"{server.url}/get?id={n}").labels["class"][0] for n in "01"] == [0, 1]


@given(st.text("ab1%", max_size=6), st.sampled_from(["Signature", "sig", "token", "X-Goog-Credential", "Expires"]))
def test_no_signature_is_part_of_a_lasting_name(value, name):
    assert lasting_name(f"https://me:{value}@h/get?id=1&{name}={value}", versioned=False) == "https://h/get?id=1"


@pytest.mark.parametrize(("status", "headers"), [
    (429, {"Retry-After": "40"}), (503, {"Retry-After": "40"}), (429, {"RateLimit": '"resolvers";r=0;t=40'}),
    (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "40"}),
])  # fmt: skip
def test_a_server_that_names_a_wait_gets_it(server, pauses, caplog, status, headers):
    answers = [Answer(status, headers)]
    server.answer = lambda _: answers.pop() if answers else None
    sv.Dataset(server.url + "/000.tar")
    assert len(pauses) == 1 and 40 <= pauses[0] <= 44 and "The next try is in 4" in caplog.text


@given(
    st.integers(0, 10**5),
    st.text(max_size=20) | st.from_regex(r"[0-9]{1,4} Jan [0-9]{1,6} [0-9:]{1,9}", fullmatch=True),
)
def test_waits_are_read_from_dates_and_never_from_nonsense(seconds, text):
    dates = [email.utils.formatdate(10**9 + more, usegmt=True) for more in (0, seconds)]
    assert asked_wait(dict(zip(("date", "retry-after"), dates, strict=True))) == seconds
    assert (asked_wait(dict.fromkeys(("retry-after", "ratelimit", "x-ratelimit-reset"), text)) or 0) >= 0


@pytest.mark.parametrize(("answer", "cause", "tries"), [
    (Answer(503), "7 tries failed", 7), (Answer(429, {"Retry-After": "1"}), "7 tries failed", 7),
    (Answer(429, {"Retry-After": "86400"}), "limit is 900", 1), (Answer(403), "denied", 1), (Answer(400), "400", 1),
    (Answer(404), "does not exist", 1), (Answer(200, {}, b"<!DOCTYPE html>"), "not a tar", 2),
])  # fmt: skip
def test_tries_last_a_minute_and_refusals_get_one(server, pauses, answer, cause, tries):
    server.answer = lambda _: answer
    with pytest.raises(sv.ShardError, match=cause):
        sv.Dataset(server.url + "/000.tar")
    assert len(server.requests) == tries and (60 < sum(pauses) < 80 if tries == 7 else not pauses)


def test_a_pausing_thread_does_not_keep_the_program_alive(server):
    server.answer = lambda request: None if "000" in request.target else Answer(429, {"Retry-After": "800"})
    code = (
        "import sys, threading, logging, concurrent.futures as f; from streamvid.storage import Storage\n"
        "told = threading.Event(); logging.getLogger('streamvid').addFilter(lambda _: told.set())\n"
        "pool = f.ThreadPoolExecutor(); pool.submit(Storage().open, sys.argv[1]); told.wait()"
    )
    subprocess.run([sys.executable, "-c", code, server.url + "/001.tar"], check=True)


@pytest.mark.parametrize("advertised", [True, False])
def test_a_server_that_limits_requests_is_asked_for_large_pieces(server, shards, expected, pauses, advertised):
    headers, answers = {"RateLimit-Policy": "100;w=60"} if advertised else {}, [Answer(429)] * (not advertised)
    server.answer = lambda request: answers.pop() if answers else Answer(200, headers, shards / request.target[1:])
    remote = sv.Dataset(server.url + PATTERN)
    server.requests.clear()
    assert pixels(remote) == expected and len(server.requests) <= 4


@pytest.mark.parametrize("ending", ["/", "/*.tar", "/00?.tar"])
def test_an_http_folder_is_not_called_empty(server, ending):
    with pytest.raises(sv.ShardError, match="HTTP has no folders"):
        sv.Dataset(server.url + ending)


def test_another_programs_shard_is_walked_in_few_requests_and_each_video_fetched_once(clips, tmp_path):
    video = next(clips.glob("*/*")).read_bytes()
    write_tar(tmp_path / "small.tar", [(f"{number}.mp4", bytes(40_000)) for number in range(100)])
    write_tar(tmp_path / "one.tar", [("a.mp4", video)])
    with serving(tmp_path) as server:
        assert len(sv.Dataset(server.url + "/small.tar")) == 100 and len(server.sent) < 10
        remote = sv.Dataset(server.url + "/one.tar")
        server.sent.clear()
        assert pixels(remote) == pixels(sv.Dataset(tmp_path / "one.tar")) and server.sent == [len(video)]


def test_connections_are_kept_and_one_that_the_server_closed_costs_no_retry(server, monkeypatch):
    accepted, accept = [], server.get_request
    monkeypatch.setattr(server, "get_request", lambda: accepted.append(pair := accept()) or pair)
    file = sv.Storage(retries=0).open(server.url + "/000.tar")
    start = file.read(0, 9000)
    assert len(accepted) == 1
    accepted[0][0].shutdown(socket.SHUT_RDWR)
    assert file.read(0, 9000) == start and len(accepted) == 2


def test_https_asks_a_proxy_for_a_tunnel(server):
    options = {"proxy": server.url.replace("//", "//me:pw@")}
    server.answer, host = lambda _: Answer(407), server.url.removeprefix("http://")
    with pytest.raises(sv.ShardError, match="1 tries failed"):
        sv.Dataset(f"https://{host}/000.tar", storage=sv.Storage(retries=0, options=options))
    ((method, target, headers),) = server.requests
    assert (method, target, headers["proxy-authorization"]) == ("CONNECT", host, "Basic bWU6cHc=")


@pytest.mark.parametrize("status", [403, 500])
def test_a_split_file_that_cannot_be_fetched_is_an_error_unless_all_missing_files_fail_so(tmp_path, pauses, status):
    write_tar(tmp_path / "0.tar", [("a.mp4", b"video")])
    with serving(tmp_path) as server:
        server.answer = lambda request: Answer(status) if "split" in request.target else None
        with pytest.raises(sv.ShardError, match=r"split\.yaml cannot be read.*held out"):
            sv.Dataset(server.url + "/0.tar")
        server.answer = lambda request: None if "tar" in request.target else Answer(status)
        assert sv.Dataset(server.url + "/0.tar").splits == {"train": 1}
        server.answer = lambda _: Answer(500) if any("split" in one.target for one in server.requests) else None
        server.requests.clear()
        with pytest.raises(sv.ShardError, match="tries failed"):
            sv.Dataset(server.url + "/0.tar")


def test_the_shards_token_opens_the_split_file_too(tmp_path):
    write_tar(tmp_path / "0.tar", [("a.mp4", b"video")])
    (tmp_path / "split.yaml").write_text("split_parts: {test: [0.tar]}")
    with serving(tmp_path) as server:
        server.answer = lambda request: None if request.target.endswith("?sig=1") else Answer(403)
        assert sv.Dataset(server.url + "/0.tar?sig=1").splits == {"test": 1}


def test_a_collection_in_a_forked_process_leaves_the_parents_connections_alone(server, expected):
    remote = sv.Dataset(server.url + PATTERN, storage=sv.Storage(retries=0, timeout_seconds=10))
    if not (child := os.fork()):
        gc.collect()
        os._exit(0)
    os.waitpid(child, 0)
    assert pixels(remote) == expected


def test_workers_hear_of_the_next_epochs_samples(server, monkeypatch, tmp_path):
    def noting(self, items, upcoming=(), call=Decoder.__call__):
        (tmp_path / f"{items[0].epoch} {max(item.epoch for item in (*items, *upcoming))}").touch()
        return call(self, items, upcoming)

    monkeypatch.setattr(Decoder, "__call__", noting)
    pixels(sv.Dataset(server.url + PATTERN), workers=1, start_method="fork")
    assert not (tmp_path / "0 0").exists() and any(tmp_path.glob("0 *"))
