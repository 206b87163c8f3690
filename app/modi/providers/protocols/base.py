"""What the protocols share: fitting a call to one model, and reading its stream within the cap."""

import hashlib
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import aiohttp
import orjson

from modi.config import ModelConfig
from modi.core.answer import WHOLE
from modi.core.conversation import Extra, Image, Text, Tool, ToolCall, Turn
from modi.providers import refusals, tokens, transport
from modi.providers.base import Call, ProviderError, signed_blocks
from modi.providers.dialects import EXTENSIONS, Dialect
from modi.providers.transcript import SignedBlock, Transcript

Json = dict[str, Any]

MAX_OVERRUN_TOKENS = 3  # llama.cpp may pass its cap to finish a character
MAX_REPORTED_TOKENS = 10**9
MAX_CACHE_MARKS = 4
MAX_ID_LENGTH = 64
# The options without which an answer means the same.
_TUNING = EXTENSIONS | {
    *("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty"),
    *("user", "parallel_tool_calls"),
}
# They label a request and do not change its answer, so a protocol that has no place for them says nothing.
_IDS = ("user", "safety_identifier", "prompt_cache_key")
_LABELS = (*_IDS, "metadata", "store")
_LOGPROBS = ("logprobs", "top_logprobs")
_SIGNATURE_WORDS = ("signature", "thought_signature", "redacted_thinking", "cannot be modified")
_REASONING_WORDS = ("encrypted content", "encrypted_content", "following item")


@dataclass
class Protocol(ABC):
    """One attempt at a call, in one wire format.

    Models at one address differ: a reasoning model takes no `temperature`, say. Such a refusal is free and
    names its cause. So an attempt notes each feature that it `tries`, and the next goes without the culprit.
    """

    call: Call
    config: ModelConfig
    dialect: Dialect
    transcript: Transcript
    refused: Container[int] = ()  # the keys of features that the model has refused in earlier calls
    dropped: Container[int] = ()  # and in earlier attempts at this one
    context: int | None = None
    thinks_past_cap: bool = False
    left_out: set[str] = field(default_factory=set)  # the client's fields that are not sent
    _features: list[tuple[str, int, tuple[str, ...]]] = field(default_factory=list)  # name, key and words
    _marked: list[Json] = field(default_factory=list)

    @staticmethod
    def suits(call: Call, config: ModelConfig) -> bool:
        """Whether to use it for this call, where a server has another too."""
        return True

    @abstractmethod
    def path(self) -> str:
        """The route, after the base URL."""

    @abstractmethod
    def body(self) -> Json:
        """The call's JSON. Raises ProviderError for a call that it cannot express."""

    @abstractmethod
    def read_event(self, event: Json, transcript: Transcript) -> None:
        """Add one streamed event to the transcript. Raises ProviderError for an error event."""

    # Reading

    async def read(self, reply: aiohttp.ClientResponse) -> None:
        """Read the whole stream into the transcript. A worker that writes past its cap is cut off."""
        transcript = self.transcript
        most = self.call.max_tokens * self.dialect.num_passes(self.call.conversation) + MAX_OVERRUN_TOKENS
        if self.thinks_past_cap:
            most += self.config.context or self.context or tokens.LONGEST_THINKING
        try:
            async for event in transport.json_events(reply):
                before = transcript.min_tokens_seen
                self.read_event(event, transcript)
                if transcript.finish_reason:
                    transcript.usage_is_final = bool(transcript.usage) and not transcript.uncounted
                if transcript.min_tokens_seen > before >= most:
                    transcript.overran, transcript.finish_reason = True, transcript.finish_reason or "length"
                    reply.close()
                    break
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise ProviderError("the worker's reply is not in the form of its API") from error
        if transcript.finish_reason is None:
            raise ProviderError("the stream ended before the answer did")
        if transcript.finish_reason not in (*WHOLE, "length", "content_filter"):
            raise ProviderError(f"the worker ended the answer with {transcript.finish_reason!r}")
        if transcript.tool_calls:
            if transcript.finish_reason in WHOLE and self._is_cut_inside_a_call(transcript):
                transcript.finish_reason = "length"
            transcript.end_tool_calls()

    def _is_cut_inside_a_call(self, transcript: Transcript) -> bool:
        """Servers say `tool_calls` whenever they saw a call begin."""
        last, cap = transcript.tool_calls[-1], self.call.max_tokens
        if (usage := transcript.usage) and transcript.usage_is_final:
            room = min(cap, (self.context or math.inf) - usage.prompt_tokens) - usage.completion_tokens
            return room <= MAX_OVERRUN_TOKENS and not last.is_json  # a count may omit a parser's tokens
        return (bool(last.pieces) or transcript.tokens_seen >= cap) and not last.is_json

    def stream_error(self, event: Json) -> ProviderError:
        """An error event as a ProviderError. A refusal before the model has begun is marked as free."""
        error = refusals.error_in_stream(event)
        if error.status in (400, 402, 413, 422, 429, 529) and not self.transcript.began:
            self.transcript.sent = False
        return error

    # Writing

    def tries(self, name: str, *words: str, when: Hashable = None) -> bool:
        """Whether to use a feature, which a refusal would name by those words: yes, unless the model has
        refused it with the same `when`, and to the same API key, whose own text may have been the cause."""
        key = hash((name, when, None if name == "logprobs" else self.call.key_name))
        if key in self.refused or key in self.dropped:
            return False
        self._features.append((name, key, words or (name,)))
        return True

    def culprits(self, error: ProviderError) -> dict[int, bool]:
        """The keys of the feature to do without next, if any, and whether the error's `param` blamed it."""
        blamed = [name for name, _, words in self._features if any(map(error.blames, words))]
        named = [name for name, _, words in self._features if name != "user" and any(map(error.names, words))]
        # Servers refuse these without saying what they dislike.
        suspects = [name for name, _, _ in self._features if name in ("logprobs", "message extras")]
        first = (blamed or named or suspects)[:1]
        return {key: bool(blamed) for name, key, _ in self._features if name in first}

    def options(self, given: Mapping[str, Any], own_words: Mapping[str, str] | None = None) -> Json:
        """The options to send. `own_words` has a protocol's words for each that it takes; None takes all."""
        call, options = self.call, {}
        has_tools, effort = bool(call.conversation.tools), call.options.get("reasoning_effort")
        circumstances = (has_tools, repr(effort)) if has_tools or effort else None
        for name, value in given.items():
            is_optional = not call.needs_logprobs if name in _LOGPROBS else name in _TUNING
            if name in EXTENSIONS and not (call.verbatim or name in self.dialect.extensions):
                continue
            words = name if own_words is None else own_words.get(name)
            if words is None:
                if not (is_optional or name in (*_LABELS, "prediction")):
                    why = "is not taken by its API, or not at the listed price; leave it out"
                    raise cannot_send(name, why)
                if name not in (*_LABELS, *_LOGPROBS) and value not in ("auto", "default"):
                    self.left_out.add(name)
            elif name in _LOGPROBS:
                if not is_optional or self.tries("logprobs", when=circumstances):
                    options[name] = value
            else:
                when = circumstances, repr(value)  # a refusal of one value must harm no other client
                if call.verbatim or not is_optional or self.tries(name, *words.split(), when=when):
                    options[name] = short_id(value) if name in _IDS and isinstance(value, str) else value
                else:
                    self.left_out.add(name)
        return options

    def standard_tier(self) -> Json:
        tier = self.dialect.standard_tier
        return {"service_tier": tier} if tier and self.tries("standard tier", "service_tier") else {}

    def chosen_tools(self) -> tuple[Tool, ...]:
        """The tools that may be called, for a server that cannot be told so and must be shown no other."""
        names = self.call.conversation.tool_choice.names
        return tuple(tool for tool in self.call.conversation.tools if not names or tool.name in names)

    def own_blocks(self, turn: Turn) -> list[SignedBlock]:
        """What this model signed in that turn. It refuses them once the client has edited earlier turns."""
        blocks, _ = signed_blocks(turn, self.config)
        is_kept = blocks and self.tries("signed", *_SIGNATURE_WORDS, *_REASONING_WORDS, when=repr(blocks))
        return blocks if is_kept else []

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
            yield block.fields
            num_calls = max(num_calls, block.num_calls)
        yield from texts + calls[num_calls:]

    def alternating(
        self, write: Callable[[Turn], list[Json]], own_role: str, key: str
    ) -> tuple[list[Json], list[Json]]:
        """The instructions' blocks; and messages of user and `own_role` in turn, with theirs under `key`."""
        system: list[Json] = []
        messages: list[Json] = []
        for turn in instructions_first(self.call.conversation.turns):
            role, blocks = own_role if turn.role == "assistant" else "user", write(turn)
            if turn.is_instruction:
                system += blocks
            elif messages and messages[-1]["role"] == role:
                messages[-1][key] += blocks
            elif blocks:
                messages.append({"role": role, key: blocks})
        # These APIs want a message, where others take instructions alone.
        return (system, messages) if messages else ([], [{"role": "user", key: system}])

    def marked(self, block: Json, extra: Extra) -> Json:
        """The block, with a cache mark if `extra` has one and the model takes them.

        The mark has the pool file's lifetime, which its prices are for: a longer one costs more.
        """
        if not (given := extra.get("cache_control")) or "cache_control" in block or not self.dialect.hosted:
            return block
        if not self.config.takes_cache_marks:
            self.left_out.add("cache_control")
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


