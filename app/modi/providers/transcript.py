"""What a call has produced so far: a provider writes its stream of parts and its usage here."""

import math
import re
import secrets
import time
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload

import orjson

from modi.core.answer import Usage
from modi.core.conversation import Conversation, ToolCall, ToolResult

Token = dict[str, Any]

# A stream has stopped flowing after this long, or after three of its usual gaps if that is longer.
SILENCE_S = 1.0
# Servers send a token a piece, or else many at once. Only a piece longer than this is taken for many.
_LONGEST_TOKEN_CHARS = 20
_TYPICAL_CHARS_PER_TOKEN, _MOST_CHARS_PER_TOKEN = 4, 6
# Mistral's templates take ids of exactly nine letters and digits.
_ID_LENGTH = 9
_OPENING_TAGS = ("<think>", "<thinking>", "[THINK]")
_CLOSING_TAG = re.compile(r"</think>|</thinking>|\[/THINK\]")
_CLOSING_LINE = re.compile(r"^</think>[ \r]*\n\s*+\S", re.MULTILINE)
_QUOTING = re.compile(r"```|~~~|\"\"\"|</?(?:pre|code)>")
_MAX_TAG_LENGTH = len("</thinking>")


class SignedBlock(NamedTuple):
    """Provider data that must go back with the turn, such as signed thinking, and its place in that turn."""

    num_chars: int  # of text before it
    num_calls: int  # begun before it
    fields: dict[str, Any]


@dataclass(slots=True)
class PartialCall:
    """A tool call as it is being written."""

    index: int  # the worker's own
    given_id: str
    name: str
    pieces: list[str] = field(default_factory=list)
    id: str = ""  # the one that the client is told

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    @property
    def is_json(self) -> bool:
        return ToolCall("", "", self.arguments).parsed_arguments is not None

    def is_followed_by(self, given_id: str, name: str, piece: str) -> bool:
        """Whether a piece with its index begins another call. Some servers number every call 0, and some of
        those give no ids, or repeat the name on each piece."""
        if not name:
            return False
        if (given_id and self.given_id and given_id != self.given_id) or self.name not in ("", name):
            return True
        may_begin = piece.lstrip().startswith("{") or not (piece or given_id)
        return (
            bool(self.name) and may_begin and "".join(self.pieces[-2:]).rstrip()[-1:] == "}" and self.is_json
        )


