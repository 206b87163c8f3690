"""What the protocols share: their interface, and the adapter that fits a call to one model."""

import hashlib
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import aiohttp
import orjson

from modi.config import ModelConfig
from modi.core.answer import WHOLE
from modi.core.conversation import Extra, Image, Text, Tool, ToolCall, Turn
from modi.providers import refusals, transport
from modi.providers.base import TUNING, Call, ProviderError, signed_blocks
from modi.providers.dialects import EXTENSIONS, Dialect
from modi.providers.transcript import SignedBlock, Transcript

Json = dict[str, Any]

# llama.cpp may pass its cap to finish a character.
MAX_OVERRUN_TOKENS = 3
MAX_REPORTED_TOKENS = 10**9
MAX_CACHE_MARKS = 4
MAX_ID_LENGTH = 64
# Tokens of thinking for each effort, on older models that take only a number.
THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
LARGEST_THINKING_BUDGET = 24_576
# They label a request and do not change its answer, so a protocol that has no place for them says nothing.
_IDS = ("user", "safety_identifier", "prompt_cache_key")
_LABELS = (*_IDS, "metadata", "store")
_LOGPROBS = ("logprobs", "top_logprobs")
_SIGNATURE_WORDS = (
    *("signature", "thought_signature", "redacted_thinking", "cannot be modified"),
    *("encrypted content", "encrypted_content", "following item"),
)


class Protocol(ABC):
    def suits(self, call: Call, config: ModelConfig) -> bool:
        """Whether to use it for this call, where a server has another too."""
        return True

    @abstractmethod
    def path(self, config: ModelConfig) -> str:
        """The route, after the base URL."""

    @abstractmethod
    def body(self, adapter: "Adapter") -> Json:
        """The call's JSON. Raises ProviderError for a call that it cannot express."""

    @abstractmethod
    def read_event(self, event: Json, transcript: Transcript, adapter: "Adapter") -> None:
        """Add one streamed event to the transcript. Raises ProviderError for an error event."""

    async def read(
        self, reply: aiohttp.ClientResponse, transcript: Transcript, adapter: "Adapter", max_tokens: int
    ) -> None:
        """Read the whole stream into the transcript. A worker that writes past `max_tokens` is cut off."""
        try:
            if reply.content_type != "text/event-stream":
                self.read_event(await transport.json_object(reply), transcript, adapter)
                transcript.note_event()
                return
            async for event in transport.events(reply):
                if event != b"[DONE]":
                    before = transcript.min_tokens_seen
                    self.read_event(orjson.loads(event), transcript, adapter)
                    transcript.note_event()
                    if transcript.min_tokens_seen > before >= max_tokens + MAX_OVERRUN_TOKENS:
                        transcript.overran = True
                        transcript.finish_reason = transcript.finish_reason or "length"
                        reply.close()
                        return
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise ProviderError("the worker's reply is not in the form of its API") from error


def conclude(transcript: Transcript, max_tokens: int, context: int | None) -> None:
    """Raise unless the answer ended in a known way, and mark a tool call that ran out of tokens as cut."""
    if transcript.finish_reason is None:
        raise ProviderError("the stream ended before the answer did")
    if transcript.finish_reason not in (*WHOLE, "length", "content_filter"):
        raise ProviderError(f"the worker ended the answer with {transcript.finish_reason!r}")
    # Servers say `tool_calls` whenever they saw a call begin.
    if transcript.finish_reason in WHOLE and transcript.tool_calls:
        usage, last = transcript.usage if transcript.usage_is_final else None, transcript.tool_calls[-1]
        if usage:
            room = min(max_tokens, (context or math.inf) - usage.prompt_tokens) - usage.completion_tokens
            may_be_cut = room <= MAX_OVERRUN_TOKENS  # a count may leave out a parser's special tokens
        else:
            may_be_cut = bool(last.pieces) or transcript.tokens_seen >= max_tokens
        if may_be_cut and not last.is_json:
            transcript.finish_reason = "length"
    transcript.end_tool_calls()


def stream_error(event: Json, transcript: Transcript) -> ProviderError:
    """An error event as a ProviderError. A refusal before the model has begun is marked as free."""
    error = refusals.error_in_stream(event)
    if error.status in (400, 402, 413, 422, 429, 529) and not transcript.began:
        transcript.sent = False
    return error


