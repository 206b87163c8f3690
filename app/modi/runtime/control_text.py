"""Keeps a user's text from turning into a tokenizer's control tokens."""

import re
from collections.abc import Callable, Iterable


def escaper(marks: Iterable[str]) -> Callable[[str], str]:
    """A function that puts a space inside each mark, as in "[ SEP]".

    `split_special_tokens` does not keep a mark as text in a unigram vocabulary.
    """
    pattern = re.compile("|".join(map(re.escape, marks)) or "(?!)")

    def escape(text: str) -> str:
        spaced = pattern.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}", text)
        return spaced.encode(errors="replace").decode()  # tokenizers refuse lone surrogates

    return escape
