"""Replays records through the engine that serves, over models that play their recorded answers back."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from modi.bench.cases import Cases, recording_of
from modi.bench.settings import Setting, live_fusers
from modi.config import PoolConfig
from modi.core.chat_format import chat_fields
from modi.core.cost import FREE, Cost, Unit, total
from modi.data.client import run_all
from modi.data.records import Record, RecordedAnswer
from modi.data.scorers import TextScorer
from modi.engine.caller import Caller
from modi.engine.listener import Listener
from modi.ensemble import Ensemble
from modi.errors import BudgetTooSmallError, InputError, NoAnswerError, PromptTooLongError
from modi.pool import Pool, open_pool
from modi.providers.recorded import RecordedProvider, playing
from modi.reply import Bill, Candidate
from modi.request import GenerateRequest
from modi.routing.folder import TrainedRouter
from modi.routing.router import Router
from modi.runtime.progress import Reporter

MAX_RECORDS_AT_ONCE = 8
TIMEOUT_S = 900
# For each setting, a record array with the fields of `ReplayOutcome`, in which None is NaN.
Outcomes = dict[Setting, np.ndarray]


class ReplayOutcome(NamedTuple):
    score: float | None  # in the records' metric; None for no answer, or a cut one
    flops: float
    usd: float
    num_stages: int = 1
    written: bool = False  # by a fuser
    seconds: float | None = None


def _seconds(calls: Sequence[Candidate], record: Record) -> float | None:
    """A request's time: for each stage, that of its slowest recorded call. Self-checks have no times."""
    stages: dict[int, float] = {}
    for call in calls:
        answer = record.answer_of(call.model)
        if answer is None or answer.seconds is None:
            return None
        written = min(1.0, call.completion_tokens / (answer.completion_tokens or call.completion_tokens or 1))
        stages[call.stage] = max(stages.get(call.stage, 0.0), answer.seconds * written)
    return sum(stages.values())


class _BillListener(Listener):
    """Gets the bill even of a request that ends with no answer."""

    cost = FREE

    def on_bill(self, bill: Bill) -> None:
        self.cost = total([Cost(spend.flops, spend.usd) for _, spend in bill.cost])


@dataclass(frozen=True, slots=True)
class Replayer:
    picking: Ensemble  # its fusers only pick an answer, which recorded scores can judge
    writing: Ensemble
    models: list[str]
    unit: Unit
    scorer: TextScorer | None

    async def replay(
        self, records: Sequence[Record], settings: Sequence[Setting], reporter: Reporter
    ) -> Outcomes:
        """The outcomes of each setting, each single model and the oracle."""
        advance = reporter.task("Replaying", len(records))
        # Cost targets depend on the order of requests, so only live work, which is slow, runs side by side.
        slots = asyncio.Semaphore(MAX_RECORDS_AT_ONCE if self.scorer else 1)

        async def play(index: int, record: Record) -> dict[Setting, ReplayOutcome]:
            async with slots:
                playing.set(recording_of(record))
                outcomes = {setting: await self._request(record, setting, seed=index) for setting in settings}
                advance(1)
                return outcomes | self._without_routing(record)

        played = await run_all(play(index, record) for index, record in enumerate(records))
        kinds = np.dtype([(name, float) for name in ReplayOutcome._fields])
        return {setting: np.array([each[setting] for each in played], kinds) for setting in played[0]}

    def _without_routing(self, record: Record) -> dict[Setting, ReplayOutcome]:
        recorded, alone = {answer.model: answer for answer in record.candidates}, {}
        for name in self.models:
            cost = self.picking.pool.members[name].cost.of_usage(playing.get().answers[name].usage)
            outcome = ReplayOutcome(recorded[name].score, *cost, seconds=recorded[name].seconds)
            alone[Setting(policy="model", model=name)] = outcome
        best = max(alone.values(), key=lambda each: (each.score, -getattr(each, self.unit)))
        return alone | {Setting(policy="oracle"): best}

    async def _request(self, record: Record, setting: Setting, seed: int) -> ReplayOutcome:
        options = setting.options(self.unit) | {"models": self.models, "seed": seed, "timeout_s": TIMEOUT_S}
        request, bill = GenerateRequest(messages=record.chat_messages, **options), _BillListener()
        caller = Caller(model_options=chat_fields(playing.get().conversation))
        try:
            reply = await (self.writing if setting.fuser else self.picking).generate(request, caller, bill)
        except (BudgetTooSmallError, PromptTooLongError, NoAnswerError):
            return ReplayOutcome(None, *bill.cost, num_stages=0)
        num_stages = max(candidate.stage for candidate in reply.candidates)
        if reply.model is None:
            assert self.scorer, "only live fusion writes text"
            [label] = await self.scorer.labels(record, [RecordedAnswer(model="", text=reply.text)])
            return ReplayOutcome(label.score, *bill.cost, num_stages, written=True)
        calls = [each for each in reply.candidates if each.purpose == "answer"]
        num_tokens = next(each.completion_tokens for each in calls if each.model == reply.model)
        is_cut = num_tokens < playing.get().answers[reply.model].num_tokens
        score = next(each.score for each in record.candidates if each.model == reply.model)
        seconds = None if setting.fuser else _seconds(calls, record)
        return ReplayOutcome(None if is_cut else score, *bill.cost, num_stages, seconds=seconds)


