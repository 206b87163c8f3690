"""One replica's autopilot. All that lasts is in the database, so a replica may be killed at any moment."""

import asyncio
import itertools
import logging
import random
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from functools import partial

from sqlalchemy import Connection

from modi.autopilot import guard, learn
from modi.autopilot.calls import Calls, OwnCall
from modi.autopilot.label import label_stored
from modi.autopilot.sample import Allowance, take_sample, wanted_spend
from modi.budget.quotas import DAY_S
from modi.config import ANONYMOUS, PoolConfig
from modi.engine.state import RequestState
from modi.ensemble import Ensemble
from modi.errors import DatabaseUnavailableError, ModiError, QuotaExceededError
from modi.pool import Pool
from modi.record_ids import time_of
from modi.reply import Reply
from modi.routing.router import Router
from modi.runtime.background import repeat, running
from modi.server.store import captures, routers, workloads
from modi.server.store.database import Database
from modi.server.store.routers import SHARED, Promotion
from modi.server.store.workloads import OTHER, Workload

POLL_S = 2.0
RETRY_LOAD_S = 60.0
# A workload gets evidence of its own once it has this many of a run of its key's requests.
MIN_OWN_REQUESTS, REQUESTS_A_RUN = 30, 1000
MAX_WORKLOADS_A_KEY, MAX_WORKLOADS = 32, 500
MIN_USEFUL_SAMPLES = 200  # fewer cannot show a promise of half a point
MAX_SAMPLES_AT_ONCE = 16
MAX_WAITING_SAMPLES, MAX_WAITING_BYTES = 2000, 64_000_000
SKIPS = ("backlog", "quota", "failed")

WorkloadId = tuple[str, str]  # a key's name, and the workload's

logger = logging.getLogger(__name__)


