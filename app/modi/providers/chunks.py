"""Reads the chunks that OpenAI-compatible servers stream."""

import math
from typing import Any

import orjson

from modi.core.answer import NO_USAGE, WHOLE, Usage, standard_reason
from modi.providers import refusals, tool_calls
from modi.providers.base import ProviderError
from modi.providers.transcript import Transcript

MAX_REPORTED_TOKENS = 10**9
# vLLM writes -9999 for a token that it has no figure for.
MIN_LOGPROB = -30.0
_CACHE_HIT_NAMES = (
    "cached_tokens",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
)


def absorb(chunk: dict[str, Any], transcript: Transcript) -> None:
    """Add one streamed chunk, or one whole reply, to the transcript."""
    if chunk.get("error") or chunk.get("object") == "error":
        error = refusals.error_in_stream(chunk)
        if error.status in (400, 402, 413, 422, 429) and not transcript.began:
            transcript.sent = False
        raise error
    for choice in chunk.get("choices") or ():
        _absorb_output(choice, transcript)
        # A closing chunk's `stop` does not mend what an earlier one said.
        if (reason := choice.get("finish_reason")) and transcript.finish_reason in (None, *WHOLE):
            transcript.finish_reason = standard_reason(str(reason))
    if usage := chunk.get("usage"):
        _absorb_usage(usage, transcript)
    transcript.usage_is_final = transcript.finish_reason is not None and transcript.is_all_counted


def _absorb_usage(usage: dict[str, Any], transcript: Transcript) -> None:
    prompt, completion = usage.get("prompt_tokens"), usage.get("completion_tokens")
    # No prompt is empty, so a report of zero is a placeholder, not a bill.
    if type(prompt) is not int or type(completion) is not int:
        return
    if not (0 < prompt <= MAX_REPORTED_TOKENS and 0 <= completion <= MAX_REPORTED_TOKENS):
        return
    total, thinking = (
        _count(usage, "total_tokens"),
        _count(usage.get("completion_tokens_details"), "reasoning_tokens"),
    )
    # Anthropic's cache counts lie beside the prompt's, and some gateways leave them so.
    cache = _count(usage, "cache_read_input_tokens") + _count(usage, "cache_creation_input_tokens")
    if cache > prompt or total == prompt + cache + completion:
        prompt += cache
    # Some providers count thinking in the total alone, or beside the answer's tokens.
    completion = max(total - prompt, completion + thinking if thinking > completion else completion)
    hits = [_count(usage.get("prompt_tokens_details"), "cached_tokens")]
    hits += [_count(usage, name) for name in _CACHE_HIT_NAMES]
    earlier = transcript.usage or NO_USAGE
    cached = next((each for each in hits if 0 < each <= prompt), earlier.cached_tokens)
    transcript.usage = Usage(prompt, completion, cached, thinking or earlier.reasoning_tokens)


def _count(holder: Any, name: str) -> int:
    count = holder.get(name) if isinstance(holder, dict) else None
    return count if type(count) is int and 0 <= count <= MAX_REPORTED_TOKENS else 0


def _absorb_output(choice: dict[str, Any], transcript: Transcript) -> None:
    delta, reported = choice.get("delta") or choice.get("message") or {}, choice.get("logprobs")
    if reported and transcript.raw_logprobs is not None:
        transcript.raw_logprobs.extend(_tokens_of(reported))
    if thinking := delta.get("reasoning") or delta.get("reasoning_content"):
        transcript.add_reasoning(str(thinking))
    if content := delta.get("content"):
        if isinstance(content, str):
            transcript.add_text(content, _logprobs(reported, transcript) if reported else ())
        else:
            _absorb_parts(content, transcript)
    if refused := delta.get("refusal"):
        transcript.refusal.append(str(refused))
        transcript.note_output(transcript.refusal[-1])
    if calls := delta.get("tool_calls"):
        for position, call in enumerate(calls if isinstance(calls, list) else [calls]):
            transcript.tool_calls.append(_tool_fragment(call, position))
            transcript.note_output(transcript.tool_calls[-1]["arguments"])


def _absorb_parts(parts: list[dict[str, Any]], transcript: Transcript) -> None:
    for part in parts:
        if thinking := part.get("thinking"):
            pieces = [thinking] if isinstance(thinking, str) else [each.get("text", "") for each in thinking]
            transcript.add_reasoning("".join(pieces))
        elif text := part.get("text"):
            transcript.add_text(str(text))


def _tokens_of(reported: Any) -> list[dict[str, Any]]:
    """With the keys that OpenAI's clients require. Anything in another shape is left out."""
    try:
        return [
            {"bytes": None, **each, "top_logprobs": [{**rival} for rival in each.get("top_logprobs") or ()]}
            for each in reported["content"]
        ]
    except (TypeError, LookupError, AttributeError):
        return []


def _logprobs(reported: Any, transcript: Transcript) -> list[float]:
    """Nothing where they are malformed, since the answer is good without them."""
    try:
        tokens = reported["content"]
        if not transcript.pieces:
            rivals = [tokens[0], *(tokens[0].get("top_logprobs") or ())]
            transcript.first_token_logprobs = {
                str(each["token"]): _bounded(each["logprob"]) for each in rivals
            }
        return [_bounded(token["logprob"]) for token in tokens]
    except (TypeError, LookupError, AttributeError):
        return []


def _bounded(logprob: float) -> float:
    return max(MIN_LOGPROB, min(logprob, 0.0))


def conclude(transcript: Transcript, max_tokens: int, context: int | None) -> None:
    """Raise unless the answer ended in a known way, and mark a tool call that ran out of tokens as cut."""
    if transcript.finish_reason is None:
        raise ProviderError("the stream ended before the answer did")
    if transcript.finish_reason not in (*WHOLE, "length", "content_filter"):
        raise ProviderError(f"the worker ended the answer with {transcript.finish_reason!r}")
    # Servers say `tool_calls` whenever they saw a call begin.
    if transcript.finish_reason in WHOLE and transcript.tool_calls:
        usage = transcript.usage if transcript.usage_is_final else None
        arguments = tool_calls.last_arguments(transcript.tool_calls)
        if usage:
            may_be_cut = usage.completion_tokens >= max_tokens or usage.total_tokens >= (context or math.inf)
        else:
            may_be_cut = bool(arguments) or transcript.tokens_seen >= max_tokens
        if may_be_cut and tool_calls.parsed(arguments) is None:
            transcript.finish_reason = "length"


def _tool_fragment(call: dict[str, Any], position: int) -> dict[str, Any]:
    function, index = call.get("function") or {}, call.get("index")
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else orjson.dumps(arguments).decode()
    return {
        "index": position if index is None else int(index),
        "id": str(call.get("id") or ""),
        "name": str(function.get("name") or ""),
        "arguments": arguments,
    }
