"""How sure a model was, from the log-probabilities of the tokens that it wrote."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from modi.answers.final import stated_answer

# What a call asks for. llama.cpp sends twenty rivals of each token by default, and nothing at all for zero.
LOGPROB_OPTIONS = {"logprobs": True, "top_logprobs": 1}
_TAIL_CHARS = 2000


class Confidence(NamedTuple):
    mean_logprob: float
    min_logprob: float | None = None
    final_logprob: float | None = None  # the mean over the final answer's tokens


def summarize(
    text: str, logprobs: Sequence[tuple[int, float]], pattern: re.Pattern[str] | None = None
) -> Confidence | None:
    """`logprobs` pairs each token with where it ends in `text`; `pattern` finds the final answer."""
    if not logprobs:
        return None
    values, stated = [logprob for _, logprob in logprobs], stated_answer(text, pattern)
    final = stated.text.strip(" .\n") if stated else ""
    start = _last_place(final, text) if final else -1
    stop = start + len(final) if start >= 0 else start
    begins = [0, *(end for end, _ in logprobs)]
    own = [each for begin, (end, each) in zip(begins, logprobs, strict=False) if begin < stop and end > start]
    return Confidence(fmean(values), min(values), fmean(own) if own else None)


def _last_place(word: str, text: str) -> int:
    """Near the end of the text, and not inside a longer word; -1 if it is not there."""
    earliest = max(0, len(text) - _TAIL_CHARS)
    at = text.rfind(word, earliest)
    while at >= 0 and (text[at - 1 : at].isalnum() or text[at + len(word) :][:1].isalnum()):
        at = text.rfind(word, earliest, at + len(word) - 1)
    return at