class Transcript:
    """A call's output so far. A provider fills it on the event loop, and it outlives a cancelled call."""

    def __init__(self) -> None:
        self.sent = False  # the model may have done work; False means that the call cost nothing
        self.began = False  # a stream has opened
        self.address: str | None = None  # of the replica
        self.pieces: list[str] = []
        self.reasoning: list[str] = []
        self.refusal: list[str] = []
        self.tool_calls: list[PartialCall] = []
        self.signed: list[SignedBlock] = []
        self.logprobs: list[tuple[int, float]] = []  # for each token of `pieces`, with where it ends
        self.first_token_logprobs: dict[str, float] = {}  # of the first token and its alternatives
        self.raw_logprobs: PackedLogprobs | None = None  # as the worker sent them; set it to keep them
        self.left_out: Collection[str] = ()  # fields that the worker does not take
        self.signals: Mapping[str, float] = {}  # from a recording, which has no `logprobs`
        self.finish_reason: str | None = None
        self.stop_sequence: str | None = None
        self.usage_is_final = False
        self.overran = False  # it was cut off for writing past its cap
        self.first_output_at: float | None = None
        self.last_output_at: float | None = None
        self.min_tokens_seen = 0
        self.streamed: list[str] = []  # the pieces of text that have been passed on
        self._on_text: Callable[[str], None] | None = None
        self._on_reasoning: Callable[[str], None] | None = None
        self._on_tool_call: Callable[[int, str], None] | None = None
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

    def note_event(self) -> None:
        """After each event: the count is final once the answer has ended and none of it came later."""
        self.usage_is_final = bool(self.finish_reason and self._usage and not self._uncounted)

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

    def add_refusal(self, piece: str) -> None:
        self.refusal.append(piece)
        self.note_output(piece)

    def add_tool_call(self, index: int, given_id: str = "", name: str = "", piece: str = "") -> None:
        """A piece of the arguments of the call that the worker numbers `index`."""
        calls = self.tool_calls
        at = next((at for at in reversed(range(len(calls))) if calls[at].index == index), None)
        if at is None or calls[at].is_followed_by(given_id, name, piece):
            at = len(calls)
            calls.append(PartialCall(index, given_id, name))
        call = calls[at]
        call.given_id, call.name = call.given_id or given_id, call.name or name
        self.note_output(piece)
        self._extend_call(at, piece if call.pieces else piece.lstrip())

    def end_tool_calls(self) -> None:
        """A call that has ended with no arguments gets `{}`."""
        for at, call in enumerate(self.tool_calls):
            if not call.pieces:
                self._extend_call(at, "{}")

    def _extend_call(self, at: int, piece: str) -> None:
        if piece:
            self.tool_calls[at].pieces.append(piece)
        if self._on_tool_call:
            self._on_tool_call(at, piece)

    def call_id(self, at: int, conversation: Conversation) -> str:
        """The worker's own id for that call, unless it gave none or one that the conversation has used."""
        call = self.tool_calls[at]
        if not call.id:
            taken = {result.call_id for turn in conversation.turns for result in turn.parts_of(ToolResult)}
            is_free = call.given_id not in {"", *taken, *(each.id for each in self.tool_calls)}
            call.id = call.given_id if is_free else secrets.token_hex(_ID_LENGTH)[:_ID_LENGTH]
        return call.id

    def add_signed(self, fields: dict[str, Any]) -> None:
        self.signed.append(SignedBlock(self._num_chars, len(self.tool_calls), fields))

    def note_output(self, piece: str) -> None:
        """Count anything that the model wrote: an answer, thinking, a refusal or a tool's arguments."""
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
        self,
        send: Callable[[str], None],
        think: Callable[[str], None],
        call_tool: Callable[[int, str], None],
        thinks_first: bool,
    ) -> None:
        """Pass on the thinking, the text and the tool calls so far, and then the rest as it comes."""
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

        self._on_text, self._on_reasoning, self._on_tool_call = on_text, think, call_tool
        if self.reasoning:
            think("".join(self.reasoning))
        on_text("".join(self.pieces))
        for at, call in enumerate(self.tool_calls):
            call_tool(at, call.arguments)

    def stop_streaming(self) -> None:
        self._on_text = self._on_reasoning = self._on_tool_call = None

    def thinking_and_text(self, thinks_first: bool) -> tuple[str, str]:
        """The thinking and the answer. Thinking comes in a field of its own, or between think tags."""
        written = "".join(self.pieces)
        thinking, text = split_thinking(written, thinks_first)
        if self.streamed and written.startswith("".join(self.streamed)):
            text = written  # what has been passed on cannot be taken back
        return "".join(self.reasoning) or thinking, text or "".join(self.refusal)

    def logprobs_of(self, answer_text: str) -> list[tuple[int, float]]:
        """The log-probabilities of the answer's own tokens, which follow any thinking."""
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


class ThinkingFilter:
    """Passes on a stream's answer text. Tags count only at the start; later ones are text."""

    def __init__(self, thinks_first: bool = False, on_thinking: Callable[[str], None] | None = None) -> None:
        self._state = "thinking" if thinks_first else "start"
        self._held, self._on_thinking = "", on_thinking

    def feed(self, piece: str) -> str:
        if self._state == "answering":
            return piece
        self._held += piece
        if self._state == "start":
            begun = self._held.lstrip()
            if begun.startswith(_OPENING_TAGS):
                self._state = "thinking"
                self._held = next(begun.removeprefix(tag) for tag in _OPENING_TAGS if begun.startswith(tag))
            elif any(tag.startswith(begun) for tag in _OPENING_TAGS):
                return ""
        if self._state == "thinking":
            closing = _CLOSING_TAG.search(self._held)
            if not closing:
                self._think(self._held[:-_MAX_TAG_LENGTH])
                self._held = self._held[-_MAX_TAG_LENGTH:]
                return ""
            self._think(self._held[: closing.start()])
            self._state, self._held = "thought", self._held[closing.end() :]
        if self._state == "thought":
            self._held = self._held.lstrip()
            if not self._held:
                return ""
        self._state = "answering"
        return self.flush()

    def flush(self) -> str:
        """What was held back in case it began a tag."""
        held, self._held = self._held, ""
        if self._state != "thinking":
            return held
        self._think(held)
        return ""

    def _think(self, piece: str) -> None:
        if piece and self._on_thinking:
            self._on_thinking(piece)


def split_thinking(text: str, thinks_first: bool = False) -> tuple[str, str]:
    """The thinking and the answer."""
    thinking: list[str] = []
    stream = ThinkingFilter(thinks_first or _was_opened_by_template(text), thinking.append)
    answer = stream.feed(text) + stream.flush()
    return "".join(thinking), answer


def _was_opened_by_template(text: str) -> bool:
    """Whether the text starts inside thinking: its first tag closes, alone on a line and outside code."""
    first = _CLOSING_TAG.search(text)
    if first is None or not _CLOSING_LINE.match(text, first.start()):
        return False
    before = text[: first.start()]
    is_introduced = before.rstrip().endswith(":")
    return "<think>" not in before and not is_introduced and len(_QUOTING.findall(before)) % 2 == 0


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
