"""One replica's autopilot. All that lasts is in the database, so a replica may be killed at any moment."""

import asyncio
import itertools
import logging
import random
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal

from sqlalchemy import Connection

from modi.autopilot import guard, learn
from modi.autopilot.calls import Calls, OnBill
from modi.autopilot.label import label_stored
from modi.autopilot.sample import Allowance, is_in_doubt, take_sample, wanted_spend
from modi.config import ANONYMOUS
from modi.core.periods import DAY_S
from modi.core.record_ids import time_of
from modi.engine.state import RequestState
from modi.ensemble import Ensemble
from modi.errors import DatabaseUnavailableError, ModiError, QuotaExceededError
from modi.pool import Pool
from modi.reply import Bill, Reply
from modi.routing.router import Router
from modi.runtime.background import repeat, running
from modi.server.store import captures, routers, workloads
from modi.server.store.database import Database
from modi.server.store.routers import SHARED, Promotion
from modi.server.store.workloads import OTHER, Workload, WorkloadId

POLL_S = 2.0
RETRY_LOAD_S = 60.0
# A workload gets evidence of its own once it has this many of a run of its key's requests.
MIN_OWN_REQUESTS, REQUESTS_A_RUN = 30, 1000
MAX_WORKLOADS_A_KEY, MAX_WORKLOADS = 32, 500
MIN_USEFUL_SAMPLES = 200  # fewer cannot show a promise of half a point
MAX_SAMPLES_AT_ONCE = 16
MAX_WAITING_SAMPLES, MAX_WAITING_BYTES = 2000, 64_000_000

logger = logging.getLogger(__name__)


