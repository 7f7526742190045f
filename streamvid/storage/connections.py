"""Single HTTP requests over kept connections, with their URLs exactly as given."""

import base64
import functools
import os
import re
import ssl
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

Reply = urllib3.BaseHTTPResponse
_TARGET = "streamvid-target"
_KEPT_CONNECTIONS = 256  # For each host.


class _Verbatim(HTTPConnection):
    """urllib3 would requote the URL, which breaks a signature, and log it. So it travels among the headers."""

    def request(self, method: str, url: str, body: Any = None, headers: Any = None, **options: Any) -> None:
        headers = dict(headers)
        super().request(method, headers.pop(_TARGET), body, headers, **options)


class _VerbatimTLS(_Verbatim, HTTPSConnection):
    pass


def basic_auth(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def login_of(url: SplitResult) -> str | None:
    return None if url.username is None else basic_auth(unquote(url.username), unquote(url.password or ""))


@functools.cache
def _pool(process: int, origin: str, proxy: str | None, tls: ssl.SSLContext | bool) -> Any:
    """A forked process makes its own. Closing its copies of the parent's plain sockets does them no harm."""
    options: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS}
    if origin.startswith("https:") and tls is False:
        options["cert_reqs"] = "CERT_NONE"
    elif origin.startswith("https:"):  # One context, since loading the certificates is slow.
        options["ssl_context"] = ssl.create_default_context() if tls is True else tls
    if proxy:
        login = login_of(parts := urlsplit(proxy if "://" in proxy else f"http://{proxy}"))
        headers = {"Proxy-Authorization": login} if login else {}
        manager: Any = urllib3.ProxyManager(origin_of(parts), proxy_headers=headers, **options)
    else:
        manager = urllib3.PoolManager(**options)
    pool = manager.connection_from_url(origin)
    pool.ConnectionCls = _VerbatimTLS if pool.scheme == "https" else _Verbatim
    return pool


@functools.lru_cache(maxsize=256)
def _proxy_for(origin: str, *variables: str | None) -> str | None:
    """Cached by the variables that decide it, since the look-up costs as much as a request."""
    scheme, _, host = origin.partition("://")
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)


def origin_of(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}"


def escaped(text: str) -> str:
    """With what no request may hold, such as a space, escaped. All else stays, escapes included."""
    return re.sub(r"[^!-~]+|%(?![0-9a-fA-F]{2})", lambda found: quote(found[0], errors="surrogateescape"), text)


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
    origin, names = origin_of(url), (f"{url.scheme}_proxy", "no_proxy")
    proxy = proxy or _proxy_for(origin, *map(os.environ.get, (*names, *map(str.upper, names))))
    target = escaped((url.path or "/") + (url.query and f"?{url.query}"))
    is_relayed = proxy and url.scheme == "http"
    return _pool(os.getpid(), origin, proxy, tls).urlopen(
        method,
        origin if is_relayed else "/",
        headers={**headers, _TARGET: origin + target if is_relayed else target},
        retries=False,
        redirect=False,
        assert_same_host=False,
        timeout=timeout_seconds,
        preload_content=False,
        decode_content=False,
    )


def release(reply: Reply) -> None:
    """Keep the connection if little is left to read, and otherwise hang up."""
    if not reply.closed and reply.length_remaining is not None and reply.length_remaining <= 1 << 12:
        reply.drain_conn()
    reply.close()
    reply.release_conn()
