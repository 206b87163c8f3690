"""Live runs on files in the shapes of public benchmarks, and under the faults of real workers."""

import json
import re
from pathlib import Path

import pytest

from modi.errors import InputError
from tests.support.service import pool_of
from tests.support.worker import Say

RUN = "run t.json q.jsonl -c pool.json --model small --json"
QUIZ = [
    {"question": f"Which is number {n}?", "subject": "ab"[n % 2], "choices": ["x", f"n{n}", "y"], "answer": 1}
    for n in range(8)
]


def write(templates, questions):
    Path("t.json").write_text(json.dumps(templates))
    Path("q.jsonl").write_text("\n".join(map(json.dumps, questions)))


@pytest.fixture(autouse=True)
def pool(modi_eval, worker):
    worker.script = "The answer is B."
    Path("pool.json").write_text(json.dumps(pool_of(worker.url)))


def scores(result):
    return [prompt["estimate"] for prompt in json.loads(result.stdout)["prompts"]]


def test_options_are_filled_in_and_lettered_and_index_1_is_b(modi_eval, worker):
    write(["{question}\nA. {choices[0]}\nB. {choices[1]}\nC. {choices[2]}", "{question}\n{choices}"], QUIZ)
    result = modi_eval(f"{RUN} --cells 99")
    assert scores(result) == [1, 1]
    assert [call.prompt for call in worker.calls].count("Which is number 3?\nA. x\nB. n3\nC. y") == 2
    assert [each["id"] for each in json.loads(result.stdout)["subtasks"]] == ["a", "b"]
    assert "1 is B" in result.stderr


def test_an_answer_is_read_by_the_labels_of_its_own_template(modi_eval, worker):
    write(["{question} {choices:1.}", "{question} A. {choices[1]} B. {choices[0]} C. {choices[2]}"], QUIZ)
    worker.script = lambda seen: "2" if "1. x" in seen.prompt else "A"
    assert scores(modi_eval(f"{RUN} --cells 99")) == [1, 1]


def test_a_template_that_does_not_fit_every_question_is_refused_before_any_call(modi_eval, worker):
    write(["{question} {choices[2]}"], [*QUIZ, QUIZ[0] | {"choices": ["x", "y"]}])
    with pytest.raises(InputError, match=r"line 9: template 0 has {choices\[2\]}"):
        modi_eval(f"{RUN} --cells 99")
    assert not worker.calls


def test_blank_questions_are_left_out_with_a_warning(modi_eval, worker):
    write(["Q: {question}"], [])
    Path("q.csv").write_text("id,question,reference\nx,Say B.,B\ny,,7\nSum,,7\n")
    result = modi_eval(f"{RUN.replace('q.jsonl', 'q.csv')} --cells 9")
    assert [call.prompt for call in worker.calls] == ["Q: Say B."]
    assert "line 3: the question is empty; 2 such rows" in result.stderr


def test_output_is_the_reference_and_a_conversation_keeps_its_earlier_turns(modi_eval, worker):
    write(["{instruction} {input}"], [{"instruction": "Next letter.", "input": "A", "output": "B"}])
    assert scores(modi_eval(f"{RUN} --cells 1")) == [1]
    turns = [
        {"from": ("human", "gpt")[at % 2], "value": text}
        for at, text in enumerate(["Hi", "Hello", "Say B", "B"])
    ]
    write(["Now: {question}"], [{"conversations": turns}])
    assert scores(modi_eval(f"{RUN} --cells 1 --out other.jsonl")) == [1]
    assert [message["content"] for message in worker.calls[-1].body["messages"]] == [
        "Hi",
        "Hello",
        "Now: Say B",
    ]


def test_files_with_their_own_names_are_read_once_the_columns_are_named(modi_eval, worker):
    Path("t.csv").write_text("no,wording\n7,{question} {choices}\n")
    Path("q.csv").write_text("Which is red?,sky,rose,B\nWhich is wet?,sand,rain,B\n")
    command = "run t.csv q.csv -c pool.json --model small --json --cells 9"
    with pytest.raises(InputError, match=r"its columns are: no, wording. Name one with --column template="):
        modi_eval(command)
    command += " --column template=wording --column template_id=no"
    with pytest.raises(InputError, match="--header"):
        modi_eval(command)
    [prompt] = json.loads(modi_eval(f"{command} --header question,A,B,answer").stdout)["prompts"]
    assert (prompt["id"], prompt["estimate"], prompt["observed"]) == (7, 1, 2)


