"""A reply as a Response object and its output items."""

import secrets
import time
from typing import Any

from modi.providers.transcript import PackedLogprobs, Token
from modi.reply import Reply
from modi.server.routes.chat.answer import Tokens, bill_of
from modi.server.routes.responses.request import ResponsesRequest

Item = dict[str, Any]
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def opened(body: ResponsesRequest, request_id: str) -> dict[str, Any]:
    extra = body.model_extra or {}
    return {
        "id": f"resp_{request_id}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "in_progress",
        "model": body.model,
        "output": [],
        "error": None,
        "incomplete_details": None,
        "instructions": body.instructions,
        "max_output_tokens": body.max_output_tokens,
        "metadata": extra.get("metadata", {}),
        "parallel_tool_calls": extra.get("parallel_tool_calls", True),
        "previous_response_id": None,
        "store": False,
        "temperature": body.temperature,
        "text": {"format": {"type": "text"}} | body.text,
        "tool_choice": body.tool_choice or "auto",
        "tools": body.tools,
        "top_p": body.top_p,
    }


def closed(response: dict[str, Any], reply: Reply, output: list[Item]) -> dict[str, Any]:
    tokens, reason = Tokens.of(reply), _INCOMPLETE.get(reply.finish_reason)
    return response | {
        "status": status_of(reply),
        "incomplete_details": reason and {"reason": reason},
        "output": output,
        "usage": {
            "input_tokens": tokens.prompt,
            "input_tokens_details": {"cached_tokens": tokens.cached, "cache_write_tokens": 0},
            "output_tokens": tokens.completion,
            "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
            "total_tokens": tokens.prompt + tokens.completion,
        },
        "modi": bill_of(reply),
    }


def status_of(reply: Reply) -> str:
    return "incomplete" if reply.finish_reason in _INCOMPLETE else "completed"


def items_of(reply: Reply) -> list[Item]:
    done = {"status": status_of(reply)}
    items = [item_for("reasoning_text", reply.reasoning) | done] if reply.reasoning else []
    if reply.text:
        items.append(item_for("refusal" if reply.refusal else "output_text", reply.text, reply) | done)
    return items + [call_item(call) | done for call in reply.tool_calls or ()]


def item_for(kind: str, text: str, reply: Reply | None = None) -> Item:
    """An item with one part of that kind."""
    if kind == "reasoning_text":
        return {"id": _id("rs"), "type": "reasoning", "summary": [], "content": [part(kind, text)]}
    return {"id": _id("msg"), "type": "message", "role": "assistant", "content": [part(kind, text, reply)]}


def part(kind: str, text: str, reply: Reply | None = None) -> dict[str, Any]:
    if kind != "output_text":
        return {"type": kind, "refusal" if kind == "refusal" else "text": text}
    logprobs = PackedLogprobs(map(_with_bytes_throughout, (reply and reply.logprobs) or ())).as_json()
    return {"type": kind, "text": text, "annotations": [], "logprobs": logprobs}


def call_item(call: dict[str, Any]) -> Item:
    return {"id": _id("fc"), "type": "function_call", "call_id": call["id"], **call["function"]}


def _with_bytes_throughout(token: Token) -> Token:
    return _with_bytes(token) | {"top_logprobs": list(map(_with_bytes, token["top_logprobs"]))}


def _with_bytes(token: Token) -> Token:
    return token | {"bytes": token.get("bytes") or list(str(token.get("token")).encode())}


def _id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
