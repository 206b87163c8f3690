"""The one interface to a model, wherever it runs: a `Call` in, and its parts and usage in a `Transcript`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from modi.config import ModelConfig
from modi.core.answer import NO_USAGE, Answer, make_answer
from modi.core.conversation import Conversation, Opaque, Thinking, ToolCall, Turn
from modi.providers.dialects import EXTENSIONS, GENERIC
from modi.providers.transcript import SignedBlock, Transcript

# The options without which an answer means the same.
TUNING = EXTENSIONS | {"temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "user"}
TUNING |= {"parallel_tool_calls"}

Health = Literal["healthy", "failing", "loading"]


@dataclass(frozen=True)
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


def answer_of(model: ModelConfig, call: Call, transcript: Transcript) -> Answer:
    """What the call has said so far. Until its stream has ended, that is a cut answer."""
    thinking, text = transcript.thinking_and_text(model.thinks_first)
    opaque = _opaque(model, transcript) if transcript.signed else None
    calls = [
        ToolCall(transcript.call_id(at, call.conversation), each.name, each.arguments or "{}")
        for at, each in enumerate(transcript.tool_calls)
    ]
    stop = transcript.stop_sequence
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


def _opaque(model: ModelConfig, transcript: Transcript) -> Opaque:
    """All of an answer's signed blocks in one, so that a client may return it anywhere in the turn."""
    blocks = [list(block) for block in transcript.signed]
    return Opaque(model.name, {"id": model.model_id, "num_tokens": transcript.tokens_seen, "blocks": blocks})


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


class Overflow(NamedTuple):
    """A worker's word that the prompt does not fit, with the counts that it states."""

    prompt_tokens: int | None
    context: int | None


class ProviderError(Exception):
    """A call failed. `retryable` is False when the worker refused this very request."""

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = True,
        status: int | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable, self.status, self.retry_after_s = retryable, status, retry_after_s
        self.param: str | None = None  # the field that the worker blames
        self.code: str | None = None  # the worker's own name for the error
        self.overflow: Overflow | None = None

    @property
    def is_bad_request(self) -> bool:
        return not self.retryable and self.status is not None

    @property
    def is_rate_limit(self) -> bool:
        return self.status == 429 or (self.status in (503, 529) and self.retry_after_s is not None)

    def blames(self, field: str) -> bool:
        return field in (self.param or "").split(".")

    def names(self, words: str) -> bool:
        return re.search(rf"\b{re.escape(words)}\b", str(self)) is not None


class Provider(ABC):
    """A model that can be called: remote, in this process, or played back from records."""

    context: int | None = None  # prompt plus answer, where the provider knows it
    counts_tokens: bool = True  # False while `count_tokens` is known to have no way to
    gives_logprobs: bool = True  # False once it has refused them
    dialect = GENERIC
    max_output_tokens: int | None = None  # where the worker has said
    thinks_past_cap: bool = False  # its provider bills thinking beyond the cap that it is sent

    @property
    def may_think_past_cap(self) -> bool:
        """Whether it bills thinking beyond its cap, or is not known not to."""
        return self.thinks_past_cap

    @property
    def health(self) -> Health:
        """The model's state. One that is `failing` is asked only on trial, or when nothing else fits."""
        return "healthy"

    @property
    def ready(self) -> bool:
        """Known to be able to answer."""
        return self.health == "healthy"

    @property
    def is_paused(self) -> bool:
        """Whether its worker has asked for no calls for a while."""
        return False

    def admits(self, key_name: str | None, avoid: Collection[str | None] = ()) -> bool:
        """Whether to give it this key's call now, at an address other than those to avoid."""
        return self.health == "healthy" and not avoid

    def expect(self, call: Call) -> None:  # noqa: B027
        """Note that the call is about to start, so that `admits` counts it already."""

    def note_stall(self, call: Call, transcript: Transcript) -> None:  # noqa: B027
        """Note that the call has been silent for longer than this model is allowed."""

    @abstractmethod
    async def complete(self, call: Call, transcript: Transcript) -> None:
        """Generate into `transcript`, or raise ProviderError. Cancelling stops the work at once."""

    @abstractmethod
    async def count_tokens(self, conversation: Conversation, options: Mapping[str, Any]) -> int | None:
        """The prompt's exact length under the model's chat template, or None if it cannot be had."""

    async def start(self) -> None:  # noqa: B027
        """Get ready to serve. Raises ConfigError for a model that can never work."""

    async def close(self) -> None:  # noqa: B027
        """Let go of connections and threads."""