@asynccontextmanager
async def open_replayer(
    config: PoolConfig, trained: TrainedRouter | None, cases: Cases, scorer: TextScorer | None = None
) -> AsyncIterator[Replayer]:
    """A replayer. With no `scorer` for fusers' text, no fuser is started and no worker is called."""
    # A model that has a recorded answer could be sent that prompt's tools and response format.
    able = [model.model_copy(update={"tools": True, "response_format": True}) for model in config.models]
    config = config.model_copy(update={"models": able, "router": None})
    no_fusers = config.model_copy(update={"fuser": None, "synthesizer": None})
    providers = {model.name: RecordedProvider(model.name) for model in config.models}
    async with open_pool(no_fusers, providers=providers) as picking, AsyncExitStack() as stack:
        if trained:
            picking.predictor = Router(trained, config, picking.priors.forecasts)
            stack.push_async_callback(picking.predictor.close)
        # The router may not be the pool file's, and the records may lack the baseline.
        chosen = config.baseline_model or (trained.manifest.best_model if trained else None)
        best = cases.models[cases.scores.mean(0).argmax()]
        picking.baseline = picking.members[chosen if chosen in cases.models else best]
        writing = picking
        if scorer:
            writing = await stack.enter_async_context(_open_writing(config, picking, cases.models))
        is_priced = all(picking.members[name].config.usd_per_million for name in cases.models)
        unit: Unit = "usd" if is_priced else "flops"
        yield Replayer(Ensemble(picking), Ensemble(writing), cases.models, unit, scorer)


@asynccontextmanager
async def _open_writing(config: PoolConfig, picking: Pool, models: Sequence[str]) -> AsyncIterator[Pool]:
    """A pool with its fusers, in which only the synthesizer's worker is called."""
    writer = None
    if "synthesize" in live_fusers(config):
        writer = config.synthesizer or max(models, key=lambda name: picking.members[name].prior_quality)
        if writer not in models:
            raise InputError(
                f"synthesizer: the records have no answers of {writer}; `modi collect` adds them"
            )
    recorded = {name: member.provider for name, member in picking.members.items() if name != writer}
    async with open_pool(config, providers=recorded) as pool:
        if writer:
            member = pool.members[writer]
            if not member.provider.ready:
                raise InputError(f"--live-fusion needs {writer} to merge answers, and its worker is not up")
            pool.members[writer] = replace(member, provider=RecordedProvider(writer, live=member.provider))
        pool.predictor = picking.predictor
        yield pool
