"""Anthropic's Messages API."""

import re
from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import Field

from modi.core.chat_format import read_function, read_image, read_schema, reading, string
from modi.core.conversation import (
    Conversation,
    Image,
    OutputFormat,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolChoice,
)
from modi.engine import quote
from modi.reply import Reply
from modi.request import MAX_MESSAGES, Sendable, StopText
from modi.server.routes.client_api import (
    AnswerWriter,
    ClientRequest,
    Json,
    JsonObject,
    ParsedRequest,
    TurnBuilder,
    bill_of,
    effort_for,
    resolve_request,
)
from modi.server.streaming import EVENT_STREAM

router = APIRouter(prefix="/v1", tags=["Anthropic"])

Objects = Annotated[list[JsonObject], Field(max_length=MAX_MESSAGES, fail_fast=True)]
# These steer Anthropic's own placement and accounts.
_IGNORED = frozenset(
    {"context_management", "diagnostics", "inference_geo", "service_tier", "speed"}
    | {"user_profile_id", "workspace_id"}
)
# Claude Code opens each request with this line, which would spoil every prefix cache since it changes.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
# The client runs these, but only Anthropic's models know their schemas.
_SCHEMALESS_TOOLS = ("bash_", "text_editor_", "computer_", "memory_")
_MODES: dict[str, Literal["auto", "none", "required"]] = {"auto": "auto", "none": "none"}
_MODES |= {"any": "required", "tool": "required"}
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

    @property
    def wants_thinking(self) -> bool:
        return bool(self.thinking.get("type", "disabled") != "disabled")

    def parse(self, request: Request) -> ParsedRequest:
        tools, left_out = self._tools()
        choice, wanted = self._tool_choice(), self._output_format()
        choice = choice if tools or choice.mode == "required" else ToolChoice()
        with reading("metadata.user_id"):
            user = string(self.metadata.get("user_id") or "")[:1000]
        fields = self.fields_for_models(_IGNORED, reasoning_effort=self._effort(), user=user or None)
        conversation = Conversation(self._turns().build(), tuple(tools), choice, wanted)
        return ParsedRequest(conversation, fields, {"stop": self.stop_sequences}, left_out)

    def _turns(self) -> TurnBuilder:
        turns = TurnBuilder()
        with reading("system"):
            texts = [
                Text(_BILLING_LINE.sub("", each["text"]), _cache_mark(each)) for each in _blocks(self.system)
            ]
            if any(each.text for each in texts):
                turns.add("system", *texts)
        for index, message in enumerate(self.messages):
            with reading(f"messages[{index}]"):
                role, blocks = message["role"], _blocks(message["content"])
                if role not in ("user", "assistant", "system"):
                    raise ValueError("role must be user, assistant or system")
                if index == len(self.messages) - 1:
                    if role == "assistant":
                        raise ValueError(
                            "a model cannot be made to continue an answer; end with a user's message"
                        )
                    if self.cache_control and blocks:
                        blocks = [*blocks[:-1], {"cache_control": self.cache_control, **blocks[-1]}]
                for block in blocks:
                    _add(role, block, turns)
        return turns

    def _tools(self) -> tuple[list[Tool], list[str]]:
        tools, left_out = [], []
        for index, tool in enumerate(self.tools):
            with reading(f"tools[{index}]"):
                if (kind := tool.get("type") or "custom") == "custom":
                    function = tool | {"parameters": tool["input_schema"]}
                    tools.append(read_function(function, _cache_mark(tool)))
                elif kind.startswith(_SCHEMALESS_TOOLS):
                    raise ValueError(
                        f"{kind[:40]!r} has no schema that other models know; give an input_schema"
                    )
                else:
                    left_out.append(kind)
        return tools, left_out

    def _tool_choice(self) -> ToolChoice:
        if not (given := self.tool_choice):
            return ToolChoice()
        with reading("tool_choice"):
            if given["type"] not in _MODES:
                raise ValueError(f"its type must be one of {', '.join(_MODES)}")
            names = (string(given["name"]),) if given["type"] == "tool" else ()
            return ToolChoice(
                _MODES[given["type"]], names, False if given.get("disable_parallel_tool_use") else None
            )

    def _output_format(self) -> OutputFormat | None:
        with reading("output_config.format"):
            wanted = self.output_config.get("format") or self.output_format
            return read_schema({"schema": wanted["schema"]}) if wanted else None

    def _effort(self) -> str | None:
        with reading("output_config.effort"):
            if effort := self.output_config.get("effort"):
                return string(effort)
        with reading("thinking"):
            budget = self.thinking.get("budget_tokens")
            return None if budget is None else effort_for(budget)


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _cache_mark(block: Json) -> Json:
    return {"cache_control": block["cache_control"]} if block.get("cache_control") else {}


