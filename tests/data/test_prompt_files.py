import json

import pytest

from modi.core.chat_format import chat_fields
from modi.data.prompts import read_prompts
from modi.data.records import RecordedAnswer
from modi.data.scorers import FinalAnswerMatch
from modi.errors import InputError


def prompts_in(tmp_path, text, name="prompts.csv"):
    (tmp_path / name).write_text(text)
    return read_prompts(tmp_path / name)


def test_a_file_as_people_save_it_gives_the_same_prompts(tmp_path):
    clean = prompts_in(tmp_path, 'prompt,reference,team\n"Add 1, 2",3,maths\nHi,,\n')
    assert (clean[0].prompt, clean[0].reference, clean[0].team, clean[1].reference) == (
        "Add 1, 2",
        "3",
        "maths",
        None,
    )
    assert prompts_in(tmp_path, "My prompts;;\n\nQuestion;Answer;Team\nAdd 1, 2;3;maths\n;;\nHi;;\n") == clean


def test_ids_follow_the_prompt_when_rows_move(tmp_path):
    first, second, repeat = prompts_in(tmp_path, "prompt\nA\nB\nA\n")
    assert [each.id for each in prompts_in(tmp_path, "prompt\nB\nA\n")] == [second.id, first.id]
    assert repeat.id == f"{first.id}-2"


