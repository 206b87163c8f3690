"""Which call's text reaches a streaming client as it comes. All other text is held back."""

import time
from collections.abc import Callable

from modi.backends.schemas import restricts_text
from modi.engine.call import ModelCall
from modi.engine.plan import available
from modi.engine.state import RequestState
from modi.policies.base import Plan


def is_last_stage(state: RequestState, plan: Plan) -> bool:
    """Whether the plan is a lone call that nothing better could follow."""
    request = state.request
    if not request.stream or len(plan.caps) != 1:
        return False
    [option] = plan.caps
    rivals = [answer.rank[1] for answer in state.answers.values() if answer.whole]
    if request.may_go_on and state.stages_left > 1:
        others = [each.forecast.quality for each in available(state) if each is not option]
        if (rivals or others) and restricts_text(request.model_options):
            return False  # its text must be checked first, whatever the policy means to do
        rivals += [] if plan.is_last else others
    return not rivals or (request.fuser.may_pick and option.forecast.quality >= max(rivals))


def release(state: RequestState, call: ModelCall, on_first_text: Callable[[], None]) -> None:
    """Let it stream. Of the calls that may, the first with some text does.

    Thinking waits for that text, so that another model can still stand in; a named model has no stand-in.
    """
    listener, logprobs, thinking = state.listener, call.transcript.raw_logprobs, list[str]()
    num_logprobs_sent = 0

    def send(piece: str) -> None:
        nonlocal num_logprobs_sent
        if state.live_call is None:
            state.live_call, state.live_since = call, time.monotonic()
            on_first_text()
        if state.live_call is not call:
            return
        if thinking:
            listener.on_reasoning("".join(thinking))
            thinking.clear()
        if logprobs is not None:
            listener.on_logprobs(list(logprobs[num_logprobs_sent:]))
            num_logprobs_sent = len(logprobs)
        if piece:
            listener.on_text(piece)

    def think(piece: str) -> None:
        thinking.append(piece)
        if state.request.straight_through:
            send("")

    call.stream_to(send, think)
