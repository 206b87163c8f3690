"""`make paper`, on a few made-up records in MixInstruct's format, with small substitute models."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.paper.__main__ import POOL_FILE
from benchmarks.paper.methods import CAPPED, LLM_BLENDER, METHODS, MODI, RANDOM
from benchmarks.paper.table import ORACLE, RANDOM_MODEL, results_table
from modi.data.records import Record, read_records
from modi.pool_file import load_config

ROOT = Path(__file__).parent.parent
MODELS = [model.name for model in load_config(POOL_FILE).models]
SMALL_T5 = "google/flan-t5-small"
CITIES = ["Paris", "Rome", "Lima", "Oslo", "Cairo", "Delhi"]
SIGHTS = ["museums", "markets", "gardens", "bridges", "theatres"]


def write_split(folder, split, count):
    chance, lines = random.Random(split), []
    for index in range(count):
        city = CITIES[index % len(CITIES)]

        def sentence(city=city):
            first, second = chance.sample(SIGHTS, 2)
            return f"{city} is a large and busy city, which visitors know for its {first} and its {second}."

        candidates = [
            {"model": model, "text": sentence(), "scores": {"bartscore": 7.0}}
            for model in [*MODELS, "mpt-7b"]
        ]
        record = {
            "id": f"made-up/{split}-{index}",
            "instruction": f"Describe {city}.",
            "input": f"Day {index}",
        }
        lines.append(json.dumps(record | {"output": sentence(), "candidates": candidates}) + "\n")
    # Untidy, as real data is: an empty answer, a long one with code, and a record that lacks a model.
    untidy, partial = json.loads(lines[0]), json.loads(lines[1]) | {"id": "partial"}
    untidy["candidates"][0]["text"], untidy["candidates"][1]["text"] = "", "if (a < b) {</s>}\n" * 9
    del partial["candidates"][2]
    lines[:1] = [json.dumps(each) + "\n" for each in (untidy, partial)]
    (folder / f"{split}_data_prepared.jsonl").write_text("".join(lines))


def make_paper(folder, *variables):
    """In `folder`, with this environment in place of make's own, and without the ARGS of `make test`."""
    command = ["make", f"--file={ROOT / 'Makefile'}", "--old-file=.venv/installed", "paper"]
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    return subprocess.run(
        [*command, f"BIN={Path(sys.executable).parent}", "ARGS=", *variables],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )


def rows_of(table):
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if "|" in line]
    return {name: cells for name, *cells in lines[2:]}


@pytest.mark.slow
def test_it_runs_every_method_within_its_budget_and_resumes(tmp_path):
    from tests.support.rankers import build_pair_rm
    from tests.support.tiny_deberta import build_deberta

    data, out = tmp_path / "mix instruct", tmp_path / "build/paper"
    data.mkdir()
    write_split(data, "train", 30)
    write_split(data, "test", 3)
    encoder, ranker = build_deberta(tmp_path / "deberta", words=CITIES), build_pair_rm(tmp_path / "pair-rm")
    models = f"--encoder={encoder} --ranker={ranker} --fuser={SMALL_T5} --bart={SMALL_T5}"
    variables = f"MIXINSTRUCT={data}", f"ARGS={models} --train-records=20"

    first = make_paper(tmp_path, *variables)
    assert first.returncode == 0, first.stdout + first.stderr
    assert first.stdout.index(f"fuser: {SMALL_T5}") < first.stdout.index("Step 1")
    assert "Fine-tuning" in first.stderr and len(list(read_records(out / "train.jsonl"))) == 20
    table = (out / "table.md").read_text()
    assert table in first.stdout and "Not comparable" in table
    assert list(rows_of(table)) == [*MODELS, RANDOM_MODEL, ORACLE, *METHODS]
    records = list(read_records(out / "results.jsonl"))
    assert len(records) == 3 and "nan" not in table
    for record in records:
        assert len(record.candidates) == 15 and all(answer.score < 0 for answer in record.candidates)
        blended = record.answer_of(LLM_BLENDER)
        assert blended.fused and set(blended.asked) == set(MODELS)
        assert 0 < record.answer_of(CAPPED).flops <= 0.2 * blended.flops
        assert record.answer_of(MODI).asked == record.answer_of(CAPPED).asked
        assert all(0.05 < record.answer_of(name).flops / blended.flops < 0.25 for name in (RANDOM, MODI))
    assert any(record.answer_of(MODI).fused for record in records)
    assert len({tuple(record.answer_of(RANDOM).asked) for record in records}) > 1

    # As if it had been stopped after the last part was saved.
    kept = {path: path.stat().st_mtime_ns for path in (*out.glob("results.parts/*"), *out.glob("router/*"))}
    for name in ("methods.done", "score-results.done", "results.jsonl", "table.md"):
        (out / name).unlink()
    second = make_paper(tmp_path, *variables)
    assert second.returncode == 0 and second.stdout.count("done before") == 4
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert (out / "table.md").read_text() == table

    other = make_paper(tmp_path, variables[0], f"{variables[1]} --cost-share=0.5")
    assert other.returncode != 0 and "holds a run with cost_share 0.2" in other.stderr


def test_it_says_what_data_it_needs(tmp_path):
    assert "MIXINSTRUCT=FOLDER" in make_paper(tmp_path).stderr
    assert "train_data_prepared.jsonl is missing" in make_paper(tmp_path, "MIXINSTRUCT=.").stderr
    assert not list(tmp_path.iterdir())


def test_the_table_has_means_paired_intervals_and_shares_of_llm_blenders_cost():
    def record(**results):
        answers = [
            {"model": name, "text": "", "score": score, "flops": flops, "fused": score > -2, "warnings": []}
            for name, (score, flops) in zip(
                ["a", "b", RANDOM, LLM_BLENDER, MODI, CAPPED], results.values(), strict=True
            )
        ]
        return Record(id="", prompt="", candidates=answers)

    records = [
        record(a=(-4, 10), b=(-2, 30), random=(-3, 20), blender=(-2, 100), modi=(-1.5, 20), capped=(-2, 9)),
        record(a=(-3, 10), b=(-5, 30), random=(-3, 20), blender=(-4, 100), modi=(-3.5, 10), capped=(-2, 9)),
    ]
    rows = rows_of(results_table(records, ["a", "b"]))
    # With two records, t is 12.706.
    assert rows[MODI] == ["-2.500 ± 12.706", "+0.500 ± 0.000", "15%", "50%", "", "-2.14"]
    assert rows[ORACLE][::2] == ["-2.500 ± 6.353", "20%", "-2.87"]
    assert rows[RANDOM_MODEL][0] == "-3.500 ± 6.353"
