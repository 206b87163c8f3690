"""Replays records through the engine that serves."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from modi.bench.cases import recording_of
from modi.bench.outcome import Outcome, seconds_of
from modi.bench.settings import Setting
from modi.budget.cost import FREE, Cost, Unit, total
from modi.core.chat_format import chat_fields
from modi.data.client import run_all
from modi.data.records import Record
from modi.data.scorers import Sample, Scorer
from modi.engine.caller import Caller
from modi.engine.listener import Listener
from modi.ensemble import Ensemble
from modi.errors import BudgetTooSmallError, NoAnswerError, PromptTooLongError
from modi.providers.recorded import playing
from modi.reply import Bill, Reply
from modi.request import GenerateRequest

MAX_RECORDS_AT_ONCE = 8
TIMEOUT_S = 900


class _Till(Listener):
    """Gets the bill even of a request that ends with no answer."""

    cost = FREE

    def on_bill(self, bill: Bill) -> None:
        self.cost = total([Cost(spend.flops, spend.usd) for _, spend in bill.cost])


@dataclass(frozen=True, slots=True)
class Replayer:
    picking: Ensemble  # its fusers only pick an answer, which recorded scores can judge
    writing: Ensemble
    models: list[str]
    scorer: Scorer | None

    @property
    def unit(self) -> Unit:
        """Money, if every model has a price."""
        members = self.picking.pool.members
        return "usd" if all(members[name].config.usd_per_million for name in self.models) else "flops"

    async def replay(
        self, records: Sequence[Record], settings: Sequence[Setting], advance: Callable[[int], None]
    ) -> dict[Setting, np.ndarray]:
        """For each setting, single model and the oracle: the fields of `Outcome`, a row for each record."""
        slots = asyncio.Semaphore(MAX_RECORDS_AT_ONCE)

        async def play(index: int, record: Record) -> dict[Setting, Outcome]:
            async with slots:
                playing.set(recording_of(record))
                outcomes = {setting: await self._request(record, setting, seed=index) for setting in settings}
                advance(1)
                return outcomes | self._without_routing(record)

        played = await run_all(play(index, record) for index, record in enumerate(records))
        return {setting: np.array([each[setting] for each in played]) for setting in played[0]}

    def _without_routing(self, record: Record) -> dict[Setting, Outcome]:
        members, answers = self.picking.pool.members, playing.get().answers
        scores = {answer.model: answer.score or 0.0 for answer in record.candidates}
        seconds = {each.model: np.nan if each.seconds is None else each.seconds for each in record.candidates}
        alone = {
            Setting(policy="model", model=name): Outcome(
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

    async def _request(self, record: Record, setting: Setting, seed: int) -> Outcome:
        options = {
            **dict(setting.options(self.unit)),
            "models": self.models,
            "seed": seed,
            "timeout_s": TIMEOUT_S,
        }
        request, till = GenerateRequest(messages=record.chat_messages, **options), _Till()
        caller = Caller(model_options=chat_fields(playing.get().conversation))
        try:
            reply = await (self.writing if setting.fuser else self.picking).generate(request, caller, till)
        except (BudgetTooSmallError, PromptTooLongError, NoAnswerError):
            return Outcome(np.nan, *till.cost, num_stages=0)
        num_stages = max(candidate.stage for candidate in reply.candidates)
        seconds = np.nan if setting.fuser else seconds_of(reply.candidates, record)
        return Outcome(await self._score(record, reply), *till.cost, num_stages, reply.model is None, seconds)

    async def _score(self, record: Record, reply: Reply) -> float:
        if reply.model is None:
            assert self.scorer, "only live fusion writes text"
            [score] = await self.scorer.score([Sample(record.conversation, reply.text, record.reference)])
            return np.nan if score is None else score
        call = next(
            each for each in reply.candidates if each.model == reply.model and each.purpose == "answer"
        )
        is_cut = call.completion_tokens < playing.get().answers[reply.model].num_tokens
        score = (
            None if is_cut else next(each.score for each in record.candidates if each.model == reply.model)
        )
        return np.nan if score is None else score
