import json

import pytest

from modi.core.chat_format import read_chat, with_fields
from modi.core.conversation import Conversation
from modi.providers import tokens


def nested(depth):
    return {"type": "object", "properties": {"é<": nested(depth - 1)}} if depth else {"type": "string"}


def as_a_template_renders(value):
    return json.dumps(value, indent=4).replace("<", "\\u003c")


@pytest.mark.parametrize("depth", [1, 40])
def test_the_bound_covers_json_that_a_template_indents_and_escapes(depth):
    tools = [{"type": "function", "function": {"name": "f", "parameters": nested(depth)}}]
    assert tokens.upper_bound(with_fields(Conversation.of_prompt("Hi"), {"tools": tools})) > len(
        as_a_template_renders(tools)
    )
    call = {"function": {"name": "f", "arguments": json.dumps(nested(depth))}}
    history = [{"role": "assistant", "tool_calls": [call]}]
    assert tokens.upper_bound(read_chat(history)) > len(as_a_template_renders(nested(depth)))


@pytest.mark.parametrize("kind", ["bytes", "openai", "hosted"])
@pytest.mark.parametrize("text", ["The weather is nice today. " * 200, "naïveté 日本語 🙂" * 200])
def test_the_bound_holds_for_a_vocabulary_of_single_bytes(kind, text):
    assert (
        len(text.encode())
        < tokens.upper_bound(Conversation.of_prompt(text), kind=kind)
        < len(text.encode()) + 128
    )
