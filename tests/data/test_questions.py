import json

import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from modi.cli.main import app
from modi.data.prompts import read_prompts
from modi.data.question_files import read_questions
from modi.errors import InputError
from tests.support.service import pool_of

ASKED = "Which is red?\nA. sky\nB. rose\nC. grass"
TEXTS = ["sky", "rose", "grass"]
USER, ASSISTANT = {"role": "user", "content": "Name a bird."}, {"role": "assistant", "content": "Wren."}


@pytest.fixture
def write(tmp_path):
    def write(content, name=None):
        path = tmp_path / (name or ("q.csv" if isinstance(content, str) else "q.jsonl"))
        path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        "Question,A,B,C,D,Answer\nWhich is red?,sky,rose,grass,,b\n",
        "question;option_1;option_2;option_3;answer\nWhich is red?;sky;rose;grass;Rose\n",
        "question,choices,answer\nWhich is red?,\"['sky', 'rose', 'grass']\",1\n",
        [{"question": "Which is red?", "choices": TEXTS, "answer": 1}],
        [{"question": "Which is red?", "options": ["A. sky", "B. rose", "C. grass"], "answer": "(B)"}],
        [{"question": "Which is red?", "options": dict(zip("ABC", TEXTS, strict=True)), "answer": "B. rose"}],
        [{"question": "Which is red?", "choices": {"text": TEXTS, "label": list("ABC")}, "answerKey": "B"}],
        [{"input": "Which is red?", "target_scores": {"sky": 0, "rose": 1, "grass": 0}}],
        [{"question": ASKED, "choices": TEXTS, "answer": "B"}],
    ],
)
def test_every_form_of_multiple_choice_gives_the_same_prompt_and_letter(write, content):
    [record] = read_prompts(write(content))
    assert (record.prompt, record.reference) == (ASKED, "B")


def test_the_whole_file_shows_where_its_numbers_start_or_else_the_user_says(write):
    def answers(references, options=TEXTS, form=None):
        rows = [{"question": "?", "choices": options, "answer": each} for each in references]
        return [question.reference for question in read_questions(write(rows), answers=form).questions]

    assert answers([1, 0]) == ["B", "A"]
    assert answers([1, 3]) == ["A", "C"]
    assert answers([1], form="number") == ["A"]
    assert answers([2, 0], ["2", "0", "7"], "text") == ["A", "B"]
    for references, options in (([2, 0], ["2", "0", "7"]), ([1, 2] * 20, TEXTS)):
        with pytest.raises(InputError, match="say which with --answers"):
            answers(references, options)
    with pytest.raises(InputError, match="line 3: the reference 'E' names none of the options"):
        answers("ABE")


def test_a_cell_of_options_may_be_json(write):
    [record] = read_prompts(write('question,choices\nRed?,"[true, false, ""n\\/a""]"\n'))
    assert record.prompt == "Red?\nA. true\nB. false\nC. n/a"


def test_columns_a_and_b_may_be_the_terms_of_a_sum(write):
    [question] = read_questions(write("question,a,b,answer\nAdd.,1,0,1\n")).questions
    assert (question.options, question.reference) == (None, "1")


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER, ASSISTANT | {"weight": 1}]},
        {"conversations": [{"from": "human", "value": "Name a bird."}, {"from": "gpt", "value": "Wren."}]},
        {"instruction": "Name a bird.", "instances": [{"input": "", "output": "Wren."}]},
        {"question_id": 4, "turns": ["Name a bird.", "Another."], "reference": ["Wren.", "Owl."]},
        {"about": "birds", "examples": [{"input": "Name a bird.", "target": "Wren."}]},
        {"input": [USER], "ideal": "Wren."},
    ],
)
def test_nested_formats_give_the_question_and_keep_the_answer_from_the_model(write, row):
    [record] = read_prompts(write([row]))
    assert (record.chat_messages, record.reference) == ([USER], "Wren.")


