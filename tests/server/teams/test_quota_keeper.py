import asyncio
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from modi.config import Quota
from modi.core.periods import end_of
from modi.errors import DatabaseUnavailableError, QuotaBusyError, QuotaExceededError
from modi.quotas.keeper import QuotaKeeper, exchange
from modi.runtime.background import running
from modi.server.store.database import Database

QUOTAS = [Quota(usd=100, per="month")]


def demand(amount, max_wait_s=20):
    """Of a request that needs just so much, and whose calls may cost all of it."""
    sizes = dict.fromkeys(("cap", "room_for", "least"), lambda *_: amount)
    return SimpleNamespace(
        **sizes,
        worst_case=lambda: {"usd": amount},
        max_wait_s=max_wait_s,
        is_preview=False,
        named_unit="usd",
        usual_tokens=1,
        whole_tokens=1,
    )


@pytest.fixture
def store(sqlite):
    with closing(Database(sqlite)) as opened:
        opened.call(lambda _: None)
        yield opened


def standing(store, later_s=0):
    [found] = store.call(exchange, [], ["k"], time.time() + later_s).values()
    return found.used, found.held


@pytest.mark.parametrize(
    ("per", "now", "end"),
    [
        ("minute", "2027-01-31T23:58:59", "2027-01-31T23:59"),
        ("hour", "2027-01-31T23:00", "2027-02-01"),
        ("day", "2028-02-28T12:00", "2028-02-29"),
        ("week", "2027-01-03T23:59", "2027-01-04"),
        ("month", "2027-01-31T23:59", "2027-02-01"),
        ("month", "2027-02-01", "2027-03-01"),
        ("month", "2027-12-15", "2028-01-01"),
    ],
)
def test_periods_are_calendar_ones_in_utc(per, now, end):
    now, end = (datetime.fromisoformat(each).replace(tzinfo=UTC).timestamp() for each in (now, end))
    assert end_of(per, now) == end


async def test_a_hold_that_is_not_renewed_expires_and_is_charged(store):
    keeper = QuotaKeeper(store, hold_expiry_s=60)
    async with running(keeper.run()):
        hold = await keeper.acquire("k", QUOTAS, demand(40))
        assert (standing(store), standing(store, later_s=61)) == ((0, 40), (40, 0))
        # Once it is known what requests use, a large hold is charged twice that.
        keeper.settle(hold, {"usd": 3}, longest_answer=10)
        await keeper.acquire("k", QUOTAS, demand(40))
        assert (standing(store), standing(store, later_s=61)) == ((3, 40), (9, 0))


async def test_a_long_request_keeps_its_hold(store):
    keeper = QuotaKeeper(store, hold_expiry_s=0.3)
    async with running(keeper.run()):
        await keeper.acquire("k", QUOTAS, demand(40))
        first_expiry = time.time() + 0.3
        async with asyncio.timeout(30):
            while standing(store, later_s=first_expiry + 0.3 - time.time()) != (0, 40):  # noqa: ASYNC110
                await asyncio.sleep(0.02)


async def test_of_two_replicas_that_want_the_same_only_one_gets_it_until_it_settles(store):
    keepers = [QuotaKeeper(store, 60), QuotaKeeper(store, 60)]
    async with running(*(keeper.run() for keeper in keepers)):
        asks = {asyncio.create_task(each.acquire("k", QUOTAS, demand(60))): each for each in keepers}
        [first], [second] = await asyncio.wait(asks, return_when=asyncio.FIRST_COMPLETED)
        with pytest.raises(QuotaBusyError):
            await asks[first].acquire("k", QUOTAS, demand(60, max_wait_s=0.1))
        assert not second.done()
        asks[first].settle(first.result(), {"usd": 40})
        asks[second].settle(await second, {"usd": 1})
        with pytest.raises(QuotaExceededError, match="has 59 left"):
            await asks[second].acquire("k", QUOTAS, demand(60))


async def test_the_claim_of_a_refused_request_is_taken_back(store):
    first, second = QuotaKeeper(store, 60), QuotaKeeper(store, 60)
    async with running(first.run(), second.run()):
        first.settle(await first.acquire("k", QUOTAS, demand(70)), {"usd": 70})
        await first.flush()
        with pytest.raises(QuotaExceededError):
            await second.acquire("k", QUOTAS, demand(60))
        assert await first.acquire("k", QUOTAS, demand(30))


async def test_a_new_period_starts_from_nothing(store, monkeypatch):
    keeper, now = QuotaKeeper(store, 60), time.time()
    async with running(keeper.run()):
        hold = await keeper.acquire("k", QUOTAS, demand(100))
        monkeypatch.setattr(time, "time", lambda: now + 31 * 86400)
        await keeper.acquire("k", QUOTAS, demand(100))
        keeper.settle(hold, {"usd": 100})
        await keeper.flush()
        assert standing(store) == (0, 100)


async def test_a_database_that_hangs_refuses_quickly_and_leaks_nothing(store, sqlite, monkeypatch):
    monkeypatch.setattr("modi.quotas.keeper.MAX_EXCHANGE_S", 0.1)
    keeper = QuotaKeeper(store, 60)
    async with running(keeper.run()):
        with closing(sqlite3.connect(sqlite)) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            with pytest.raises(DatabaseUnavailableError):
                await keeper.acquire("k", QUOTAS, demand(100))
        monkeypatch.undo()
        await keeper.flush()
        await keeper.flush()
        assert standing(store) == (0, 0)
        assert await keeper.acquire("k", QUOTAS, demand(100))
