"""Files on HTTP servers."""

import contextlib
import functools
import re
import ssl
import zlib
from collections.abc import Iterator
from http.client import InvalidURL
from typing import Any
from urllib.parse import SplitResult, urlencode, urljoin, urlsplit

from streamvid.errors import InputError
from streamvid.storage import connections
from streamvid.storage.connections import Reply, origin_of
from streamvid.storage.remote import START_BYTES, Facts, RangeIgnored, Read, Remote
from streamvid.storage.retrying import Fault, Refusal, status_fault

_REDIRECTS, _MAX_REDIRECTS = (301, 302, 303, 307, 308), 10
_PLAIN_HEADERS = {"user-agent": "streamvid", "accept": "*/*", "accept-encoding": "identity"}
_QUOTA_HEADERS = ("ratelimit", "ratelimit-policy", "ratelimit-limit", "x-ratelimit-limit", "x-ratelimit-remaining")
_SETTINGS = {"headers", "auth", "cookies", "params", "proxy", "ssl"}
# fsspec takes these too, and here they have nothing to change.
_IDLE_SETTINGS = {"client_kwargs", "encoded", "block_size", "cache_type", "trust_env", "allow_redirects", "timeout"}
_Step = tuple[SplitResult, dict[str, str]]  # Where to ask, and with which headers.
# Where redirects have led. Going straight there halves the requests, and spares the first server's quota.
_shortcuts: dict[object, _Step] = {}


def _may_see_credentials(first: SplitResult, url: SplitResult) -> bool:
    return origin_of(url) in (origin_of(first), origin_of(first._replace(scheme="https")))


def _range_of(reply: Reply) -> tuple[int, int | None]:
    """Where a partial reply starts, and the size of the whole."""
    if not (found := re.fullmatch(r"bytes[ =]\s*(\d+)-\d+/(\d+|\*)", reply.headers.get("content-range", "").strip())):
        raise Refusal("cannot be read: its server sends a range and does not say which")
    return int(found[1]), None if found[2] == "*" else int(found[2])


def _is_encoded(reply: Reply) -> bool:
    return reply.headers.get("content-encoding", "identity").lower() not in ("identity", "", "aws-chunked")


def _length(reply: Reply) -> int | None:
    text = reply.headers.get("content-length", "")
    return int(text) if text.isdecimal() else None


def _more(reply: Reply, size: int) -> bytes:
    if not (data := reply.read(size)) and reply.length:
        raise Fault("a reply that was cut short")
    return data


def _inflating(read: Read) -> Read:
    inflater = zlib.decompressobj()

    def inflated(size: int) -> bytes:
        while not inflater.eof:
            taken = inflater.unconsumed_tail or read(size)
            if data := inflater.decompress(taken, size):
                return data
            if not taken and not inflater.eof:
                raise Fault("a reply that was cut short")
        return b""

    return inflated


