"""Builds chat messages from the items and blocks of the other APIs."""

from typing import Any

from modi.core.chat_format import Message

_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def text_in(content: Any) -> str:
    """Of a string, or of a list of typed parts."""
    if isinstance(content, str):
        return content
    for part in content:
        if part["type"] not in _TEXT_KEYS:
            raise ValueError(f"{str(part['type'])[:40]!r} content is not supported; modi serves text only")
    return "\n".join(part[_TEXT_KEYS[part["type"]]] for part in content)


class Turns:
    """A chat has one message for an assistant's reasoning, text and tool calls together."""

    def __init__(self) -> None:
        self.messages: list[Message] = []

    def say(self, role: str, text: str) -> None:
        last = self.messages[-1] if self.messages else {}
        # Many chat templates refuse two messages in a row from one role.
        if last.get("role") == role or {last.get("role"), role} == {"system", "developer"}:
            last["content"] = "\n\n".join(filter(None, (last["content"], text)))
        else:
            self.messages.append({"role": role, "content": text})

    def think(self, text: str) -> None:
        if text:
            self.say("assistant", "")
            self.messages[-1]["reasoning_content"] = text

    def call(self, call_id: str, name: str, arguments: str) -> None:
        self.say("assistant", "")
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        self.messages[-1].setdefault("tool_calls", []).append(call)

    def result(self, call_id: str, text: str) -> None:
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})


def function_tool(name: str, parameters: Any, given: dict[str, Any]) -> dict[str, Any]:
    described = {key: given[key] for key in ("description", "strict") if given.get(key) is not None}
    parameters = parameters or {"type": "object", "properties": {}}
    return {"type": "function", "function": {"name": name, **described, "parameters": parameters}}


def function_choice(name: str) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name}}
