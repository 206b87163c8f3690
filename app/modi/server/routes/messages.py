"""Anthropic's Messages API."""

import re
from typing import Annotated, Any

import orjson
from fastapi import APIRouter
from pydantic import Field

from modi.core.chat_format import read_each, read_function, read_image, read_schema, reading, string
from modi.core.conversation import Image, Text, ToolCall, ToolChoice
from modi.engine import quote
from modi.engine.resolve import ResolvedRequest
from modi.reply import Reply
from modi.request import MAX_MESSAGES, Sendable, StopText
from modi.server.context import CurrentExchange, Exchange
from modi.server.routes import client_api
from modi.server.routes.client_api import ClientRequest, ConversationBuilder, Json, JsonObject, ParsedRequest
from modi.server.writers import STREAMS, AnswerWriter, PieceKind, bill_of

router = APIRouter(prefix="/v1", tags=["Anthropic"])

Objects = Annotated[list[JsonObject], Field(max_length=MAX_MESSAGES, fail_fast=True)]
# These steer Anthropic's own placement and accounts.
_IGNORED = {
    *("context_management", "diagnostics", "inference_geo", "service_tier", "speed"),
    *("user_profile_id", "workspace_id"),
}
# Claude Code opens each request with this line, which would spoil every prefix cache since it changes.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
# The client runs these, but only Anthropic's models know their schemas.
_SCHEMALESS_TOOLS = ("bash_", "text_editor_", "computer_", "memory_")
_MODES: Json = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


class MessagesRequest(ClientRequest):
    messages: Objects
    system: Annotated[str, Sendable] | Objects = ""
    stop_sequences: Annotated[list[StopText], Field(max_length=16)] = []
    tools: Objects = []
    tool_choice: JsonObject = {}
    output_config: JsonObject = {}
    output_format: JsonObject | None = None
    """The older place of `output_config.format`."""
    thinking: JsonObject = {}
    metadata: JsonObject = {}
    cache_control: JsonObject | None = None

    def parse(self, exchange: Exchange) -> ParsedRequest:
        reader = BlockReader()
        read_each("tools", self.tools, reader.add_tool)
        with reading("system"):
            texts = [Text(_BILLING_LINE.sub("", b["text"]), _cache_mark(b)) for b in _blocks(self.system)]
            if any(each.text for each in texts):
                reader.add("system", *texts)
        with reading(f"messages[{len(self.messages) - 1}]"):
            for last in self.messages[-1:]:
                if last["role"] == "assistant":
                    raise ValueError("a model cannot be made to continue an answer; end with a user's turn")
                if self.cache_control and (blocks := _blocks(last["content"])):
                    last["content"] = [*blocks[:-1], {"cache_control": self.cache_control, **blocks[-1]}]
        read_each("messages", self.messages, reader.add_message)
        with reading("tool_choice"):
            choice = _tool_choice(self.tool_choice) if self.tool_choice else ToolChoice()
        with reading("output_config.format"):
            wanted = self.output_config.get("format") or self.output_format
            conversation = reader.build(choice, read_schema({"schema": wanted["schema"]}) if wanted else None)
        with reading("metadata.user_id"):
            user = string(self.metadata.get("user_id") or "")[:1000]
        fields = self.fields_for_models(_IGNORED, reasoning_effort=self._effort(exchange), user=user or None)
        options = {"stop": self.stop_sequences} if self.stop_sequences else {}
        return ParsedRequest(conversation, fields, options, reader.tools_left_out)

    def _effort(self, exchange: Exchange) -> str | None:
        named = exchange.ensemble.pool.members.get(self.model)
        # A named model's fields are never dropped, so one of another API gets only an effort that was given.
        is_translated = named is None or "anthropic" in named.provider.dialect.protocols
        kind = self.thinking.get("type") if is_translated else None
        if kind == "disabled":
            return "none"
        with reading("output_config.effort"):
            if effort := self.output_config.get("effort"):
                return string(effort)
        with reading("thinking"):
            if (budget := self.thinking.get("budget_tokens")) is not None:
                return client_api.effort_for(budget)
        return "high" if kind == "adaptive" else None  # Anthropic's default


class BlockReader(ConversationBuilder):
    def add_tool(self, tool: Json) -> None:
        if (kind := tool.get("type") or "custom") == "custom":
            function = read_function(tool | {"parameters": tool["input_schema"]}, _cache_mark(tool))
            self.tools[function.name] = function
        elif kind.startswith(_SCHEMALESS_TOOLS):
            raise ValueError(f"{kind[:40]!r} has no schema that other models know; give an input_schema")
        else:
            self.tools_left_out.append(kind)

    def add_message(self, message: Json) -> None:
        if message["role"] not in ("user", "assistant", "system"):
            raise ValueError("role must be user, assistant or system")
        for block in _blocks(message["content"]):
            if block["type"] == "tool_use":
                arguments, mark = orjson.dumps(block["input"]).decode(), _cache_mark(block)
                self.add("assistant", ToolCall(string(block["id"]), string(block["name"]), arguments, mark))
            elif block["type"] == "tool_result":
                extra = _cache_mark(block) | ({"is_error": True} if block.get("is_error") else {})
                self.add_result(block["tool_use_id"], map(_part, _blocks(block.get("content") or "")), extra)
            elif block["type"] in ("thinking", "redacted_thinking"):
                self.add_thinking(block.get("thinking", ""), block.get("signature") or block.get("data"))
            else:
                self.add(message["role"], _part(block))


