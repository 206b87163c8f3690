"""A Responses request, and the chat that it stands for."""

from typing import Annotated, Any, Literal

from pydantic import Field

from modi.core.chat_format import Message, reading
from modi.errors import InputError
from modi.request import Sendable
from modi.server.routes.chat.request import ChatRequest, ClientRequest, JsonObject, MaxTokens, only_functions
from modi.server.routes.chat.turns import Turns, function_choice, function_tool, text_in

MAX_ITEMS = 8192
_STATELESS = "modi stores no responses, so send the whole conversation in `input`"
_REFUSED = {
    "previous_response_id": _STATELESS,
    "conversation": _STATELESS,
    "prompt": "modi stores no prompts, so send its text in `instructions`",
    "background": "modi stores no responses, so wait for the reply or stream it",
}
# These steer storage, a provider's own tools, or what to do with a prompt that is refused here.
_IGNORED = frozenset(
    {"store", "metadata", "storage_routing", "background", "background_options", "stream_options"}
    | {"max_tool_calls", "image", "access_programs", "truncation", "context_management"}
)


class ResponsesRequest(ClientRequest):
    """The fields that differ from a chat's. Those that both have, such as `user`, go on as in a chat."""

    input: Annotated[str, Sendable] | Annotated[list[JsonObject], Field(max_length=MAX_ITEMS, fail_fast=True)]
    instructions: Annotated[str, Sendable] | None = None
    max_output_tokens: MaxTokens | None = None
    tools: Annotated[list[JsonObject], Field(fail_fast=True)] = []
    tool_choice: Literal["none", "auto", "required"] | JsonObject | None = None
    text: JsonObject = {}
    reasoning: JsonObject = {}
    include: Annotated[list[str], Field(fail_fast=True)] = []

    def to_chat(self) -> ChatRequest:
        extra = self.model_extra or {}
        for name, why in _REFUSED.items():
            if extra.get(name):
                raise InputError(f"{name}: {why}", param=name)
        return self.as_chat(
            _IGNORED,
            messages=self._messages(),
            max_tokens=self.max_output_tokens,
            tools=[_tool(index, tool) for index, tool in enumerate(self.tools)],
            tool_choice=_tool_choice(self.tool_choice),
            response_format=_response_format(self.text.get("format")),
            verbosity=self.text.get("verbosity"),
            reasoning_effort=self.reasoning.get("effort"),
            logprobs="message.output_text.logprobs" in self.include,
        )

    def _messages(self) -> list[Message]:
        turns = Turns()
        if self.instructions:
            turns.say("system", self.instructions)
        items = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        for index, item in enumerate(items):
            with reading(f"input[{index}]"):
                _add(item, turns)
        if not any(message["content"].strip() for message in turns.messages):
            raise InputError("input: it holds no text", param="input")
        return turns.messages


def _add(item: dict[str, Any], turns: Turns) -> None:
    match item.get("type") or ("item_reference" if item.keys() == {"id"} else "message"):
        case "message":
            if item["role"] not in ("system", "developer", "user", "assistant"):
                raise ValueError("role must be system, developer, user or assistant")
            turns.say(item["role"], text_in(item["content"]))
        case "function_call":
            turns.call(item["call_id"], item["name"], item["arguments"])
        case "function_call_output":
            turns.result(item["call_id"], text_in(item["output"]))
        case "reasoning":
            turns.think("".join(part["text"] for part in item.get("content") or ()))
        case "item_reference":
            raise ValueError(_STATELESS)
        case kind:
            raise ValueError(f"items of type {str(kind)[:40]!r} are not supported")


def _tool(index: int, tool: dict[str, Any]) -> dict[str, Any]:
    with reading(f"tools[{index}]"):
        if tool["type"] != "function":
            raise only_functions(index, tool["type"])
        return function_tool(tool["name"], tool.get("parameters"), tool)


def _tool_choice(choice: str | dict[str, Any] | None) -> Any:
    if not isinstance(choice, dict):
        return choice
    with reading("tool_choice"):
        if choice["type"] != "allowed_tools":
            return function_choice(choice["name"])
        tools = [function_choice(tool["name"]) for tool in choice["tools"]]
        return {"type": "allowed_tools", "allowed_tools": {"mode": choice["mode"], "tools": tools}}


def _response_format(wanted: Any) -> Any:
    with reading("text.format"):
        if wanted is None or wanted["type"] != "json_schema":
            return wanted
        described = {key: wanted[key] for key in ("description", "strict") if wanted.get(key) is not None}
        schema = {"name": wanted.get("name", "answer"), "schema": wanted["schema"], **described}
        return {"type": "json_schema", "json_schema": schema}
