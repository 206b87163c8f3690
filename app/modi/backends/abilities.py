"""Finds out by short calls what a worker can do, for `modi init` and `modi check`."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from modi.backends import schemas, tool_calls
from modi.backends.base import Backend, BackendError, Call, Transcript
from modi.backends.logprobs import PackedLogprobs
from modi.messages import Message, user_message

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
_TOOL = {"name": "get_weather", "description": "The weather in a city.", "parameters": _CITY}
_INSTRUCTION = "Answer every question in a single word, and never explain that word."


async def try_abilities(backend: Backend) -> dict[str, Verdict]:
    """By their keys in the pool file. `backend` must send the role `developer` as it is."""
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
                verdicts[ability] = "works" if await trial(backend) else "ignored"
        except BackendError as error:
            verdicts[ability] = "refused" if error.is_bad_request else "unknown"
        except TimeoutError:
            verdicts[ability] = "unknown"
    return verdicts


async def _tools(backend: Backend) -> bool:
    options = {"tools": [{"type": "function", "function": _TOOL}]}
    said = await _answer(backend, "Call get_weather to find the weather in Paris.", options)
    return any(call["function"]["name"] == _TOOL["name"] for call in tool_calls.assemble(said.tool_calls))


async def _response_format(backend: Backend) -> bool:
    # The prompt does not mention the schema, so only a worker that enforces it can pass.
    schema = {"name": "city", "schema": _CITY, "strict": True}
    options = {"response_format": {"type": "json_schema", "json_schema": schema}}
    said = await _answer(backend, "What is the capital of France?", options)
    return schemas.misfit(options, said.answer_text(thinks_first=False), []) is None


async def _logprobs(backend: Backend) -> bool:
    said = await _ask(backend, user_message("Say yes."), {"logprobs": True, "top_logprobs": 1}, 16)
    return bool(said.raw_logprobs)


async def _developer_role(backend: Backend) -> bool:
    """A template may drop the message silently, which shows in the prompt's length."""
    lengths = []
    for role in ("developer", "system"):
        said = await _ask(backend, [{"role": role, "content": _INSTRUCTION}, *user_message("Hi")], {}, 16)
        lengths.append(said.usage.prompt_tokens if said.usage else 0)
    return lengths[0] > 0 and abs(lengths[0] - lengths[1]) <= 2


async def _answer(backend: Backend, prompt: str, options: Mapping[str, Any]) -> Transcript:
    for cap in CAPS:
        said = await _ask(backend, user_message(prompt), options, cap)
        if said.finish_reason != "length" or said.answer_text(thinks_first=False).strip():
            break
    return said


async def _ask(
    backend: Backend, messages: Sequence[Message], options: Mapping[str, Any], cap: int
) -> Transcript:
    transcript = Transcript()
    transcript.raw_logprobs = PackedLogprobs()
    await backend.complete(
        Call(messages, cap, {"temperature": 0, **options}, needs_logprobs=True), transcript
    )
    return transcript
