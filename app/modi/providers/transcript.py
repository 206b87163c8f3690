"""What a call has produced so far: a provider writes its stream of parts and its usage here."""

import math
import time
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, overload

import orjson

from modi.core.answer import Usage
from modi.providers.thinking import ThinkingFilter, split_thinking

Token = dict[str, Any]


class PackedLogprobs(Sequence[Token]):
    """An answer's log-probabilities, kept as JSON.

    As objects they are hundreds of thousands of lists and dicts, and the garbage collector stalls every
    request to walk them.
    """

    def __init__(self, tokens: Iterable[Token] = ()) -> None:
        self._json = bytearray()  # a comma follows each token
        self._starts = array("Q", [0])
        self.extend(tokens)

    def extend(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            self._json += orjson.dumps(token) + b","
            self._starts.append(len(self._json))

    def as_json(self) -> orjson.Fragment:
        return orjson.Fragment(b"".join([b"[", self._json[:-1], b"]"]))

    def __len__(self) -> int:
        return len(self._starts) - 1

    @overload
    def __getitem__(self, index: int) -> Token: ...

    @overload
    def __getitem__(self, index: slice) -> "PackedLogprobs": ...

    def __getitem__(self, index: int | slice) -> "Token | PackedLogprobs":
        at = range(len(self))[index]
        if isinstance(at, range):
            return PackedLogprobs(self[each] for each in at)
        token: Token = orjson.loads(self._json[self._starts[at] : self._starts[at + 1] - 1])
        return token


# A stream has stopped flowing after this long, or after three of its usual gaps if that is longer.
SILENCE_S = 1.0
# Servers send a token a piece, or else many at once. Only a piece longer than this is taken for many.
_LONGEST_TOKEN_CHARS = 20
_TYPICAL_CHARS_PER_TOKEN, _MOST_CHARS_PER_TOKEN = 4, 6


class Transcript:
    """A provider fills it as it goes, on the event loop's thread, so it outlives a cancelled call."""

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
        self.left_out: Collection[str] = ()  # fields that the worker does not take
        self.signals: Mapping[str, float] = {}  # from a recording, which has no `logprobs`
        self.finish_reason: str | None = None
        self.usage_is_final = False
        self.overran = False  # it was cut off for writing past its cap
        self.first_output_at: float | None = None
        self.last_output_at: float | None = None
        self.min_tokens_seen = 0
        self.streamed: list[str] = []  # the pieces of text that have been passed on
        self._on_text: Callable[[str], None] | None = None
        self._on_reasoning: Callable[[str], None] | None = None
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
        if self._on_text:
            self._on_text(piece)

    def add_reasoning(self, piece: str) -> None:
        self.reasoning.append(piece)
        self.note_output(piece)
        if self._on_reasoning:
            self._on_reasoning(piece)

    def note_output(self, piece: str) -> None:
        """Anything that the model wrote: an answer, thinking, a refusal or a tool's arguments."""
        self._note_time()
        self._uncounted.append(piece)
        self.min_tokens_seen += _num_tokens(piece, _MOST_CHARS_PER_TOKEN)

    @property
    def flowing_until(self) -> float:
        """The time after which, with no more output, the stream counts as silent."""
        first, last = self.first_output_at, self.last_output_at
        if first is None or last is None:
            return -math.inf
        return last + max(SILENCE_S, 3 * (last - first) / max(self.min_tokens_seen - 1, 1))

    @property
    def is_streaming(self) -> bool:
        return self._on_text is not None

    def stream_to(
        self, send: Callable[[str], None], think: Callable[[str], None], thinks_first: bool
    ) -> None:
        """Pass on the thinking and the answer's text so far, and then the rest as it comes."""
        if self.is_streaming:
            return
        thinking, blank = ThinkingFilter(thinks_first, think), []

        def on_text(piece: str) -> None:
            piece = thinking.feed(piece)
            # Leading space is held back, so that a blank answer can still be replaced.
            if not self.streamed and not piece.strip():
                blank.append(piece)
            elif piece:
                self.streamed.append(piece if self.streamed else "".join(blank) + piece)
                send(self.streamed[-1])

        self._on_text, self._on_reasoning = on_text, think
        if self.reasoning:
            think("".join(self.reasoning))
        on_text("".join(self.pieces))

    def stop_streaming(self) -> None:
        self._on_text = self._on_reasoning = None

    def thinking_and_text(self, thinks_first: bool) -> tuple[str, str]:
        """Thinking comes in a field of its own, or between think tags."""
        written = "".join(self.pieces)
        thinking, text = split_thinking(written, thinks_first)
        if self.streamed and written.startswith("".join(self.streamed)):
            text = written  # what has been passed on cannot be taken back
        return "".join(self.reasoning) or thinking, text or "".join(self.refusal)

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
