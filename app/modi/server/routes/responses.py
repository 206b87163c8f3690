"""OpenAI's Responses API."""

import hashlib
import itertools
import json
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import Field, PrivateAttr
from pydantic_core import from_json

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
from modi.errors import ModiError, OutOfTokensError, PromptTooLongError
from modi.providers.transcript import PackedLogprobs, Token
from modi.reply import Reply
from modi.request import MAX_MESSAGES, Sendable
from modi.server.context import record_of
from modi.server.errors import error_body, is_final
from modi.server.routes.client_api import (
    AnswerWriter,
    ClientRequest,
    Json,
    JsonObject,
    MaxTokens,
    ParsedRequest,
    TurnBuilder,
    bill_of,
    refusal,
)
from modi.server.streaming import EVENT_STREAM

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
_IGNORED = frozenset(
    {"metadata", "client_metadata", "storage_routing", "background", "background_options", "stream_options"}
    | {"max_tool_calls", "image", "access_programs", "truncation", "context_management"}
)
# The client runs these, but only OpenAI's models know their schemas.
_SCHEMALESS_TOOLS = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ClientTool(NamedTuple):
    """A tool as its client knows it. The models know each as a function with a flat name."""

    name: str
    namespace: str | None = None
    is_custom: bool = False  # it takes free text, which the models give as the argument `input`


class Toolbox:
    def __init__(self) -> None:
        self.functions: dict[str, Tool] = {}
        self.origins: dict[str, ClientTool] = {}
        self.left_out: list[str] = []

    def add(self, tool: Json, namespace: str | None = None) -> None:
        kind = string(tool["type"])
        if kind == "namespace" and namespace is None:
            for each in tool["tools"]:
                self.add(each, string(tool["name"]))
        elif kind in ("function", "custom"):
            name = flat_name(tool["name"], namespace)
            origin = ClientTool(tool["name"], namespace, kind == "custom")
            if self.origins.setdefault(name, origin) != origin:
                raise ValueError(f"two tools are named {name[:80]!r}")
            parameters = _text_input(tool) if origin.is_custom else tool.get("parameters")
            parameters = parameters or {"type": "object", "properties": {}}
            self.functions[name] = read_function(tool | {"name": name, "parameters": parameters})
        elif kind in _SCHEMALESS_TOOLS:
            raise ValueError(f"{kind!r} has no schema that other models know; offer a function")
        else:
            self.left_out.append(kind)


def flat_name(name: str, namespace: str | None) -> str:
    if namespace in (None, "", "functions"):  # OpenAI's default namespace
        return string(name)
    flat = f"{string(namespace).removesuffix('__')}__{string(name)}"
    if len(flat) <= MAX_NAME_CHARS:
        return flat
    return f"{hashlib.sha256(flat.encode()).hexdigest()[:8]}_{flat[9 - MAX_NAME_CHARS :]}"


def _text_input(tool: Json) -> Json:
    description, wanted = "The tool's whole input, as plain text.", tool.get("format") or {}
    if wanted.get("type") == "grammar":
        description += f" It must follow this {wanted['syntax']} grammar:\n{wanted['definition']}"
    properties = {"input": {"type": "string", "description": description}}
    return {"type": "object", "properties": properties, "required": ["input"], "additionalProperties": False}


