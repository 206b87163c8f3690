"""Step 6: turn the answers into one."""

import asyncio

from modi.answers.ranking import rank_clusters
from modi.core.answer import Answer
from modi.core.conversation import Conversation
from modi.engine.execute import Executor
from modi.engine.quote import count_prompt, options_for
from modi.engine.state import RequestState
from modi.fusion.fusers import Fused, FusionError, FusionJob


async def fuse(state: RequestState, executor: Executor) -> Fused | None:
    """None if there is no answer to give."""
    request, answers = state.request, list(state.answers.values())
    if state.live_call and answers != [state.live_call.answer]:
        streamed, reason = state.live_call.answer, f"{state.live_call.model} was asked last, and streamed."
        return Fused.picked(streamed, None, reason) if streamed else None
    if not answers:
        return None
    ranked = [each for group in rank_clusters(answers) for each in group.answers] if answers[1:] else answers
    if len(ranked) == 1:
        only = "the only answer" if len(answers) == 1 else "the only whole answer"
        return Fused.picked(ranked[0], None, f"{ranked[0].model} gave {only}.")

    async def ask(model: str, prompt: Conversation) -> Answer:
        return await _ask(state, executor, model, prompt)

    may_write = state.has_time and not state.must_send
    job = FusionJob(
        request.conversation, ranked, state.ledger, ask, request.id, request.max_tokens, may_write
    )
    try:
        with state.timing("fuser"):
            async with asyncio.timeout(state.time_left if request.fuser.writes_text and may_write else None):
                return await request.fuser.fuse(job)
    except (FusionError, TimeoutError) as error:
        executor.close("timeout")
        cause = str(error).rstrip(".") or "it did not finish in time"
        state.warn("fusion_failed", f"Fusion failed, so the best candidate is returned: {cause}.")
        best = rank_clusters(list(state.answers.values()))[0].answers[0]
        return Fused.picked(best, "select", f"Fusion failed; {best.model} ranked highest.")


async def _ask(state: RequestState, executor: Executor, model: str, prompt: Conversation) -> Answer:
    request, ledger, members = state.request, state.ledger, [state.request.pool.members[model]]
    bounded = await options_for(request, members, prompt, {})
    counts = await count_prompt(request, bounded, prompt, ledger.limit)
    [option] = await options_for(request, members, prompt, counts)
    if option.max_tokens < option.min_tokens:
        raise FusionError(f"the answers fill the context of {model}")
    option.limit, option.forecast = ledger.limit, state.prediction.forecasts[model]
    if option.min_price > ledger.remaining:
        raise FusionError(f"the budget left does not pay for {model} to read the answers")
    if answer := await executor.ask_for_fusion(option, option.tokens_within(ledger.remaining), prompt):
        return answer
    raise FusionError(f"{model} wrote no merged answer")
