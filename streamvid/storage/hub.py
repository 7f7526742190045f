"""Repositories on the Hugging Face Hub.

huggingface_hub gives the endpoint and the token. Its filesystem is not used: that reads 5 MiB at a time, calls the
API from every thread, and retries on its own.
"""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit

from streamvid.errors import InputError
from streamvid.storage.connections import Reply, origin_of
from streamvid.storage.http import Http
from streamvid.storage.remote import Facts
from streamvid.storage.retrying import DENIED, MISSING, Fault, Refusal

_URL = re.compile(
    r"(?P<root>hf://(?:(?P<kind>dataset|space|model)s/)?+(?P<repo>\w[\w.-]*/\w[\w.-]*))"
    r"(?:@(?P<revision>refs/pr/\d+|refs/convert/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)
_COMMIT = re.compile("[0-9a-f]{40}")
_MAX_REPLY_BYTES = 1 << 26


class _Place(NamedTuple):
    root: str  # The URL up to the revision.
    kind: str
    repo: str
    revision: str  # Escaped.
    path: str


def _place(url: str) -> _Place:
    if not (found := _URL.fullmatch(url)):
        raise Refusal("names no repository. Write hf://datasets/OWNER/NAME/PATH, or NAME@REVISION")
    revision = quote(unquote(found["revision"] or "main"), safe="")
    return _Place(found["root"], found["kind"] or "model", found["repo"], revision, found["path"] or "")


class Hub(Http):
    """A file or folder in a repository. Its options are `token` and `endpoint`."""

    def _endpoint(self) -> str:
        from huggingface_hub import constants

        if constants.HF_HUB_OFFLINE:
            raise Refusal("cannot be read while HF_HUB_OFFLINE is set")
        return (self.options.get("endpoint") or os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")

    def _settings(self) -> dict[str, Any]:
        from huggingface_hub.utils import get_token_to_send  # type: ignore[attr-defined,unused-ignore]

        try:
            token = get_token_to_send(self.options.get("token"))
        except OSError:
            raise InputError("The Hub's token is missing. Set HF_TOKEN, or run: hf auth login") from None
        return {"headers": {"authorization": f"Bearer {token}"} if token else {}}

    def _address(self) -> str:
        place = _place(self.url)
        prefix = "" if place.kind == "model" else f"{place.kind}s/"
        return f"{self._endpoint()}/{prefix}{place.repo}/resolve/{place.revision}/{quote(place.path)}"

    def _refused(self, reply: Reply) -> Fault:
        fault = super()._refused(reply)
        if reply.headers.get("x-error-code") == "RevisionNotFound":
            return Refusal("names a revision that does not exist")
        if str(fault) == DENIED:  # The Hub does not tell a stranger which.
            return Refusal(f"{MISSING}, or access is denied. If it is private or gated, set HF_TOKEN")
        return fault

    def _version(self, replies: list[Reply]) -> str:
        """The hash of the content, so that a commit to other files keeps the cache."""
        linked = [reply.headers.get("x-linked-etag") for reply in replies]
        return next(filter(None, [*linked, replies[-1].headers.get("etag")]), _place(self.url).revision)

    def _facts(self) -> Facts:
        return super()._facts()._replace(limited=True)

    def _api(self, call: str) -> str:
        place = _place(self.url)
        return f"{self._endpoint()}/api/{place.kind}s/{place.repo}/{call}"

    def _page(self, address: str) -> tuple[Any, str | None]:
        """A reply of the API, and the address of its next page."""
        with self._asking({}, address=address, afresh=True) as replies:
            text = replies[-1].read(_MAX_REPLY_BYTES)
        link = re.search(r'<([^>]*)>;\s*rel="?next', replies[-1].headers.get("link", ""))
        try:
            return json.loads(text), link and urljoin(address, link[1])
        except (ValueError, RecursionError):
            raise Fault("a reply that is not JSON") from None

    def _first_step(self, address: str, settings: dict[str, Any]) -> tuple[SplitResult, dict[str, str]]:
        is_the_hub = origin_of(urlsplit(address)) == origin_of(urlsplit(self._endpoint()))
        return super()._first_step(address, settings if is_the_hub else {"headers": {}})

    def pinned(self, commits: dict[tuple[str, str], str]) -> str:
        def commit(revision: str) -> str:
            fields = self._page(self._api(f"revision/{revision}?expand=sha"))[0]
            if not isinstance(fields, dict) or not _COMMIT.fullmatch(str(fields.get("sha"))):
                raise Refusal("cannot be read: the Hub names no commit for it. Check HF_ENDPOINT")
            return fields["sha"]

        place = self._retried(_place, self.url)
        if (key := (place.root, place.revision)) not in commits:
            is_commit = _COMMIT.fullmatch(place.revision)
            commits[key] = place.revision if is_commit else self._retried(commit, place.revision)
        return f"{place.root}@{commits[key]}/{place.path}"

    def _files_in(self, folder: str, *, recursive: bool) -> Iterator[str]:
        call = f"tree/{_place(self.url).revision}{folder and '/'}{quote(folder, safe='')}?recursive={recursive}"
        address: str | None = self._api(call)
        seen = set()
        while address and address not in seen:
            seen.add(address)
            entries, address = self._retried(self._page, address)
            yield from (entry["path"] for entry in entries if entry["type"] == "file")

    def _glob(self) -> list[str]:
        from fsspec.utils import glob_translate

        place = _place(self.url)
        folder = re.split(r"[*?[]", place.path)[0].rpartition("/")[0]
        files = self._files_in(
            folder, recursive=re.search(r"/|\*\*", place.path[len(folder) :].lstrip("/")) is not None
        )
        matches = filter(re.compile(glob_translate(place.path)).match, files)
        return [self.url.removesuffix(place.path) + path for path in matches]

    def _is_folder(self) -> bool:
        """The Hub answers a request for a folder as for a missing file."""
        if not _place(self.url).path:
            return True
        try:
            self._facts()
        except Refusal:
            return True
        return False
