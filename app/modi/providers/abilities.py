"""Finds out by short calls what a worker can do, for `modi init` and `modi check`."""

import asyncio
from typing import Any, Literal

from modi.config import ModelConfig
from modi.core.answer import Answer
from modi.core.conversation import Conversation, OutputFormat, Tool, Turn
from modi.providers.base import Call, Provider, ProviderError, answer_of
from modi.providers.transcript import PackedLogprobs, Transcript

# `ignored`: it took the request and answered without it. `unknown`: the call failed for another reason.
Verdict = Literal["works", "refused", "ignored", "unknown"]

# Enough for a server that must load the model first.
TIMEOUT_S = 180
# The second is for a model that spends the first on thinking.
CAPS = (64, 2048)
_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
_TOOL = Tool("get_weather", _CITY, "The weather in a city.")
_INSTRUCTION = "Answer every question in a single word, and never explain that word."


async def try_abilities(provider: Provider) -> dict[str, Verdict]:
    """By their keys in the pool file. `provider` must send the role `developer` as it is."""
    trials = {
        "tools": _tools,
        "response_format": _response_format,
        "logprobs": _logprobs,
        "developer_role": _developer_role,
    }
    verdicts: dict[str, Verdict] = {}
    for ability, trial in trials.items():
        try:
            async with asyncio.timeout(TIMEOUT_S):
                verdicts[ability] = "works" if await trial(provider) else "ignored"
        except ProviderError as error:
            verdicts[ability] = "refused" if error.is_bad_request else "unknown"
        except TimeoutError:
            verdicts[ability] = "unknown"
    return verdicts


async def _tools(provider: Provider) -> bool:
    question = Turn.of_text("user", "Call get_weather to find the weather in Paris.")
    answer = await _answer(provider, Conversation((question,), (_TOOL,)))
    return any(call.name == _TOOL.name for call in answer.tool_calls)


async def _response_format(provider: Provider) -> bool:
    # The prompt does not mention the schema, so only a worker that enforces it can pass.
    question = Turn.of_text("user", "What is the capital of France?")
    wanted = OutputFormat("json_schema", _CITY, "city", strict=True)
    return (await _answer(provider, Conversation((question,), output_format=wanted))).whole


async def _logprobs(provider: Provider) -> bool:
    _, transcript = await _ask(
        provider, Conversation.of_prompt("Say yes."), 16, logprobs=True, top_logprobs=1
    )
    return bool(transcript.raw_logprobs)


async def _developer_role(provider: Provider) -> bool:
    """A template may drop the message silently, which shows in the prompt's length."""
    lengths = []
    for instruction in (Turn.of_text("developer", _INSTRUCTION), Turn.of_text("system", _INSTRUCTION)):
        _, transcript = await _ask(provider, Conversation((instruction, Turn.of_text("user", "Hi"))), 16)
        lengths.append(transcript.usage.prompt_tokens if transcript.usage else 0)
    return lengths[0] > 0 and abs(lengths[0] - lengths[1]) <= 2


async def _answer(provider: Provider, conversation: Conversation) -> Answer:
    for cap in CAPS:
        answer, _ = await _ask(provider, conversation, cap)
        if answer.finish_reason != "length" or answer.text.strip():
            break
    return answer


async def _ask(
    provider: Provider, conversation: Conversation, cap: int, **options: Any
) -> tuple[Answer, Transcript]:
    call, transcript = (
        Call(conversation, cap, {"temperature": 0, **options}, needs_logprobs=True),
        Transcript(),
    )
    transcript.raw_logprobs = PackedLogprobs()
    await provider.complete(call, transcript)
    return answer_of(ModelConfig(name="trial"), call, transcript), transcript
