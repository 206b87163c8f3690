"""What a call has produced so far: a provider writes its stream of parts and its usage here."""

import math
import re
import secrets
import time
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from modi.core.answer import NO_USAGE, Usage
from modi.core.conversation import Conversation, ToolCall, ToolResult

Token = dict[str, Any]
Send = Callable[[str], None]

# A stream has stopped flowing after this long, or after three of its usual gaps if that is longer.
SILENCE_S = 1.0
_LONGEST_TOKEN_CHARS = 20  # servers send a token a piece, or else many: only a longer piece is taken for many
_TYPICAL_CHARS_PER_TOKEN, _MOST_CHARS_PER_TOKEN = 4, 6
_ID_LENGTH = 9  # Mistral's templates take ids of exactly nine letters and digits
_OPENING_TAGS = ("<think>", "<thinking>", "[THINK]")
_OPENING_TAG = re.compile(r"\s*+(?:<think>|<thinking>|\[THINK\])")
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
        """Whether a named piece with its index begins another call. Some servers number every call 0, and
        some of those give no ids, or repeat the name on each piece."""
        if (given_id and self.given_id and given_id != self.given_id) or self.name not in ("", name):
            return True
        may_begin = bool(self.name) and (piece.lstrip().startswith("{") or not (piece or given_id))
        return may_begin and "".join(self.pieces[-2:]).rstrip().endswith("}") and self.is_json


