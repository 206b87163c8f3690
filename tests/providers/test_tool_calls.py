import pytest

from modi.config import ModelConfig
from modi.core import schemas
from modi.core.chat_format import chat_tool_call, read_chat
from modi.core.conversation import Conversation
from modi.providers.base import Call, answer_of
from modi.providers.dialects import GENERIC
from modi.providers.protocols.chat import Chat
from modi.providers.transcript import Transcript


def piece(arguments=None, name=None, **keys):
    return {"index": 0, "function": {"name": name, "arguments": arguments}, **keys}


MODEL, CALL = ModelConfig(name="any"), Call(Conversation(()), 9)


def transcript_of(*deltas):
    transcript = Transcript()
    for delta in deltas:
        Chat(CALL, MODEL, GENERIC, transcript).read_event({"choices": [{"delta": delta}]}, transcript)
    return transcript


def assembled(*pieces):
    answer = answer_of(MODEL, CALL, transcript_of(*({"tool_calls": [each]} for each in pieces)))
    return list(map(chat_tool_call, answer.tool_calls))


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([piece({"on": True, "x": None}, "f")], [("f", '{"on":true,"x":null}')]),
        ([piece(None, "f")], [("f", "{}")]),
        (
            [piece("", "f", index=None), piece('{"a":', index=None), piece("1}", index=None)],
            [("f", '{"a":1}')],
        ),
        ([piece('{"a":1}', "f"), piece('{"a":2}', "f")], [("f", '{"a":1}'), ("f", '{"a":2}')]),
        ([piece("", "f"), piece("", "g"), piece('{"a":2}')], [("f", "{}"), ("g", '{"a":2}')]),
        ([piece("{}", "f", id="1"), piece("{}", "f", id="1", index=1)], [("f", "{}"), ("f", "{}")]),
        (
            [piece('{"a":', "f", id="1"), piece("{}", "f", id="1"), piece("}", "f", id="1")],
            [("f", '{"a":{}}')],
        ),
        ([piece('{"a":', "f", id="1"), piece("1}", id="2")], [("f", '{"a":1}')]),
    ],
    ids=["an object", "none", "null index", "one index", "two names", "one id", "name repeated", "new ids"],
)
def test_calls_come_out_usable_however_they_were_sent(pieces, expected):
    calls = assembled(*pieces)
    assert [(call["function"]["name"], call["function"]["arguments"]) for call in calls] == expected
    assert len({call["id"] for call in calls} - {""}) == len(calls)


def test_content_that_comes_as_typed_parts_is_read():
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "4"},
    ]
    transcript = transcript_of({"content": parts})
    assert (transcript.reasoning, transcript.pieces) == (["Hm."], ["4"])


def misfit(schema, text):
    return schemas.misfit(
        read_chat([], {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}),
        text,
        [],
    )


def test_references_and_patterns_of_a_schema_are_followed():
    schema = {"$defs": {"code": {"pattern": "^(a+)+$"}}, "items": {"$ref": "#/$defs/code"}}
    assert misfit(schema, '["aa"]') is None
    assert "at $[0]" in misfit(schema, f'["{"a" * 60}b"]')


def test_a_schema_that_cannot_be_run_fails_no_answer(worker):
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}
    unusable = [
        {"$ref": "#"},
        {"type": 7},
        {"$ref": f"{worker.url}/models"},
        {"$defs": doubling, "$ref": "#/$defs/0"},
    ]
    assert [misfit(schema, "{}") for schema in unusable] == [None] * 4
