"""OpenAI's Responses API."""

import hashlib
import itertools
import json
import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter
from pydantic import Field, PrivateAttr
from pydantic_core import from_json

from modi.core import chat_format
from modi.core.chat_format import given, read_each, reading, string
from modi.core.conversation import Image, OutputFormat, Text, ToolCall
from modi.engine.resolve import ResolvedRequest
from modi.errors import ModiError, OutOfTokensError, PromptTooLongError
from modi.providers.transcript import PackedLogprobs, Token
from modi.reply import Reply
from modi.request import MAX_MESSAGES, Sendable
from modi.server.context import CurrentExchange, Exchange
from modi.server.errors import error_body, is_final
from modi.server.routes import client_api
from modi.server.routes.client_api import ClientRequest, ConversationBuilder, Json, JsonObject, ParsedRequest
from modi.server.writers import STREAMS, AnswerWriter, PieceKind, bill_of, openai_usage

router = APIRouter(prefix="/v1", tags=["OpenAI"])

MAX_ITEMS = 2 * MAX_MESSAGES
MAX_NAME_CHARS = 64  # of a function, at most providers
MAX_STORED_BYTES = 64_000_000
MAX_REFERENCED_BYTES = 16_000_000
ITEM_LIFETIME_S = 3600
_BYTES_AN_ITEM = 400  # beside its JSON
_STATELESS = "modi stores no responses, so send the whole conversation in `input`"
_REFUSED = {
    "previous_response_id": _STATELESS,
    "conversation": _STATELESS,
    "prompt": "modi stores no prompts, so send its text in `instructions`",
    "background": "modi stores no responses, so wait for the reply or stream it",
}
# These steer storage, a provider's own tools, or what to do with a prompt that is refused here.
_IGNORED = {
    *("metadata", "client_metadata", "storage_routing", "background", "background_options", "image"),
    *("stream_options", "max_tool_calls", "access_programs", "truncation", "context_management"),
}
# The client runs these, but only OpenAI's models know their schemas.
_SCHEMALESS_TOOLS = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_ECHOED = ("model", "instructions", "max_output_tokens", "tools", "temperature", "top_p")
_LOGPROBS = "message.output_text.logprobs"
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# By the name of a part's events: the start of its item's id, and that item while it is empty.
_ITEMS: dict[str, tuple[str, Json]] = {
    "reasoning_text": ("rs", {"type": "reasoning", "summary": [], "content": []}),
    "signature": ("rs", {"type": "reasoning", "summary": []}),
    "output_text": ("msg", {"type": "message", "role": "assistant", "content": []}),
    "refusal": ("msg", {"type": "message", "role": "assistant", "content": []}),
    "function_call_arguments": ("fc", {"type": "function_call", "arguments": ""}),
    "custom_tool_call_input": ("ctc", {"type": "custom_tool_call", "input": ""}),
}
_PARTS = {"thinking": "reasoning_text", "text": "output_text", "refusal": "refusal"}


class ResponsesRequest(ClientRequest):
    input: Annotated[str, Sendable] | Annotated[list[JsonObject], Field(max_length=MAX_ITEMS, fail_fast=True)]
    instructions: Annotated[str, Sendable] | None = None
    max_output_tokens: client_api.MaxTokens | None = None
    tools: Annotated[list[JsonObject], Field(fail_fast=True)] = []
    tool_choice: Literal["none", "auto", "required"] | JsonObject | None = None
    text: JsonObject = {}
    reasoning: JsonObject = {}
    include: Annotated[list[str], Field(fail_fast=True)] = []
    store: bool = True
    """Keep the output items in memory for an hour, so that an `item_reference` can name them."""

    _origins: dict[str, Json] = PrivateAttr(default_factory=dict)

    def origin_of(self, name: str) -> Json:
        """The tool behind a function that a model called. Known once the request is parsed."""
        return self._origins.get(name) or {"name": name}

    def parse(self, exchange: Exchange) -> ParsedRequest:
        for name, why in _REFUSED.items():
            if (self.model_extra or {}).get(name):
                raise client_api.refusal(name, why)
        reader = ItemReader(exchange, self._origins)
        read_each("tools", self.tools, reader.add_tool)
        if self.instructions:
            reader.add("system", Text(self.instructions))
        items = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        read_each("input", items, reader.add_item)
        with reading("tool_choice"):
            choice = chat_format.read_tool_choice(self.fields_given(chat_format.FIELDS), _chosen_name)
        with reading("text.format"):
            conversation = reader.build(choice, _output_format(self.text.get("format") or {"type": "text"}))
        with reading("reasoning.effort"):
            effort = string(self.reasoning.get("effort") or "") or None
        fields = self.fields_for_models(_IGNORED, reasoning_effort=effort)
        fields |= given(verbosity=self.text.get("verbosity"), logprobs=_LOGPROBS in self.include)
        options = given(max_tokens=self.max_output_tokens)
        return ParsedRequest(conversation, fields, options, reader.tools_left_out)