class ResponsesRequest(ClientRequest):
    input: Annotated[str, Sendable] | Annotated[list[JsonObject], Field(max_length=MAX_ITEMS, fail_fast=True)]
    instructions: Annotated[str, Sendable] | None = None
    max_output_tokens: MaxTokens | None = None
    tools: Annotated[list[JsonObject], Field(fail_fast=True)] = []
    tool_choice: Literal["none", "auto", "required"] | JsonObject | None = None
    text: JsonObject = {}
    reasoning: JsonObject = {}
    include: Annotated[list[str], Field(fail_fast=True)] = []
    store: bool = True
    """Keep the output items in memory for an hour, so that an `item_reference` can name them."""

    _toolbox: Toolbox = PrivateAttr(default_factory=Toolbox)

    def client_tool(self, name: str) -> ClientTool:
        """Of a function that a model called. Known once the request is parsed."""
        return self._toolbox.origins.get(name) or ClientTool(name)

    def parse(self, request: Request) -> ParsedRequest:
        for name, why in _REFUSED.items():
            if (self.model_extra or {}).get(name):
                raise refusal(name, why)
        toolbox, turns = self._toolbox, TurnBuilder()
        for index, tool in enumerate(self.tools):
            with reading(f"tools[{index}]"):
                toolbox.add(tool)
        if self.instructions:
            turns.add("system", Text(self.instructions))
        for index, item in enumerate(self._items(request)):
            with reading(f"input[{index}]"):
                _add(item, turns, toolbox)
        with reading("reasoning.effort"):
            effort = string(self.reasoning.get("effort") or "") or None
        fields = self.fields_for_models(
            _IGNORED,
            verbosity=self.text.get("verbosity"),
            reasoning_effort=effort,
            logprobs="message.output_text.logprobs" in self.include,
        )
        tools, choice = tuple(toolbox.functions.values()), self._tool_choice()
        choice = choice if tools or choice.mode == "required" else ToolChoice()
        conversation = Conversation(turns.build(), tools, choice, self._output_format())
        return ParsedRequest(conversation, fields, {"max_tokens": self.max_output_tokens}, toolbox.left_out)

    def _items(self, request: Request) -> list[Json]:
        """The input, with the item in the place of each reference."""
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}]
        items, num_bytes, key = list(self.input), 0, record_of(request).key
        for index, item in enumerate(items):
            if item.get("type") != "item_reference" and item.keys() - {"type"} != {"id"}:
                continue
            with reading(f"input[{index}]"):
                kept = request.app.state.items.get(key and key.digest, string(item["id"]))
                if kept is None and not item["id"].startswith("rs_"):  # an answer can do without thinking
                    raise ValueError(
                        "no item with this id is in memory; set `store` to false and send the item"
                    )
                if (num_bytes := num_bytes + len(kept or b"")) > MAX_REFERENCED_BYTES:
                    raise ValueError(
                        f"the items that are referred to come to over {MAX_REFERENCED_BYTES} bytes"
                    )
                items[index] = orjson.loads(kept) if kept else {"type": "reasoning"}
        return items

    def _tool_choice(self) -> ToolChoice:
        choice = self.tool_choice
        if not isinstance(choice, dict):
            return ToolChoice(choice, parallel=self.parallel_tool_calls)
        with reading("tool_choice"):
            allowed: Json = (
                choice if choice["type"] == "allowed_tools" else {"mode": "required", "tools": [choice]}
            )
            if allowed["mode"] not in ("auto", "required"):
                raise ValueError("its mode must be auto or required")
            names = [
                flat_name(each.get("name") or each["type"], each.get("namespace"))
                for each in allowed["tools"]
            ]
            return ToolChoice(allowed["mode"], tuple(names), self.parallel_tool_calls)

    def _output_format(self) -> OutputFormat | None:
        with reading("text.format"):
            wanted = self.text.get("format") or {"type": "text"}
            if wanted["type"] == "json_schema":
                return read_schema(wanted | {"schema": wanted["schema"]})
            return None if wanted["type"] == "text" else OutputFormat(string(wanted["type"]))


def _add(item: Json, turns: TurnBuilder, toolbox: Toolbox) -> None:
    match item.get("type") or "message":
        case "message":
            if item["role"] not in ("system", "developer", "user", "assistant"):
                raise ValueError("role must be system, developer, user or assistant")
            turns.add(item["role"], *_parts(item["content"]))
        case "function_call" | "custom_tool_call" as kind:
            is_custom = kind == "custom_tool_call"
            arguments = orjson.dumps({"input": item["input"]}).decode() if is_custom else item["arguments"]
            name = flat_name(item["name"], item.get("namespace"))
            turns.add("assistant", ToolCall(string(item["call_id"]), name, string(arguments)))
        case "function_call_output" | "custom_tool_call_output":
            turns.add_result(string(item["call_id"]), _parts(item["output"]), {})
        case "reasoning":
            if text := "".join(part["text"] for part in item.get("content") or ()):
                turns.add("assistant", Thinking(text))
            turns.add_opaque(item.get("encrypted_content"))
        case "additional_tools":
            for tool in item["tools"]:
                toolbox.add(tool)
        case kind:
            raise ValueError(f"items of type {str(kind)[:40]!r} are not supported")


