"""Single HTTP requests over kept connections, with their URLs exactly as given.

They are made with `http.client`. The libraries above it requote URLs, which breaks signatures, and log them. They also
take more processor time for each request, which is taken from decoding.
"""

import base64
import contextlib
import functools
import os
import re
import ssl
import urllib.request
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from streamvid.storage.retrying import Refusal

_KEPT_CONNECTIONS = 256  # For each host.
_MAX_DRAINED = 1 << 12


class Reply(HTTPResponse):
    connection: HTTPConnection
    idle: list[HTTPConnection]

    def release(self) -> None:
        """Keep the connection if little is left to read, and otherwise hang up."""
        if self.closed:
            return
        if self.length is not None and self.length <= _MAX_DRAINED:
            with contextlib.suppress(OSError, HTTPException):
                self.read()
        is_reusable = self.isclosed() and not self.length and not self.will_close
        self.close()
        if is_reusable and len(self.idle) < _KEPT_CONNECTIONS:
            self.idle.append(self.connection)
        else:
            self.connection.close()


def basic_auth(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def login_of(url: SplitResult) -> str | None:
    return None if url.username is None else basic_auth(unquote(url.username), unquote(url.password or ""))


def origin_of(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}"


def escaped(text: str) -> str:
    """With what no request may hold, such as a space, escaped. All else stays, escapes included."""
    return re.sub(r"[^!-~]+|%(?![0-9a-fA-F]{2})", lambda found: quote(found[0], errors="surrogateescape"), text)


@functools.cache
def _context(*, verify: bool) -> ssl.SSLContext:
    """Made once, since loading the certificates is slow."""
    context = ssl.create_default_context()
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class _Route:
    """The way to one server, and the connections to it that are free."""

    def __init__(self, origin: str, proxy: str | None, tls: ssl.SSLContext | bool, timeout_seconds: float) -> None:
        scheme, _, self._host = origin.partition("://")
        self._timeout, self._idle = timeout_seconds, list[HTTPConnection]()
        self._context = None if scheme == "http" else _context(verify=tls) if isinstance(tls, bool) else tls
        self._proxy, self._for_proxy = "", dict[str, str]()
        if not proxy and not urllib.request.proxy_bypass(self._host):
            proxy = urllib.request.getproxies().get(scheme)
        if proxy:
            if (parts := urlsplit(proxy if "://" in proxy else f"http://{proxy}")).scheme != "http":
                raise Refusal("cannot be read through its proxy, whose address must start with http://")
            self._proxy = parts.netloc.rpartition("@")[2] + (":80" if parts.port is None else "")
            self._for_proxy = {"Proxy-Authorization": login} if (login := login_of(parts)) else {}

    def _connection(self) -> HTTPConnection:
        if self._context is None:
            connection = HTTPConnection(self._proxy or self._host, timeout=self._timeout)
        else:
            connection = HTTPSConnection(self._proxy or self._host, timeout=self._timeout, context=self._context)
            if self._proxy:
                connection.set_tunnel(self._host, headers=self._for_proxy)
        connection.response_class = Reply
        return connection

    def _over(self, connection: HTTPConnection, method: str, target: str, headers: Mapping[str, str]) -> Reply:
        try:
            connection.request(method, target, headers=headers)
            reply: Any = connection.getresponse()
        except BaseException:
            connection.close()
            raise
        reply.connection, reply.idle = connection, self._idle
        return reply

    def send(self, method: str, target: str, headers: Mapping[str, str]) -> Reply:
        if self._proxy and self._context is None:
            target, headers = f"http://{self._host}{target}", {**headers, **self._for_proxy}
        # There may be no free connection, or the server may have closed it.
        with contextlib.suppress(IndexError, ConnectionError, ssl.SSLError):
            return self._over(self._idle.pop(), method, target, headers)
        return self._over(self._connection(), method, target, headers)


@functools.cache
def _route(process: int, variables: tuple[str | None, ...], *way: Any) -> _Route:
    """A forked process makes its own, and never closes its parent's. `variables` are those that choose a proxy."""
    return _Route(*way)


def send(
    method: str,
    url: SplitResult,
    headers: Mapping[str, str],
    *,
    timeout_seconds: float,
    proxy: str | None,
    tls: ssl.SSLContext | bool,
) -> Reply:
    """A reply whose body is still to be read. Nothing is retried, followed or decoded."""
    names = f"{url.scheme}_proxy", "no_proxy"
    variables = tuple(map(os.environ.get, (*names, *map(str.upper, names))))
    route = _route(os.getpid(), variables, origin_of(url), proxy, tls, timeout_seconds)
    return route.send(method, escaped((url.path or "/") + (url.query and f"?{url.query}")), headers)
