"""Signals: what can be known of an answer besides its text, for the router. Each is one file."""

import re

from modi.answers.final import final_answer
from modi.core.answer import Answer
from modi.signals import logprobs


def read_answer(answer: Answer, pattern: re.Pattern[str] | None = None) -> Answer:
    """Fills in its final answer, which `pattern` finds, and the signals that cost no call."""
    if answer.tool_calls:
        answer.final = answer.content
    else:
        answer.final = final_answer(answer.text, pattern) if answer.whole else None
        answer.signals = {**logprobs.read(answer, pattern), **answer.signals}
    return answer
