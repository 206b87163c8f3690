"""Reads the chunks that OpenAI-compatible servers stream."""

from typing import Any

import orjson

from modi.backends import refusals
from modi.backends.base import BackendError, Transcript, Usage

MAX_REPORTED_TOKENS = 10**9
# vLLM writes -9999 for a token that it has no figure for.
MIN_LOGPROB = -30.0
_BROKEN_OFF = ("abort", "error")


def absorb(chunk: dict[str, Any], transcript: Transcript) -> None:
    """Add one streamed chunk, or one whole reply, to the transcript."""
    if chunk.get("error") or chunk.get("object") == "error":
        error = refusals.error_in_stream(chunk)
        if error.status in (400, 413, 422, 429) and not transcript.began:
            transcript.sent = False
        raise error
    for choice in chunk.get("choices") or ():
        _absorb_output(choice, transcript)
        if finish_reason := choice.get("finish_reason"):
            transcript.finish_reason = str(finish_reason)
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
    # Some providers count thinking in the total alone.
    if type(total := usage.get("total_tokens")) is int and prompt + completion < total <= MAX_REPORTED_TOKENS:
        completion = total - prompt
    transcript.usage = Usage(prompt, completion)
    if details := usage.get("prompt_tokens_details"):
        transcript.cached_tokens = _part(details, "cached_tokens", prompt)
    if details := usage.get("completion_tokens_details"):
        transcript.reasoning_tokens = _part(details, "reasoning_tokens", completion)


def _part(details: Any, name: str, whole: int) -> int:
    count = details.get(name) if isinstance(details, dict) else None
    return count if type(count) is int and 0 <= count <= whole else 0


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


def require_finished(transcript: Transcript) -> None:
    if transcript.finish_reason is None:
        raise BackendError("the stream ended before the answer did")
    if transcript.finish_reason in _BROKEN_OFF:
        raise BackendError(f"the worker ended the answer with {transcript.finish_reason!r}")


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