def _add(role: Any, block: Json, turns: TurnBuilder) -> None:
    match block["type"]:
        case "tool_use":
            arguments = orjson.dumps(block["input"]).decode()
            call = ToolCall(string(block["id"]), string(block["name"]), arguments, extra=_cache_mark(block))
            turns.add("assistant", call)
        case "tool_result":
            extra = _cache_mark(block) | ({"is_error": True} if block.get("is_error") else {})
            turns.add_result(
                string(block["tool_use_id"]), map(_part, _blocks(block.get("content") or "")), extra
            )
        case "thinking" | "redacted_thinking":
            if text := string(block.get("thinking", "")):
                turns.add("assistant", Thinking(text))
            turns.add_opaque(block.get("signature") or block.get("data"))
        case _:
            turns.add(role, _part(block))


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
    error_event = "error"

    def __init__(self, request: Request, body: MessagesRequest) -> None:
        super().__init__(request)
        # Thinking is shown only when asked for, since clients take the first block for the answer.
        self._wants_thinking = body.wants_thinking
        self._shows_thinking = body.wants_thinking and body.thinking.get("display") != "omitted"
        self._blocks: list[Json] = []
        self._message = {"id": f"msg_{self.record.request_id}", "type": "message", "role": "assistant"}
        self._message["model"] = body.model

    def write_thinking(self, piece: str) -> None:
        if self._shows_thinking:
            self._write("thinking", "thinking", piece)

    def write_opaque(self, packed: str, has_calls: bool) -> None:
        if self._wants_thinking and self._open_kind in (None, "thinking"):
            self._write("thinking", "signature", packed)
        elif has_calls:
            self._open({"type": "redacted_thinking", "data": packed})

    def write_text(self, piece: str, is_refusal: bool = False) -> None:
        self._write("text", "text", piece)

    def begin_call(self, call_id: str, name: str) -> None:
        self._open({"type": "tool_use", "id": call_id, "name": name, "input": {}})

    def write_arguments(self, piece: str) -> None:
        self._delta({"type": "input_json_delta", "partial_json": piece})

    def write_call(self, call: ToolCall) -> None:
        """Write a call. One whose arguments are no object is shown as text, since the API cannot hold it."""
        if call.parsed_arguments is None:
            self.write_text(f"{call.name}({call.arguments})")
        else:
            super().write_call(call)
            self._blocks[-1]["input"] = orjson.Fragment(call.arguments)

    def finish(self, reply: Reply) -> Json:
        answer, usage = reply.answer, reply.answer.usage
        if any(call.parsed_arguments is not None for call in answer.tool_calls):
            reason = "tool_use"
        else:
            reason = "refusal" if reply.refusal else "stop_sequence" if answer.stop_sequence else "end_turn"
        reason = _STOP_REASONS.get(reply.finish_reason, reason)
        end = {
            "stop_reason": reason,
            "stop_sequence": answer.stop_sequence if reason == "stop_sequence" else None,
        }
        # Anthropic counts cached tokens beside the input, where OpenAI counts them in it.
        counts = {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }
        bill = bill_of(reply)
        self._close()
        self._event("message_delta", delta=end, usage=counts, modi=bill)
        self._event("message_stop")
        return {**self._message, "content": self._blocks, **end, "usage": counts, "modi": bill}

    @property
    def _open_kind(self) -> str | None:
        return self._blocks[-1]["type"] if self._blocks else None

    def _write(self, kind: str, key: str, piece: str) -> None:
        if kind != self._open_kind:
            self._open({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
        if self.is_streamed:
            self._delta({"type": f"{key}_delta", key: piece})
        else:
            self._blocks[-1][key] += piece

    def _open(self, block: Json) -> None:
        self._close()
        self._event("content_block_start", index=len(self._blocks), content_block=block)
        self._blocks.append(block)

    def _close(self) -> None:
        """End the open block; before the first, begin the message."""
        if self._blocks:
            self._event("content_block_stop", index=len(self._blocks) - 1)
        else:
            empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
            empty["usage"] = {"input_tokens": 0, "output_tokens": 0}
            self._event("message_start", message=self._message | empty)

    def _delta(self, delta: Json) -> None:
        self._event("content_block_delta", index=len(self._blocks) - 1, delta=delta)

    def _event(self, kind: str, **fields: Any) -> None:
        self.send_json({"type": kind, **fields}, kind)


@router.post("/messages", responses={200: EVENT_STREAM})
async def messages(body: MessagesRequest, request: Request) -> Response:
    """An Anthropic Message. `usage` is that of the answer, and `modi` holds the bill for all calls."""
    return await MessageWriter(request, body).answer(body)


@router.post("/messages/count_tokens")
async def count_tokens(body: MessagesRequest, request: Request) -> Response:
    """The prompt's tokens for the named model, or else the baseline; an estimate if it cannot count."""
    resolved, _ = await resolve_request(body, request)
    with resolved.pool.in_use():
        count = await quote.count_tokens(resolved)
    return Response(orjson.dumps({"input_tokens": count}), media_type="application/json")