def count_in(holder: Any, name: str) -> int:
    """A count of tokens in a worker's report; 0 unless it is a plausible one."""
    count = holder.get(name) if isinstance(holder, dict) else None
    return count if type(count) is int and 0 <= count <= MAX_REPORTED_TOKENS else 0


class Feature(NamedTuple):
    """Something in a body that the call can do without, should the model refuse it."""

    name: str
    key: int  # under which a refusal is remembered
    words: tuple[str, ...]  # by which a refusal names it
    is_suspect: bool  # even if the refusal names nothing


class Adapter:
    """One call, fitted to one model. It notes what it left out, and what more could go after a refusal.

    Models at one address differ: a reasoning model takes no `temperature`, say. Such a refusal is free and
    names its cause, so the call is written again with that feature's key among the `refused`.
    """

    def __init__(self, call: Call, config: ModelConfig, dialect: Dialect, refused: Container[int]) -> None:
        self.call, self.config, self.dialect = call, config, dialect
        self.features: list[Feature] = []
        self.left_out: set[str] = set()
        self._refused = refused
        self._marked: list[Json] = []

    def tries(self, name: str, *words: str, when: Hashable = None, is_suspect: bool = False) -> bool:
        """Whether to use a feature: yes, unless the model has refused it with the same `when`, and to the
        same API key, whose own text may have been the cause."""
        owner = None if name == "logprobs" else self.call.key_name
        if (key := hash((name, when, owner))) in self._refused:
            return False
        self.features.append(Feature(name, key, words or (name,), is_suspect))
        return True

    def culprits(self, error: ProviderError) -> list[Feature]:
        """The features to do without next; none if that could not help."""
        found = (
            [each for each in self.features if any(map(error.blames, each.words))]
            or [each for each in self.features if each.name != "user" and any(map(error.names, each.words))]
            or [each for each in self.features if each.is_suspect]
        )
        return [each for each in found if each.name == found[0].name]

    def options(self, given: Mapping[str, Any], own_words: Mapping[str, str] | None = None) -> Json:
        """The options to send. `own_words` has a protocol's name for each that it takes; None takes all."""
        call, options = self.call, {}
        for name, value in given.items():
            is_optional = not call.needs_logprobs if name in _LOGPROBS else name in TUNING
            if name in EXTENSIONS and not (call.verbatim or name in self.dialect.extensions):
                continue
            if own_words is not None and name not in own_words:
                if not (is_optional or name in (*_LABELS, "prediction")):
                    raise cannot_send(
                        name, "is not taken by its API, or not at the listed price; leave it out"
                    )
                if name not in (*_LABELS, *_LOGPROBS) and value not in ("auto", "default"):
                    self.left_out.add(name)
            elif name in _LOGPROBS:
                if not is_optional or self.tries("logprobs", when=self._circumstances, is_suspect=True):
                    options[name] = value
            elif is_optional and not call.verbatim and not self._tries_value(name, value, own_words):
                self.left_out.add(name)
            else:
                options[name] = short_id(value) if name in _IDS and isinstance(value, str) else value
        return options

    def _tries_value(self, name: str, value: Any, own_words: Mapping[str, str] | None) -> bool:
        """Whether to send this value. A refusal holds for it alone, so that it harms no other client."""
        words = (own_words or {}).get(name, name).split()
        return self.tries(name, *words, when=(self._circumstances, repr(value)))

    @property
    def _circumstances(self) -> Hashable:
        has_tools, effort = bool(self.call.conversation.tools), self.call.options.get("reasoning_effort")
        return (has_tools, repr(effort)) if has_tools or effort else None

    @property
    def standard_tier(self) -> Json:
        tier = self.dialect.standard_tier
        return {"service_tier": tier} if tier and self.tries("standard tier", "service_tier") else {}

    def chosen_tools(self) -> list[Tool]:
        """The tools that may be called, for a server that cannot be told so and must be shown no other."""
        conversation = self.call.conversation
        names = conversation.tool_choice.names
        return [tool for tool in conversation.tools if not names or tool.name in names]

    def own_blocks(self, turn: Turn) -> list[SignedBlock]:
        """What this model signed in that turn. It refuses them once the client has edited earlier turns."""
        blocks, _ = signed_blocks(turn, self.config)
        return blocks if blocks and self.tries("signed", *_SIGNATURE_WORDS, when=repr(blocks)) else []

    def in_order(self, turn: Turn) -> Iterator[Text | ToolCall | Json]:
        """An assistant's text and calls, with the fields of its signed blocks where they stood."""
        texts, calls = list(turn.parts_of(Text)), list(turn.parts_of(ToolCall))
        text, num_chars, num_calls = turn.text, 0, 0
        for block in self.own_blocks(turn):
            if block.num_chars > num_chars:
                yield Text(text[num_chars : block.num_chars])
                num_chars = block.num_chars
                texts = [replace(last, text=text[num_chars:]) for last in texts[-1:]]
            yield from calls[num_calls : block.num_calls]
            num_calls = max(num_calls, block.num_calls)
            yield block.fields
        yield from texts
        yield from calls[num_calls:]

    def marked(self, block: Json, extra: Extra) -> Json:
        """The block, with a cache mark if `extra` has one and the model takes them.

        The mark has the pool file's lifetime, which its prices are for: a longer one costs more.
        """
        if not (given := extra.get("cache_control")) or "cache_control" in block:
            return block
        if not (self.dialect.hosted and self.config.takes_cache_marks):
            self.left_out |= {"cache_control"} if self.dialect.hosted else set()
            return block
        own = self.config.extra_body.get("cache_control")
        block["cache_control"] = mark = own or {"type": "ephemeral"}
        if isinstance(given, dict) and given.get("ttl") not in (None, "5m", mark.get("ttl")):
            self.left_out.add("cache_control.ttl")
        self._marked.append(block)
        if len(self._marked) + bool(own) > MAX_CACHE_MARKS:
            del self._marked.pop(1)["cache_control"]  # the first is shared most, and the last are longest
        return block

    def over_extra_body(self, body: Json) -> Json:
        """The pool file's `extra_body` with this body on top; objects that both have are joined."""
        extra = self.config.extra_body
        both = [name for name in body if isinstance(body[name], dict) and isinstance(extra.get(name), dict)]
        return extra | body | {name: extra[name] | body[name] for name in both}


