"""A Messages request, and the chat that it stands for."""

from typing import Annotated, Any

import orjson
from pydantic import Field

from modi.core.chat_format import Message, reading
from modi.errors import InputError
from modi.request import MAX_MESSAGES, Sendable, StopText
from modi.server.routes.chat.request import ChatRequest, ClientRequest, JsonObject, only_functions
from modi.server.routes.chat.turns import Turns, function_choice, function_tool, text_in

Objects = Annotated[list[JsonObject], Field(max_length=MAX_MESSAGES, fail_fast=True)]
# These steer Anthropic's own caching, placement and accounts.
_IGNORED = frozenset(
    {"cache_control", "context_management", "diagnostics", "inference_geo", "service_tier", "speed"}
    | {"user_profile_id", "workspace_id"}
)
_REFUSED = ("container", "mcp_servers")
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
# The effort for a thinking budget below so many tokens.
_EFFORTS = ((4096, "low"), (16384, "medium"))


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

    @property
    def shows_thinking(self) -> bool:
        """Only when asked for, since clients take the first block for the answer."""
        return (
            self.thinking.get("type", "disabled") != "disabled" and self.thinking.get("display") != "omitted"
        )

    def to_chat(self) -> ChatRequest:
        for name in _REFUSED:
            if (self.model_extra or {}).get(name):
                raise InputError(f"{name}: modi runs no tools itself; leave it out", param=name)
        return self.as_chat(
            _IGNORED,
            messages=self._messages(),
            stop=self.stop_sequences or None,
            tools=[_tool(index, tool) for index, tool in enumerate(self.tools)],
            tool_choice=self._tool_choice(),
            parallel_tool_calls=False if self.tool_choice.get("disable_parallel_tool_use") else None,
            response_format=self._response_format(),
            reasoning_effort=self.output_config.get("effort") or self._effort(),
            user=self.metadata.get("user_id"),
        )

    def _messages(self) -> list[Message]:
        turns = Turns()
        with reading("system"):
            if self.system:
                turns.say("system", text_in(self.system))
        for index, message in enumerate(self.messages):
            with reading(f"messages[{index}]"):
                role, content = message["role"], message["content"]
                if role not in ("user", "assistant", "system"):
                    raise ValueError("role must be user, assistant or system")
                if role == "assistant" and index == len(self.messages) - 1:
                    raise ValueError(
                        "a model cannot be made to continue an answer; end with a user's message"
                    )
                for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                    _add(role, block, turns)
        return turns.messages

    def _tool_choice(self) -> Any:
        with reading("tool_choice"):
            kind = self.tool_choice.get("type")
            return kind and (_TOOL_CHOICES.get(kind) or function_choice(self.tool_choice["name"]))

    def _response_format(self) -> dict[str, Any] | None:
        if not (wanted := self.output_config.get("format") or self.output_format):
            return None
        with reading("output_config.format"):
            return {"type": "json_schema", "json_schema": {"name": "answer", "schema": wanted["schema"]}}

    def _effort(self) -> str | None:
        if (budget := self.thinking.get("budget_tokens")) is None:
            return None
        with reading("thinking"):
            return next((effort for below, effort in _EFFORTS if budget < below), "high")


def _add(role: str, block: dict[str, Any], turns: Turns) -> None:
    match block["type"]:
        case "tool_use":
            turns.call(block["id"], block["name"], orjson.dumps(block["input"]).decode())
        case "tool_result":
            text = text_in(block.get("content") or "")
            turns.result(block["tool_use_id"], f"Error: {text}" if block.get("is_error") else text)
        case "thinking" | "redacted_thinking":
            turns.think(block.get("thinking", ""))
        case _:
            turns.say(role, text_in([block]))


def _tool(index: int, tool: dict[str, Any]) -> dict[str, Any]:
    if tool.get("type") not in (None, "custom"):
        raise only_functions(index, tool["type"])
    with reading(f"tools[{index}]"):
        return function_tool(tool["name"], tool["input_schema"], tool)
