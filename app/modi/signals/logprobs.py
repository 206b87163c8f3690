"""Signals `mean_logprob`, `min_logprob` and `final_logprob`: how sure a model was of the tokens it wrote."""

import re
from statistics import fmean

from modi.answers.final import stated_answer
from modi.core.answer import Answer

NAMES = ("mean_logprob", "min_logprob", "final_logprob")
# What a call asks for. llama.cpp sends twenty alternatives for each token by default, and none for zero.
OPTIONS = {"logprobs": True, "top_logprobs": 1}
_TAIL_CHARS = 2000


def read(answer: Answer, pattern: re.Pattern[str] | None = None) -> dict[str, float]:
    """`final_logprob` is the mean over the tokens of the final answer, which `pattern` finds."""
    if not (logprobs := answer.logprobs):
        return {}
    values, stated = [logprob for _, logprob in logprobs], stated_answer(answer.text, pattern)
    final = stated.text.strip(" .\n") if stated else ""
    start = _last_place(final, answer.text) if final else -1
    stop = start + len(final) if start >= 0 else start
    begins = [0, *(end for end, _ in logprobs)]
    own = [each for begin, (end, each) in zip(begins, logprobs, strict=False) if begin < stop and end > start]
    signals = {"mean_logprob": fmean(values), "min_logprob": min(values)}
    return signals | {"final_logprob": fmean(own)} if own else signals


def _last_place(word: str, text: str) -> int:
    """Near the end of the text, and not inside a longer word; -1 if it is not there."""
    earliest = max(0, len(text) - _TAIL_CHARS)
    at = text.rfind(word, earliest)
    while at >= 0 and (text[at - 1 : at].isalnum() or text[at + len(word) :][:1].isalnum()):
        at = text.rfind(word, earliest, at + len(word) - 1)
    return at
