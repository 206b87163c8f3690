"""Stores a random share of requests and, once the reply has gone, puts them to the other models."""

import asyncio
import json
import logging
import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from pydantic import SecretStr

from modi.budget.quotas import DAY_S
from modi.config import CaptureConfig, KeyConfig
from modi.config.keys import ANONYMOUS, CAPTURE
from modi.core.chat_format import chat_fields, chat_messages
from modi.data.records import Record, RecordedAnswer, record_line
from modi.engine.caller import Caller
from modi.engine.resolve import ResolvedRequest, resolve
from modi.engine.state import RequestState
from modi.ensemble import Ensemble
from modi.errors import ModiError, NoAnswerError, PromptTooLongError
from modi.reply import Reply
from modi.request import GenerateRequest
from modi.runtime.bulk import off_loop_if_large
from modi.server.context import RequestRecord
from modi.server.store import captures
from modi.server.store.database import Database
from modi.server.teams.verdict import agrees
from modi.signals import logprobs, read_answer

MAX_AT_ONCE = 16
# What identifies the end user is not sent to models that they did not meet.
_PERSONAL = ("user", "safety_identifier", "metadata")

logger = logging.getLogger(__name__)


class Capturer:
    def __init__(
        self, ensemble: Ensemble, database: Database, on_bill: Callable[[RequestRecord, float], None]
    ) -> None:
        self._ensemble, self._database, self._on_bill = ensemble, database, on_bill
        self._running: set[asyncio.Task[None]] = set()

    def consider(self, state: RequestState, reply: Reply) -> None:
        request, settings = state.request, self._ensemble.pool.config.capture
        if settings is None or random.random() >= settings.share or (request.key and not request.key.capture):
            return
        is_routed = len(request.members) > 1 and request.pool.baseline in request.members
        if is_routed and self._database.is_up and len(self._running) < MAX_AT_ONCE:
            task = asyncio.create_task(self._capture(state, reply, settings))
            self._running.add(task)
            task.add_done_callback(self._forget)

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        # A ModiError is a quota that is used up, or a database that is down: the request is not captured.
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, ModiError):
            logger.error("capture failed", exc_info=error)

    async def _capture(self, state: RequestState, reply: Reply, settings: CaptureConfig) -> None:
        request, baseline = state.request, state.request.pool.baseline
        answers = await _whole_answers(state)
        # The baseline goes first, since without its answer the others are of no use.
        for member in sorted(request.members, key=lambda each: each is not baseline):
            known = answers.get(member.name)
            lacks_confidence = known and known.mean_logprob is None and member.gives_logprobs
            if not known or (lacks_confidence and member is not baseline and not known.tool_calls):
                answers |= await self._ask(request, member.name, settings)
            if baseline.name not in answers:
                return
        served = RecordedAnswer(model=reply.model or "", text=reply.text, tool_calls=reply.tool_calls)
        record = Record.model_construct(
            id=request.record_id,
            messages=cast(Any, chat_messages(request.conversation)),
            source=request.key_name,
            candidates=list(answers.values()),
            **chat_fields(request.conversation),
        )
        pattern = request.pool.config.answer_pattern
        row = {
            "record_id": request.record_id,
            "key": request.key_name or ANONYMOUS,
            "expires_at": time.time() + settings.keep_days * DAY_S,
            "agrees": await agrees(served.content, answers[baseline.name].content, pattern),
            "min_agreement": _min_agreement(request, settings),
            "served": json.dumps(served.model_dump(exclude_defaults=True)),
            "record": (await asyncio.to_thread(record_line, record)).decode(),
        }
        await self._database.run(captures.add, row)

    async def _ask(
        self, served: ResolvedRequest, model: str, settings: CaptureConfig
    ) -> dict[str, RecordedAnswer]:
        """Through the engine, so that it is held against capture's quotas and billed like any request."""
        pool, started = self._ensemble.pool, time.perf_counter()
        member = pool.members.get(model)
        if member is None or not member.provider.admits(CAPTURE):
            return {}
        key = KeyConfig(name=CAPTURE, key=SecretStr("-"), quotas=settings.quotas)
        options = {name: value for name, value in served.model_options.items() if name not in _PERSONAL}
        options |= logprobs.OPTIONS if member.gives_logprobs else {}
        max_tokens = served.max_tokens or pool.config.max_answer_tokens
        request = GenerateRequest.model_construct(models=[model], max_tokens=max_tokens)
        record = RequestRecord(served.id, key)
        try:
            resolved = resolve(request, Caller(served.id, key, options), pool, served.conversation)
            # The pool's default budget is for clients, and would only cut the answer.
            await self._ensemble.answer(replace(resolved, budget=None, returns_logprobs=False), record)
        except (NoAnswerError, PromptTooLongError):
            return {}
        finally:
            if record.bill:
                self._on_bill(record, time.perf_counter() - started)
        assert record.state
        return await _whole_answers(record.state)


async def _whole_answers(state: RequestState) -> dict[str, RecordedAnswer]:
    """By model. One that ran to the request's own length counts; one that a budget or quota cut does not."""
    answers = {}
    for call in state.calls:
        candidate = call.candidate
        if not (call.purpose == "answer" and call.answer and candidate):
            continue
        ran_to_length = candidate.status == "truncated" and candidate.max_tokens == call.option.max_tokens
        if candidate.status in ("ok", "refused") or ran_to_length:
            answer, pattern = (
                state.answers.get(call.model, call.answer),
                state.request.pool.config.answer_pattern,
            )
            answer = await off_loop_if_large(len(answer.text), read_answer, answer, pattern)
            answers[call.model] = RecordedAnswer.of(answer, candidate.seconds)
    return answers


def _min_agreement(request: ResolvedRequest, settings: CaptureConfig) -> float | None:
    if settings.min_agreement is not None:
        return settings.min_agreement
    loss = request.target.quality_loss if request.target else None
    return None if loss is None else 1 - loss