class Autopilot:
    """Without `autopilot` or `capture` in the pool file, it only serves the routers of `modi learn`."""

    def __init__(self, ensemble: Ensemble, database: Database, on_bill: OnBill) -> None:
        self._ensemble, self.database, self._on_bill = ensemble, database, on_bill
        self.workloads: dict[WorkloadId, Workload] = {}
        self.loaded: dict[WorkloadId, tuple[Promotion, Router]] = {}
        self.skipped = {"backlog": 0, "quota": 0, "failed": 0}
        self._remembered_judge: str | None = None
        self._request_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._allowances: dict[WorkloadId, Allowance] = defaultdict(Allowance)
        self._sampled: set[WorkloadId] = set()  # since their last audit
        self._sampling: dict[asyncio.Task[None], int] = {}  # with the size of each one's prompt
        self._slots = asyncio.Semaphore(MAX_SAMPLES_AT_ONCE)
        self._syncing = asyncio.Lock()
        self._is_finishing = False  # a sync is putting the results of sampling or training into effect
        self._rounds = itertools.count()
        self._retry_load_at: dict[int, float] = {}

    @property
    def pool(self) -> Pool:
        return self._ensemble.pool

    @property
    def mode(self) -> Literal["on", "shadow", "capture", "off"]:
        if settings := self.pool.config.autopilot:
            return "shadow" if settings.shadow else "on"
        return "capture" if self.pool.config.capture else "off"

    @property
    def judge(self) -> str | None:
        return judge_of(self.pool, self._remembered_judge)

    @property
    def unit(self) -> str:
        return "usd" if self.pool.baseline.cost.of(1, 1).usd else "flops"

    @property
    def is_busy(self) -> bool:
        return bool(self._sampling or self._sampled or self._is_finishing or self._due())

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.follow(self.pool)
        if self.database.is_up:
            with suppress(DatabaseUnavailableError):
                await self.sync()
        try:
            async with running(repeat(self.sync, POLL_S), repeat(self._train, POLL_S / 4)):
                yield
        finally:
            for task in self._sampling:
                task.cancel()
            await asyncio.gather(*self._sampling, return_exceptions=True)

    # Serving

    def follow(self, pool: Pool) -> None:
        """Give a pool, as it is loaded, its learned routers."""
        for each, (promotion, router) in self.loaded.items():
            self.loaded[each] = promotion, Router(router.trained, pool.config, pool.priors.forecasts)
        self._attach_to(pool)

    def _attach_to(self, pool: Pool) -> None:
        has_a_say = self.loaded or any(each.num_fallbacks for each in self.workloads.values())
        pool.workload_routers = self.router_for if pool.config.autopilot or has_a_say else None

    def _workload_of(self, key: str, name: str) -> Workload:
        return self.workloads.get((key, name)) or self.workloads.get((key, OTHER)) or Workload(key, OTHER)

    def learned_router_of(self, workload: Workload) -> tuple[Promotion, Router] | None:
        mode, own = self.mode, self.loaded.get(workload.id)
        # What autopilot promoted does not serve on unaudited.
        if own and mode != "shadow" and not (mode == "off" and own[0].report.by_autopilot):
            return own
        return None if workload.num_fallbacks else self.loaded.get(SHARED)

    def router_for(self, key: str | None, name: str) -> Router | None:
        workload = self._workload_of(key or ANONYMOUS, name)
        if learned := self.learned_router_of(workload):
            return learned[1]
        return None if workload.num_fallbacks and self.mode != "off" else self.pool.predictor

    # Sampling

    def observe(self, state: RequestState, bill: Bill) -> str:
        """After every request: perhaps sample it. Returns its workload's name, or none if nothing samples."""
        request, config = state.request, self.pool.config
        if not config.sampling or (request.key and not request.key.capture):
            return ""
        if len(request.members) == 1 or request.pool.baseline not in request.members:
            return ""
        workload = self._counted(request.key_name or ANONYMOUS, request.workload)
        if isinstance(bill, Reply) and not bill.cached and not self.is_too_small(workload):
            self._draw(workload, state, bill)
        return workload.name

    def is_too_small(self, workload: Workload) -> bool:
        """Its samples would expire before there were enough to save anything, so it pays for none."""
        settings, allowance = self.pool.config.autopilot, self._allowances[workload.id]
        daily = workload.audit.requests_a_day
        if not settings or daily is None or not allowance.mean_sample or self.router_for(*workload.id):
            return False
        earned = daily * settings.keep_days * settings.spend * allowance.mean_request
        return earned / allowance.mean_sample < MIN_USEFUL_SAMPLES

    def _counted(self, key: str, name: str) -> Workload:
        counts = self._request_counts[key]
        counts[name] += 1
        counts[OTHER] += 1  # all of them
        self.workloads.setdefault((key, OTHER), Workload(key, OTHER))
        has_room = counts[name] == MIN_OWN_REQUESTS and len(self.workloads) < MAX_WORKLOADS
        if has_room and sum(each == key for each, _ in self.workloads) < MAX_WORKLOADS_A_KEY:
            self.workloads.setdefault((key, name), Workload(key, name))
        if counts[OTHER] >= REQUESTS_A_RUN:
            counts.clear()
        return self._workload_of(key, name)

    def _draw(self, workload: Workload, state: RequestState, reply: Reply) -> None:
        config, allowance, request = self.pool.config, self._allowances[workload.id], state.request
        if settings := config.autopilot:
            cost, wanted = getattr(reply.baseline.cost, self.unit), wanted_spend(workload, settings.spend)
            set_aside = allowance.draw(cost, len(request.members), settings.spend, wanted)
        else:
            set_aside = 0.0 if config.capture and random.random() < config.capture.share else None
        if set_aside is None:
            return
        size, waiting = request.conversation.size, self._sampling
        if len(waiting) >= MAX_WAITING_SAMPLES or sum(waiting.values()) + size > MAX_WAITING_BYTES:
            self.skipped["backlog"] += 1
            allowance.settle(set_aside, 0.0)
            return
        task = asyncio.create_task(self._sample(workload.id, state, reply, set_aside))
        waiting[task] = size
        task.add_done_callback(waiting.pop)

    async def _sample(self, owner: WorkloadId, state: RequestState, reply: Reply, set_aside: float) -> None:
        calls = Calls(self._ensemble, self._on_bill, *owner, state.request.id)
        try:
            async with self._slots:
                if not self.database.is_up:
                    raise DatabaseUnavailableError
                # One that the judge missed takes the turn: a disagreement left out would flatter the rest.
                if self.judge and (missed := self._workload_of(*owner).audit.waiting):
                    await label_stored(self.database, missed.pop(0), calls, self.judge)
                else:
                    await self.database.run(captures.add, await take_sample(state, reply, calls, self.judge))
        except Exception as error:
            self.skipped["quota" if isinstance(error, QuotaExceededError) else "failed"] += 1
            if not isinstance(error, ModiError):
                logger.exception("sampling failed")
        finally:
            self._allowances[owner].settle(set_aside, sum(getattr(each, self.unit) for each in calls.used))
            # The request's own workload may have left the pooled one meanwhile.
            self._sampled |= {owner, (calls.key, state.request.workload)}

    # The database

    async def sync(self) -> None:
        """Audit what has been sampled, and take up what any replica has changed."""
        async with self._syncing:
            self._is_finishing = self.is_busy
            sampled, self._sampled = self._sampled, set()
            try:
                found, serving = await self.database.run(self._audit, list(self._unstored()), sampled)
                self.workloads = self._unstored() | found
                await self._load(serving)
                await self._fund_doubts()
            except BaseException:
                self._sampled |= sampled
                raise
            finally:
                self._is_finishing = False

    async def _fund_doubts(self) -> None:
        """Auditing uses less than `spend`. The rest pays for a run of samples once losses cluster."""
        if settings := self.pool.config.autopilot:
            for workload in list(filter(is_in_doubt, self.workloads.values())):
                unspent = await self.database.run(guard.unspent, workload, settings.spend, self.unit)
                self._allowances[workload.id].top_up(unspent)

    def _unstored(self) -> dict[WorkloadId, Workload]:
        return {each.id: each for each in self.workloads.values() if each.created_at is None}

    def _audit(
        self, connection: Connection, new: list[WorkloadId], sampled: set[WorkloadId]
    ) -> tuple[dict[WorkloadId, Workload], dict[WorkloadId, Promotion]]:
        workloads.add(connection, new)
        connection.commit()
        known = workloads.read_all(connection)
        self._remembered_judge = workloads.remembered_judge(connection)
        # One more in turn, since samples also expire, and leave the pooled workload.
        in_turn = [list(known)[next(self._rounds) % len(known)]] if known else []
        for each in known.keys() & {*sampled, *in_turn, *new, *((key, OTHER) for key, _ in new)}:
            if self._is_unused(known[each]) and each not in sampled:
                workloads.remove(connection, known[each])
                routers.withdraw(connection, each)
            else:
                guard.review(connection, known[each], bool(self.judge))
            connection.commit()  # so that no write lock is held during the next audit
        # In this order, a workload that has just been trained is never seen without its router.
        known = workloads.read_all(connection)
        serving, opted_out = routers.in_service(connection), self.pool.config.opted_out_keys
        for each in [(key, name) for key, name in serving if key in opted_out]:
            routers.withdraw(connection, each)  # with no samples, nothing would notice if it got worse
            del serving[each]
        return known, serving

    def _is_unused(self, workload: Workload) -> bool:
        """It has no requests, and its samples have all expired, so it makes room for another."""
        is_in_use = workload.audit.num_samples or workload.audit.requests_a_day != 0
        if not (settings := self.pool.config.sampling) or workload.name == OTHER or is_in_use:
            return False
        since = max(workload.created_at or 0, time_of(workload.evidence_after or "0"))
        return time.time() - since > max(settings.keep_days, 1) * DAY_S

    async def _load(self, serving: dict[WorkloadId, Promotion]) -> None:
        """A router that cannot be loaded leaves the one before it in service."""
        self.loaded = {each: loaded for each, loaded in self.loaded.items() if each in serving}
        for each, promotion in serving.items():
            number, fields = promotion.number, {"key": promotion.key, "workload": promotion.workload}
            is_loaded = each in self.loaded and self.loaded[each][0].number == number
            if is_loaded or time.monotonic() < self._retry_load_at.get(number, 0):
                continue
            try:
                trained = await self.database.run(routers.read, number)
                self.loaded[each] = promotion, Router(trained, self.pool.config, self.pool.priors.forecasts)
                logger.info("loaded router %d", number, extra={"fields": fields})
            except Exception as error:
                self._retry_load_at[number] = time.monotonic() + RETRY_LOAD_S
                logger.error("router %d cannot be loaded: %s", number, error)
        self._attach_to(self.pool)

    # Training

    def _due(self) -> list[Workload]:
        return list(filter(learn.is_due, self.workloads.values())) if self.pool.config.autopilot else []

    async def _train(self) -> None:
        if not self._due():
            return
        async with learn.training_lease(self.database) as may_train:
            await self.sync()  # another replica may just have trained
            for workload in self._due() if may_train else ():
                trained = await learn.train(learn.named_baseline(self.pool), workload, has_judge=True)
                if problem := trained.fit.problem:
                    logger.warning("no router was trained for %s/%s: %s", *workload.id, problem)
                await self.database.run(learn.promote, workload, trained, time.time(), True)
                await self.sync()


def judge_of(pool: Pool, remembered: str | None) -> str | None:
    """The pool file's judge, or else the one that `modi learn` named, or for autopilot the baseline."""
    known = remembered if remembered in pool.members else None
    if settings := pool.config.autopilot:
        return settings.judge or known or pool.baseline.name
    return known