def test_conversations_system_prompts_and_instructions_are_read(tmp_path):
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    lines = [{"messages": turns}, {"id": 2, "system": "Be brief.", "prompt": "Hi", "reference": {"a": 1}}]
    records = prompts_in(tmp_path, "\n".join(map(json.dumps, lines)), "prompts.jsonl")
    assert [(each.chat_messages, each.reference) for each in records] == [(turns, None), (turns, '{"a": 1}')]
    (record,) = prompts_in(tmp_path, "instruction,input,output\nTranslate.,Hello,Hallo\n")
    assert (record.prompt, record.reference) == ("Translate.\nHello", "Hallo")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("title,body\na,b\n", "no column prompt"),
        ("id,prompt\n1,A\n1,B\n", "line 3: the id '1' is already taken"),
        ("prompt,reference\nA,1\n,2\n", "line 3: the prompt is empty"),
        ("messages\nhello\n", "line 2: messages"),
    ],
)
def test_a_bad_file_is_named_by_its_line(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        prompts_in(tmp_path, text)


WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": WEATHER}]
ASK = {"role": "user", "content": "Is it wet in Oslo?"}
HUMAN = {"from": "human", "value": ASK["content"]}
BARE_CALL = {"name": "weather", "arguments": {"city": "Oslo", "days": 1}}
OLD_CALL = {"name": "weather", "arguments": '{"days": 1, "city": "Oslo"}'}
CALL = {"id": "call00001", "type": "function", "function": OLD_CALL}
ARGS_CALL = {"name": "weather", "args": BARE_CALL["arguments"]}
CALLING = {"from": "function_call", "value": json.dumps(BARE_CALL)}


def record_in(tmp_path, line):
    (record,) = prompts_in(tmp_path, json.dumps(line), "prompts.jsonl")
    return record


@pytest.mark.parametrize(
    "line",
    [
        {"messages": [ASK, {"role": "assistant", "tool_calls": [CALL]}], "tools": TOOLS},
        {
            "messages": [ASK, {"role": "assistant", "content": "Checking.", "tool_calls": [CALL]}],
            "tools": TOOLS,
        },
        {"messages": [ASK, {"role": "assistant", "function_call": OLD_CALL}], "functions": [WEATHER]},
        {"conversations": [HUMAN, CALLING], "tools": json.dumps([WEATHER])},
        {"conversations": [HUMAN, {"from": "gpt", "value": "Checking."}, CALLING], "tools": [WEATHER]},
        {
            "conversations": [
                HUMAN,
                {"from": "gpt", "value": f"<tool_call>\n{CALLING['value']}\n</tool_call>"},
            ],
            "tools": TOOLS,
        },
        {"prompt": ASK["content"], "reference": BARE_CALL, "tools": [{"type": "function", **WEATHER}]},
        {"input": {"messages": [ASK], "tools": TOOLS}, "preferred_output": [CALLING]},
        {"conversations": [HUMAN], "chosen": CALLING, "rejected": HUMAN, "tools": [json.dumps(WEATHER)]},
        {
            "prompt": [ASK | {"tools": TOOLS}],
            "completion": [{"role": "assistant", "tool_calls": [ARGS_CALL]}],
        },
    ],
)
def test_a_closing_call_is_the_reference_and_the_same_call_scores_one(tmp_path, line):
    record = record_in(tmp_path, line)
    assert (record.chat_messages, chat_fields(record.conversation)) == ([ASK], {"tools": TOOLS})
    other = CALL | {"function": {"name": "weather", "arguments": '{"days": 1, "city": "oslo"}'}}
    answers = [RecordedAnswer(model="m", text="", tool_calls=[call]).content for call in (CALL, other)]
    assert [FinalAnswerMatch().match(answer, record.reference) for answer in answers] == [1, 0]


@pytest.mark.parametrize(
    "turns",
    [
        [HUMAN, CALLING, {"from": "observation", "value": "Rain"}, {"from": "gpt", "value": "Yes."}],
        [
            ASK,
            {"role": "assistant", "content": None, "function_call": OLD_CALL},
            {"role": "function", "name": "weather", "content": "Rain"},
            {"role": "assistant", "content": "Yes."},
        ],
        [
            ASK,
            {"type": "function_call", "call_id": "abc", **OLD_CALL},
            {"type": "function_call_output", "call_id": "abc", "output": "Rain"},
            {"role": "assistant", "content": [{"type": "output_text", "text": "Yes."}]},
        ],
    ],
)
def test_earlier_calls_are_tied_to_their_results(tmp_path, turns):
    record = record_in(
        tmp_path, {"messages": turns, "functions": [WEATHER], "function_call": {"name": "weather"}}
    )
    _, calling, result = record.chat_messages
    [call] = calling["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == BARE_CALL["arguments"]
    assert (result["role"], result["content"], result["tool_call_id"]) == ("tool", "Rain", call["id"])
    assert chat_fields(record.conversation)["tool_choice"] == {
        "type": "function",
        "function": {"name": "weather"},
    }
    assert record.reference == "Yes."


def test_one_observation_may_answer_parallel_calls(tmp_path):
    calling = {"from": "function_call", "value": json.dumps([BARE_CALL, BARE_CALL])}
    turns = [HUMAN, calling, {"from": "observation", "value": '["Rain", "Sun"]'}]
    _, calling, *results = record_in(tmp_path, {"conversations": turns, "tools": TOOLS}).chat_messages
    assert [each["tool_call_id"] for each in results] == [call["id"] for call in calling["tool_calls"]]
    assert [each["content"] for each in results] == ["Rain", "Sun"]


@pytest.mark.parametrize("written", [list, json.dumps, repr])
def test_alpacas_history_is_sent(tmp_path, written):
    line = {"system": "Be brief.", "instruction": "Add", "input": "2", "output": "5"}
    record = record_in(tmp_path, line | {"history": written([["", ""], ["Pick a number.", "3"]])})
    assert [(turn["role"], turn["content"]) for turn in record.chat_messages] == [
        ("system", "Be brief."),
        ("user", "Pick a number."),
        ("assistant", "3"),
        ("user", "Add\n2"),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"conversations": [HUMAN, {"from": "narrator", "value": "x"}]}, "turn 2: the role 'narrator'"),
        ({"conversations": [HUMAN, {"from": "function_call", "value": "f(1)"}]}, "turn 2: a tool call must"),
        ({"conversations": [HUMAN, {"from": "observation", "value": "x"}]}, "follows no call"),
        ({"conversations": [HUMAN, CALLING]}, "has no tools"),
        ({"messages": [ASK], "tools": [{"type": "web_search"}]}, "web_search"),
        ({"messages": [ASK], "functions": '[{"name": '}, "functions is not valid JSON"),
        ({"messages": [ASK], "tools": '[{"name": '}, "tools is not valid JSON"),
        ({"messages": [ASK], "tools": "weather(city)"}, "tools is not valid JSON"),
        ({"messages": [ASK, {"role": "assistant", "text": "Yes."}]}, "turn 2: text is not read"),
        ({"instruction": "Add", "history": [["only a question"]]}, "history must be"),
    ],
)
def test_what_is_not_understood_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"line 1.*{cause}"):
        record_in(tmp_path, line)


@pytest.mark.parametrize("column", ["history", "images", "chat_history", "instructions"])
def test_a_column_that_is_not_sent_is_named(tmp_path, column):
    (tmp_path / "p.csv").write_text(f"prompt,{column}\nWhat is wrong?,rash\n")
    warnings = []
    read_prompts(tmp_path / "p.csv", warn=warnings.append)
    assert len(warnings) == 1 and column in warnings[0]


@pytest.mark.parametrize("system", [{"system": [{"type": "text", "text": "S"}]}, {"system_prompt": "S"}])
def test_a_system_prompt_and_a_completion_are_read_in_their_other_forms(tmp_path, system):
    record = record_in(tmp_path, {"prompt": ASK["content"], "completion": "Yes.", **system})
    assert (record.chat_messages, record.reference) == ([{"role": "system", "content": "S"}, ASK], "Yes.")
