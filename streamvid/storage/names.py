"""What a shard's name is, and which parts of it may be shown or kept."""

import re

TAR_ENDING = r"\.(?:tar(?:\.(?:gz|bz2|xz|zstd?|lz4))?|tgz|tbz2?|txz|tzst)"
# webdataset reaches these by running a program, and fsspec has no driver for them.
COMMAND_STARTS = ("pipe:", "ais://", "scp://", "ftps://", "htgs://")
_SIGNING = re.compile(
    r"x-(amz|goog|oss)-.*|.*(signature|token|credential|accessid|key-?id|api_?key).*"
    r"|expires?|exp|policy|key-pair-id|hmac|auth|sig|s[etpvr]|spr|sk(oid|tid|[tesv])",
    re.IGNORECASE,
)


class Name(str):
    """One shard or folder, which is never read as a pattern again. `glob` is the glob that found it."""

    glob: str | None = None


class Command(Name):
    """A command from the user's own pattern. No other text is ever run, whatever it starts with."""

    def __repr__(self) -> str:
        return repr(public_name(self))


def is_url(name: str) -> bool:
    return "://" in name and re.match(r"[a-z][a-z0-9+]+://", name) is not None


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_far(name: str) -> bool:
    """Whether it is anything but a path on this machine."""
    return isinstance(name, Command) or is_url(name)


def names_a_tar(name: str) -> bool:
    return re.search(rf"{TAR_ENDING}$", name, re.IGNORECASE) is not None


def tar_stem(name: str) -> str:
    return re.sub(rf"{TAR_ENDING}$", "", name)


def split_query(url: str) -> tuple[str, str]:
    """A URL's place and its query. Outside HTTP, a `?` is a glob unless `name=` follows."""
    if is_http(url):
        place, _, query = url.partition("#")[0].partition("?")
        return place, query
    found = re.search(r"\?(?=[\w-]+=[^/]*(?:&.*)?$)", url)
    return (url[: found.start()], url[found.end() :]) if found else (url, "")


def unpinned(url: str) -> str:
    """A Hub URL without its commit."""
    return re.sub(r"@[0-9a-f]{40}(?=/|$)", "", url, count=1) if url.startswith("hf://") else url


def tar_in(command: str) -> str | None:
    """The last path or URL of a tar that a command names, without credentials."""
    words = (word.partition("?")[0] for word in re.split(r"""[\s'"<>|;()]+""", command.removeprefix("pipe:")))
    tars = [word for word in words if names_a_tar(word) and re.fullmatch(r"[\w.+%-]+", word.rpartition("/")[2])]
    return _public_url(tars[-1]) if tars else None


def _public_url(url: str) -> str:
    return re.sub(r"(?<=://)(?:[^/]*:.*|[^/]*)@", "", unpinned(split_query(url)[0]), count=1)


def public_name(name: str) -> str:
    """For messages: a URL without its user, password and query, and of a command only the tar's own name."""
    if isinstance(name, Command) and not is_url(name):
        tar = tar_in(name)
        return f"pipe:.../{tar.rpartition('/')[2]}" if tar else "pipe:..."
    return _public_url(name) if is_url(name) else name


def lasting_name(url: str, *, versioned: bool) -> str:
    """A URL without what changes while the file does not: passwords, signatures and the Hub's commit."""
    place, query = split_query(unpinned(url))
    place = re.sub(r"(?<=://)[^/]*@", "", place, count=1) if is_http(url) else place
    if versioned and names_a_tar(place):
        return place
    # Here the query may be what chooses the file, as in `download?id=7`.
    return "?".join([place, *(part for part in query.split("&") if not _SIGNING.fullmatch(part.partition("=")[0]))])