class Autopilot:
    """Without `autopilot` or `capture` in the pool file, it only serves the routers of `modi learn`."""

    def __init__(self, ensemble: Ensemble, database: Database, on_bill: Callable[[OwnCall], None]) -> None:
        self._ensemble, self._database, self._on_bill = ensemble, database, on_bill
        self.workloads: dict[WorkloadId, Workload] = {}
        self.loaded: dict[WorkloadId, tuple[Promotion, Router]] = {}
        self.skipped = Counter(dict.fromkeys(SKIPS, 0))
        self._remembered_judge: str | None = None
        self._request_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._allowances: dict[WorkloadId, Allowance] = defaultdict(Allowance)
        self._new: set[WorkloadId] = set()  # that the database has yet to learn of
        self._sampled: set[WorkloadId] = set()  # since their last audit
        self._sampling: dict[asyncio.Task[None], int] = {}  # with the size of each one's prompt
        self._being_labelled: set[str] = set()
        self._slots, self._syncing = asyncio.Semaphore(MAX_SAMPLES_AT_ONCE), asyncio.Lock()
        self._rounds = itertools.count()
        self._retry_load_at: dict[int, float] = {}

    @property
    def config(self) -> PoolConfig:
        return self._ensemble.pool.config

    @property
    def judge(self) -> str | None:
        return judge_of(self._ensemble.pool, self._remembered_judge)

    @property
    def is_busy(self) -> bool:
        return bool(self._sampling or self._sampled or self._due())

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.follow(self._ensemble.pool)
        if self._database.is_up:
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
        self.loaded = {
            each: (promotion, Router(router.trained, pool.config, pool.priors.forecasts))
            for each, (promotion, router) in self.loaded.items()
        }
        self._hook(pool)

    def workload_of(self, key: str | None, name: str) -> Workload:
        key = key or ANONYMOUS
        return self.workloads.get((key, name)) or self.workloads.get((key, OTHER)) or Workload(key, OTHER)

    def learned_router_of(self, workload: Workload) -> tuple[Promotion, Router] | None:
        settings = self.config.autopilot
        own = None if settings and settings.shadow else self.loaded.get(workload.id)
        # What autopilot promoted does not serve on unaudited.
        if own and (self.config.sampling or not own[0].report.by_autopilot):
            return own
        return None if workload.num_fallbacks else self.loaded.get(SHARED)

    def router_of(self, workload: Workload) -> Router | None:
        if learned := self.learned_router_of(workload):
            return learned[1]
        return None if workload.num_fallbacks and self.config.sampling else self._ensemble.pool.predictor

    def _hook(self, pool: Pool) -> None:
        def router_for(key: str | None, name: str) -> Router | None:
            return self.router_of(self.workload_of(key, name))

        has_a_say = self.loaded or any(each.num_fallbacks for each in self.workloads.values())
        pool.workload_routers = router_for if pool.config.autopilot or has_a_say else None

    # Sampling

    def observe(self, state: RequestState, reply: Reply | None) -> str:
        """After every request: perhaps sample it. Returns its workload's name, or none if nothing samples."""
        request, config = state.request, self.config
        if not config.sampling or (request.key and not request.key.capture):
            return ""
        if len(request.members) == 1 or request.pool.baseline not in request.members:
            return ""
        workload = self._counted(request.key_name or ANONYMOUS, request.workload)
        if reply is None or reply.cached or self.is_too_small(workload):
            return workload.name
        set_aside: float | None = 0.0
        if settings := config.autopilot:
            cost, wanted = getattr(reply.baseline.cost, self.unit), wanted_spend(workload, settings.spend)
            set_aside = self._allowances[workload.id].draw(cost, len(request.members), settings.spend, wanted)
        if set_aside is not None and (not config.capture or random.random() < config.capture.share):
            self._start_sample(workload, state, reply, set_aside)
        return workload.name

    def is_too_small(self, workload: Workload) -> bool:
        """Its samples would expire before there were enough to save anything, so it pays for none."""
        settings, daily, allowance = (
            self.config.autopilot,
            workload.audit.requests_a_day,
            self._allowances[workload.id],
        )
        if not settings or daily is None or not allowance.mean_sample or self.router_of(workload):
            return False
        earned = daily * settings.keep_days * settings.spend * allowance.mean_request
        return earned / allowance.mean_sample < MIN_USEFUL_SAMPLES

    @property
    def unit(self) -> str:
        return "usd" if self._ensemble.pool.baseline.cost.of(1, 1).usd else "flops"

    def _counted(self, key: str, name: str) -> Workload:
        counts = self._request_counts[key]
        counts[name] += 1
        counts[OTHER] += 1  # all of them
        wanted = [(key, OTHER)]
        if counts[name] == MIN_OWN_REQUESTS and len(self.workloads) < MAX_WORKLOADS:
            wanted += [(key, name)] * (sum(each == key for each, _ in self.workloads) < MAX_WORKLOADS_A_KEY)
        if counts[OTHER] >= REQUESTS_A_RUN:
            counts.clear()
        for each in wanted:
            if each not in self.workloads:
                self.workloads[each] = Workload(*each)
                self._new.add(each)
        return self.workload_of(key, name)

    def _start_sample(self, workload: Workload, state: RequestState, reply: Reply, set_aside: float) -> None:
        size, waiting = state.request.conversation.size, self._sampling
        if len(waiting) >= MAX_WAITING_SAMPLES or sum(waiting.values()) + size > MAX_WAITING_BYTES:
            self.skipped["backlog"] += 1
            self._allowances[workload.id].settle(set_aside, 0.0)
            return
        # Under `capture`, nothing falls back from the pool file's router, whose labels may be better.
        is_guarded = self.config.autopilot or state.request.router is not state.request.pool.predictor
        calls = Calls(self._ensemble, self._on_bill, *workload.id, state.request.id)
        job = partial(self._sample, state, reply, calls, bool(state.request.router and is_guarded))
        task = asyncio.create_task(self._run(job, workload.id, calls, set_aside))
        waiting[task] = size
        task.add_done_callback(waiting.pop)

    async def _run(
        self, job: Callable[[], Awaitable[bool]], workload: WorkloadId, calls: Calls, set_aside: float
    ) -> None:
        try:
            async with self._slots:
                is_taken = self._database.is_up and await job()
                self.skipped["failed"] += not is_taken
        except ModiError as error:
            self.skipped["quota" if isinstance(error, QuotaExceededError) else "failed"] += 1
        except Exception:
            self.skipped["failed"] += 1
            logger.exception("sampling failed")
        finally:
            self._allowances[workload].settle(set_aside, getattr(calls.used, self.unit))
            self._sampled.add(workload)

    async def _sample(self, state: RequestState, reply: Reply, calls: Calls, was_routed: bool) -> bool:
        """A sample that the judge missed takes the turn: a disagreement left out would flatter the rest."""
        waiting = set(self.workload_of(calls.key, calls.workload).audit.waiting) - self._being_labelled
        if waiting and self.judge:
            self._being_labelled.add(record_id := max(waiting))
            await label_stored(self._database, record_id, calls, self.judge)
            return True
        if row := await take_sample(state, reply, calls, self.judge, was_routed):
            await self._database.run(captures.add, row)
        return bool(row)

    # The database

    async def sync(self) -> None:
        """Audit what has been sampled, and take up what any replica has changed."""
        async with self._syncing:
            new, sampled = set(self._new), set(self._sampled)
            self._sampled.clear()
            try:
                found, serving, self._remembered_judge = await self._database.run(
                    self._exchange, new, sampled
                )
            except BaseException:
                self._sampled |= sampled
                raise
            self._new -= new
            self.workloads = {each: Workload(*each) for each in self._new} | found
            self._being_labelled.clear()
            await self._load(serving)

    def _exchange(
        self, connection: Connection, new: Collection[WorkloadId], sampled: Collection[WorkloadId]
    ) -> tuple[dict[WorkloadId, Workload], dict[WorkloadId, Promotion], str | None]:
        workloads.add(connection, new)
        connection.commit()
        known, remembered = workloads.read_all(connection), workloads.remembered_judge(connection)
        # One more in turn, since samples also expire, and leave the pooled workload.
        in_turn = list(known)[next(self._rounds) % len(known) :][:1] if known else []
        for each in known.keys() & {*sampled, *in_turn, *new, *((key, OTHER) for key, _ in new)}:
            if self._is_unused(known[each]) and each not in sampled:
                workloads.remove(connection, known[each])
                routers.withdraw(connection, each)
            else:
                guard.review(connection, known[each], bool(judge_of(self._ensemble.pool, remembered)))
            connection.commit()  # so that no write lock is held during the next audit
        return workloads.read_all(connection), routers.in_service(connection), remembered

    def _is_unused(self, workload: Workload) -> bool:
        """It has no requests, and its samples have all expired, so it makes room for another."""
        is_in_use = workload.audit.num_samples or workload.audit.requests_a_day != 0
        if not (settings := self.config.sampling) or workload.name == OTHER or is_in_use:
            return False
        since = max(workload.created_at, time_of(workload.evidence_after or "0"))
        return time.time() - since > max(settings.keep_days, 1) * DAY_S

    async def _load(self, serving: dict[WorkloadId, Promotion]) -> None:
        """A router that cannot be loaded leaves the one before it in service."""
        self.loaded = {each: loaded for each, loaded in self.loaded.items() if each in serving}
        for each, promotion in serving.items():
            number = promotion.number
            is_loaded = each in self.loaded and self.loaded[each][0].number == number
            if is_loaded or time.monotonic() < self._retry_load_at.get(number, 0):
                continue
            try:
                trained = await self._database.run(learn.read_learned_router, number)
                pool = self._ensemble.pool
                self.loaded[each] = promotion, Router(trained, pool.config, pool.priors.forecasts)
                logger.info(
                    "loaded router %d", number, extra={"fields": {"key": each[0], "workload": each[1]}}
                )
            except Exception as error:
                self._retry_load_at[number] = time.monotonic() + RETRY_LOAD_S
                logger.error("router %d cannot be loaded: %s", number, error)
        self._hook(self._ensemble.pool)

    # Training

    def _due(self) -> list[Workload]:
        return list(filter(learn.is_due, self.workloads.values())) if self.config.autopilot else []

    async def _train(self) -> None:
        if not self._due():
            return
        async with learn.training_lease(self._database) as may_train:
            await self.sync()  # another replica may just have trained
            for workload in self._due() if may_train else ():
                trained = await learn.train(named_baseline(self._ensemble.pool), workload, has_judge=True)
                if trained.fit.problem:
                    logger.warning(
                        "no router was trained for %s: %s", "/".join(workload.id), trained.fit.problem
                    )
                await self._database.run(learn.promote, workload, trained, time.time(), by_autopilot=True)
                await self.sync()


def judge_of(pool: Pool, remembered: str | None) -> str | None:
    if settings := pool.config.autopilot:
        return settings.judge or (remembered if remembered in pool.members else pool.baseline.name)
    return remembered if remembered in pool.members else None


def named_baseline(pool: Pool) -> PoolConfig:
    return pool.config.model_copy(update={"baseline_model": pool.baseline.name})