def _tool_choice(given: Json) -> ToolChoice:
    if given["type"] not in _MODES:
        raise ValueError(f"its type must be one of {', '.join(_MODES)}")
    names = (string(given["name"]),) if given["type"] == "tool" else ()
    return ToolChoice(_MODES[given["type"]], names, False if given.get("disable_parallel_tool_use") else None)


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _cache_mark(block: Json) -> Json:
    return {"cache_control": block["cache_control"]} if block.get("cache_control") else {}


def _part(block: Json) -> Text | Image:
    source, mark = block.get("source") or {}, _cache_mark(block)
    match block["type"], source.get("type"):
        case "text", _:
            return Text(string(block["text"]), mark)
        case "tool_reference", _:  # deferred tools are offered like any other
            return Text(f"The tool {block['tool_name']} can now be called.", mark)
        case "document", "text":
            return Text(string(source["data"]), mark)
        case "image", "base64":
            return read_image(f"data:{source['media_type']};base64,{source['data']}", extra=mark)
        case "image", "url":
            return read_image(source["url"], extra=mark)
        case "image", _:
            raise ValueError("an image needs a `source` of type base64 or url")
    raise ValueError(f"{str(block['type'])[:40]!r} content is not supported; send text or images")


class MessageWriter(AnswerWriter):
    """Writes an answer as content blocks. The last one is open."""

    def __init__(self, exchange: Exchange, request: ResolvedRequest, body: MessagesRequest) -> None:
        super().__init__(exchange, request)
        # Thinking is shown only when asked for, since clients take the first block for the answer.
        self._wants_thinking = body.thinking.get("type", "disabled") != "disabled"
        self._shows_thinking = self._wants_thinking and body.thinking.get("display") != "omitted"
        self._head = {"id": f"msg_{request.id}", "type": "message", "role": "assistant", "model": body.model}
        self._blocks: list[Json] = []

    def write(self, kind: PieceKind, piece: str) -> None:
        if kind == "arguments":
            self._delta({"type": "input_json_delta", "partial_json": piece})
        elif kind != "thinking":
            self._extend("text", "text", piece)
        elif self._shows_thinking:
            self._extend("thinking", "thinking", piece)

    def write_call(self, call: ToolCall, is_whole: bool) -> None:
        if is_whole and call.parsed_arguments is None:  # the API can hold only an object
            self.write("text", f"{call.name}({call.arguments})")
            return
        self._open({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
        if is_whole:
            self.write("arguments", call.arguments)
            self._blocks[-1]["input"] = orjson.Fragment(call.arguments)

    def write_signature(self, packed: str, has_calls: bool) -> None:
        if self._wants_thinking and (not self._blocks or self._blocks[-1]["type"] == "thinking"):
            self._extend("thinking", "signature", packed)
        elif has_calls:
            self._open({"type": "redacted_thinking", "data": packed})

    def finish(self, reply: Reply) -> Json:
        self.write_rest(reply)
        self._close()
        answer, usage = reply.answer, reply.answer.usage
        reason = _stop_reason(reply)
        stop = answer.stop_sequence if reason == "stop_sequence" else None
        # Anthropic counts cached tokens beside the input, where OpenAI counts them in it.
        counts = {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }
        end, bill = {"stop_reason": reason, "stop_sequence": stop}, bill_of(reply)
        self._event("message_delta", delta=end, usage=counts, modi=bill)
        self._event("message_stop")
        return {**self._head, "content": self._blocks, **end, "usage": counts, "modi": bill}

    def _extend(self, kind: str, key: str, piece: str) -> None:
        if not self._blocks or self._blocks[-1]["type"] != kind:
            self._open({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
        if not self.request.stream:
            self._blocks[-1][key] += piece
        self._delta({"type": f"{key}_delta", key: piece})

    def _open(self, block: Json) -> None:
        self._close()
        self._event("content_block_start", index=len(self._blocks), content_block=block)
        self._blocks.append(block)

    def _close(self) -> None:
        """End the open block; before the first, begin the message."""
        if self._blocks:
            self._event("content_block_stop", index=len(self._blocks) - 1)
            return
        empty: Json = self._head | {"content": [], "stop_reason": None, "stop_sequence": None}
        self._event("message_start", message=empty | {"usage": {"input_tokens": 0, "output_tokens": 0}})

    def _delta(self, delta: Json) -> None:
        self._event("content_block_delta", index=len(self._blocks) - 1, delta=delta)

    def _event(self, kind: str, **fields: Any) -> None:
        self.send({"type": kind, **fields}, kind)


def _stop_reason(reply: Reply) -> str:
    if reply.finish_reason in _STOP_REASONS:
        return _STOP_REASONS[reply.finish_reason]
    if any(call.parsed_arguments is not None for call in reply.answer.tool_calls):
        return "tool_use"
    if reply.refusal:
        return "refusal"
    return "stop_sequence" if reply.answer.stop_sequence else "end_turn"


@router.post("/messages", **STREAMS)
async def messages(body: MessagesRequest, exchange: CurrentExchange) -> bytes:
    """An Anthropic Message. `usage` is that of the answer, and `modi` holds the bill for all calls."""
    return await MessageWriter(exchange, await client_api.resolve_request(body, exchange), body).respond()


@router.post("/messages/count_tokens", response_model=None)
async def count_tokens(body: MessagesRequest, exchange: CurrentExchange) -> bytes:
    """The prompt's tokens for the named model, or else the baseline; an estimate if it cannot count."""
    request = await client_api.resolve_request(body, exchange)
    with request.pool.in_use():
        return orjson.dumps({"input_tokens": await quote.count_tokens(request)})