class Transcript:
    """A call's output so far. A provider fills it on the event loop, and it outlives a cancelled call."""

    sent = False  # the model may have done work; False means that the call cost nothing
    began = False  # a stream has opened
    address: str | None = None  # of the replica
    raw_logprobs: "PackedLogprobs | None" = None  # as the worker sent them; set it to keep them
    first_token_logprobs: Mapping[str, float] = {}  # of the first token and its alternatives
    left_out: Collection[str] = ()  # fields that the worker does not take
    signals: Mapping[str, float] = {}  # from a recording, which has no `logprobs`
    finish_reason: str | None = None
    stop_sequence: str | None = None
    usage: Usage | None = None  # the worker's latest count
    usage_is_final = False  # the answer has ended, and none of it came after that count
    overran = False  # it was cut off for writing past its cap
    first_output_at: float | None = None
    last_output_at: float | None = None
    min_tokens_seen = 0
    _num_chars = 0
    _stream: "Stream | None" = None

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.reasoning: list[str] = []
        self.refusal: list[str] = []
        self.tool_calls: list[PartialCall] = []
        self.signed: list[SignedBlock] = []
        self.logprobs: list[tuple[int, float]] = []  # for each token of `pieces`, with where it ends
        self.streamed: list[str] = []  # the pieces of text that have been passed on
        self.uncounted: list[str] = []  # output since the latest count

    def add_text(self, piece: str, logprobs: Sequence[float] = ()) -> None:
        """`logprobs` are those of the tokens that make up the piece."""
        for number, logprob in enumerate(logprobs, 1):
            self.logprobs.append((self._num_chars + len(piece) * number // len(logprobs), logprob))
        self._num_chars += len(piece)
        self.pieces.append(piece)
        self._note_output(piece)
        if self._stream:
            self._stream.feed(piece)

    def add_reasoning(self, piece: str) -> None:
        self.reasoning.append(piece)
        self._note_output(piece)
        if self._stream:
            self._stream.think(piece)

    def add_refusal(self, piece: str) -> None:
        self.refusal.append(piece)
        self._note_output(piece)

    def add_signed(self, fields: dict[str, Any]) -> None:
        self.signed.append(SignedBlock(self._num_chars, len(self.tool_calls), fields))

    def add_tool_call(self, index: int, given_id: str = "", name: str = "", piece: str = "") -> None:
        """Add a piece of the arguments of the call that the worker numbers `index`."""
        calls = self.tool_calls
        at = next((at for at in reversed(range(len(calls))) if calls[at].index == index), None)
        if at is None or (name and calls[at].is_followed_by(given_id, name, piece)):
            at = len(calls)
            calls.append(PartialCall(index, given_id, name))
        call = calls[at]
        call.given_id, call.name = call.given_id or given_id, call.name or name
        self._note_output(piece)
        self._extend_call(at, piece if call.pieces else piece.lstrip())

    def end_tool_calls(self) -> None:
        """A call that has ended with no arguments gets `{}`."""
        for at, call in enumerate(self.tool_calls):
            if not call.pieces:
                self._extend_call(at, "{}")

    def _extend_call(self, at: int, piece: str) -> None:
        if piece:
            self.tool_calls[at].pieces.append(piece)
        if self._stream:
            self._stream.call_tool(at, piece)

    def _note_output(self, piece: str) -> None:
        self.last_output_at = time.monotonic()
        self.first_output_at = self.first_output_at or self.last_output_at
        self.uncounted.append(piece)
        self.min_tokens_seen += _num_tokens(piece, _MOST_CHARS_PER_TOKEN)

    def set_usage(self, usage: Usage) -> None:
        # Before the end, a count that stands still while text arrives is a placeholder.
        counted = self.usage.completion_tokens if self.usage and not self.finish_reason else 0
        if usage.completion_tokens > counted:
            if not self.uncounted:  # tokens that it does not show are a sign of life too
                self._note_output("")
            self.min_tokens_seen, self.uncounted = usage.completion_tokens, []
        self.usage = usage

    @property
    def tokens_seen(self) -> int:
        """The best estimate of how many have been written."""
        estimates = [_num_tokens(piece, _TYPICAL_CHARS_PER_TOKEN) for piece in self.uncounted]
        return (self.usage or NO_USAGE).completion_tokens + sum(estimates)

    @property
    def max_tokens_seen(self) -> int:
        num_bytes = len("".join(self.uncounted).encode(errors="replace"))
        return (self.usage or NO_USAGE).completion_tokens + num_bytes

    @property
    def flowing_until(self) -> float:
        """The time after which, with no more output, the stream counts as silent."""
        first, last = self.first_output_at, self.last_output_at
        if first is None or last is None:
            return -math.inf
        return last + max(SILENCE_S, 3 * (last - first) / max(self.min_tokens_seen - 1, 1))

    def call_id(self, at: int, conversation: Conversation) -> str:
        """The worker's own id for that call, unless it gave none or one that the conversation has used."""
        call = self.tool_calls[at]
        if not call.id:
            taken = {result.call_id for turn in conversation.turns for result in turn.parts_of(ToolResult)}
            is_free = call.given_id not in {"", *taken, *(each.id for each in self.tool_calls)}
            call.id = call.given_id if is_free else secrets.token_hex(_ID_LENGTH)[:_ID_LENGTH]
        return call.id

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

    @property
    def is_streaming(self) -> bool:
        return self._stream is not None

    def stream_to(
        self, send: Send, think: Send, call_tool: Callable[[int, str], None], thinks_first: bool
    ) -> None:
        """Pass on the thinking, the text and the tool calls so far, and then the rest as it comes."""
        if self._stream:
            return
        self._stream = stream = Stream(send, think, call_tool, self.streamed)
        stream.state = "thinking" if thinks_first else "start"
        if self.reasoning:
            think("".join(self.reasoning))
        stream.feed("".join(self.pieces))
        for at, call in enumerate(self.tool_calls):
            call_tool(at, call.arguments)

    def stop_streaming(self) -> None:
        self._stream = None


def _num_tokens(piece: str, chars_per_token: int) -> int:
    if len(piece) <= _LONGEST_TOKEN_CHARS:
        return 1
    # Long runs of spaces and rules can be single tokens.
    return max(1, len(" ".join(piece.split()).strip("-=*#_/.")) // chars_per_token, len(piece) // 128)


@dataclass(slots=True)
class Stream:
    """Where a call's output goes as it is written. It sorts text into tagged thinking and the answer."""

    send: Send
    think: Send
    call_tool: Callable[[int, str], None]
    sent: list[str]
    state: str = "start"  # then "thinking", "thought" and "answering"
    held: str = ""  # it may begin a tag; or it is leading space, and a blank answer can still be replaced

    def feed(self, piece: str) -> None:
        text, self.held = self.held + piece, ""
        if self.state == "start":  # later tags are text
            if opening := _OPENING_TAG.match(text):
                self.state, text = "thinking", text[opening.end() :]
            elif any(tag.startswith(text.lstrip()) for tag in _OPENING_TAGS):
                self.held, text = text, ""
        if self.state == "thinking":
            if closing := _CLOSING_TAG.search(text):
                thinking, text, self.state = text[: closing.start()], text[closing.end() :], "thought"
            else:
                thinking, self.held, text = text[:-_MAX_TAG_LENGTH], text[-_MAX_TAG_LENGTH:], ""
            if thinking:
                self.think(thinking)
        if self.state == "thought":
            text = text.lstrip()
        if text:
            self.state = "answering"
            self.sent.append(text)
            self.send(text)


def split_thinking(text: str, thinks_first: bool = False) -> tuple[str, str]:
    """The thinking and the answer of a whole text."""
    closing, start = _CLOSING_TAG.search(text), 0
    if not (thinks_first or (closing and _was_opened_by_template(text, closing.start()))):
        if not (opening := _OPENING_TAG.match(text)):
            return "", text
        start = opening.end()
    return (text[start : closing.start()], text[closing.end() :].lstrip()) if closing else (text[start:], "")


def _was_opened_by_template(text: str, closed_at: int) -> bool:
    """Whether the text starts inside thinking: its first tag closes, alone on a line and outside code."""
    before = text[:closed_at]
    is_quoted = before.rstrip().endswith(":") or len(_QUOTING.findall(before)) % 2
    return bool(_CLOSING_LINE.match(text, closed_at)) and "<think>" not in before and not is_quoted


class PackedLogprobs(Sequence[Token]):
    """An answer's log-probabilities, kept as JSON.

    As objects they are so many lists and dicts that the garbage collector stalls every request to walk them.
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

    def __getitem__(self, index: int | slice) -> Any:
        at = range(len(self))[index]
        if isinstance(at, range):
            return PackedLogprobs(self[each] for each in at)
        return orjson.loads(self._json[self._starts[at] : self._starts[at + 1] - 1])