class ItemReader(ConversationBuilder):
    """The models know each tool as a function with a flat name. `origins` has it as its client knows it."""

    def __init__(self, exchange: Exchange, origins: dict[str, Json]) -> None:
        super().__init__()
        self._exchange, self._origins, self._num_referenced_bytes = exchange, origins, 0

    def add_tool(self, tool: Json, namespace: str | None = None) -> None:
        kind = string(tool["type"])
        if kind == "namespace" and namespace is None:
            for each in tool["tools"]:
                self.add_tool(each, string(tool["name"]))
        elif kind in ("function", "custom"):
            name = flat_name(tool["name"], namespace)
            origin = given(name=tool["name"], namespace=namespace or None)
            parameters = tool.get("parameters") or {"type": "object", "properties": {}}
            if kind == "custom":
                origin["type"], parameters = "custom_tool_call", _text_input(tool)
            if self._origins.setdefault(name, origin) != origin:
                raise ValueError(f"two tools are named {name[:80]!r}")
            self.tools[name] = chat_format.read_function(tool | {"name": name, "parameters": parameters})
        elif kind in _SCHEMALESS_TOOLS:
            raise ValueError(f"{kind!r} has no schema that other models know; offer a function")
        else:
            self.tools_left_out.append(kind)

    def add_item(self, item: Json) -> None:
        if item.get("type") == "item_reference" or item.keys() - {"type"} == {"id"}:
            item = self._stored(string(item["id"]))
        kind = item.get("type") or "message"
        if kind == "message":
            if item["role"] not in ("system", "developer", "user", "assistant"):
                raise ValueError("role must be system, developer, user or assistant")
            self.add(item["role"], *_parts(item["content"]))
        elif kind in ("function_call", "custom_tool_call"):
            is_custom, name = kind == "custom_tool_call", flat_name(item["name"], item.get("namespace"))
            arguments = orjson.dumps({"input": item["input"]}).decode() if is_custom else item["arguments"]
            self.add("assistant", ToolCall(string(item["call_id"]), name, string(arguments)))
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self.add_result(item["call_id"], _parts(item["output"]), {})
        elif kind == "reasoning":
            text = "".join(part["text"] for part in item.get("content") or ())
            self.add_thinking(text, item.get("encrypted_content"))
        elif kind == "additional_tools":
            for tool in item["tools"]:
                self.add_tool(tool)
        else:
            raise ValueError(f"items of type {str(kind)[:40]!r} are not supported")

    def _stored(self, item_id: str) -> Json:
        key = self._exchange.key
        kept = self._exchange.app.state.items.get(key and key.digest, item_id)
        if kept is None and not item_id.startswith("rs_"):  # an answer can do without thinking
            raise ValueError("no item with this id is in memory; set `store` to false and send the item")
        self._num_referenced_bytes += len(kept or b"")
        if self._num_referenced_bytes > MAX_REFERENCED_BYTES:
            raise ValueError(f"the items that are referred to come to over {MAX_REFERENCED_BYTES} bytes")
        return orjson.loads(kept) if kept else {"type": "reasoning"}


def flat_name(name: str, namespace: str | None) -> str:
    if namespace in (None, "", "functions"):  # OpenAI's default namespace
        return string(name)
    flat = f"{string(namespace).removesuffix('__')}__{string(name)}"
    if len(flat) <= MAX_NAME_CHARS:
        return flat
    return f"{hashlib.sha256(flat.encode()).hexdigest()[:8]}_{flat[9 - MAX_NAME_CHARS :]}"


