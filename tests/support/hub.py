"""A mock of the Hugging Face Hub, with its quotas, and a second host that its files redirect to."""

import contextlib
import hashlib
import json
import re
import shutil
from collections import Counter
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.server import Answer, serving

REPO = "hf://datasets/lab/clips"
_QUOTAS = {"api": 500, "resolvers": 3000}  # For five minutes, which no test outlasts.
_PAGE = 3


class Hub:
    def __init__(self, server, cdn):
        self.server, self.cdn, self.used = server, cdn, Counter()
        self.token, self.redirects, self.signature = None, True, 0
        self._refs, self._files = {}, {}
        server.answer, cdn.answer = self._answer, self._deliver

    def commit(self, folder, ref="main"):
        sha = hashlib.sha1(b"%d" % len(self._files)).hexdigest()
        root = shutil.copytree(folder, self.server.folder / sha)
        files = sorted(path for path in root.rglob("*") if path.is_file())
        self._files[sha] = {p.relative_to(root).as_posix(): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}
        self._refs |= {ref: sha, sha: sha}
        return sha

    def _deliver(self, request):
        path, _, query = request.target.partition("?")
        is_signed = query == f"Policy=a%2fb%7E%3D&Signature={self.signature}"
        return Answer(200, {}, self.server.folder / unquote(path[1:])) if is_signed else Answer(403)

    def _answer(self, request):
        url = urlsplit(request.target)
        self.used[kind := "api" if url.path.startswith("/api/") else "resolvers"] += 1
        quota = {"RateLimit": f'"{kind}";r={max(_QUOTAS[kind] - self.used[kind], 0)};t=300'}
        if self.used[kind] > _QUOTAS[kind]:
            return Answer(429, quota)
        found = re.fullmatch(r"(?:/api)?/datasets/lab/clips/(revision|tree|resolve)/([^/]+)/?(.*)", url.path)
        if not found or (self.token and request.headers.get("authorization") != f"Bearer {self.token}"):
            return Answer(401, quota)
        call, sha, path = found[1], self._refs.get(unquote(found[2])), unquote(found[3])
        if sha is None:
            return Answer(404, {"X-Error-Code": "RevisionNotFound"})
        if call == "revision":
            return Answer(200, quota, json.dumps({"id": "lab/clips", "sha": sha}).encode())
        if call == "tree":
            return self._tree(sha, path, url)
        if path not in self._files[sha]:
            return Answer(404, {"X-Error-Code": "EntryNotFound"})
        headers = quota | {"X-Repo-Commit": sha, "X-Linked-ETag": f'"{self._files[sha][path]}"'}
        if not self.redirects:
            return Answer(200, headers, self.server.folder / sha / path)
        signed = f"{self.cdn.url}/{sha}/{found[3]}?Policy=a%2fb%7E%3D&Signature={self.signature}"
        return Answer(302, headers | {"Location": signed})

    def _tree(self, sha, folder, url):
        query, start = parse_qs(url.query), folder and f"{folder}/"
        if not (inside := [name for name in self._files[sha] if name.startswith(start)]):
            return Answer(404, {"X-Error-Code": "EntryNotFound"})
        names = [name for name in inside if query["recursive"] == ["True"] or "/" not in name[len(start) :]]
        first = int(query.get("cursor", [0])[0])
        later = f"{self.server.url}{url.path}?recursive={query['recursive'][0]}&cursor={first + _PAGE}"
        headers = {"Link": f'<{later}>; rel="next"'} if first + _PAGE < len(names) else {}
        return Answer(200, headers, json.dumps([{"type": "file", "path": n} for n in names[first:][:_PAGE]]).encode())


@contextlib.contextmanager
def serving_a_hub(folder):
    with serving(folder) as server, serving(folder) as cdn:
        yield Hub(server, cdn)
