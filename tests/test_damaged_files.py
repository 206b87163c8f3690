"""A damaged file or template is read, or refused with a message. It never raises anything else."""

import io
import json
import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modi.data.question_files import read_questions
from modi.data.questions import Question, QuestionOptions
from modi.errors import InputError
from modi.prompteval import EstimateRequest, estimate
from modi.prompteval.files.scores import read_scores
from modi.studies.templates import Template
from tests.prompteval.test_logs_and_columns import OLDER, inspect_log
from tests.support.damage import damaged_bytes, damaged_json

ROWS = [
    {"prompt": name, "question": at, "score": at % 2, "subtask": "sums"} for name in "ab" for at in (0, 1)
]
TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def workbook():
    """Without the time of saving, which would move the damage from run to run."""
    book, saved, timeless = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in (ROWS[0].keys(), *(row.values() for row in ROWS)):
        book.active.append(list(row))
    book.save(saved)
    with ZipFile(saved) as source, ZipFile(timeless, "w") as target:
        for name in source.namelist():
            content = re.sub(rb">[\d-]+T[\d:]+Z<", b">2020-01-01T00:00:00Z<", source.read(name))
            target.writestr(ZipInfo(name), content, ZIP_DEFLATED)
    return timeless.getvalue()


def parquet():
    pq.write_table(pa.Table.from_pylist(ROWS), saved := io.BytesIO())
    return saved.getvalue()


SCORES = {
    "long.csv": b'Scores\n\nprompt;question;score\na;1;0,5\n"b";1;1\n',
    "wide.tsv": b"prompt\tq1\tq2\na\t1\t\nb\t0\t1\n",
    "book.xlsx": workbook(),
    "table.parquet": parquet(),
    "rows.jsonl": ROWS,
    "body.json": {"prompts": ["a", "b"], "scores": [[1, None], [0, 1]], "prompt_texts": ["{q}", "Q: {q}"]},
    "samples_quiz_2026-03-04T05-06-07.1.jsonl": [
        {"doc_id": at, "doc_hash": "h", "filter": "none", "metrics": ["acc"], "acc": [True]} for at in (0, 1)
    ],
    "inspect.json": inspect_log("plain", "CI"),
    "promptfoo.json": {"results": {"version": 2, "results": OLDER}},
}
QUESTIONS = {
    "quiz.csv": b"id,question,A,B,answer\n1,Which?,sky,rose,B\n",
    "quiz.jsonl": [{"id": 1, "question": "Which?", "choices": ["sky", "rose"], "answer": "rose"}],
    "arc.json": [
        {"question": "Which?", "choices": {"text": ["sky", "rose"], "label": ["A", "B"]}, "answerKey": "B"}
    ],
    "chats.jsonl": [{"messages": TURNS}],
    "sharegpt.json": [
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]}
    ],
    "batch.jsonl": [{"custom_id": "a", "url": "/v1/chat/completions", "body": {"messages": TURNS[:1]}}],
    "instances.jsonl": [{"instruction": "Add.", "instances": [{"input": "2, 2", "output": "4"}]}],
}


def encoded(name, content):
    if isinstance(content, bytes):
        return content
    lines = content if name.endswith("l") and isinstance(content, list) else [content]
    return "\n".join(map(json.dumps, lines)).encode()


def read(name, content):
    with TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(encoded(name, content))
        if name in QUESTIONS:
            return len(read_questions(path).by_id())
        requests = [each.request(EstimateRequest, method="mean") for each in read_scores([path]).values()]
        return sum(len(estimate(request).prompts) for request in requests)


@pytest.mark.parametrize("name", SCORES | QUESTIONS)
def test_a_damaged_file_is_read_or_refused(name):
    whole = (SCORES | QUESTIONS)[name]
    assert read(name, whole) > 0

    @settings(max_examples=120)
    @given(
        damaged_bytes(encoded(name, whole))
        | damaged_json(whole).filter(lambda _: not isinstance(whole, bytes))
    )
    def check(content):
        with suppress(InputError):
            read(name, content)

    check()


@pytest.mark.parametrize("content", [{}, [{}, {}]])
def test_objects_with_no_fields_are_no_data(content):
    with pytest.raises(InputError, match="no rows of data"):
        read("promptfoo.json", content)


def test_a_logs_count_of_questions_is_bounded():
    log = SCORES["inspect.json"]
    with pytest.raises(InputError, match="the limit is 100,000"):
        read("inspect.json", log | {"eval": log["eval"] | {"dataset": {"samples": 10**30}}})


PIECES = [
    *"{}[]().:|%#\\ \n'\"-0*",
    *(
        "{{",
        "}}",
        "{%",
        "%}",
        "{question}",
        "{choices",
        "choices",
        "question",
        "meta",
        "(a)",
        "I.",
        "letters",
    ),
    *(
        " for x in ",
        " if ",
        "{% endfor %}",
        "{% raw %}",
        "|labelled",
        "|nosuch",
        "__class__",
        "range(9)",
        "9" * 30,
    ),
]


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from(PIECES), max_size=12).map("".join),
    st.sampled_from(["{}", "{{{{ question|trim {} }}}}"]),
)
def test_any_template_is_filled_or_refused(text, frame):
    options = QuestionOptions(["sky", "rose"])
    question = Question(
        "row 1", {"question": "Which?", "choices": options, "meta": {"a": 1}}, options=options
    )
    with suppress(InputError):
        template = Template(0, frame.format(text), question.fields)
        assert isinstance(template.fill(question), str)
        assert len(template.labels(question) or options) == len(options)
