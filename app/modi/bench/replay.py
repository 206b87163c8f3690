"""Replays records through the engine that serves, over models that play their recorded answers back."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from modi.bench.cases import Cases, recording_of
from modi.bench.settings import Setting, live_fusers
from modi.budget.cost import FREE, Cost, Unit, total
from modi.config import PoolConfig
from modi.core.chat_format import chat_fields
from modi.data.client import run_all
from modi.data.records import Record
from modi.data.scorers import AnswerToScore, TextScorer
from modi.engine.caller import Caller
from modi.engine.listener import Listener
from modi.ensemble import Ensemble
from modi.errors import BudgetTooSmallError, InputError, NoAnswerError, PromptTooLongError
from modi.pool import Pool, open_pool
from modi.providers.recorded import RecordedProvider, playing
from modi.reply import Bill, Candidate, Reply
from modi.request import GenerateRequest
from modi.routing.folder import TrainedRouter
from modi.routing.router import Router


class ReplayOutcome(NamedTuple):
    score: float  # in the records' metric; NaN for no answer, or a cut one
    flops: float
    usd: float
    num_stages: int = 1
    written: bool = False  # by a fuser
    seconds: float = np.nan


def column(outcomes: np.ndarray, field: str) -> np.ndarray:
    """One field of `ReplayOutcome`, from an array with a row for each record."""
    return outcomes[:, ReplayOutcome._fields.index(field)]


def seconds_of(calls: Sequence[Candidate], record: Record) -> float:
    """A request's time: for each stage, that of its slowest recorded call. Self-checks have no times."""
    stages: dict[int, float] = {}
    for call in (each for each in calls if each.purpose == "answer"):
        answer = record.answer_of(call.model)
        if answer is None or answer.seconds is None:
            return np.nan
        written = min(1.0, call.completion_tokens / (answer.completion_tokens or call.completion_tokens or 1))
        stages[call.stage] = max(stages.get(call.stage, 0.0), answer.seconds * written)
    return sum(stages.values())


MAX_RECORDS_AT_ONCE = 8
TIMEOUT_S = 900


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
    scorer: TextScorer | None

    @property
    def unit(self) -> Unit:
        """Money, if every model has a price."""
        members = self.picking.pool.members
        return "usd" if all(members[name].config.usd_per_million for name in self.models) else "flops"

    async def replay(
        self, records: Sequence[Record], settings: Sequence[Setting], advance: Callable[[int], None]
    ) -> dict[Setting, np.ndarray]:
        """For each setting, single model and the oracle: a row of `ReplayOutcome` for each record."""
        slots = asyncio.Semaphore(MAX_RECORDS_AT_ONCE)

        async def play(index: int, record: Record) -> dict[Setting, ReplayOutcome]:
            async with slots:
                playing.set(recording_of(record))
                outcomes = {setting: await self._request(record, setting, seed=index) for setting in settings}
                advance(1)
                return outcomes | self._without_routing(record)

        played = await run_all(play(index, record) for index, record in enumerate(records))
        return {setting: np.array([each[setting] for each in played]) for setting in played[0]}

    def _without_routing(self, record: Record) -> dict[Setting, ReplayOutcome]:
        members, answers = self.picking.pool.members, playing.get().answers
        scores = {answer.model: answer.score or 0.0 for answer in record.candidates}
        seconds = {each.model: np.nan if each.seconds is None else each.seconds for each in record.candidates}
        alone = {
            Setting(policy="model", model=name): ReplayOutcome(
                scores[name], *members[name].cost.of_usage(answers[name].usage), seconds=seconds[name]
            )
            for name in self.models
        }
        return {
            **alone,
            Setting(policy="oracle"): max(
                alone.values(), key=lambda each: (each.score, -getattr(each, self.unit))
            ),
        }

    async def _request(self, record: Record, setting: Setting, seed: int) -> ReplayOutcome:
        options = {
            **dict(setting.options(self.unit)),
            "models": self.models,
            "seed": seed,
            "timeout_s": TIMEOUT_S,
        }
        request, bill = GenerateRequest(messages=record.chat_messages, **options), _BillListener()
        caller = Caller(model_options=chat_fields(playing.get().conversation))
        try:
            reply = await (self.writing if setting.fuser else self.picking).generate(request, caller, bill)
        except (BudgetTooSmallError, PromptTooLongError, NoAnswerError):
            return ReplayOutcome(np.nan, *bill.cost, num_stages=0)
        num_stages = max(candidate.stage for candidate in reply.candidates)
        seconds = np.nan if setting.fuser else seconds_of(reply.candidates, record)
        return ReplayOutcome(
            await self._score(record, reply), *bill.cost, num_stages, reply.model is None, seconds
        )

    async def _score(self, record: Record, reply: Reply) -> float:
        if reply.model is None:
            assert self.scorer, "only live fusion writes text"
            [score] = await self.scorer.score(
                [AnswerToScore(record.conversation, reply.text, record.reference)]
            )
            return np.nan if score is None else score
        call = next(
            each for each in reply.candidates if each.model == reply.model and each.purpose == "answer"
        )
        is_cut = call.completion_tokens < playing.get().answers[reply.model].num_tokens
        score = (
            None if is_cut else next(each.score for each in record.candidates if each.model == reply.model)
        )
        return np.nan if score is None else score


@asynccontextmanager
async def open_replayer(
    config: PoolConfig, trained: TrainedRouter | None, cases: Cases, scorer: TextScorer | None = None
) -> AsyncIterator[Replayer]:
    """A replayer. With no `scorer` for fusers' text, no fuser is started and no worker is called."""
    # A model that has a recorded answer could be sent that prompt's tools and response format.
    able = [model.model_copy(update={"tools": True, "response_format": True}) for model in config.models]
    config = config.model_copy(update={"models": able})
    picking_config = config.model_copy(update={"router": None, "fuser": None, "synthesizer": None})
    providers = {model.name: RecordedProvider(model.name) for model in config.models}
    async with open_pool(picking_config, providers=providers) as picking:
        if trained:
            picking.predictor = Router(trained, config, picking.priors.forecasts)
        # The router may not be the pool file's, and the records may lack the baseline.
        chosen = config.baseline_model or (trained.manifest.best_model if trained else None)
        picking.baseline = picking.members[chosen if chosen in cases.models else cases.best_model]
        try:
            if scorer is None:
                yield Replayer(Ensemble(picking), Ensemble(picking), cases.models, None)
            else:
                async with _open_writing(config, picking, cases.models) as writing:
                    yield Replayer(Ensemble(picking), Ensemble(writing), cases.models, scorer)
        finally:
            if picking.predictor:
                await picking.predictor.close()


@asynccontextmanager
async def _open_writing(config: PoolConfig, picking: Pool, models: Sequence[str]) -> AsyncIterator[Pool]:
    writer = None
    if "synthesize" in live_fusers(config):
        writer = config.synthesizer or max(models, key=lambda name: picking.members[name].prior_quality)
        if writer not in models:
            raise InputError(
                f"synthesizer: the records have no answers of {writer}; `modi collect` adds them"
            )
    recorded = {name: member.provider for name, member in picking.members.items() if name != writer}
    async with open_pool(config.model_copy(update={"router": None}), providers=recorded) as pool:
        if writer:
            member = pool.members[writer]
            if not member.provider.ready:
                raise InputError(f"--live-fusion needs {writer} to merge answers, and its worker is not up")
            pool.members[writer] = replace(member, provider=RecordedProvider(writer, live=member.provider))
        pool.predictor = picking.predictor
        yield pool
