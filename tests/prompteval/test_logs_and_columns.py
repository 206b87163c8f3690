"""Other tools' logs, and tables with their own columns: read rightly, or with a question."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

from modi.errors import InputError
from modi.prompteval.files.inspect_logs import zipfile

DATE = "2026-03-04T05-06-07.1"


@pytest.fixture
def estimate(modi_eval):
    return lambda arguments, method="mean": json.loads(
        modi_eval(f"estimate {arguments} --method {method} --json").stdout
    )


def scores(result):
    return {prompt["id"]: round(prompt["estimate"], 3) for prompt in result["prompts"]}


def harness_log(write, task, verdicts, topic="", folder="m"):
    lines = [
        {"doc_id": n, "doc_hash": f"{topic}{n}", "filter": "none", "metrics": ["acc"], "acc": verdict}
        for n, verdict in enumerate(verdicts)
    ]
    write(f"{folder}/samples_{task}_{DATE}.jsonl", lines)


def harness_results(write, tasks, size, folder="m", model="org/x"):
    sizes = {task: {"original": size} for task in tasks}
    write(f"{folder}/results_{DATE}.json", [{"results": {}, "n-samples": sizes, "model_name": model}])


@pytest.mark.parametrize("name", ["geo_{}_{}", "geo_{1}_{0}"])
def test_tasks_with_different_documents_are_subtasks(write, estimate, modi_eval, name):
    verdicts = {
        ("a", "seas"): [1, 1, 1],
        ("a", "old_maps"): [0],
        ("b", "seas"): [1, 0, 0],
        ("b", "old_maps"): [1],
    }
    for (prompt, topic), each in verdicts.items():
        harness_log(write, name.format(prompt, topic), each, topic)
    result = estimate("m")
    assert (list(scores(result).values()), result["num_questions"]) == ([0.75, 0.5], 4)
    assert result["macro_average"]["mean"]["value"] == pytest.approx((4 / 6 + 1 / 2) / 2)
    harness_results(write, [name.format(*key) for key in verdicts], 4)
    planned = json.loads(modi_eval("plan m --cells 8 --format lm-eval").stdout)
    assert planned == {name.format(*key): list(range(len(each), 4)) for key, each in verdicts.items()}


def test_tasks_whose_names_show_no_subtasks_are_asked_about(write, estimate):
    harness_log(write, "geo_seas", [1, 1], "seas")
    harness_log(write, "geo_maps", [0, 1], "maps")
    with pytest.raises(InputError, match="--tasks"):
        estimate("m")
    assert scores(estimate("m --tasks geo_{subtask}")) == {"all": 0.75}
    assert scores(estimate("m --tasks geo_{prompt}")) == {"maps": 0.5, "seas": 1}


def test_the_results_file_says_how_many_questions_a_limit_left_out(write, estimate):
    harness_log(write, "a", [1, 1, 1])
    harness_log(write, "b", [1, 0, 1])
    harness_results(write, "ab", 400)
    result = estimate(" ".join(map(str, Path("m").iterdir())), "bayes")
    assert result["num_questions"] == 400
    assert result["mean_interval"]["high"] - result["mean_interval"]["low"] > 0.3
    assert "do not look like a random sample" in result["warnings"][0]


def test_logs_of_two_models_in_one_folder_are_two_models(write, estimate):
    Path("out").mkdir()
    for model, verdict in (("x", 1), ("y", 0)):
        harness_log(write, "a", [verdict], folder=f"out/{model}")
        harness_results(write, "a", 1, f"out/{model}", model)
    assert {name: scores(each) for name, each in estimate("out")["models"].items()} == {
        "x": {"a": 1},
        "y": {"a": 0},
    }


def test_a_list_of_verdicts_is_averaged_over_its_items(write, estimate):
    lines = [{"doc_id": n, "metrics": ["inst"], "inst": each} for n, each in enumerate([[False], [True] * 3])]
    assert scores(estimate(write("samples_t.jsonl", lines).name)) == {"t": 0.75}


def inspect_log(style, values, size=None):
    samples = [
        {
            "id": n,
            "target": "A",
            **({"scores": {"match": {"value": v}}} if v else {"error": {"message": "down"}}),
        }
        for n, v in enumerate(values, 1)
    ]
    spec = {"task": "geo", "model": "x", "task_args": {"style": style, "k": 1}, "dataset": {"samples": size}}
    return {"version": 2, "eval": spec, "samples": samples}


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_inspect_logs_of_both_forms_are_a_template_each(write, estimate, compression):
    write("logs/1.json", [inspect_log("plain", ["C", "I", "P", "C"], 9)])
    log = inspect_log("terse", ["C", None, "N"], 9)
    with zipfile.ZipFile("logs/2.eval", "w", compression) as archive:
        for sample in log.pop("samples"):
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
        archive.writestr("header.json", json.dumps(log))
    result = estimate("logs")
    assert (scores(result), result["num_questions"]) == ({"geo_plain": 0.625, "geo_terse": 0.5}, 9)
    assert (result["prompts"][1]["failed"], result["prompts"][1]["unparsed"]) == (1, 1)
    with pytest.raises(InputError, match="as an Inspect log"):
        estimate(write("bad.eval", "no archive").name)


def finished_with(reasons):
    """A file of each kind, with a wrong answer for each finish reason."""
    inspected = inspect_log("plain", ["I"] * len(reasons))
    for sample, reason in zip(inspected["samples"], reasons, strict=True):
        sample["output"] = {"choices": [{"stop_reason": reason}]}
    results = [
        promptfoo_result("Spell", str(n), 0, response={"output": "o", "finishReason": reason})
        for n, reason in enumerate(reasons)
    ]
    rows = "".join(f"a,{n},0,{reason or 'n/a'}\n" for n, reason in enumerate(reasons))
    table = f"prompt,question,score,finish_reason\n{rows}"
    return {"inspect.json": [inspected], "promptfoo.json": [{"results": results}], "table.csv": table}


@pytest.mark.parametrize("name", ["inspect.json", "promptfoo.json", "table.csv"])
def test_any_finish_reason_but_a_whole_answers_counts_as_cut(write, estimate, name):
    reasons = ["stop", "end_turn", "tool_calls", None, "MAX_TOKENS", "content_filter", "error"]
    [prompt] = estimate(write(name, finished_with(reasons)[name]).name)["prompts"]
    assert (prompt["observed"], prompt["cut"]) == (7, 3)


def test_an_error_is_a_failed_call_unless_it_has_a_score(write, estimate):
    write("s.csv", "prompt,question,score,status\na,1,1,ok\na,2,n/a,error\na,3,,timeout\na,4,0,error\n")
    [prompt] = estimate("s.csv")["prompts"]
    assert (prompt["observed"], prompt["failed"]) == (2, 2)


def test_a_report_names_the_model_and_the_metric_that_the_files_name(write, estimate):
    write("inspect.json", [inspect_log("plain", ["C"])])
    assert estimate("inspect.json")["settings"] == {"model": "x", "metric": "match"}


def epochs_log(reducers, *samples, **others):
    log = inspect_log("plain", [])
    log["eval"]["config"] = {"epochs": 4, "epochs_reducer": reducers}
    log["samples"] = [
        {"id": n, "epoch": epoch, "scores": {"match": {"value": value}}}
        for n, values in enumerate(samples, 1)
        for epoch, value in enumerate(values, 1)
    ]
    return log | others


@pytest.mark.parametrize(
    ("reducer", "expected"),
    {
        "mean": 0.5,
        "max": 1,
        "min": 0,
        "median": 0.5,
        "mode": 0.5,
        "majority": 0.5,
        "at_least_3": 0.5,
        "at_least_4": 0,
        "pass_at_2": 0.75,
        "pass_k_2": 0.25,
    }.items(),
)
def test_inspects_epochs_are_reduced_as_the_log_says(write, estimate, reducer, expected):
    assert scores(estimate(write("e.json", [epochs_log([reducer], "IICI", "CCIC")]).name)) == {
        "geo": expected
    }


def test_inspects_own_reduced_scores_are_read_whatever_the_reducer(write, estimate):
    with pytest.raises(InputError, match="lacks the result of its reducer 'last'"):
        estimate(write("e.json", [epochs_log(["last"], "IIIC")]).name)
    reduced = [{"scorer": "match", "reducer": "last", "samples": [{"sample_id": 1, "value": "C"}]}]
    log = epochs_log(["last", "mean"], "IIIC")
    with zipfile.ZipFile("e.eval", "w") as archive:
        for sample in log.pop("samples"):
            archive.writestr(f"samples/1_epoch_{sample['epoch']}.json", json.dumps(sample))
        archive.writestr("header.json", json.dumps(log))
        archive.writestr("reductions.json", json.dumps(reduced))
    assert scores(estimate("e.eval")) == {"geo": 1}
    assert scores(estimate("e.eval --metric match/mean")) == {"geo": 0.25}


def test_inspects_words_are_read_in_any_case(write, estimate):
    log = inspect_log("plain", ["Yes", "NO", "True", "0.5", "P"])
    assert scores(estimate(write("w.json", [log]).name)) == {"geo": 0.6}


def log_of(write, task, doc_ids):
    lines = [{"doc_id": n, "doc_hash": f"h{n}", "metrics": ["acc"], "acc": n % 2} for n in doc_ids]
    write(f"m/samples_{task}_{DATE}.jsonl", lines)


def test_tasks_that_share_no_document_are_prompts_only_if_something_says_so(write, estimate):
    log_of(write, "quiz_birds", [0, 1])
    log_of(write, "quiz_seas", [2, 4])
    with pytest.raises(InputError, match="'quiz_birds' and 'quiz_seas' share no document"):
        estimate("m")
    assert scores(estimate("m --tasks quiz_{subtask}")) == {"all": 0.25}
    as_prompts = {"quiz_birds": 0.5, "quiz_seas": 0}
    assert scores(estimate("m --prompts quiz_birds,quiz_seas")) == as_prompts
    harness_results(write, as_prompts, 50)
    assert scores(estimate("m")) == as_prompts


def test_names_show_the_subtasks_where_their_ids_do_not_overlap(write, estimate):
    for prompt in ("plain", "terse"):
        log_of(write, f"{prompt}_birds", [0, 1])
        log_of(write, f"{prompt}_seas", [2, 4])
    write("m/more.csv", "prompt,question,score\na,1,1\n")
    result = estimate("m")
    assert scores(result) == {"plain": 0.25, "terse": 0.25}
    assert "left out, as they are no logs, such as more.csv" in result["warnings"][0]


def promptfoo_result(label, word, score, **others):
    prompt = {"raw": f"{label} {word}", "display": f"{label} {{{{w}}}}"}
    return {
        "prompt": prompt,
        "vars": {"w": word},
        "response": {"output": "o"},
        "success": score == 1,
        "score": score,
    } | others


OLDER = [
    *(promptfoo_result("Spell", word, 1) for word in "xy"),
    promptfoo_result("Rhyme", "x", 1),
    promptfoo_result("Rhyme", "y", 0, error="Expected a rhyme"),
    promptfoo_result("Rhyme", "z", 0, error="API error", response=None),
]
DETAILS = "Status,Score,Named Scores,Grader Reason,Comment"
PROMPTFOO = {
    "wrapped.json": [{"results": {"version": 2, "results": OLDER}}],
    "bare.json": [{"version": 2, "results": OLDER}],
    "older.csv": 'w,[m] Spell {{w}},[m] Rhyme {{w}}\nx,"[PASS] (1.00)\n\no",[PASS] o\n'
    'y,"[PASS] (1.00, tone: 0.50)","[FAIL] (0.00)\n\no"\nz,,[ERROR] (0.00)\n',
    "newer.csv": f"w,[m] Spell {{{{w}}}},{DETAILS},[m] Rhyme {{{{w}}}},{DETAILS}\n"
    "x,o,PASS,1.00,,,,o,PASS,1.00,,,\ny,o,PASS,1.00,,,,o,FAIL,0.00,,,\nz,,,,,,,,ERROR,0.00,,,\n",
}


@pytest.mark.parametrize("name", PROMPTFOO)
def test_every_form_of_promptfoo_reads_the_same(write, estimate, name):
    result = estimate(write(name, PROMPTFOO[name]).name)
    assert scores(result) == {"Spell {{w}}": 1, "Rhyme {{w}}": 0.5}
    assert result["prompts"][0]["failed"] == 1


def test_promptfoos_repeats_are_not_new_questions(write, estimate):
    results = [
        promptfoo_result("Spell", word, n % 2, promptIdx=0, testIdx=n) for n, word in enumerate("xxyy")
    ]
    result = estimate(write("r.jsonl", results).name)
    assert (result["num_questions"], result["mean"]) == (2, 0.5)


def test_results_in_which_every_call_failed_say_so(write, estimate):
    results = [promptfoo_result("Spell", "x", 0, promptIdx=0, testIdx=0, failureReason=2)]
    with pytest.raises(InputError, match="every call failed"):
        estimate(write("r.jsonl", results).name)


VERDICTS = list(enumerate([True, False, True, True]))
ONE_PROMPT = {
    "helm": [
        [
            {
                "instance_id": f"id{n}",
                "train_trial_index": 0,
                "stats": [{"name": {"name": "em"}, "mean": float(v)}],
            }
            for n, v in VERDICTS
        ]
    ],
    "ifeval": [
        {"prompt": f"Write {n}", "follow_all_instructions": v, "follow_instruction_list": [v]}
        for n, v in VERDICTS
    ],
    "evals": [
        {"spec": {}},
        {"final_report": {}},
        *({"type": "match", "sample_id": n, "data": {"correct": v}} for n, v in VERDICTS),
    ],
    "table": [{"question_id": n, "score": v, "response": "Same."} for n, v in VERDICTS],
}


@pytest.mark.parametrize("name", ONE_PROMPT)
def test_a_log_without_templates_is_one_prompt(write, estimate, name):
    result = estimate(write(f"{name}.jsonl", ONE_PROMPT[name]).name)
    assert (scores(result), result["num_questions"]) == ({name: 0.75}, 4)


def test_a_statistic_of_helms_with_no_name_is_one_more_metric(write, estimate):
    stats = [{"name": {"name": name}, "mean": 1} for name in ("em", None)]
    write("helm.json", [[{"instance_id": "a", "stats": stats}]])
    assert scores(estimate("helm.json --metric em")) == {"helm": 1}


def test_a_judges_minus_one_is_no_verdict(write, estimate):
    lines = [{"question_id": n, "model": "x", "turn": 1, "score": mark} for n, mark in enumerate([10, -1, 1])]
    [prompt] = estimate(f"{write('j.jsonl', lines).name} --scale 1 10")["prompts"]
    assert (prompt["estimate"], prompt["observed"], prompt["failed"]) == (0.5, 2, 1)
    with pytest.raises(InputError, match="--scale"):
        estimate(write("j.csv", "question,score\n1,1\n2,-1\n").name)


@pytest.mark.parametrize(
    ("text", "options", "question"),
    [
        (
            "style,item,won\na,x,1\na,y,1\nb,x,0\nb,y,1\n",
            "--column prompt=style --column score=won",
            "columns are: style, item, won",
        ),
        ("style,item,match\na,w,1\na,x,1\nb,y,0\nb,z,1\n", "--column prompt=style", "no column prompt"),
        ("prompt,nr,ok\na,0,1\na,1,1\nb,0,0\nb,1,1\n", "--column question=nr", "no column question"),
        ("prompt,case,correct\na,x,1\nb,y,0.5\n", "--column question=case", "no column question"),
        ("a,x,1\nb,y,0.5\n", "--header prompt,question,score", "seems to have no header"),
        (
            "prompt,q1,q2,temperature\na,1,1,0.7\nb,1,0,0.7\n",
            "--column ignore=temperature",
            "unlike its questions",
        ),
        ("prompt,question,shot,score\na,x,0,1\na,x,5,1\nb,x,0,0\nb,x,5,1\n", "--repeats", "differ in shot"),
        (
            "prompt,question,area,score\na,1,u,1\na,1,v,1\nb,1,u,0\nb,1,v,1\n",
            "--column subtask=area",
            "differ in area",
        ),
    ],
)
def test_unknown_columns_are_asked_about_and_then_read(write, estimate, text, options, question):
    with pytest.raises(InputError, match=question):
        estimate(write("s.csv", text).name)
    assert scores(estimate(f"s.csv {options}")) == {"a": 1, "b": 0.5}


@pytest.mark.parametrize(
    "text",
    [
        "prompt,qid,correct\na,1,1\na,2,1\nb,1,0\nb,2,1\n",
        "prompt,q1,q2,accuracy\na,1,1,1\nb,0,1,0.5\n",
        "prompt,seas,maps,score\na,1,1,1\nb,0,1,0.5\n",
        "prompt,seas,maps,Mean score\na,1,1,100\nb,0,1,50\n",
        "prompt;question;score\na;1;1,000\na;2;1,000\nb;1;0,000\nb;2;1,000\n",
        "prompt,subject,question,score\na,seas,0,1\na,maps,0,1\nb,Seas,0,0\nb,maps,0,1\nTotal,,0,3\n",
    ],
)
def test_familiar_layouts_need_no_question(write, estimate, text):
    result = estimate(write("s.csv", text).name)
    assert (scores(result), result["num_questions"]) == ({"a": 1, "b": 0.5}, 2)


def test_unused_columns_may_have_like_names(estimate):
    book = openpyxl.Workbook()
    for row in (["Sub-topic", "sub_topic", "item", "match"], ["u", "u", "x", 0], ["u", "u", "y", 1]):
        book.active.append(row)
    book.save("s.xlsx")
    assert scores(estimate("s.xlsx")) == {"s": 0.5}


def test_models_are_never_blended(write, estimate):
    write("s.csv", "model_name,prompt,question,score\nx,a,1,1\ny,a,1,0\n")
    assert list(estimate("s.csv")["models"]) == list(estimate("s.csv --merge")["models"]) == ["x", "y"]
    assert scores(estimate("s.csv --model y")) == {"a": 0}
    write("x.csv", "prompt,question,score\na,1,1\na,2,1\n")
    write("y.csv", "prompt,question,score\na,1,0\na,2,1\n")
    with pytest.raises(InputError, match="If they are of two models, leave out --merge"):
        estimate("x.csv y.csv --merge")
    assert scores(estimate("x.csv y.csv --merge --repeats")) == {"a": 0.75}
    with pytest.raises(InputError, match=r"x.csv does not say which of 'x', 'y'"):
        estimate("s.csv x.csv --merge")


CELLS = [("a", 0), ("b", 1)]
FIRST_ROUNDS = {
    **{
        f"{column}.csv": (f"{column},prompt,question,score\nu,a,0,1\nu,b,1,1\n", "")
        for column in ("model", "metric", "provider", "filter")
    },
    "accuracy.csv": ("prompt,question,accuracy\na,0,1\nb,1,1\n", ""),
    "metrics.csv": ("prompt,question,acc,f1\na,0,1,0\nb,1,1,0\n", "--metric acc"),
    "models.csv": ("model,prompt,question,score\nx,a,0,1\nx,b,1,1\ny,a,1,0\n", "--model x"),
    "own.csv": (
        "style,nr,won\na,0,1\nb,1,1\n",
        "--column prompt=style --column question=nr --column score=won",
    ),
    "subjects.csv": ("prompt,subject,question,score\na,u,0,1\nb,v,0,1\n", ""),
    "wide.csv": ("prompt,007,=x\na,1,\nb,,1\n", ""),
    "marks.csv": ("prompt,question,score\na,0,1\nb,1,1\n", "--scale 0 1"),
    "body.json": ([{"scores": [[1, None], [None, 1]], "prompt_texts": ["{x}", "{y}"]}], ""),
    "promptfoo.json": ([{"results": [promptfoo_result(p, str(q), 1, provider="m") for p, q in CELLS]}], ""),
    "inspect.json": ([inspect_log("plain", ["C", "C"], 4)], ""),
    "samples_t.jsonl": (
        [{"doc_id": n, "filter": "strict", "metrics": ["em"], "em": 1} for n in (0, 3)],
        "--questions 4",
    ),
}


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize("name", FIRST_ROUNDS)
def test_plan_fill_in_and_merge_keeps_every_cell(write, estimate, modi_eval, name, form):
    content, options = FIRST_ROUNDS[name]
    modi_eval(f"plan {write(name, content).name} {options} --cells 2 --out next.{form}")
    plan = Path(f"next.{form}")
    if form == "json":
        filled = json.loads(plan.read_text())
        write(plan.name, [filled | {"cells": [cell | {"score": 0} for cell in filled["cells"]]}])
    else:
        header, *rows = csv.reader(plan.read_text().splitlines())
        write(plan.name, "\n".join(map(",".join, [header, *([*row[:2], "0", *row[3:]] for row in rows)])))
    for files in (f"{name} {plan}", f"{plan} {name}"):
        result = estimate(f"{files} {options} --merge")
        assert sum(prompt["observed"] for prompt in result["prompts"]) == 4
        assert (len(result["prompts"]) * result["num_questions"], result["mean"]) == (4, 0.5)
