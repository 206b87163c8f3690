"""One call to one model, from its reservation to its line in the bill."""

import logging
import math
import re
import time
from collections.abc import Callable
from dataclasses import replace

from modi.answers.answer import Answer
from modi.answers.confidence import summarize
from modi.answers.final import final_answer
from modi.backends import schemas, tool_calls
from modi.backends.base import BackendError, Call, Transcript
from modi.backends.logprobs import PackedLogprobs
from modi.backends.thinking import ThinkingFilter
from modi.budget.ledger import Reservation
from modi.engine import settlement
from modi.engine.outcome import ANSWERED, Unfinished, problem_of, status_of
from modi.engine.resolved import ResolvedRequest
from modi.policies.option import ModelOption
from modi.pool import PoolModel
from modi.reply import Candidate, Purpose, Spend
from modi.runtime.bulk import off_loop_if_large

# With no answer after this share of the time that was left, another model is asked beside it.
LATE_SHARE = 0.5

logger = logging.getLogger(__name__)


class ModelCall:
    """Holds its reservation from the start, and settles exactly once however it ends."""

    def __init__(
        self,
        member: PoolModel,
        option: ModelOption,
        sent: Call,
        reservation: Reservation,
        purpose: Purpose,
        stage: int,
        request: ResolvedRequest,
    ) -> None:
        self.model, self.option, self.purpose, self.stage = member.name, option, purpose, stage
        self.transcript = Transcript()
        self.stalled = False
        self.error: BackendError | None = None
        self.answer: Answer | None = None
        self.candidate: Candidate | None = None
        self._member, self._sent, self._reservation = member, sent, reservation
        self.started = time.monotonic()
        self._late_at = self.started + LATE_SHARE * (request.deadline - self.started)
        self._first_token_s, self._idle_s = member.stall_times(request.pool.config)
        self._streamed: list[str] = []
        if "logprobs" in request.model_options and request.returns_logprobs:
            self.transcript.raw_logprobs = PackedLogprobs()
        member.backend.expect(sent)

    @property
    def retryable(self) -> bool:
        return self.error is not None and self.error.retryable and not self.error.is_rate_limit

    @property
    def was_cut(self) -> bool:
        return self.transcript.finish_reason in ("length", None)

    @property
    def reasoning(self) -> str | None:
        return self.transcript.reasoning_text(self._member.config.thinks_first) or None

    @property
    def num_tokens(self) -> int:
        """Read and written; until it has ended, the most that there can be."""
        if self.candidate:
            return self.candidate.prompt_tokens + self.candidate.completion_tokens
        return self.option.num_tokens_for(self._sent.max_tokens)

    @property
    def has_output(self) -> bool:
        return self.transcript.last_output_at is not None

    @property
    def may_stream(self) -> bool:
        return self.transcript.on_text is not None

    def is_flowing(self, now: float) -> bool:
        return now < settlement.flowing_until(self.transcript)

    def is_late(self, now: float) -> bool:
        return self.stalled or now >= self._late_at

    def moments(self, now: float, watch_flow: bool) -> list[float]:
        """When it may turn late or stall, whether or not more output comes meanwhile."""
        silent_at = settlement.flowing_until(self.transcript) if watch_flow else math.inf
        return [self._late_at, self._stalls_at, now + self._idle_s, silent_at]

    def check_stall(self, now: float) -> bool:
        """Whether it has been silent for too long. That counts against its worker, once."""
        is_silent = now >= self._stalls_at
        if is_silent and not self.stalled:
            self._member.backend.note_stall(self._sent, self.transcript)
        self.stalled = is_silent
        return is_silent

    @property
    def _stalls_at(self) -> float:
        return (self.transcript.last_output_at or self.started) + self._patience_s

    @property
    def _patience_s(self) -> float:
        return self._idle_s if self.has_output else self._first_token_s

    def stream_to(self, send: Callable[[str], None], think: Callable[[str], None]) -> None:
        """Send the thinking and the answer's text so far, and then the rest as it comes."""
        if self.may_stream:
            return
        thinking, blank = ThinkingFilter(self._member.config.thinks_first, think), []

        def on_text(piece: str) -> None:
            piece = thinking.feed(piece)
            # Leading space is held back, so that a blank answer can still be replaced.
            if not self._streamed and not piece.strip():
                blank.append(piece)
            elif piece:
                self._streamed.append(piece if self._streamed else "".join(blank) + piece)
                send(self._streamed[-1])

        self.transcript.on_text, self.transcript.on_reasoning = on_text, think
        if self.transcript.reasoning:
            think("".join(self.transcript.reasoning))
        on_text("".join(self.transcript.pieces))

    async def run(self) -> None:
        try:
            await self._member.backend.complete(self._sent, self.transcript)
        except BackendError as error:
            self.error = error
        except Exception as error:  # a fault in one call must not lose the others' answers
            logger.exception("call failed", extra={"fields": {"request_id": self._sent.request_id}})
            self.error = BackendError(f"an unexpected {type(error).__name__}", retryable=False)

    def settle(self, if_unfinished: Unfinished) -> Candidate:
        transcript, now = self.transcript, time.monotonic()
        transcript.on_text = transcript.on_reasoning = None
        hides_tokens = self._member.backend.dialect.hosted
        bill = settlement.settle(
            self._member.cost, self.option, self._reservation.cost, transcript, self.error, now, hides_tokens
        )
        self._reservation.settle(bill.spent, bill.used)
        text, calls = self._text(), tool_calls.assemble(transcript.tool_calls, self._sent.messages)
        status = status_of(transcript, self.error, bool(text.strip() or calls), if_unfinished)
        if status == "truncated" and self.purpose == "self_check":
            status = "ok"  # one token is all that it was asked for
        # A named model's answer goes back as it is, even if that is nothing but thinking.
        is_verbatim = self._sent.verbatim
        misfit = (
            schemas.misfit(self._sent.options, text, calls) if status == "ok" and not is_verbatim else None
        )
        status = "invalid" if misfit else status
        only_thought = is_verbatim and status == "empty" and (self.was_cut or self.reasoning)
        # What was still being written when the time ran out is a cut answer.
        is_cut_by_time = status == if_unfinished == "timeout" and (self._streamed or self.is_flowing(now))
        if status in ANSWERED or only_thought or (is_cut_by_time and text.strip()):
            key = tool_calls.vote_key(calls) if calls else None
            quality, num_tokens = self.option.forecast.quality, bill.usage.completion_tokens
            self.answer = Answer(self.model, key or text, quality, num_tokens, status == "ok", final=key)
        self.candidate = Candidate(
            model=self.model,
            stage=self.stage,
            purpose=self.purpose,
            status=status,
            text=text,
            predicted_quality=self.option.forecast.quality,
            prompt_tokens=bill.usage.prompt_tokens,
            completion_tokens=bill.usage.completion_tokens,
            cached_tokens=transcript.cached_tokens,
            reasoning_tokens=transcript.reasoning_tokens,
            max_tokens=self._sent.max_tokens,
            cost=Spend.of(bill.spent),
            used=Spend.of(bill.used),
            estimated=bill.estimated,
            seconds=now - self.started,
            error=misfit
            or problem_of(status, transcript, self.error, self._patience_s if self.stalled else None),
            tool_calls=calls or None,
        )
        return self.candidate

    async def read_answer(self, pattern: re.Pattern[str] | None) -> Answer:
        """Its answer, with the final answer and the confidence found."""
        assert self.answer
        return await off_loop_if_large(len(self.answer.text), self._read, self.answer, pattern)

    def _read(self, answer: Answer, pattern: re.Pattern[str] | None) -> Answer:
        text, final = answer.text, answer.final
        if final is None and answer.whole:
            final = final_answer(text, pattern)
        confidence = self.transcript.confidence or summarize(text, self.transcript.logprobs_of(text), pattern)
        return replace(answer, final=final, confidence=confidence)

    def _text(self) -> str:
        transcript = self.transcript
        raw = "".join(transcript.pieces)
        if self._streamed and raw.startswith("".join(self._streamed)):
            return raw
        return transcript.answer_text(self._member.config.thinks_first) or "".join(transcript.refusal)
