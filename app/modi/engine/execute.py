"""Step 5: make the calls of a plan side by side. Every call to a pool model is reserved and settled here."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from modi.answers import self_check
from modi.answers.answer import Answer
from modi.answers.confidence import LOGPROB_OPTIONS
from modi.backends.base import Call
from modi.engine import holding, report, timing
from modi.engine.call import ModelCall
from modi.engine.outcome import Unfinished
from modi.engine.plan import NO_TIME, plan_stand_in, self_check_option
from modi.engine.state import RequestState
from modi.engine.token_limit import within_tokens
from modi.messages import Message
from modi.policies.base import Plan
from modi.policies.option import ModelOption
from modi.reply import Purpose


class Executor:
    def __init__(self, state: RequestState) -> None:
        self._state, self._request = state, state.request
        self._running: dict[ModelCall, asyncio.Task[None]] = {}
        self._news = asyncio.Event()

    async def execute(self, plan: Plan) -> bool:
        """Return when every call has ended or been given up; False if none was made."""
        state, started = self._state, time.monotonic()
        num_answers, state.has_stand_in = len(state.answers), False
        self._start_plan(plan, live=holding.is_last_stage(state, plan))
        for answer in plan.self_checks:
            messages = self_check.self_check_prompt(self._request.messages, answer.text)
            self._start(self_check_option(state, answer), self_check.MAX_TOKENS, messages, "self_check")
        if not self._running:
            return False
        with state.timing("models"):
            await self._wait()
        if len(state.answers) > num_answers:
            state.stage += 1
            state.slowest_stage_s = max(state.slowest_stage_s, time.monotonic() - started)
        return True

    async def ask_for_fusion(
        self, option: ModelOption, max_tokens: int, messages: Sequence[Message]
    ) -> Answer | None:
        call = self._start(option, max_tokens, messages, "fusion")
        await self._wait()
        return call.answer if call else None

    def close(self, why: Unfinished) -> None:
        """End every call and settle it. Nothing here waits, so it also works while being cancelled."""
        for call in list(self._running):
            self._settle(call, why)

    def _start_plan(self, plan: Plan, live: bool) -> bool:
        state = self._state
        for code, message in plan.warnings.items():
            state.warn(code, message)
        started = {
            option: cap
            for option, cap in within_tokens(state, plan.caps).items()
            if self._start(option, cap, self._request.messages, "answer", live)
        }
        if started and self._request.stream:
            state.listener.on_stage(report.stage(started, state.stage))
        return bool(started)

    def _start(
        self,
        option: ModelOption,
        max_tokens: int,
        messages: Sequence[Message],
        purpose: Purpose,
        live: bool = False,
    ) -> ModelCall | None:
        state, request = self._state, self._request
        if not (max_tokens := within_tokens(state, {option: max_tokens}).get(option, 0)):
            return None
        reservation = state.ledger.reserve(
            "fuser" if purpose == "fusion" else "models", option.worst_case(max_tokens)
        )
        if reservation is None:
            return None
        member, options = request.pool.members[option.model], request.model_options
        if purpose == "self_check":
            options = self_check.OPTIONS
        elif purpose == "answer" and not live and request.wants_confidence and member.gives_logprobs:
            options = LOGPROB_OPTIONS | dict(options)
        avoid = [
            each.transcript.address for each in state.calls if each.model == option.model and not each.answer
        ]
        sent = Call(
            messages,
            max_tokens,
            options,
            request.id,
            request.key_name,
            needs_logprobs=purpose == "self_check" or "logprobs" in request.model_options,
            avoid=avoid,
            verbatim=request.straight_through,
            prefer=state.previous_turn.replicas.get(option.model) if state.previous_turn else None,
        )
        stage = state.stage if purpose == "answer" else state.stage - 1
        call = ModelCall(member, option, sent, reservation, purpose, stage, request)
        state.calls.append(call)
        if live:
            holding.release(state, call, self._news.set)
        self._running[call] = asyncio.create_task(call.run())
        self._running[call].add_done_callback(lambda _: self._news.set())
        return call

    def _settle(self, call: ModelCall, if_unfinished: Unfinished) -> None:
        state = self._state
        self._running.pop(call).cancel()
        state.candidates.append(call.settle(if_unfinished))
        if call.answer and call.purpose == "answer" and state.live_call in (None, call):
            state.answers.setdefault(call.model, call.answer)
        if call.purpose == "self_check":
            chance = self_check.chance_of_yes(call.transcript.first_token_logprobs)
            state.answers[call.model] = replace(state.answers[call.model], self_check=chance)
        state.listener.on_candidate(state.candidates[-1])

    async def _wait(self) -> None:
        state, running, now = self._state, self._running, time.monotonic()
        while running:
            wait_s = timing.seconds_to_next_review(state, running, now)
            alarm = asyncio.get_running_loop().call_later(wait_s, self._news.set)
            try:
                await self._news.wait()
            finally:
                alarm.cancel()
            self._news.clear()
            now = time.monotonic()
            for call in [call for call, task in running.items() if task.done()]:
                self._settle(call, "cancelled")
            for call in list(running):
                if why := timing.why_give_up(state, call, now):
                    self._settle(call, why)
            if running and timing.needs_stand_in(state, running, now):
                live = any(call.may_stream for call in running)
                state.has_stand_in |= self._start_plan(plan_stand_in(state), live)
            if not state.live_call and now >= self._request.holding_ends:
                self._stop_holding(now)

    def _stop_holding(self, now: float) -> None:
        """Stream the best model, asking it first if need be. When the first token is due, any will do."""
        state = self._state
        held = [call for call in self._running if call.purpose == "answer"]
        held.sort(key=lambda call: call.option.forecast.quality, reverse=True)
        if now < self._request.first_token_due:
            if not held or any(call.may_stream for call in held):
                return
            better = plan_stand_in(state, better_than=held[0].option.forecast.quality)
            held = [] if self._start_plan(better, live=True) else held[:1]
        for call in held:
            state.baseline_obstacle = state.baseline_obstacle or NO_TIME
            holding.release(state, call, self._news.set)
