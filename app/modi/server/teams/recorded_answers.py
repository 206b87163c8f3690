"""A request's calls, in the form of a records file."""

from modi.engine.state import RequestState
from modi.records.record import RecordedAnswer
from modi.runtime.bulk import off_loop_if_large
from modi.signals import read_answer


async def whole_answers(state: RequestState) -> dict[str, RecordedAnswer]:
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
