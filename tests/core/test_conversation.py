import pytest

from modi.core.chat_format import chat_fields, chat_messages, read_chat
from modi.errors import InputError

CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"q": "tea"}'}}
LOOK = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}, "strict": True}}
NAMED = {"type": "function", "function": {"name": "look"}}
MESSAGES = [
    {"role": "system", "content": [{"type": "text", "text": "Be brief.", "cache_control": {"ttl": "5m"}}]},
    {"role": "user", "content": "Find tea.", "name": "buyer"},
    {"role": "assistant", "content": None, "reasoning": "I should look.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Aisle 4."},
]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "place", "schema": {"required": ["aisle"]}}}


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"tools": [LOOK], "tool_choice": "required", "parallel_tool_calls": False},
        {"tools": [LOOK], "tool_choice": NAMED},
        {
            "tools": [LOOK],
            "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}},
        },
        {"response_format": SCHEMA},
        {"response_format": {"type": "regex", "value": "[0-9]+"}},
    ],
)
def test_a_chat_is_written_as_it_was_read(fields):
    conversation = read_chat(MESSAGES, fields)
    assert (chat_messages(conversation), chat_fields(conversation)) == (MESSAGES, fields)


def test_the_full_text_shows_tools_calls_results_and_the_schema():
    text = read_chat(MESSAGES, {"tools": [LOOK], "response_format": SCHEMA}).full_text
    assert all(each in text for each in ('"name":"look"', 'look({"q": "tea"})', "Aisle 4.", '["aisle"]'))
    assert read_chat([{"role": "user", "content": "Hi"}]).full_text == "Hi"


@pytest.mark.parametrize(
    ("messages", "fields", "field"),
    [
        ([{"role": "assistant", "tool_calls": [{"function": {}}]}], {}, "messages[0]"),
        (MESSAGES, {"tools": [LOOK, {"type": "web_search"}]}, "tools[1]"),
        (MESSAGES, {"tools": [LOOK], "tool_choice": {"type": "function"}}, "tool_choice"),
        (MESSAGES, {"response_format": {"type": 3}}, "response_format"),
    ],
)
def test_what_cannot_be_read_is_named(messages, fields, field):
    with pytest.raises(InputError) as raised:
        read_chat(messages, fields)
    assert raised.value.details["param"] == field
