import pytest

from streamvid.storage import retrying
from tests.support.sources import pixels


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    """Ports recur, and with them URLs, so nothing that one test has learnt may reach the next."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    retrying._host.cache_clear()


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between tries, which are noted and not taken."""
    monkeypatch.setattr(retrying, "pause", (noted := []).append)
    return noted


@pytest.fixture(scope="session")
def expected(data):
    return pixels(data)
