"""A reply as a Message and its content blocks."""

from typing import Any

import orjson

from modi.providers import tool_calls
from modi.reply import Reply
from modi.server.routes.chat.answer import Tokens

Block = dict[str, Any]
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


def opened(model: str, request_id: str) -> dict[str, Any]:
    return {
        "id": f"msg_{request_id}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def blocks_of(reply: Reply, shows_thinking: bool) -> list[Block]:
    blocks = [block("thinking", reply.reasoning)] if reply.reasoning and shows_thinking else []
    return (
        blocks
        + ([block("text", reply.text)] if reply.text else [])
        + list(map(call_block, reply.tool_calls or ()))
    )


def block(kind: str, text: str) -> Block:
    return {"type": kind, kind: text} | ({"signature": ""} if kind == "thinking" else {})


def call_block(call: dict[str, Any]) -> Block:
    """A tool's input must be an object, so a call with broken arguments is shown as text, and not run."""
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    if tool_calls.parsed(arguments) is None:
        return block("text", f"{name}({arguments})")
    return {"type": "tool_use", "id": call["id"], "name": name, "input": orjson.Fragment(arguments)}


def stop_reason(reply: Reply) -> str:
    if reply.refusal:
        return "refusal"
    uses_tool = any(call_block(call)["type"] == "tool_use" for call in reply.tool_calls or ())
    return _STOP_REASONS.get(reply.finish_reason, "tool_use" if uses_tool else "end_turn")


def usage(reply: Reply) -> dict[str, Any]:
    """Anthropic counts cached tokens beside the input, where OpenAI counts them in it."""
    tokens = Tokens.of(reply)
    return {
        "input_tokens": tokens.prompt - tokens.cached,
        "cache_read_input_tokens": tokens.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": tokens.completion,
        "output_tokens_details": {"thinking_tokens": tokens.reasoning},
    }
