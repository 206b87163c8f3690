"""Step 5: make the calls of a plan side by side. Every call to a pool model is reserved and settled here."""

import asyncio
import time

from modi.core.answer import Answer
from modi.core.conversation import Conversation
from modi.core.ledger import Account
from modi.engine import report
from modi.engine.call import ModelCall, Unfinished
from modi.engine.listener import Listener
from modi.engine.plan import NO_TIME, available, check_option, plan_fallback, within_token_quota
from modi.engine.state import RequestState
from modi.providers.base import Call
from modi.routing.options import ModelOption
from modi.routing.plan import Plan
from modi.signals import logprobs
from modi.signals.paid import PaidSignal

# Stragglers are cut off this early when there are answers waiting for a fuser that writes.
FUSION_TIME_SHARE = 0.25
MAX_FUSION_S = 20.0


class Executor:
    def __init__(self, state: RequestState, listener: Listener) -> None:
        self._state, self._request, self._listener = state, state.request, listener
        self._running: dict[ModelCall, asyncio.Task[None]] = {}
        self._checks: dict[ModelCall, PaidSignal] = {}
        self._news = asyncio.Event()
        self._has_fallback = False  # in this stage
        fusion_s = min(FUSION_TIME_SHARE * self._request.timeout_s, MAX_FUSION_S)
        self._fusion_due = self._request.deadline - fusion_s * self._request.fuser.writes_text

    async def execute(self, plan: Plan) -> bool:
        """Return when every call has ended or been given up; False if none was made."""
        state, started = self._state, time.monotonic()
        num_answers, self._has_fallback = len(state.answers), False
        self._start_plan(plan, live=self._is_last_stage(plan))
        for check, answer in plan.checks:
            prompt = check.prompt(self._request.conversation, answer.text)
            self._start(check_option(state, check, answer), check.max_tokens, prompt, check)
        if not self._running:
            return False
        with state.timing("models"):
            await self._wait()
        if len(state.answers) > num_answers:
            state.stage += 1
            state.slowest_stage_s = max(state.slowest_stage_s, time.monotonic() - started)
        return True

    async def ask_for_fusion(
        self, option: ModelOption, max_tokens: int, prompt: Conversation
    ) -> Answer | None:
        call = self._start(option, max_tokens, prompt)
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
        caps = within_token_quota(state, plan.caps)
        started = {option: cap for option, cap in caps.items() if self._start(option, cap, live=live)}
        if started and self._request.stream:
            self._listener.on_stage(report.stage(started, state.stage))
        return bool(started)

    def _start(
        self,
        option: ModelOption,
        max_tokens: int,
        prompt: Conversation | None = None,
        check: PaidSignal | None = None,
        live: bool = False,
    ) -> ModelCall | None:
        """A call for an answer; with a `prompt`, for that check or else for fusion. None if it is refused."""
        state, request = self._state, self._request
        purpose = check.name if check else "fusion" if prompt else "answer"
        max_tokens = within_token_quota(state, {option: max_tokens}).get(option, 0)
        account: Account = "fuser" if purpose == "fusion" else "models"
        if not (max_tokens and (reservation := state.ledger.reserve(account, option.worst_case(max_tokens)))):
            return None
        options = check.options if check else request.model_options
        is_scored = state.routed and not (prompt or live or request.policy.scores_alone)
        is_read = is_scored and request.router and request.router.reads_logprobs
        if is_read and request.pool.members[option.model].gives_logprobs:
            options = logprobs.OPTIONS | dict(options)
        sent = Call(
            prompt or request.conversation,
            max_tokens,
            options,
            request.id,
            request.key_name,
            needs_logprobs=bool(check) or "logprobs" in request.model_options,
            avoid=[c.transcript.address for c in state.calls if c.model == option.model and not c.answer],
            verbatim=request.straight_through,
            prefer=state.cache.replicas.get(option.model),
        )
        call = ModelCall(request, option, sent, reservation, purpose, state.stage - bool(prompt))
        state.calls.append(call)
        if check:
            self._checks[call] = check
        if live:
            self._let_stream(call)
        self._running[call] = asyncio.create_task(call.run())
        self._running[call].add_done_callback(lambda _: self._news.set())
        return call

    def _settle(self, call: ModelCall, if_unfinished: Unfinished) -> None:
        state = self._state
        self._running.pop(call).cancel()
        state.candidates.append(call.settle(if_unfinished))
        if call.answer and call.purpose == "answer" and state.live_call in (None, call):
            state.answers.setdefault(call.model, call.answer)
        check = self._checks.get(call)
        if check and (value := check.read(call.transcript.first_token_logprobs)) is not None:
            answer = state.answers[call.model]
            answer.signals = {**answer.signals, check.name: value}
        self._listener.on_candidate(state.candidates[-1])

    # Time: when a call is given up, and when a fallback is asked beside it.

    async def _wait(self) -> None:
        state, running, now = self._state, self._running, time.monotonic()
        while running:
            alarm = asyncio.get_running_loop().call_later(self._seconds_to_next_review(now), self._news.set)
            try:
                await self._news.wait()
            finally:
                alarm.cancel()
            self._news.clear()
            now = time.monotonic()
            for call in [call for call, task in running.items() if task.done()]:
                self._settle(call, "cancelled")
            for call in list(running):
                if why := self._why_give_up(call, now):
                    self._settle(call, why)
            if running and not (state.answers or state.live_call) and all(c.is_late(now) for c in running):
                live = any(call.transcript.is_streaming for call in running)
                self._has_fallback |= self._start_plan(plan_fallback(state), live)
            if not state.live_call and now >= self._request.holding_ends:
                self._stop_holding(now)

    def _why_give_up(self, call: ModelCall, now: float) -> Unfinished | None:
        state, request, is_live = self._state, self._request, call is self._state.live_call
        # A worker that has not begun may only be busy, so it keeps its chance until there is an answer.
        if call.check_stall(now) and (call.transcript.last_output_at or state.answers):
            return "stalled"
        if state.live_call and not is_live:
            return "cancelled"
        # Only a timeout that the request or its preset names ends a stream that flows.
        if now >= request.deadline and (request.options.timeout_s or not is_live):
            return "timeout"
        if is_live or call.purpose == "fusion" or not state.answers:
            return None
        if now >= self._fusion_due and len(state.answers) > 1:
            return "timeout"
        if self._has_fallback:
            if call.option.forecast.quality <= max(answer.quality for answer in state.answers.values()):
                return "cancelled"
            if not call.is_flowing(now):
                return "stalled"
        return "cancelled" if now >= request.first_token_due else None

    def _seconds_to_next_review(self, now: float) -> float:
        request = self._request
        moments = [request.deadline, request.first_token_due, request.holding_ends, self._fusion_due]
        moments += [moment for call in self._running for moment in call.moments(now)]
        moments += [call.transcript.flowing_until for call in self._running if self._has_fallback]
        return min([moment - now for moment in moments if moment > now] + [request.timeout_s])

    # Streams: one call's text may reach the client as it comes. All other text is held back.

    def _is_last_stage(self, plan: Plan) -> bool:
        """Whether the plan is a lone call that nothing better could follow."""
        state, request = self._state, self._request
        if not request.stream or len(plan.caps) != 1:
            return False
        [option] = plan.caps
        qualities = [answer.rank[1] for answer in state.answers.values() if answer.whole]
        if request.may_go_on and state.stages_left > 1:
            others = [each.forecast.quality for each in available(state) if each is not option]
            if (qualities or others) and request.conversation.restricts_text:
                return False  # its text must be checked first, whatever the policy means to do
            qualities += [] if plan.is_last else others
        return not qualities or (request.fuser.may_pick and option.forecast.quality >= max(qualities))

    def _stop_holding(self, now: float) -> None:
        """Stream the best model, asking it first if need be. When the first token is due, any will do."""
        state = self._state
        held = [call for call in self._running if call.purpose == "answer"]
        held.sort(key=lambda call: call.option.forecast.quality, reverse=True)
        if now < self._request.first_token_due:
            if not held or any(call.transcript.is_streaming for call in held):
                return
            better = plan_fallback(state, better_than=held[0].option.forecast.quality)
            held = [] if self._start_plan(better, live=True) else held[:1]
        for call in held:
            state.baseline_obstacle = state.baseline_obstacle or NO_TIME
            self._let_stream(call)

    def _let_stream(self, call: ModelCall) -> None:
        """Of the calls that may stream, the first with some text or a tool call does.

        Thinking waits for that, so that a fallback can still answer; a named model has no fallback. Tool
        calls wait too while a better model could replace one that turns out not to fit its tool.
        """
        state, listener, transcript = self._state, self._listener, call.transcript
        conversation, tokens = self._request.conversation, transcript.raw_logprobs
        quality = call.option.forecast.quality
        others = available(state) if conversation.tools and self._request.may_go_on else []
        may_be_replaced = any(each.forecast.quality > quality for each in others)
        thinking: list[str] = []
        held: list[tuple[int, str]] = []  # pieces of tool calls
        num_tokens_sent, has_answered = 0, False

        def goes_live() -> bool:
            if state.live_call is None:
                state.live_call, state.live_since = call, time.monotonic()
                self._news.set()
            if state.live_call is call and thinking and not has_answered:
                listener.on_reasoning("".join(thinking))
                thinking.clear()
            return state.live_call is call

        def think(piece: str) -> None:
            thinking.append(piece)
            if self._request.straight_through:
                goes_live()

        def send(piece: str) -> None:
            nonlocal num_tokens_sent, has_answered
            if goes_live():
                has_answered = True
                if tokens is not None:
                    listener.on_logprobs(list(tokens[num_tokens_sent:]))
                    num_tokens_sent = len(tokens)
                listener.on_text(piece)

        def call_tool(index: int, piece: str) -> None:
            nonlocal has_answered
            held.append((index, piece))
            calls = transcript.tool_calls
            if (state.live_call or not may_be_replaced) and all(each.name for each in calls) and goes_live():
                has_answered = True
                for at, each in held:
                    listener.on_tool_call(at, transcript.call_id(at, conversation), calls[at].name, each)
                held.clear()

        transcript.stream_to(
            send, think, call_tool, self._request.pool.members[call.model].config.thinks_first
        )
