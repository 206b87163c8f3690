import time
from unittest.mock import patch

import pytest

from modi.core.periods import end_of


def keep_clear_of_midnight(seconds):
    """Quotas and reports go by days and months in UTC, so work that might span two waits for the next."""
    if (left := end_of("day", now := time.time()) - now) < seconds:
        time.sleep(left + 1)


@pytest.fixture(scope="session", autouse=True)
def _own_data_folder(tmp_path_factory):
    """Records left in the user's spool would reach the next run's database of the same address."""
    with patch.dict("os.environ", XDG_DATA_HOME=str(tmp_path_factory.mktemp("data"))):
        yield


@pytest.fixture(autouse=True)
def _steady_database(request):
    if {"sqlite", "cluster"}.isdisjoint(request.fixturenames):
        yield
        return
    keep_clear_of_midnight(240 if request.node.get_closest_marker("slow") else 90)
    # A stall of the machine or its disk must not pass for a database that hangs.
    with patch("modi.quotas.keeper.MAX_EXCHANGE_S", 60):
        yield


@pytest.fixture(scope="session")
def cluster():
    from tests.support.postgresql import find_programs, running_cluster

    if not find_programs():
        pytest.skip("PostgreSQL is not installed")
    with running_cluster() as running:
        yield running


@pytest.fixture
def sqlite(tmp_path):
    return str(tmp_path / "modi.db")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request, sqlite):
    """Where an empty database is, once for each kind."""
    return sqlite if request.param == "sqlite" else request.getfixturevalue("cluster").new_database()


def key(name, **settings):
    return {"name": name, "key": f"secret-{name}", **settings}


def bearer(name):
    return {"authorization": f"Bearer secret-{name}"}


def ask(client, name="search", **fields):
    return client.post("/generate", json={"prompt": "What is 2 + 2?", **fields}, headers=bearer(name))