def cannot_send(field: str, why: str) -> ProviderError:
    error = ProviderError(f"{field[:80]} {why}", retryable=False, status=400)
    error.param = field[:80]
    return error


def instructions_first(turns: Sequence[Turn], joins_leading: bool = True) -> Sequence[Turn]:
    """The turns with no instruction but at the start, since a template may refuse, drop or move a later one.

    A later one becomes the user's text where it stands, so that the prefix before it stays in the cache.
    """
    if not any(turn.is_instruction for turn in turns[1:]):
        return turns
    result, was_late = [turns[0]], False
    for turn in turns[1:]:
        last = result[-1]
        is_late = turn.is_instruction and not last.is_instruction
        if is_late:
            extra = {key: value for part in turn.parts_of(Text) for key, value in part.extra.items()}
            tagged = Text(f"<system>\n{turn.text}\n</system>", {**extra, **turn.extra})
            turn = Turn("user", (tagged, *turn.parts_of(Image)))
        # Some templates also want user and assistant to alternate.
        if (turn.is_instruction and joins_leading) or (
            turn.role == last.role == "user" and (is_late or was_late)
        ):
            result[-1] = Turn(last.role, (*last.parts, *turn.parts), {**last.extra, **turn.extra})
        else:
            result.append(turn)
        was_late = is_late
    return result


def short_id(given: str, allowed: str = ".", max_length: int = MAX_ID_LENGTH) -> str:
    """An id as it is if a provider takes its length and characters, and else its hash."""
    if len(given) <= max_length and re.fullmatch(f"{allowed}*", given):
        return given
    return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:max_length]


def inline_image(image: Image) -> tuple[str, str] | None:
    """The media type and base64 data of a `data:` URL."""
    if not image.url.startswith("data:"):
        return None
    head, _, data = image.url.partition(",")
    return head.removeprefix("data:").partition(";")[0], data