@pytest.mark.slow
def test_several_models_end_on_the_same_cells_and_are_paired(modi_eval, worker):
    write(["{question}\n{choices}", "Q: {question}\n{choices}"], QUIZ)
    worker.script = lambda seen: "B" if seen.model == "large" else "C"
    modi_eval(f"{RUN} --cells 4 --seed 5")
    result = modi_eval(f"{RUN} --model large --cells 10")
    small, large = (sorted(c.prompt for c in worker.calls if c.model == name) for name in ("small", "large"))
    assert small == large and len(set(small)) == 10
    [difference] = json.loads(result.stdout)["differences"]
    assert (difference["model"], difference["paired"], difference["num_cells"]) == ("small", True, 10)
    assert difference["mean"]["high"] < -0.3
    # Each log names its model, so a merge cannot blend them.
    again = json.loads(modi_eval("estimate eval.jsonl eval.large.jsonl --merge --method mean --json").stdout)
    assert {name: each["mean"] for name, each in again["models"].items()} == {"small": 0, "large": 1}


def test_cut_unparsed_and_failed_answers_are_logged_and_shown_for_each_template(modi_eval, worker):
    write([f"{style} {{question}}\n{{choices}}" for style in ("Fine", "Long", "Vague", "Down")], QUIZ)
    replies = {
        "Fine": Say("B. This is so because", finish_reason="length"),
        "Long": Say("Let us think about", finish_reason="length"),
        "Vague": Say("Hard to say."),
        "Down": Say(status=400),
    }
    worker.script = lambda seen: replies[seen.prompt.split()[0]]
    modi_eval(f"{RUN} --cells 32")
    assert Path("eval.jsonl").read_text().count('"error"') == 8
    result = modi_eval("estimate eval.jsonl --method mean --json")
    counts = [(p["cut"], p["unparsed"], p["failed"]) for p in json.loads(result.stdout)["prompts"]]
    assert counts == [(0, 0, 0), (8, 0, 0), (0, 8, 0), (0, 0, 8)]
    assert re.search(r"8 cut off, 8 without a final answer, 8 failed.* from 0\.250 to 1\.000", result.stderr)


@pytest.mark.slow
def test_from_one_prompt_two_commands_give_a_report_that_names_the_factor(modi_eval, worker):
    write([], QUIZ[:2])
    Path("p.txt").write_text("Question: {question}\n{choices}\nAnswer:")
    worker.script = lambda seen: "x" if "QUESTION" in seen.prompt else re.search(r"n\d", seen.prompt)[0]
    modi_eval("vary p.txt --count 20 --out v.csv")
    result = json.loads(modi_eval(f"{RUN.replace('t.json', 'v.csv')} --cells 40 --report r.html").stdout)
    assert [factor["factor"] for factor in result["factors"] if factor["matters"]] == ["case"]
    assert result["baseline"] == "original"
    assert "Shown to matter: case." in Path("r.html").read_text()
    assert json.loads(modi_eval("estimate eval.jsonl --json").stdout) == result


def resume_stored_log(version, modi_eval, worker):
    """The prompt of the one cell that the log lacks."""
    Path("eval.jsonl").write_text(old := Path(__file__).with_name(f"version-{version}.jsonl").read_text())
    questions = [{"question": f"Q{n}", "choices": ["x", "y"], "answer": "y", "output": n} for n in range(3)]
    write(["{question}\n{choices}"], questions)
    worker.script = "y"
    assert scores(modi_eval("estimate eval.jsonl --method mean --json")) == [1]
    assert scores(modi_eval(f"{RUN} --cells 3")) == [1]
    assert Path("eval.jsonl").read_text().startswith(old)
    [call] = worker.calls
    return call.prompt


def test_a_log_of_version_1_resumes_with_its_prompts_as_they_were(modi_eval, worker):
    assert resume_stored_log(1, modi_eval, worker) == "Q0\nx\ny"
    Path("t.json").write_text(json.dumps(["{question}\n{choices}", "{choices[0]}"]))
    with pytest.raises(InputError, match="braces unfilled"):
        modi_eval(f"{RUN} --cells 6")


def test_a_log_of_version_2_resumes(modi_eval, worker):
    assert resume_stored_log(2, modi_eval, worker) == "Q0\nA. x\nB. y"


@pytest.mark.parametrize(("reason", "num_cut"), [("eos_token", 0), ("content_filter", 8)])
def test_an_answer_is_whole_only_if_its_finish_reason_says_so(modi_eval, worker, reason, num_cut):
    write(["{question}\n{choices}"], QUIZ)
    worker.script = Say("Let us look at x", finish_reason=reason)
    [prompt] = json.loads(modi_eval(f"{RUN} --cells 8").stdout)["prompts"]
    assert (prompt["cut"], prompt["high"]) == (num_cut, num_cut / 8)
