"""An answer: what one call to a model gave. A reply's candidate and a record's are views of it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import orjson

from modi.core.conversation import Conversation, Thinking, ToolCall
from modi.core.schemas import misfit, unfenced

Status = Literal[
    "ok", "truncated", "empty", "failed", "timeout", "cancelled", "filtered", "refused", "invalid"
]

# Servers' own words, by OpenAI's. An answer that ends with any other is broken.
_FINISH_REASONS = {
    **dict.fromkeys(
        ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed"), "stop"
    ),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "tool_calls"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(("content_filter", "safety", "recitation", "refusal", "sensitive"), "content_filter"),
}
WHOLE = ("stop", "tool_calls")  # the finish reasons of an answer that lacks nothing


class Usage(NamedTuple):
    """The tokens of one call."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0  # of the prompt's
    reasoning_tokens: int = 0  # of the completion's
    cache_write_tokens: int = 0  # of the prompt's, and none of them among the cached

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


NO_USAGE = Usage()


@dataclass(slots=True, eq=False)
class Answer:
    """Its last four fields are filled in as the request learns them."""

    model: str
    text: str
    usage: Usage = NO_USAGE
    status: Status = "ok"
    finish_reason: str = "stop"  # or `tool_calls`, `length` or `content_filter`
    tool_calls: tuple[ToolCall, ...] = ()
    thinking: tuple[Thinking, ...] = ()
    problem: str | None = None  # what went wrong, for people
    logprobs: Sequence[tuple[int, float]] = ()  # of each token of the text, with where in it the token ends
    stop_sequence: str | None = None  # the stop string that ended it, where its worker names one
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


def make_answer(
    model: str,
    conversation: Conversation | None,
    text: str,
    finish_reason: str,
    usage: Usage,
    tool_calls: tuple[ToolCall, ...] = (),
    *,
    thinking: tuple[Thinking, ...] = (),
    logprobs: Sequence[tuple[int, float]] = (),
    signals: Mapping[str, float] | None = None,
    is_refusal: bool = False,
    stop_sequence: str | None = None,
) -> Answer:
    """The one way to an answer, live or recorded. With no `conversation`, it need fit no tools or schema."""
    status: Status
    finish_reason, problem = standard_reason(finish_reason), None
    if conversation and (bare := unfenced(conversation, text)) != text:
        start, text = text.find(bare), bare
        logprobs = [(end - start, each) for end, each in logprobs if start < end <= start + len(bare)]
    if finish_reason == "content_filter":
        status, problem = "filtered", "its worker's content filter stopped it"
    elif finish_reason not in (*WHOLE, "length"):
        status, problem = "failed", f"the worker ended the answer with {finish_reason!r}"
    elif is_refusal:
        status, finish_reason = "refused", "stop"
    elif not (tool_calls or text.strip()):
        status, problem = "empty", "its answer was blank"
        if finish_reason == "length":
            problem = "it used its tokens up before any answer text"
    elif finish_reason == "length":
        status = "truncated"
    else:
        problem = misfit(conversation, text, tool_calls) if conversation else None
        status = "invalid" if problem else "ok"
    if finish_reason in WHOLE:
        finish_reason = "tool_calls" if tool_calls else "stop"
    parts = tool_calls, thinking, problem, logprobs, stop_sequence
    return Answer(model, text, usage, status, finish_reason, *parts, signals=signals or {})


def standard_reason(finish_reason: str) -> str:
    """OpenAI's word for a server's finish reason; an unknown one stays as it is."""
    return _FINISH_REASONS.get(finish_reason.lower(), finish_reason)


def canonical_calls(calls: Sequence[ToolCall]) -> str:
    """The calls as JSON without their ids or key order, so that the same calls are the same string."""
    return orjson.dumps([[call.name, _sorted(call.arguments)] for call in calls]).decode()


def _sorted(arguments: str) -> orjson.Fragment | str:
    try:
        value = orjson.loads(arguments)
        if re.search(r"\d{19}", arguments):  # a long id would be rounded to a float
            return orjson.Fragment(arguments)
        return orjson.Fragment(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return arguments
