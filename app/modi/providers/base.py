"""The one interface to a model, wherever it runs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from modi.config import ModelConfig
from modi.core.answer import NO_USAGE, Answer, make_answer
from modi.core.chat_format import Message, chat_fields, chat_messages
from modi.core.conversation import Conversation, Thinking
from modi.providers import tool_calls
from modi.providers.dialects import Dialect
from modi.providers.transcript import Transcript

Health = Literal["healthy", "failing", "loading"]


@dataclass(frozen=True)
class Call:
    conversation: Conversation
    max_tokens: int
    options: Mapping[str, Any] = field(default_factory=dict)  # by OpenAI's names: temperature, stop...
    request_id: str = ""
    key_name: str | None = None
    needs_logprobs: bool = False  # if not, a worker that refuses them is asked again without
    avoid: Collection[str | None] = ()  # replicas that have failed this request already
    verbatim: bool = False  # the client named this model, so its fields and its answer pass as they are
    prefer: str | None = None  # the replica that has the start of this prompt in its cache

    @cached_property
    def messages(self) -> list[Message]:
        return chat_messages(self.conversation)

    @cached_property
    def fields(self) -> dict[str, Any]:
        """Its options, and the chat's fields for its tools and its output format."""
        return {**self.options, **chat_fields(self.conversation)}


def answer_of(model: ModelConfig, call: Call, transcript: Transcript) -> Answer:
    """What the call has said so far. Until its stream has ended, that is a cut answer."""
    thinking, text = transcript.thinking_and_text(model.thinks_first)
    return make_answer(
        model.name,
        None if call.verbatim else call.conversation,
        text,
        transcript.finish_reason or "length",
        transcript.usage if transcript.usage and transcript.usage_is_final else NO_USAGE,
        tool_calls.assemble(transcript.tool_calls, call.conversation),
        thinking=(Thinking(thinking),) if thinking else (),
        logprobs=transcript.logprobs_of(text),
        signals=transcript.signals,
        is_refusal=bool(transcript.refusal),
    )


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

    @property
    def is_bad_request(self) -> bool:
        return not self.retryable and self.status is not None

    @property
    def is_rate_limit(self) -> bool:
        return self.status == 429 or (self.status in (503, 529) and self.retry_after_s is not None)

    def blames(self, field: str) -> bool:
        return field in (self.param or "").split(".")

    def names(self, field: str) -> bool:
        return re.search(rf"\b{field}\b", str(self)) is not None


class Provider(ABC):
    context: int | None = None  # prompt plus answer, where the provider knows it
    counts_tokens: bool = True  # False while `count_tokens` is known to have no way to
    gives_logprobs: bool = True  # False once it has refused them
    dialect = Dialect("generic")
    max_output_tokens: int | None = None  # where the worker has said
    thinks_past_cap: bool = False  # its provider bills thinking beyond the cap that it is sent

    @property
    def health(self) -> Health:
        """A `loading` model is never asked; a `failing` one only on trial, or when nothing else fits."""
        return "healthy"

    @property
    def ready(self) -> bool:
        """Known to be able to answer."""
        return self.health == "healthy"

    @property
    def is_paused(self) -> bool:
        """Its worker has asked for no calls for a while."""
        return False

    def admits(self, key_name: str | None, avoid: Collection[str | None] = ()) -> bool:
        """Whether to give it this key's call now, at an address other than those to avoid."""
        return self.health == "healthy" and not avoid

    def expect(self, call: Call) -> None:  # noqa: B027
        """The call is about to start, which `admits` must know of before it does."""

    def note_stall(self, call: Call, transcript: Transcript) -> None:  # noqa: B027
        """The call has been silent for longer than this model is allowed."""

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
