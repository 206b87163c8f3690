"""An answer: what one call to a model gave. A reply's candidate and a record's are views of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import orjson

from modi.core.conversation import Thinking, ToolCall

Status = Literal[
    "ok", "truncated", "empty", "failed", "timeout", "cancelled", "filtered", "refused", "invalid"
]


class Usage(NamedTuple):
    """The tokens of one call."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0  # of the prompt's
    reasoning_tokens: int = 0  # of the completion's


@dataclass(frozen=True, slots=True, eq=False)
class Answer:
    model: str
    text: str
    usage: Usage = Usage()
    status: Status = "ok"
    finish_reason: str = "stop"  # or `tool_calls`, `length` or `content_filter`
    tool_calls: tuple[ToolCall, ...] = ()
    thinking: tuple[Thinking, ...] = ()
    problem: str | None = None  # what went wrong, for people
    logprobs: Sequence[tuple[int, float]] = ()  # of each token of the text, with where in it the token ends
    final: str | None = None  # the normalized final answer, where there is one
    signals: Mapping[str, float] = field(default_factory=dict)  # by the names in `modi.signals`
    quality: float = 0.0  # predicted before the call
    score: float | None = None  # estimated after it, by the answer scorer or a ranker

    @property
    def whole(self) -> bool:
        return self.status == "ok"

    @property
    def num_tokens(self) -> int:
        return self.usage.completion_tokens

    @property
    def content(self) -> str:
        """What is scored and voted on: the tool calls if there are any, and else the text."""
        return canonical_calls(self.tool_calls) if self.tool_calls else self.text

    @property
    def rank(self) -> tuple[bool, float]:
        """Higher is better; a whole answer beats any other."""
        return self.whole, self.quality if self.score is None else self.score


def canonical_calls(calls: Sequence[ToolCall]) -> str:
    """The calls as JSON without their ids or key order, so that the same calls are the same string."""
    return orjson.dumps([[call.name, _sorted(call.arguments)] for call in calls]).decode()


def _sorted(arguments: str) -> orjson.Fragment | str:
    try:
        return orjson.Fragment(orjson.dumps(orjson.loads(arguments), option=orjson.OPT_SORT_KEYS))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return arguments
