import io
import json
import tempfile
from base64 import b64encode

import openpyxl
import pytest

SCORES = b"prompt,question,score\na,1,1\na,2,0\nb,1,1\nb,2,1\n"


def read(client, files, **choices):
    encoded = [{"name": name, "content": b64encode(content).decode()} for name, content in files.items()]
    return client.post("/eval/read", json={"files": encoded, **choices})


def accuracies(client, reply):
    estimate = client.post("/eval/estimate", json=reply.json()["body"] | {"method": "mean"}).json()
    return {prompt["id"]: prompt["estimate"] for prompt in estimate["prompts"]}


def harness_log(*scores):
    lines = [
        {"doc_id": doc, "filter": name, "metrics": ["acc"], "acc": score if name == "strict" else 1}
        for doc, score in enumerate(scores)
        for name in ("strict", "loose")
    ]
    return "\n".join(map(json.dumps, lines)).encode()


def test_a_workbook_becomes_the_body_of_an_estimate_and_is_not_kept(client, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    workbook, saved = openpyxl.Workbook(), io.BytesIO()
    for row in (["prompt", "q1", "q2"], ["a", 1, 5], ["b", 5, 5]):
        workbook.active.append(row)
    workbook.save(saved)
    assert accuracies(client, read(client, {"é.xlsx": saved.getvalue()}, scale=[1, 5])) == {"a": 0.5, "b": 1}
    assert list(tmp_path.iterdir()) == []


def test_an_ambiguity_names_the_field_and_its_choices_but_no_folder_or_flag(client):
    logs = {"samples_a.jsonl": harness_log(1, 0), "samples_b.jsonl": harness_log(0, 0)}
    assert read(client, logs).json()["error"] == {
        "code": "invalid_request",
        "type": "invalid_request_error",
        "param": None,
        "message": "the upload mixes filters: 'loose', 'strict'. Choose with `filter`",
        "option": "filter",
        "choices": ["loose", "strict"],
    }
    assert accuracies(client, read(client, logs, filter="strict")) == {"a": 0.5, "b": 0}


def test_one_of_several_models_is_chosen_by_name(client):
    files = {"run.csv": SCORES, "run.txt": SCORES.replace(b"a,2,0", b"a,2,1")}
    assert read(client, files).json()["error"]["choices"] == ["run.csv", "run.txt"]
    assert accuracies(client, read(client, files, model="run.txt")) == {"a": 1, "b": 1}


def test_an_error_names_its_file_and_can_be_answered_for_that_one_even_if_two_share_a_name(client):
    marks = SCORES.replace(b",1\n", b",10\n")
    files = [{"name": "r.csv", "content": b64encode(content).decode()} for content in (SCORES, marks)]
    error = client.post("/eval/read", json={"files": files}).json()["error"]
    assert (error["file"], error["option"], error["choices"]) == ("(2) r.csv", "scale", [[0, 10], [0, 100]])
    by_file = {"r.csv": {"scale": [0, 1]}, error["file"]: {"scale": [0, 10]}}
    models = client.post("/eval/read", json={"files": files, "by_file": by_file, "compare": True}).json()[
        "models"
    ]
    assert [model["files"] for model in models.values()] == [["r.csv"], ["(2) r.csv"]]
    assert models["r.csv"]["body"] == models["(2) r.csv"]["body"]


@pytest.mark.parametrize(
    "name", ["../a.csv", "{tmp}/a.csv", "..\\a.csv", "c:a.csv", "..", ".", "a\0.csv", "a/"]
)
def test_a_name_is_never_a_path(client, tmp_path, name):
    reply = read(client, {name.format(tmp=tmp_path): SCORES})
    assert reply.json()["error"]["message"] == "files[0].name: give the file's name alone, without a folder"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([{"name": "a.csv", "content": "a,b"}], "is not base64"),
        ([{"name": "é" * 200, "content": ""}], "cannot be saved"),
        ([{"name": "a.csv", "content": ""}], "a.csv has no rows"),
        ([], "at least 1 item"),
    ],
)
def test_unusable_files_get_their_cause(client, files, cause):
    reply = client.post("/eval/read", json={"files": files})
    assert reply.status_code == 422
    assert cause in reply.json()["error"]["message"]
