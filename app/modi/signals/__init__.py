"""Signals: what can be known of an answer besides its text, for the router. Each is one file."""

import re
from dataclasses import replace

from modi.answers.final import final_answer
from modi.core.answer import Answer
from modi.signals import logprobs


def read_answer(answer: Answer, pattern: re.Pattern[str] | None = None) -> Answer:
    """The answer with its final answer, and the signals that cost no call. `pattern` finds the former."""
    if answer.tool_calls:
        return replace(answer, final=answer.content)
    return replace(
        answer,
        final=final_answer(answer.text, pattern) if answer.whole else None,
        signals={**logprobs.read(answer, pattern), **answer.signals},
    )
