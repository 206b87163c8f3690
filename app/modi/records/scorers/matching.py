"""Scorers that compare an answer with its reference by rule."""

import json
import re
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from modi.answers.equivalence import label_key, matches_reference
from modi.errors import InputError
from modi.records.scorers.base import Sample, Scorer

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: a token is a character
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_ARTICLES = {"a", "an", "the"}
_MAX_JSON_STARTS = 64


class _Matcher(Scorer):
    @abstractmethod
    def match(self, text: str, reference: str) -> float: ...

    async def score(self, samples: Sequence[Sample]) -> list[float | None]:
        return [self.match(sample.text, self.check_reference(sample.reference)) for sample in samples]


class FinalAnswerMatch(Scorer):
    metric = "final-answer"

    def __init__(self, pattern: re.Pattern[str] | None = None) -> None:
        self._pattern = pattern

    def match(self, text: str, reference: str, prompt: str = "") -> float:
        return float(matches_reference(text, reference, self._pattern, prompt))

    async def score(self, samples: Sequence[Sample]) -> list[float | None]:
        return [
            self.match(each.text, self.check_reference(each.reference), each.conversation.turns[-1].text)
            for each in samples
        ]


class TokenF1(_Matcher):
    metric = "token-f1"

    def match(self, text: str, reference: str) -> float:
        return _f1(_tokens(text), _tokens(reference))


class JsonFieldF1(_Matcher):
    metric = "json-f1"

    def check_reference(self, reference: str | None) -> str:
        reference = super().check_reference(reference)
        if json_in(reference) is None:
            raise InputError(f"scorer {self.metric} needs a reference that is a JSON object or list")
        return reference

    def match(self, text: str, reference: str) -> float:
        value = json_in(text)
        return 0.0 if value is None else _f1(_fields(value), _fields(json_in(reference)))


def _f1(found: Iterable[Hashable], wanted: Iterable[Hashable]) -> float:
    found_counts, wanted_counts = Counter(found), Counter(wanted)
    num_items = found_counts.total() + wanted_counts.total()
    return 2 * (found_counts & wanted_counts).total() / num_items if num_items else 1.0


def _tokens(text: str) -> list[str]:
    """Words without case, punctuation or articles, unless that leaves nothing, as for the choice `A`."""
    text = unicodedata.normalize("NFKC", text).casefold()
    words = _TOKEN.findall("".join(c for c in text if not unicodedata.category(c).startswith("P")))
    return [word for word in words if word not in _ARTICLES] or words or text.split()


def json_in(text: str) -> Any:
    """The longest JSON object or list in the text, which may stand in a fence or among prose."""
    decoder, longest, length, end = json.JSONDecoder(strict=False), None, 0, 0
    starts = (match.start() for match in re.finditer(r"[{\[]", text) if match.start() >= end)
    for start in islice(starts, _MAX_JSON_STARTS):
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if end - start > length:
            longest, length = value, end - start
    return longest


def _fields(value: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    """Every leaf with its path. List positions are left out, so the order of a list does not matter."""
    pending: list[tuple[tuple[str, ...], Any]] = [((), value)]
    while pending:
        path, item = pending.pop()
        if isinstance(item, dict) and item:
            pending += [((*path, key.casefold()), inner) for key, inner in item.items()]
        elif isinstance(item, list) and item:
            pending += [(path, inner) for inner in item]
        else:
            yield path, label_key(item if isinstance(item, str) else json.dumps(item))