def test_each_instance_is_a_prompt_with_its_input(write):
    row = {
        "id": "t",
        "instruction": "Double it.",
        "instances": [{"input": n, "output": 2 * n} for n in (2, 5)],
    }
    assert [(r.id, r.prompt, r.reference) for r in read_prompts(write([row]))] == [
        ("t-1", "Double it.\n2", "4"),
        ("t-2", "Double it.\n5", "10"),
    ]


def test_a_batch_request_keeps_its_id_tools_and_response_format(write):
    extras = {
        "tools": [{"type": "function", "function": {"name": "f"}}],
        "response_format": {"type": "json_object"},
    }
    line = {
        "custom_id": "r1",
        "url": "/v1/chat/completions",
        "body": {"model": "m", "messages": [USER], **extras},
    }
    [record] = read_prompts(write([line]))
    assert (record.id, record.chat_messages) == ("r1", [USER])
    assert (record.conversation.tools[0].name, record.conversation.output_format.type) == (
        "f",
        "json_object",
    )
    with pytest.raises(InputError, match="asks for no answer"):
        read_prompts(write([line | {"url": "/v1/embeddings"}]))


def test_parquet_is_read(tmp_path):
    rows = [{"question": "Which is red?", "choices": TEXTS, "answer": 1}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "q.parquet")
    assert [record.prompt for record in read_prompts(tmp_path / "q.parquet")] == [ASKED]


def test_any_other_table_is_read_once_its_columns_are_named(write):
    path = write("Which is red?,sky,rose,grass,B\nWhich is green?,sky,rose,grass,C\n")
    with pytest.raises(
        InputError, match=r"its columns are: Which is red\?, sky.*--column question=.*--header"
    ):
        read_prompts(path)
    assert read_prompts(path, header="question,A,B,C,answer")[0].prompt == ASKED
    named = ["question=stem", "choices=x,y,z", "reference=key"]
    assert [each.reference for each in read_prompts(path, header="stem,x,y,z,key", columns=named)] == [
        "B",
        "C",
    ]


def test_a_passage_that_is_not_sent_is_pointed_out(write):
    path, warnings = write("passage,question\nRoses are red.,Which is red?\n"), []
    read_prompts(path, warn=warnings.append)
    assert "--column context=passage" in warnings[0]
    assert read_prompts(path, columns=["context=passage"])[0].prompt == "Roses are red.\nWhich is red?"


def test_ids_may_restart_in_each_subject(write):
    path = write("id,subject,question,answer\n1,art,Hm?,4\n1,law,Eh?,5\n")
    questions = read_questions(path).by_id()
    assert list(questions) == [record.id for record in read_prompts(path)] == ["art/1", "law/1"]
    assert questions["art/1"].fields == {"id": "1", "subject": "art", "question": "Hm?"}


def test_collect_takes_the_readers_options_and_prints_its_warnings(write, worker, tmp_path):
    (pool := tmp_path / "pool.json").write_text(json.dumps(pool_of(worker.url)))
    options = (
        f"--header stem,x,y,z,answer --column question=stem --column choices=x,y,z -c {pool} --model small"
    )
    command = f"collect {write('Which is red?,sky,rose,grass,1')} {options} --out {tmp_path}/r.jsonl"
    assert "1 is B" in CliRunner().invoke(app, command.split(), catch_exceptions=False).stderr
    assert [call.prompt for call in worker.calls] == [ASKED]


@pytest.mark.parametrize("content", [True, [{"type": "image_url", "image_url": {"url": "bird.png"}}]])
@pytest.mark.parametrize("turn", [0, 1])
def test_a_message_that_is_not_text_is_refused_with_its_line(write, content, turn):
    messages = [USER, ASSISTANT]
    messages[turn] = messages[turn] | {"content": content}
    with pytest.raises(InputError, match=r"line 1, turn .: a message's content must be text"):
        read_questions(write([{"messages": messages}]))
