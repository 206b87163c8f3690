"""Puts many prompts to one pool model, outside any budget, for collecting and judging."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Collection, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any, TypeVar

from modi.config import ModelConfig, PoolConfig
from modi.core.conversation import Conversation
from modi.core.cost import FREE, total
from modi.data.records import RecordedAnswer
from modi.errors import InputError
from modi.pool import PoolModel, open_pool
from modi.providers import tokens
from modi.providers.base import Call, ProviderError, answer_of
from modi.providers.transcript import Transcript
from modi.signals import logprobs, read_answer

FIRST_WAIT_S = 1.0
MAX_WAITS_IN_A_ROW = 6
RETRY_WAITS_S = (0.5, 2.0)
MAX_FAILURES_IN_A_ROW = 20
Result = TypeVar("Result")


class RateLimit:
    """The pause that all calls to one model share after a 429. It doubles until one is answered."""

    def __init__(self, max_wait_s: float) -> None:
        self.is_exhausted = False  # waiting has not helped, or would take too long
        self._max_wait_s, self._resume_at, self.num_waits = max_wait_s, 0.0, 0

    async def wait(self) -> None:
        # A refusal of a call that was already in flight may lengthen the pause.
        while not self.is_exhausted and (left_s := self._resume_at - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left_s)

    def note_refusal(self, sent_at: float, retry_after_s: float | None) -> None:
        self.num_waits += sent_at >= self._resume_at  # calls that were sent together count once
        wait_s = max(retry_after_s or 0, FIRST_WAIT_S * 2 ** (self.num_waits - 1))
        self._resume_at = max(self._resume_at, time.monotonic() + wait_s)
        self.is_exhausted |= self.num_waits > MAX_WAITS_IN_A_ROW or wait_s > self._max_wait_s


@dataclass(frozen=True, slots=True)
class AskSettings:
    max_tokens: int = 1024
    concurrency: int = 16  # calls in flight to each model
    timeout_s: float = 900
    options: Mapping[str, Any] = field(default_factory=dict)  # temperature and the like
    confidence: bool = False  # ask for log-probabilities, where the model gives them


class NoRoomError(ProviderError):
    """The prompt fills the model's context, so asking again cannot help."""


class BatchClient:
    """Calls one model, with retries, a shared rate limit and a count of what it spent."""

    def __init__(
        self, member: PoolModel, settings: AskSettings, pattern: re.Pattern[str] | None = None
    ) -> None:
        self.member, self.settings, self._pattern = member, settings, pattern
        self.spent = FREE  # as far as the worker reported it
        self.last_error: str | None = None
        self._num_failures_in_a_row = 0
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._rate_limit = RateLimit(settings.timeout_s)

    @property
    def gave_up(self) -> bool:
        return self._num_failures_in_a_row >= MAX_FAILURES_IN_A_ROW or self._rate_limit.is_exhausted

    async def ask(self, conversation: Conversation) -> RecordedAnswer:
        """The model's answer. It tries again after a passing fault, and then raises ProviderError."""
        confidence = logprobs.OPTIONS if self.settings.confidence and self.member.gives_logprobs else {}
        call = Call(conversation, self.settings.max_tokens, {**self.settings.options, **confidence})
        transcript, seconds = await self.complete(call)
        answer = answer_of(self.member.config, call, transcript)
        return RecordedAnswer.of(read_answer(answer, self._pattern) if answer.logprobs else answer, seconds)

    async def complete(self, call: Call) -> tuple[Transcript, float]:
        """What the call produced within the model's limits, and the seconds that its last try took."""
        async with self._slots:
            call = replace(call, max_tokens=await self._max_tokens(call))
            try:
                result = await self._with_retries(call)
            except ProviderError as error:
                self.last_error = str(error)
                # A worker that refuses one prompt is alive, and may well take the next.
                self._num_failures_in_a_row += error.retryable or isinstance(error.__cause__, TimeoutError)
                raise
            self._num_failures_in_a_row = self._rate_limit.num_waits = 0
            return result

    async def _with_retries(self, call: Call) -> tuple[Transcript, float]:
        waits_s = list(RETRY_WAITS_S)
        while True:
            await self._rate_limit.wait()
            if self._rate_limit.is_exhausted:
                raise ProviderError(self.last_error or "it is rate limited")
            sent_at = time.monotonic()
            try:
                return await self._once(call), time.monotonic() - sent_at
            except ProviderError as error:
                if error.status == HTTPStatus.TOO_MANY_REQUESTS or (error.retryable and error.retry_after_s):
                    self.last_error = str(error)
                    self._rate_limit.note_refusal(sent_at, error.retry_after_s)
                elif error.retryable and waits_s:
                    await asyncio.sleep(waits_s.pop(0))
                else:
                    raise

    async def _once(self, call: Call) -> Transcript:
        transcript = Transcript()
        try:
            async with asyncio.timeout(self.settings.timeout_s):
                await self.member.provider.complete(call, transcript)
        except TimeoutError as error:
            raise ProviderError(f"no answer in {self.settings.timeout_s:g} s", retryable=False) from error
        finally:
            if transcript.usage:
                self.spent = total([self.spent, self.member.cost.of_usage(transcript.usage)])
        return transcript

    async def _max_tokens(self, call: Call) -> int:
        wanted = min(call.max_tokens, self.member.max_output_tokens or call.max_tokens)
        context = self.member.context
        num_prompt_tokens = tokens.upper_bound(call.conversation, call.options)
        if context is None or num_prompt_tokens + wanted <= context:
            return wanted
        with suppress(ProviderError, TimeoutError):
            async with asyncio.timeout(self.settings.timeout_s):
                counted = await self.member.provider.count_tokens(call.conversation, call.options)
            num_prompt_tokens = counted or num_prompt_tokens
        if num_prompt_tokens >= context:
            raise NoRoomError(f"the prompt fills the model's context of {context} tokens")
        return min(wanted, context - num_prompt_tokens)


def chosen_models(config: PoolConfig, names: Collection[str]) -> list[ModelConfig]:
    """The pool models with these names; with none, all of them."""
    known = [model.name for model in config.models]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"{unknown[0]!r} is not in the pool; use one of {', '.join(known)}")
    return [model for model in config.models if not names or model.name in names]


@asynccontextmanager
async def open_clients(
    config: PoolConfig, names: Collection[str], settings: AskSettings
) -> AsyncIterator[list[BatchClient]]:
    """Start only these models. The router is left out, since it may be the one about to be trained."""
    others = [model.name for model in config.models if model.name not in names]
    bare = config.model_copy(update={"router": None, "fuser": None, "ranker": None})
    async with open_pool(bare, unloaded=others) as pool:
        members = [pool.members[model.name] for model in chosen_models(config, names)]
        yield [BatchClient(member, settings, config.answer_pattern) for member in members]


async def run_all(jobs: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """Run side by side. The first error stops the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
