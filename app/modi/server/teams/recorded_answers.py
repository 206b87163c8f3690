"""A request's calls, in the form of a records file."""

from modi.engine.state import RequestState
from modi.records.record import RecordedAnswer


async def whole_answers(state: RequestState) -> dict[str, RecordedAnswer]:
    """By model. One that ran to the request's own length counts; one that a budget or quota cut does not."""
    answers = {}
    for call in state.calls:
        candidate = call.candidate
        if not (call.purpose == "answer" and call.answer and candidate):
            continue
        ran_to_length = candidate.status == "truncated" and candidate.max_tokens == call.option.max_tokens
        if candidate.status in ("ok", "refused") or ran_to_length:
            confidence = (await call.read_answer(state.request.pool.config.answer_pattern)).confidence
            answers[call.model] = RecordedAnswer(
                model=call.model,
                text=candidate.text,
                tool_calls=candidate.tool_calls,
                finish_reason="length" if ran_to_length else "stop",
                prompt_tokens=candidate.prompt_tokens,
                completion_tokens=candidate.completion_tokens,
                seconds=round(candidate.seconds, 3),
                self_check=candidate.self_check,
                **(confidence._asdict() if confidence else {}),
            )
    return answers
