"""A provider that plays recorded answers back, and cuts them at the cap as a worker would."""

import math
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from modi.core.answer import Answer, Usage
from modi.core.conversation import Conversation
from modi.providers.base import Call, Provider, ProviderError
from modi.providers.transcript import PartialCall, Transcript
from modi.signals import logprobs
from modi.signals.self_check import SELF_CHECK


@dataclass(frozen=True, slots=True)
class Recording:
    conversation: Conversation
    answers: Mapping[str, Answer]  # by model


# Set around a request. Tasks inherit it, so that several records can play at once.
playing: ContextVar[Recording] = ContextVar("playing")


class RecordedProvider(Provider):
    def __init__(self, model: str, live: Provider | None = None) -> None:
        """`live` takes the calls that are not for the recorded prompt, such as one to merge answers."""
        self._model, self._live = model, live

    async def complete(self, call: Call, transcript: Transcript) -> None:
        recording = playing.get()
        answer = recording.answers.get(self._model)
        if answer and call.conversation.turns == recording.conversation.turns:
            _play(answer, call, transcript)
        elif answer and call.conversation == SELF_CHECK.prompt(recording.conversation, answer.text):
            usage = Usage(answer.usage.total_tokens + SELF_CHECK.question_tokens, SELF_CHECK.max_tokens)
            _play(replace(answer, text="Yes", usage=usage), call, transcript)
            if (chance := answer.signals.get(SELF_CHECK.name)) is not None:
                chances = {"Yes": chance, "No": 1 - chance}
                transcript.first_token_logprobs = {word: math.log(p) for word, p in chances.items() if p}
        elif self._live:
            await self._live.complete(call, transcript)
        else:
            raise ProviderError("no answer to this prompt is recorded", retryable=False)

    async def count_tokens(self, conversation: Conversation, options: Mapping[str, Any]) -> int | None:
        recording = playing.get()
        if conversation.turns == recording.conversation.turns and self._model in recording.answers:
            return recording.answers[self._model].usage.prompt_tokens
        return await self._live.count_tokens(conversation, options) if self._live else None


def _play(answer: Answer, call: Call, transcript: Transcript) -> None:
    num_tokens, is_cut = min(answer.num_tokens, call.max_tokens), answer.num_tokens > call.max_tokens
    transcript.sent = transcript.began = transcript.usage_is_final = True
    transcript.add_text(answer.text[: len(answer.text) * num_tokens // answer.num_tokens if is_cut else None])
    for index, each in enumerate(answer.tool_calls):
        transcript.tool_calls.append(PartialCall(index, each.id, each.name, [each.arguments]))
    transcript.set_usage(answer.usage._replace(completion_tokens=num_tokens))
    transcript.finish_reason = "length" if is_cut else answer.finish_reason
    if call.options.get("logprobs"):
        transcript.signals = {name: answer.signals[name] for name in logprobs.NAMES if name in answer.signals}