class Http(Remote):
    """Credentials and the user's headers go to the first host alone, never to one that a redirect names."""

    def _settings(self) -> dict[str, Any]:
        client = self.options.get("client_kwargs", {})
        settings = {**client, **self.options}
        if unknown := sorted(settings.keys() - _SETTINGS - _IDLE_SETTINGS):
            raise InputError(f"HTTP takes no option {unknown[0]!r}. It takes {', '.join(sorted(_SETTINGS))}.")
        return settings | {"headers": {**client.get("headers", {}), **self.options.get("headers", {})}}

    def _address(self) -> str:
        return self.url

    def _first_step(self, address: str, settings: dict[str, Any]) -> _Step:
        url, headers = urlsplit(address), dict(_PLAIN_HEADERS)
        if params := settings.get("params"):
            url = url._replace(query="&".join(filter(None, [url.query, urlencode(params)])))
        auth = settings.get("auth")  # A pair, or aiohttp's BasicAuth.
        if login := connections.basic_auth(*auth[:2]) if auth else connections.login_of(url):
            headers["authorization"] = login
        if cookies := settings.get("cookies"):
            headers["cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
        return url, headers | {name.lower(): value for name, value in settings["headers"].items()}

    @contextlib.contextmanager
    def _asking(
        self, asked: dict[str, str], *, method: str = "GET", address: str | None = None, afresh: bool = False
    ) -> Iterator[list[Reply]]:
        """The replies to a request: any redirects, and last the answer, whose body is still to be read."""
        settings = self._settings()
        first = self._first_step(address or self._address(), settings)
        key, replies = (first[0], *first[1].values()), list[Reply]()
        send = functools.partial(
            connections.send,
            method,
            timeout_seconds=self.timeout_seconds,
            proxy=settings.get("proxy"),
            tls=True if settings.get("ssl") is None else settings["ssl"],
        )
        try:
            shortcut = None if afresh else _shortcuts.get(key)
            step, cookies = shortcut or first, dict[str, dict[str, str]]()
            for _ in range(_MAX_REDIRECTS + 1):
                replies.append(reply := send(step[0], step[1] | asked))
                if reply.status in (200, 206, 416):
                    break
                reply.release()
                if shortcut and reply.status < 500 and reply.status != 429:  # Its signature may have run out.
                    step, shortcut = first, None
                elif reply.status in _REDIRECTS and (location := reply.headers.get("location")):
                    step = self._redirected(first, step[0], location, reply, cookies)
                else:
                    raise self._refused(reply)
            else:
                raise Refusal(f"cannot be read: its server redirects more than {_MAX_REDIRECTS} times")
            if step is first:
                _shortcuts.pop(key, None)
            elif method == "GET":
                _shortcuts[key] = step
            yield replies
        except BaseException:
            _shortcuts.pop(key, None)
            raise
        finally:
            if replies:
                replies[-1].release()

    @staticmethod
    def _redirected(
        first: _Step, source: SplitResult, location: str, reply: Reply, cookies: dict[str, dict[str, str]]
    ) -> _Step:
        """The next step. `cookies` gathers what each host on the way has set, for that host."""
        for cookie in reply.headers.get_all("set-cookie", []):
            cookies.setdefault(origin_of(source), {})[cookie.partition("=")[0]] = cookie.partition(";")[0]
        location = location.encode("latin-1").decode(errors="surrogateescape")
        url = urlsplit(location if re.match("https?://", location) else urljoin(source.geturl(), location))
        if url.scheme not in ("http", "https"):
            raise Refusal("cannot be read: its server redirects to something that is not HTTP")
        headers = dict(first[1] if _may_see_credentials(first[0], url) else _PLAIN_HEADERS)
        if own := cookies.get(origin_of(url)):
            headers["cookie"] = "; ".join(filter(None, [headers.get("cookie"), *own.values()]))
        return url, headers

    def _refused(self, reply: Reply) -> Fault:
        return status_fault(reply.status, dict(reply.headers.items()))

    def _fault(self, error: Exception) -> Fault:
        if isinstance(error, ssl.SSLCertVerificationError):
            return Refusal("cannot be read: its server's certificate is not trusted. Name yours in SSL_CERT_FILE")
        if isinstance(error, ValueError | TypeError | InvalidURL):
            return Refusal("cannot be asked for: its URL, or one of the options, is not valid")
        return super()._fault(error)

    def _facts(self) -> Facts:
        """One ranged GET tells all. HEAD is no use: servers answer it wrongly, and signatures do not cover it."""
        with self._asking({"range": f"bytes=0-{START_BYTES - 1}"}, afresh=True) as replies:
            reply = replies[-1]
            if reply.status == 416:
                return Facts(0, "", b"")
            start = reply.read(START_BYTES)
        ranges = reply.status == 206 and not _is_encoded(reply)
        size = _range_of(reply)[1] if ranges else _length(reply) if reply.status == 200 else None
        if ranges and size is None:
            with contextlib.suppress(Refusal), self._asking({}, method="HEAD", afresh=True) as heads:
                size = None if _is_encoded(heads[-1]) else _length(heads[-1]) or None
        if ranges and size is not None and len(start) < min(size, START_BYTES):
            start += self.read(len(start), min(size, START_BYTES))
        limited = any(name in one.headers for one in replies for name in _QUOTA_HEADERS)
        return Facts(size, self._version(replies), start, ranges and size is not None, limited)

    def _version(self, replies: list[Reply]) -> str:
        return "".join(replies[-1].headers.get(name, "") for name in ("etag", "last-modified"))

    def _read(self, start: int, stop: int, *, skip: bool) -> bytes:
        with self._asking({"range": f"bytes={start}-{stop - 1}"}) as replies:
            reply = replies[-1]
            if reply.status == 416:
                raise Refusal("has become shorter since it was opened. Open it again")
            if _is_encoded(reply) or (reply.status == 200 and not skip):
                raise RangeIgnored
            position = _range_of(reply)[0] if reply.status == 206 else 0
            while position < start and (passed := len(reply.read(min(start - position, 1 << 20)))):
                position += passed
            if position != start:
                raise Fault("another range than was asked for")
            return reply.read(stop - start)

    @contextlib.contextmanager
    def _stream(self) -> Iterator[Read]:
        with self._asking({}) as replies:
            reply = replies[-1]
            if reply.status == 200:
                # Other encodings are left for the caller, who knows them by their first bytes.
                read = functools.partial(_more, reply)
                yield _inflating(read) if reply.headers.get("content-encoding", "").lower() == "deflate" else read
                return
        raise Refusal(f"cannot be read: its server answers a request for all of it with HTTP {reply.status}")
