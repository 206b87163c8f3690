"""Signal `self_check`: a model's own probability that its answer is right."""

import math
from collections.abc import Mapping

from modi.signals.paid import PaidSignal


def chance_of_yes(first_token_logprobs: Mapping[str, float]) -> float | None:
    """None if neither word is among the likeliest first tokens."""
    chances = {"yes": 0.0, "no": 0.0}
    for token, logprob in first_token_logprobs.items():
        if (word := token.strip(" \n*▁Ġ").lower()) in chances:
            chances[word] += math.exp(logprob)
    yes, no = chances.values()
    if yes and no:
        return yes / (yes + no)
    return min(yes, 1.0) if yes else max(1 - no, 0.0) if no else None


SELF_CHECK = PaidSignal(
    name="self_check",
    question="Is your answer above correct? Reply with one word: Yes or No.",
    question_tokens=32,
    max_tokens=1,
    options={"logprobs": True, "top_logprobs": 5, "temperature": 0},
    read=chance_of_yes,
)
