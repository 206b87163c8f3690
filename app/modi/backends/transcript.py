"""What a call has produced so far."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from modi.answers.confidence import Confidence
from modi.backends.logprobs import PackedLogprobs
from modi.backends.thinking import split_thinking, without_thinking

# Servers' own words, by OpenAI's. An answer that ends with any other is broken.
_FINISH_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "tool_calls"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(("content_filter", "safety", "recitation", "refusal", "sensitive"), "content_filter"),
}
WHOLE = ("stop", "tool_calls")  # the finish reasons of an answer that lacks nothing
# Servers send a token a piece, or else many at once. Only a piece longer than this is taken for many.
_LONGEST_TOKEN_CHARS = 20
_TYPICAL_CHARS_PER_TOKEN, _MOST_CHARS_PER_TOKEN = 4, 6


def standard_reason(finish_reason: str) -> str:
    """OpenAI's word for a server's finish reason; an unknown one stays as it is."""
    return _FINISH_REASONS.get(finish_reason.lower(), finish_reason)


class Usage(NamedTuple):
    prompt_tokens: int
    completion_tokens: int


class Transcript:
    """A backend fills it as it goes, on the event loop's thread, so it outlives a cancelled call."""

    def __init__(self) -> None:
        self.sent = False  # the model may have done work; False means that the call cost nothing
        self.began = False  # a stream has opened
        self.address: str | None = None  # of the replica
        self.pieces: list[str] = []
        self.reasoning: list[str] = []
        self.refusal: list[str] = []
        self.tool_calls: list[dict[str, Any]] = []  # OpenAI's streamed fragments
        self.logprobs: list[tuple[int, float]] = []  # for each token of `pieces`, with where it ends
        self.first_token_logprobs: dict[str, float] = {}  # of the first token and its rivals
        self.raw_logprobs: PackedLogprobs | None = None  # as the worker sent them; set it to keep them
        self.cached_tokens = 0  # of the prompt's
        self.reasoning_tokens = 0  # of the answer's
        self.left_out: Collection[str] = ()  # fields that the worker does not take
        self.confidence: Confidence | None = None  # from a recording, which has no `logprobs`
        self.finish_reason: str | None = None
        self.usage_is_final = False
        self.overran = False  # it was cut off for writing past its cap
        self.first_output_at: float | None = None
        self.last_output_at: float | None = None
        self.min_tokens_seen = 0
        self.on_text: Callable[[str], None] | None = None
        self.on_reasoning: Callable[[str], None] | None = None
        self._usage: Usage | None = None
        self._uncounted: list[str] = []  # output since the latest count
        self._num_chars = 0

    @property
    def usage(self) -> Usage | None:
        """The worker's latest count."""
        return self._usage

    @usage.setter
    def usage(self, usage: Usage) -> None:
        counted = self._usage.completion_tokens if self._usage else 0
        # Before the end, a count that stands still while text arrives is a placeholder.
        if usage.completion_tokens > (0 if self.finish_reason else counted):
            self._note_time()
            self.min_tokens_seen, self._uncounted = usage.completion_tokens, []
        self._usage = usage

    @property
    def is_all_counted(self) -> bool:
        return self._usage is not None and not self._uncounted

    @property
    def tokens_seen(self) -> int:
        """The best estimate of how many have been written."""
        return self._counted + sum(_num_tokens(each, _TYPICAL_CHARS_PER_TOKEN) for each in self._uncounted)

    @property
    def max_tokens_seen(self) -> int:
        return self._counted + sum(len(piece.encode(errors="replace")) for piece in self._uncounted)

    @property
    def _counted(self) -> int:
        return self._usage.completion_tokens if self._usage else 0

    def add_text(self, piece: str, logprobs: Sequence[float] = ()) -> None:
        """`logprobs` are those of the tokens that make up the piece."""
        for number, logprob in enumerate(logprobs, 1):
            self.logprobs.append((self._num_chars + len(piece) * number // len(logprobs), logprob))
        self._num_chars += len(piece)
        self.pieces.append(piece)
        self.note_output(piece)
        if self.on_text:
            self.on_text(piece)

    def add_reasoning(self, piece: str) -> None:
        self.reasoning.append(piece)
        self.note_output(piece)
        if self.on_reasoning:
            self.on_reasoning(piece)

    def note_output(self, piece: str) -> None:
        """Anything that the model wrote: an answer, thinking, a refusal or a tool's arguments."""
        self._note_time()
        self._uncounted.append(piece)
        self.min_tokens_seen += _num_tokens(piece, _MOST_CHARS_PER_TOKEN)

    def answer_text(self, thinks_first: bool) -> str:
        return without_thinking("".join(self.pieces), thinks_first)

    def reasoning_text(self, thinks_first: bool) -> str:
        """From the field for it, or else from between think tags."""
        return "".join(self.reasoning) or split_thinking("".join(self.pieces), thinks_first)[0]

    def logprobs_of(self, answer_text: str) -> list[tuple[int, float]]:
        """Those of the text's own tokens, which follow any thinking."""
        start = self._num_chars - len(answer_text)
        return [(end - start, logprob) for end, logprob in self.logprobs if end > start]

    def _note_time(self) -> None:
        self.last_output_at = time.monotonic()
        self.first_output_at = self.first_output_at or self.last_output_at


def _num_tokens(piece: str, chars_per_token: int) -> int:
    if len(piece) <= _LONGEST_TOKEN_CHARS:
        return 1
    # Long runs of spaces and rules can be single tokens.
    return max(1, len(" ".join(piece.split()).strip("-=*#_/.")) // chars_per_token, len(piece) // 128)
