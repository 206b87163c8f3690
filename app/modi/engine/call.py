"""One call to one model, from its reservation to its line in the bill."""

import logging
import math
import time
from typing import Literal

from modi.core.answer import NO_USAGE, Answer, Status, Usage
from modi.core.chat_format import chat_tool_call
from modi.core.cost import FREE, Cost
from modi.core.ledger import Reservation
from modi.engine.resolve import ResolvedRequest
from modi.providers.base import Call, ProviderError, answer_of
from modi.providers.transcript import PackedLogprobs, Transcript
from modi.reply import Candidate, Purpose, Spend
from modi.routing.options import ModelOption

Unfinished = Literal["timeout", "stalled", "cancelled"]

# With no answer after this share of the time that was left, a fallback is asked beside it.
LATE_SHARE = 0.5
# Allowed for when a flowing stream is closed: this many tokens, and as many as it writes in this time.
IN_FLIGHT_TOKENS = 16
IN_FLIGHT_S = 0.5
# A call that ends so has an answer that could be returned, though only the first is whole.
_ANSWERED = ("ok", "truncated", "filtered", "refused", "invalid")

logger = logging.getLogger(__name__)


class ModelCall:
    """Holds its reservation from the start, and settles exactly once however it ends."""

    def __init__(
        self,
        request: ResolvedRequest,
        option: ModelOption,
        sent: Call,
        reservation: Reservation,
        purpose: Purpose,
        stage: int,
    ) -> None:
        self.model, self.option, self.purpose, self.stage = option.model, option, purpose, stage
        self.transcript = Transcript()
        self.stalled = False
        self.error: ProviderError | None = None
        self.answer: Answer | None = None  # once it has ended with one that could be returned
        self.candidate: Candidate | None = None  # once it has ended
        self.started = time.monotonic()
        self._member, self._sent, self._reservation = request.pool.members[option.model], sent, reservation
        self._late_at = self.started + LATE_SHARE * (request.deadline - self.started)
        self._first_token_s, self._idle_s = self._member.stall_times(request.pool.config)
        if "logprobs" in request.model_options and request.returns_logprobs:
            self.transcript.raw_logprobs = PackedLogprobs()
        self._member.provider.expect(sent)

    async def run(self) -> None:
        try:
            await self._member.provider.complete(self._sent, self.transcript)
        except ProviderError as error:
            self.error = error
        except Exception as error:  # a fault in one call must not lose the others' answers
            logger.exception("call failed", extra={"fields": {"request_id": self._sent.request_id}})
            self.error = ProviderError(f"an unexpected {type(error).__name__}", retryable=False)

    @property
    def retryable(self) -> bool:
        return self.error is not None and self.error.retryable and not self.error.is_rate_limit

    @property
    def num_tokens(self) -> int:
        """Read and written; until it has ended, the most that there can be."""
        if self.candidate:
            return self.candidate.prompt_tokens + self.candidate.completion_tokens
        return self.option.num_tokens_for(self._sent.max_tokens)

    def is_flowing(self, now: float) -> bool:
        return now < self.transcript.flowing_until

    def is_late(self, now: float) -> bool:
        return self.stalled or now >= self._late_at

    def moments(self, now: float) -> list[float]:
        """When it may turn late or stall, whether or not more output comes meanwhile."""
        return [self._late_at, self._stalls_at, now + self._idle_s]

    def check_stall(self, now: float) -> bool:
        """Whether it has been silent for too long. That counts against its worker, once."""
        is_silent = now >= self._stalls_at
        if is_silent and not self.stalled:
            self._member.provider.note_stall(self._sent, self.transcript)
        self.stalled = is_silent
        return is_silent

    @property
    def _stalls_at(self) -> float:
        return (self.transcript.last_output_at or self.started) + self._patience_s

    @property
    def _patience_s(self) -> float:
        return self._idle_s if self.transcript.last_output_at else self._first_token_s

    def settle(self, if_unfinished: Unfinished) -> Candidate:
        transcript, now = self.transcript, time.monotonic()
        transcript.stop_streaming()
        usage, is_estimate = self._charge(now)
        answer = answer_of(self._member.config, self._sent, transcript)
        answer.usage, answer.quality = usage, self.option.forecast.quality
        answer.status, answer.problem = self._outcome(answer, if_unfinished)
        # A named model's answer goes back as it is, even if that is nothing but thinking.
        only_thought = answer.status == "empty" and (answer.finish_reason == "length" or answer.thinking)
        # What was still being written when the time ran out is a cut answer.
        is_cut_by_time = answer.status == if_unfinished == "timeout" and answer.text.strip()
        if (
            answer.status in _ANSWERED
            or (only_thought and self._sent.verbatim)
            or (is_cut_by_time and (transcript.streamed or self.is_flowing(now)))
        ):
            self.answer = answer
        self.candidate = Candidate(
            model=self.model,
            stage=self.stage,
            purpose=self.purpose,
            status=answer.status,
            text=answer.text,
            predicted_quality=answer.quality,
            **usage._asdict(),
            max_tokens=self._sent.max_tokens,
            cost=Spend.of(self._reservation.cost),
            used=Spend.of(self._reservation.used),
            estimated=is_estimate,
            seconds=now - self.started,
            error=answer.problem,
            tool_calls=list(map(chat_tool_call, answer.tool_calls)) or None,
        )
        return self.candidate

    def _outcome(self, answer: Answer, if_unfinished: Unfinished) -> tuple[Status, str | None]:
        """The answer's status and problem, given what only the engine knows of how its call ended."""
        if self.error:
            return "failed", str(self.error)
        if self.transcript.finish_reason is not None:
            is_check = self.purpose not in ("answer", "fusion")  # which asks for no more than it got
            return "ok" if is_check and answer.status == "truncated" else answer.status, answer.problem
        if if_unfinished == "cancelled":
            return "cancelled", None
        silence = f"its worker was silent for {self._patience_s:g} s"
        return "timeout", silence if self.stalled else "it did not finish in time"

    def _charge(self, now: float) -> tuple[Usage, bool]:
        """Settle the reservation, and return the usage and whether it is an estimate.

        What is spent is never below the worker's own bill; what is used is the best estimate of that bill.
        """
        transcript, cost, reservation = self.transcript, self._member.cost, self._reservation
        reported = transcript.usage
        if not transcript.sent:
            reservation.settle(FREE)
            return NO_USAGE, False
        # A worker that generated twice reports only its second pass.
        hides_a_pass = self.option.cost is not cost and bool(transcript.reasoning)
        if reported and transcript.usage_is_final and not hides_a_pass:
            reservation.settle(cost.of_usage(reported))
            return reported, False

        was_turned_away = self.error is not None and self.error.status is not None and not transcript.began
        usage = reported or Usage(0 if was_turned_away else self.option.prompt_tokens)
        usage = usage._replace(completion_tokens=transcript.tokens_seen)
        spent = reservation.cost
        may_write_unseen = self.error or transcript.finish_reason or self._member.provider.dialect.hosted
        if transcript.overran:
            overrun = cost.at_most(max(usage.prompt_tokens, 1), usage.completion_tokens + IN_FLIGHT_TOKENS)
            spent = Cost(*map(max, spent, overrun))
        elif self.is_flowing(now) and not may_write_unseen:
            most_read = reported.prompt_tokens if reported else self.option.max_prompt_tokens
            most_written = transcript.max_tokens_seen + self._tokens_in_flight(now)
            spent = Cost(*map(min, spent, self.option.cost.at_most(most_read, most_written)))
        # An estimate stays within the bound, whereas the worker's own count does not have to.
        spent = Cost(*map(max, spent, cost.of_usage(reported) if reported else FREE))
        reservation.settle(spent, Cost(*map(min, spent, cost.of_usage(usage))))
        return usage, True

    def _tokens_in_flight(self, now: float) -> int:
        first, last = self.transcript.first_output_at or now, self.transcript.last_output_at or now
        tokens_per_s = self.transcript.min_tokens_seen / max(last - first, IN_FLIGHT_S / 2)
        return IN_FLIGHT_TOKENS + math.ceil(tokens_per_s * (now - last + IN_FLIGHT_S))