def _parts(content: str | Sequence[Json]) -> list[Text | Image]:
    return [Text(content)] if isinstance(content, str) else list(map(_part, content))


def _part(part: Json) -> Text | Image:
    if part["type"] == "input_image":
        return read_image(part["image_url"], part.get("detail"))
    if part["type"] not in _TEXT_KEYS:
        raise ValueError(f"{str(part['type'])[:40]!r} content is not supported; send text or images")
    return Text(string(part[_TEXT_KEYS[part["type"]]]))


class ResponseWriter(AnswerWriter):
    """Writes an answer as output items. One is open at a time, and it has one part."""

    def __init__(self, request: Request, body: ResponsesRequest) -> None:
        super().__init__(request)
        self._body, self._numbers = body, itertools.count()
        self._items: list[Json] = []
        self._kind: str | None = None  # of the open part, as its events are named
        self._pieces: list[str] = []
        self._place: Json = {}
        self._logprobs: Sequence[Token] = ()  # known only once the answer is whole
        self._input_sent, self._num_pieces_read = "", 0  # of the open call to a custom tool
        self._response = {
            "id": f"resp_{self.record.request_id}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "output": [],
            **dict.fromkeys(("error", "incomplete_details", "previous_response_id")),
            **{name: getattr(body, name) for name in ("model", "instructions", "max_output_tokens", "tools")},
            "metadata": (body.model_extra or {}).get("metadata", {}),
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "store": False,
            "temperature": body.temperature,
            "text": {"format": {"type": "text"}} | body.text,
            "tool_choice": body.tool_choice or "auto",
            "top_p": body.top_p,
        }

    def write_thinking(self, piece: str) -> None:
        if self._kind != "reasoning_text":
            self._open("reasoning_text", "rs", {"type": "reasoning", "summary": [], "content": []})
        self._write(piece)

    def write_opaque(self, packed: str, has_calls: bool) -> None:
        if self._kind != "reasoning_text":
            self._open(None, "rs", {"type": "reasoning", "summary": []})
        self._items[-1]["encrypted_content"] = packed

    def write_text(self, piece: str, is_refusal: bool = False) -> None:
        if self._kind != (kind := "refusal" if is_refusal else "output_text"):
            self._open(kind, "msg", {"type": "message", "role": "assistant", "content": []})
        self._write(piece, **{} if is_refusal else {"logprobs": []})

    def begin_call(self, call_id: str, name: str) -> None:
        tool = self._body.client_tool(name)
        item = {"call_id": call_id, "name": tool.name} | (
            {"namespace": tool.namespace} if tool.namespace else {}
        )
        if tool.is_custom:
            self._open("custom_tool_call_input", "ctc", {"type": "custom_tool_call", **item, "input": ""})
            self._input_sent, self._num_pieces_read = "", 0
        else:
            self._open("function_call_arguments", "fc", {"type": "function_call", **item, "arguments": ""})

    def write_arguments(self, piece: str) -> None:
        if self._kind == "function_call_arguments":
            self._write(piece)
            return
        self._pieces.append(piece)
        # Each reading starts from the beginning, so a long input is read less often.
        if len(self._pieces) > 1.05 * self._num_pieces_read:
            self._write_input(_custom_input("".join(self._pieces)) or "")

    def finish(self, reply: Reply) -> Json:
        usage, reason = reply.answer.usage, _INCOMPLETE.get(reply.finish_reason)
        status = "incomplete" if reason else "completed"
        self._close(status)
        response = self._response | {
            "status": status,
            "incomplete_details": reason and {"reason": reason},
            "output": self._items,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.total_tokens,
            },
            "modi": bill_of(reply),
        }
        key, store = self.record.key, self.request.app.state.items
        for item in self._items if self._body.store and (key is None or key.capture) else ():
            stored = orjson.dumps(item)
            store.put(key and key.digest, item["id"], stored, _BYTES_AN_ITEM + len(stored))
        self._event(status, response=response)
        return response

    def whole(self, reply: Reply) -> Json:
        self._logprobs = reply.logprobs or ()
        return super().whole(reply)

    def is_streamed_error(self, error: ModiError) -> bool:
        """True for an overflow and for running out of tokens: Codex compacts only if one ends a stream."""
        return isinstance(error, PromptTooLongError | OutOfTokensError)

    def send_error(self, error: ModiError) -> None:
        body, is_over = error_body(self.request, error), is_final(self.request, error)
        if is_over:
            self._close("incomplete")
        # The API documents the fields at the top, and OpenAI's client raises only on a nested `error`.
        flat = {key: body["error"][key] for key in ("code", "message", "param")}
        event = {"type": "error", "sequence_number": next(self._numbers), **flat, **body}
        self.send(json.dumps(event), "error")
        if is_over:
            # Codex sends the request again after any code but these two.
            code = flat["code"] if isinstance(error, PromptTooLongError) else "invalid_prompt"
            failure = {"status": "failed", "error": {"code": code, "message": flat["message"]}}
            self._event(
                "failed", response=self._response | failure | {"output": self._items, "modi": body["error"]}
            )

    def _open(self, kind: str | None, prefix: str, item: Json) -> None:
        self._close("completed")
        item = {"id": f"{prefix}_{secrets.token_hex(12)}", **item, "status": "in_progress"}
        self._kind, self._place = kind, {"item_id": item["id"], "output_index": len(self._items)}
        self._event("output_item.added", output_index=len(self._items), item=item)
        self._items.append(item)
        if kind and "content" in item:
            self._place["content_index"] = 0
            self._event("content_part.added", **self._place, part=_content_part(kind, "", ()))

    def _write(self, piece: str, **more: Any) -> None:
        self._pieces.append(piece)
        self._event(f"{self._kind}.delta", **self._place, delta=piece, **more)

    def _write_input(self, text: str) -> None:
        self._num_pieces_read = len(self._pieces)
        if len(text) > len(self._input_sent):
            self._event(f"{self._kind}.delta", **self._place, delta=text[len(self._input_sent) :])
            self._input_sent = text

    def _close(self, status: str) -> None:
        """End the open item; before the first, begin the response."""
        if not self._items:
            self._event("created", response=self._response)
            self._event("in_progress", response=self._response)
            return
        item, kind, text = self._items[-1], self._kind, "".join(self._pieces)
        if kind == "function_call_arguments":
            item["arguments"] = text
            self._event(f"{kind}.done", **self._place, name=item["name"], arguments=text)
        elif kind == "custom_tool_call_input":
            item["input"] = text if (found := _custom_input(text)) is None else found
            self._write_input(item["input"])
            self._event(f"{kind}.done", **self._place, input=item["input"])
        elif kind:
            item["content"] = [part := _content_part(kind, text, self._logprobs)]
            whole = {key: value for key, value in part.items() if key not in ("type", "annotations")}
            self._event(f"{kind}.done", **self._place, **whole)
            self._event("content_part.done", **self._place, part=part)
        item["status"], self._kind, self._pieces = status, None, []
        self._event("output_item.done", output_index=len(self._items) - 1, item=item)

    def _event(self, kind: str, **fields: Any) -> None:
        name = f"response.{kind}"
        self.send_json({"type": name, "sequence_number": next(self._numbers), **fields}, name)


@router.post("/responses", responses={200: EVENT_STREAM})
async def responses(body: ResponsesRequest, request: Request) -> Response:
    """An OpenAI Response. `input` holds the whole conversation, and the reply's `modi` the bill."""
    return await ResponseWriter(request, body).answer(body)


def _custom_input(arguments: str) -> str | None:
    """The argument `input`, as far as it has been written."""
    try:
        text = from_json(arguments, allow_partial="trailing-strings")["input"]
    except (ValueError, TypeError, KeyError):
        return None
    return text if isinstance(text, str) else None


def _content_part(kind: str, text: str, tokens: Sequence[Token]) -> Json:
    if kind != "output_text":
        return {"type": kind, "refusal" if kind == "refusal" else "text": text}
    logprobs = PackedLogprobs(
        _with_bytes(each) | {"top_logprobs": list(map(_with_bytes, each["top_logprobs"]))} for each in tokens
    )
    return {"type": kind, "text": text, "annotations": [], "logprobs": logprobs.as_json()}


def _with_bytes(token: Mapping[str, Any]) -> Token:
    return {**token, "bytes": token.get("bytes") or list(str(token.get("token")).encode())}
