"""The one place where requests are tried again, for every kind of store."""

import concurrent.futures.thread  # noqa: F401  (Its exit hook must be older than ours, since they run newest first.)
import email.utils
import functools
import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from streamvid.errors import StorageError

Result = TypeVar("Result")
MAX_WAIT_SECONDS = 900  # That a server may ask for.
MISSING = "does not exist"
DENIED = "cannot be read: access is denied. Check the credentials"
_TOLD_SECONDS = 3  # A longer pause is logged, once for all threads.

_exiting = threading.Event()
# Python joins a pool's threads before it runs `atexit`, so one that pauses would keep the program from ending.
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]


class Fault(Exception):
    """A try that failed and may pass later. Its text holds nothing of the URL, unlike a driver's errors."""

    def __init__(self, cause: str, *, wait_seconds: float | None = None, too_many: bool = False) -> None:
        super().__init__(cause)
        self.wait_seconds, self.too_many = wait_seconds, too_many


class Refusal(Fault):
    """A fault that trying again would not mend. Its text completes a sentence about the file."""


class RefusedError(StorageError):
    """The store has answered, and will not give the file."""


class MissingError(RefusedError):
    """The store says that it has no such file."""


@dataclass
class Host:
    """What this process has learnt of a server."""

    limits_requests: bool = False
    answers: int = 0
    quiet_until: float = 0


@functools.cache
def _host(process: int, origin: str) -> Host:
    return Host()


def host_of(url: str) -> Host:
    return _host(os.getpid(), "/".join(url.split("/", 3)[:3]))


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds in `Retry-After`, or else those until a spent quota is renewed. Names must be in lower case."""
    text = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        return float(text)
    if (until := _time_in(text)) is not None:
        return max(until - (_time_in(headers.get("date", "")) or time.time()), 0)  # Its clock may differ from ours.
    for quota in re.findall(r'[^"]+', headers.get("ratelimit", "")):
        reset = re.search(r"\b(?:t|reset)=([0-9]{1,12})", quota)
        if reset and re.search(r"\b(?:r|remaining)=0\b", quota):
            return float(reset[1])
    for prefix in "ratelimit-", "x-ratelimit-":
        text = headers.get(f"{prefix}reset", "")
        if headers.get(f"{prefix}remaining") == "0" and re.fullmatch(r"[0-9]{1,12}", text):
            return max(int(text) - time.time(), 0) if int(text) > 10**9 else float(text)  # A time, or a span.
    return None


def _time_in(text: str) -> float | None:
    try:
        return email.utils.mktime_tz(date) if (date := email.utils.parsedate_tz(text)) else None
    except (ValueError, OverflowError, IndexError):
        return None


def status_fault(status: int, headers: Mapping[str, str]) -> Fault:
    """What an HTTP status means, from whichever store."""
    if status in (404, 410):
        return Refusal(MISSING)
    wait = asked_wait({name.lower(): value for name, value in headers.items()})
    if too_many := status == 429 or (status == 403 and wait is not None):  # Some servers say 403 of a spent quota.
        return Fault(f"HTTP {status}", wait_seconds=wait, too_many=too_many)
    if status in (401, 403):
        return Refusal(DENIED)
    if status == 408 or (status >= 500 and status not in (501, 505)):
        return Fault(f"HTTP {status}", wait_seconds=wait)
    return Refusal(f"cannot be read: HTTP {status}")


def pause(seconds: float) -> None:
    _exiting.wait(seconds)


def retried(request: Callable[[], Result], name: str, host: Host, retries: int) -> Result:
    """What `request` returns. Its Faults are tried again, after 0.1, 0.4, 1.6, 6.4, 26 and then 30 seconds."""
    failures, answers = 0, host.answers
    while True:
        try:
            result = request()
        except Fault as error:
            fault = error
        else:
            host.answers += 1
            return result
        # Errors are raised out here, so that they do not carry a driver's error, and with it the URL.
        if isinstance(fault, Refusal):
            raise (MissingError if str(fault).startswith(MISSING) else RefusedError)(f"{name} {fault}.")
        host.limits_requests |= fault.too_many
        # Losing a quota to our own other requests is waiting in line, and no failure.
        failures += not (fault.too_many and retries and failures and host.answers > answers)
        asked, answers = fault.wait_seconds or 0, host.answers
        if asked > MAX_WAIT_SECONDS:
            raise StorageError(
                f"{name} cannot be read: its server asks for a wait of {asked:,.0f} s, "
                f"and the limit is {MAX_WAIT_SECONDS}. Try again later."
            )
        if failures > retries or _exiting.is_set():
            raise StorageError(f"{name} cannot be read: {failures} tries failed, the last with {fault}.")
        seconds = max(asked, min(0.1 * 4 ** min(failures - 1, 5), 30)) * random.SystemRandom().uniform(1, 1.1)
        if seconds > _TOLD_SECONDS and time.monotonic() > host.quiet_until:
            host.quiet_until = time.monotonic() + seconds * 0.9
            logging.getLogger("streamvid").warning("%s gave %s. The next try is in %.0f s.", name, fault, seconds)
        pause(seconds)