def _chosen_name(tool: Json) -> str:
    return flat_name(tool.get("name") or tool["type"], tool.get("namespace"))


def _text_input(tool: Json) -> Json:
    """The schema of a custom tool. It takes free text, which the models give as the argument `input`."""
    description, wanted = "The tool's whole input, as plain text.", tool.get("format") or {}
    if wanted.get("type") == "grammar":
        description += f" It must follow this {wanted['syntax']} grammar:\n{wanted['definition']}"
    properties = {"input": {"type": "string", "description": description}}
    return {"type": "object", "properties": properties, "required": ["input"], "additionalProperties": False}


def _output_format(wanted: Json) -> OutputFormat | None:
    if wanted["type"] == "json_schema":
        return chat_format.read_schema(wanted | {"schema": wanted["schema"]})
    return None if wanted["type"] == "text" else OutputFormat(string(wanted["type"]))


def _parts(content: str | Sequence[Json]) -> list[Text | Image]:
    return [Text(content)] if isinstance(content, str) else list(map(_part, content))


def _part(part: Json) -> Text | Image:
    if part["type"] == "input_image":
        return chat_format.read_image(part["image_url"], part.get("detail"))
    if part["type"] not in _TEXT_KEYS:
        raise ValueError(f"{str(part['type'])[:40]!r} content is not supported; send text or images")
    return Text(string(part[_TEXT_KEYS[part["type"]]]))