def count_in(holder: Any, name: str) -> int:
    """A count of tokens in a worker's report; 0 unless it is a plausible one."""
    count = holder.get(name) if isinstance(holder, dict) else None
    return count if type(count) is int and 0 <= count <= MAX_REPORTED_TOKENS else 0


def cannot_send(field: str, why: str) -> ProviderError:
    return ProviderError(f"{field[:80]} {why}", retryable=False, status=400, param=field[:80])


def thinking_budget(effort: object) -> int:
    """The tokens of thinking for an effort, on older models that take only a number."""
    return {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192}.get(str(effort), 24_576)


def instructions_first(turns: Sequence[Turn], joins_leading: bool = True) -> Sequence[Turn]:
    """The turns with no instruction but at the start, since a template may refuse, drop or move a later one.

    A later one becomes the user's text where it stands, so that the prefix before it stays in the cache.
    """
    result, was_late = list(turns[:1]), False
    for turn in turns[1:]:
        last = result[-1]
        if is_late := turn.is_instruction and not last.is_instruction:
            extra = {key: value for part in turn.parts_of(Text) for key, value in part.extra.items()}
            tagged = Text(f"<system>\n{turn.text}\n</system>", {**extra, **turn.extra})
            turn = Turn("user", (tagged, *turn.parts_of(Image)))
        # Some templates also want user and assistant to alternate.
        is_second_user = (is_late or was_late) and turn.role == last.role == "user"
        if is_second_user or (joins_leading and turn.is_instruction):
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


def inline_image(image: Image) -> tuple[str, ...] | None:
    """The media type and base64 data of a `data:` URL."""
    found = re.fullmatch(r"data:([^;,]*)[^,]*,(.*)", image.url, re.DOTALL)
    return found.groups() if found else None


def arguments_object(call: ToolCall) -> object:
    """A call's arguments as they were written, since parsing would round a long number."""
    return {} if call.parsed_arguments is None else orjson.Fragment(call.arguments)
