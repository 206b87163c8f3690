"""The one interface to a model, wherever it runs: a `Call` in, and its parts and usage in a `Transcript`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from modi.config import ModelConfig
from modi.core.answer import NO_USAGE, Answer, make_answer
from modi.core.conversation import Conversation, Opaque, Thinking, ToolCall, Turn
from modi.providers.dialects import GENERIC
from modi.providers.transcript import SignedBlock, Transcript

Health = Literal["healthy", "failing", "loading"]


@dataclass(slots=True)
class Call:
    """What one model is asked."""

    conversation: Conversation
    max_tokens: int
    options: Mapping[str, Any] = field(default_factory=dict)  # by OpenAI's names: temperature, stop...
    request_id: str = ""
    key_name: str | None = None
    needs_logprobs: bool = False  # if not, a worker that refuses them is asked again without
    avoid: Collection[str | None] = ()  # replicas that have failed this request already
    verbatim: bool = False  # the client named this model, so its fields and its answer pass as they are
    prefer: str | None = None  # the replica that has the start of this prompt in its cache

    @property
    def stops(self) -> list[str]:
        stop = self.options.get("stop") or []
        return [stop] if isinstance(stop, str) else list(stop)


class Overflow(NamedTuple):
    """A worker's word that the prompt does not fit, with the counts that it states."""

    prompt_tokens: int | None
    context: int | None


@dataclass(eq=False)
class ProviderError(Exception):
    """A failed call."""

    message: str
    retryable: bool = True  # False when the worker refused this very request
    status: int | None = None
    param: str | None = None  # the field that the worker blames
    code: str | None = None  # the worker's own name for the error
    retry_after_s: float | None = None
    overflow: Overflow | None = None

    def __str__(self) -> str:
        return self.message

    @property
    def is_bad_request(self) -> bool:
        return not self.retryable and self.status is not None

    @property
    def is_rate_limit(self) -> bool:
        return self.status == 429 or (self.status in (503, 529) and self.retry_after_s is not None)

    def blames(self, field: str) -> bool:
        return field in (self.param or "").split(".")

    def names(self, words: str) -> bool:
        return re.search(rf"\b{re.escape(words)}\b", self.message) is not None


class Provider:
    """A model that can be called: remote, in this process, or played back from records."""

    dialect = GENERIC
    health: Health = "healthy"  # one that is `failing` is asked only on trial, or when nothing else fits
    ready = True  # it is known to be able to answer
    context: int | None = None  # prompt plus answer, where the provider knows it
    max_output_tokens: int | None = None  # where the worker has said
    counts_tokens = True  # False while `count_tokens` is known to have no way to
    gives_logprobs = True  # False once it has refused them
    thinks_past_cap = False  # its provider bills thinking beyond the cap that it is sent
    may_think_past_cap = False  # it does, or is not known not to

    @property
    def is_paused(self) -> bool:
        """Whether its worker has asked for no calls for a while."""
        return False

    def admits(self, key_name: str | None, avoid: Collection[str | None] = ()) -> bool:
        """Whether to give it this key's call now, at an address other than those to avoid."""
        return self.health == "healthy" and not avoid

    def expect(self, call: Call) -> None:
        """Note that the call is about to start, so that `admits` counts it already."""

    def note_stall(self, call: Call, transcript: Transcript) -> None:
        """Note that the call has been silent for longer than this model is allowed."""

    async def complete(self, call: Call, transcript: Transcript) -> None:
        """Generate into `transcript`, or raise ProviderError. Cancelling stops the work at once."""
        raise NotImplementedError

    async def count_tokens(self, conversation: Conversation, options: Mapping[str, Any]) -> int | None:
        """The prompt's exact length under the model's chat template, or None if it cannot be had."""

    async def start(self) -> None:
        """Get ready to serve. Raises ConfigError for a model that can never work."""

    async def close(self) -> None:
        """Let go of connections and threads."""


def answer_of(model: ModelConfig, call: Call, transcript: Transcript) -> Answer:
    """What the call has said so far. Until its stream has ended, that is a cut answer."""
    thinking, text = transcript.thinking_and_text(model.thinks_first)
    opaque, stop = None, transcript.stop_sequence
    if blocks := list(map(list, transcript.signed)):  # all in one, so that a client may return it anywhere
        data = {"id": model.model_id, "num_tokens": transcript.tokens_seen, "blocks": blocks}
        opaque = Opaque(model.name, data)
    calls = [
        ToolCall(transcript.call_id(at, call.conversation), each.name, each.arguments or "{}")
        for at, each in enumerate(transcript.tool_calls)
    ]
    return make_answer(
        model.name,
        None if call.verbatim else call.conversation,
        text,
        transcript.finish_reason or "length",
        transcript.usage if transcript.usage and transcript.usage_is_final else NO_USAGE,
        tuple(calls),
        thinking=(Thinking(thinking, opaque),) if thinking or opaque else (),
        logprobs=transcript.logprobs_of(text),
        signals=transcript.signals,
        is_refusal=bool(transcript.refusal),
        stop_sequence=stop if stop and stop in call.stops else None,
    )


def signed_blocks(turn: Turn, model: ModelConfig) -> tuple[list[SignedBlock], int]:
    """The blocks that this model signed in a turn, and the tokens that it wrote; none if malformed."""
    for part in turn.parts_of(Thinking):
        if (opaque := part.opaque) and opaque.model == model.name:
            try:
                blocks = [SignedBlock(int(a), int(b), dict(fields)) for a, b, fields in opaque.data["blocks"]]
                if opaque.data["id"] == model.model_id:
                    return blocks, min(int(opaque.data["num_tokens"]), 10**7)
            except (LookupError, TypeError, ValueError, OverflowError):
                continue
    return [], 0
