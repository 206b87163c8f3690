import json

import pytest
import yaml
from typer.testing import CliRunner

from modi.cli.main import app
from modi.data.records import read_records
from modi.data.scorers import agreement_baseline
from tests.support.service import pool_of

PROSE = "Rivers shape the land over many thousands of years, and people settle beside them."


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(rows, *flags, **pool):
        (tmp_path / "pool.yaml").write_text(yaml.safe_dump(pool_of("http://127.0.0.1:1/v1", **pool)))
        lines = [
            {"id": n, "prompt": "?", "candidates": [{"model": m, **a} for m, a in answers(row)]}
            for n, row in enumerate(rows)
        ]
        if rows:
            (tmp_path / "r.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        result = CliRunner().invoke(app, ["score", "r.jsonl", "--config", "pool.yaml", *flags])
        return result, list(read_records(tmp_path / "r.jsonl"))

    return run


def answers(row):
    pairs = zip(("small", "medium", "large"), row, strict=False)
    return [(model, each if isinstance(each, dict) else {"text": each}) for model, each in pairs]


def scores(records):
    return [[answer.score for answer in record.candidates] for record in records]


def test_answers_are_labelled_by_the_largest_models(score):
    rows = [
        ("C", "The answer is B.", "(B) Paris"),
        ("8 kg", "8", "8 g"),
        ("No idea.", "I don't know.", "N/A"),
    ]
    _, records = score(rows, "--scorer", "agreement")
    assert scores(records) == [[0, 1, 1], [0, 1, 1], [0, 0, 1]]
    assert {agreement_baseline(record.metric) for record in records} == {"large"}
    assert score([])[0].exit_code == 0


def test_the_pool_file_names_the_baseline_and_two_are_never_mixed(score):
    _, records = score([("A", "A", "B")], "--scorer", "agreement", baseline_model="medium")
    assert (scores(records), records[0].metric) == ([[1, 1, 0]], "agreement:medium")
    assert "cannot be mixed" in score([], "--scorer", "agreement:large")[0].exception.message


def test_a_missing_or_cut_baseline_answer_labels_nothing(score):
    cut = {"text": PROSE, "finish_reason": "length"}
    result, records = score([("A", "A"), ("A", "A", cut), ("A", "B", "A")], "--scorer", "agreement")
    assert scores(records) == [[None] * 2, [None] * 3, [1, 0, 1]]
    assert "2 records are left out" in result.stderr


def test_some_prose_stays_with_the_baseline_and_mostly_prose_needs_a_judge(score):
    prose = ("Rivers.", PROSE + " Truly.", PROSE)
    assert scores(score([prose] + [("A", "A", "A")] * 5, "--scorer", "agreement")[1])[0] == [0, 0, 1]
    result, records = score([prose] * 5, "--scorer", "agreement")
    assert "--judge" in result.exception.message and scores(records) == [[None] * 3] * 5
