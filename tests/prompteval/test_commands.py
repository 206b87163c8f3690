import csv
import json
from pathlib import Path

import pytest

from modi.errors import InputError
from modi.prompteval import EstimateRequest, estimate

SCORES = "prompt,question,score\n[bold]a,0,1\n[bold]a,1,1\n=b,0,0\n=b,2,1\n"


@pytest.fixture(autouse=True)
def scores(modi_eval):
    Path("s.csv").write_text(SCORES)


def test_json_is_the_services_reply(modi_eval):
    body = {"scores": [[1, None, 0], [None, 1, 1]], "level": 0.8}
    Path("body.json").write_text(json.dumps(body))
    printed = json.loads(modi_eval("estimate body.json --json --seed 3").stdout)
    assert printed == estimate(EstimateRequest(**body, seed=3)).model_dump()


def test_the_table_ranks_the_prompts_and_keeps_their_names_as_text(modi_eval):
    lines = modi_eval("estimate s.csv --method mean").stdout.splitlines()
    assert ["median", "0.750"] in [line.split() for line in lines]
    assert [line.split()[:3] for line in lines[-2:]] == [["[bold]a", "1.000", "2"], ["=b", "0.500", "2"]]


def test_two_models_are_compared_and_drawn(modi_eval):
    Path("_$x^$.csv").write_text("prompt,0,1,2\na,0,0,0\n")
    lines = modi_eval("estimate s.csv _$x^$.csv --plot both.svg").stdout.splitlines()
    assert lines[-2].split() == ["s", "-", "100%"]
    assert "_$x^$" in Path("both.svg").read_text()


def test_a_planned_table_is_safe_in_a_spreadsheet_and_reads_back_filled_in(modi_eval):
    modi_eval("plan s.csv --cells 2 --out next.csv")
    rows = list(csv.reader(Path("next.csv").read_text().splitlines()))
    assert sorted(rows[1:]) == [["'=b", "1", "", "s"], ["[bold]a", "2", "", "s"]]
    Path("next.csv").write_text(Path("next.csv").read_text().replace(",,", ",0,"))
    assert json.loads(modi_eval("estimate s.csv next.csv --merge --json").stdout)["distribution"] == [
        1 / 3,
        2 / 3,
    ]
    with pytest.raises(InputError, match="exists"):
        modi_eval("plan s.csv --cells 2 --out next.csv")


def test_the_harness_gets_sorted_indices_and_never_an_empty_list(modi_eval):
    samples = json.loads(modi_eval("plan --prompts a,b,c --questions 500 --cells 30 --format lm-eval").stdout)
    assert list(samples) == ["a", "b", "c"]
    assert [indices == sorted(indices) and len(indices) for indices in samples.values()] == [10, 10, 10]
    assert (
        len(json.loads(modi_eval("plan --prompts 3 --questions 500 --cells 2 --format lm-eval").stdout)) == 2
    )


def test_questions_without_ids_cannot_be_planned(modi_eval):
    Path("named.csv").write_text("prompt,question,score\na,x,1\n")
    with pytest.raises(InputError, match="give --questions a file"):
        modi_eval("plan named.csv --questions 5 --cells 2")


def test_a_plan_is_not_saved_under_the_ending_of_another_format(modi_eval):
    with pytest.raises(InputError, match="CSV or JSON"):
        modi_eval("plan s.csv --cells 2 --out next.xlsx")
    assert not Path("next.xlsx").exists()