class ResponseWriter(AnswerWriter):
    """Writes an answer as output items. One is open at a time, and it has one part."""

    streamed_errors = (PromptTooLongError, OutOfTokensError)  # Codex compacts only if one ends a stream

    def __init__(self, exchange: Exchange, request: ResolvedRequest, body: ResponsesRequest) -> None:
        super().__init__(exchange, request)
        self._body, self._numbers = body, itertools.count()
        self._items, self._pieces = list[Json](), list[str]()
        self._part = ""  # the open one, as its events are named
        self._place: Json = {}  # where in the output it is
        self._logprobs: Sequence[Token] = ()  # known only once the answer is whole
        self._input_sent, self._num_pieces_read = "", 0  # of the open call to a custom tool
        self._response = {
            "id": f"resp_{request.id}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "output": self._items,
            **dict.fromkeys(("error", "incomplete_details", "previous_response_id")),
            **{name: getattr(body, name) for name in _ECHOED},
            "metadata": (body.model_extra or {}).get("metadata", {}),
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "store": False,
            "text": {"format": {"type": "text"}} | body.text,
            "tool_choice": body.tool_choice or "auto",
        }

    def write(self, kind: PieceKind, piece: str) -> None:
        if kind != "arguments" and self._part != _PARTS[kind]:
            self._open(_PARTS[kind])
        self._pieces.append(piece)
        if self._part != "custom_tool_call_input":
            self._part_event("delta", delta=piece, **{"logprobs": []} if kind == "text" else {})
        elif len(self._pieces) > 1.05 * self._num_pieces_read:  # each reading starts from the beginning
            self._write_input(_custom_input("".join(self._pieces)) or "")

    def write_call(self, call: ToolCall, is_whole: bool) -> None:
        origin = self._body.origin_of(call.name)
        part = "custom_tool_call_input" if "type" in origin else "function_call_arguments"
        self._open(part, call_id=call.id, **origin)
        self._input_sent, self._num_pieces_read = "", 0
        if is_whole:
            self.write("arguments", call.arguments)

    def write_signature(self, packed: str, has_calls: bool) -> None:
        if self._part != "reasoning_text":
            self._open("signature")
        self._items[-1]["encrypted_content"] = packed

    def finish(self, reply: Reply) -> Json:
        self._logprobs = reply.logprobs or ()
        reason = _INCOMPLETE.get(reply.finish_reason)
        status = "incomplete" if reason else "completed"
        self.write_rest(reply)
        self._close(status)
        key, store = self.exchange.key, self.exchange.app.state.items
        for item in self._items if self._body.store and (key is None or key.capture) else ():
            stored = orjson.dumps(item)
            store.put(key and key.digest, item["id"], stored, _BYTES_AN_ITEM + len(stored))
        response = self._response | {"status": status, "incomplete_details": reason and {"reason": reason}}
        response |= {"usage": openai_usage(reply, "input", "output"), "modi": bill_of(reply)}
        self._event(status, response=response)
        return response

    def send_error(self, error: ModiError) -> None:
        body, is_over = error_body(self.exchange, error), is_final(self.exchange, error)
        if is_over:
            self._close("incomplete")
        # The API documents the fields at the top, and OpenAI's client raises only on a nested `error`.
        flat = {key: body["error"][key] for key in ("code", "message", "param")}
        event = {"type": "error", "sequence_number": next(self._numbers), **flat, **body}
        self.send(json.dumps(event).encode(), "error")
        if is_over:
            # Codex sends the request again after any code but these two.
            code = flat["code"] if isinstance(error, PromptTooLongError) else "invalid_prompt"
            failure = {"status": "failed", "error": {"code": code, "message": flat["message"]}}
            self._event("failed", response=self._response | failure | {"modi": body["error"]})

    def _open(self, part: str, **fields: str) -> None:
        self._close("completed")
        prefix, empty = _ITEMS[part]
        item = {"id": f"{prefix}_{secrets.token_hex(12)}", **empty, **fields, "status": "in_progress"}
        self._part, self._place = part, {"item_id": item["id"], "output_index": len(self._items)}
        self._event("output_item.added", output_index=len(self._items), item=item)
        self._items.append(item)
        if "content" in item:
            self._place["content_index"] = 0
            self._event("content_part.added", **self._place, part=_content_part(part, "", ()))

    def _write_input(self, text: str) -> None:
        self._num_pieces_read = len(self._pieces)
        if len(text) > len(self._input_sent):
            self._part_event("delta", delta=text[len(self._input_sent) :])
            self._input_sent = text

    def _close(self, status: str) -> None:
        """End the open item; before the first, begin the response."""
        if not self._items:
            self._event("created", response=self._response)
            self._event("in_progress", response=self._response)
            return
        item, text = self._items[-1], "".join(self._pieces)
        if "arguments" in item:
            item["arguments"] = text
            self._part_event("done", name=item["name"], arguments=text)
        elif "input" in item:
            item["input"] = text if (found := _custom_input(text)) is None else found
            self._write_input(item["input"])
            self._part_event("done", input=item["input"])
        elif "content" in item:
            item["content"] = [part := _content_part(self._part, text, self._logprobs)]
            self._part_event("done", **{key: part[key] for key in part if key not in ("type", "annotations")})
            self._event("content_part.done", **self._place, part=part)
        item["status"], self._pieces = status, []
        self._event("output_item.done", output_index=len(self._items) - 1, item=item)

    def _part_event(self, step: str, **fields: Any) -> None:
        self._event(f"{self._part}.{step}", **self._place, **fields)

    def _event(self, kind: str, **fields: Any) -> None:
        name = f"response.{kind}"
        self.send({"type": name, "sequence_number": next(self._numbers), **fields}, name)


@router.post("/responses", **STREAMS)
async def responses(body: ResponsesRequest, exchange: CurrentExchange) -> bytes:
    """An OpenAI Response. `input` holds the whole conversation, and the reply's `modi` the bill."""
    return await ResponseWriter(exchange, await client_api.resolve_request(body, exchange), body).respond()


def _custom_input(arguments: str) -> str | None:
    """The argument `input`, as far as it has been written."""
    try:
        return string(from_json(arguments, allow_partial="trailing-strings")["input"])
    except (ValueError, TypeError, KeyError):
        return None


def _content_part(kind: str, text: str, tokens: Sequence[Token]) -> Json:
    if kind != "output_text":
        return {"type": kind, "refusal" if kind == "refusal" else "text": text}
    logprobs = PackedLogprobs(
        _with_bytes(each) | {"top_logprobs": list(map(_with_bytes, each["top_logprobs"]))} for each in tokens
    )
    return {"type": kind, "text": text, "annotations": [], "logprobs": logprobs.as_json()}


def _with_bytes(token: Token) -> Token:
    return {**token, "bytes": token.get("bytes") or list(str(token.get("token")).encode())}
