"""Tells what kind of score file each path is, and reads it. The small JSON formats are read here."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from modi.errors import InputError
from modi.prompteval.files import inspect_logs, lm_eval
from modi.prompteval.files.promptfoo import read_promptfoo
from modi.prompteval.files.reading import Entry, Reading, Source
from modi.prompteval.files.run_log import is_run_log, read_run_log
from modi.prompteval.files.score_tables import HEADER_NAMES, PLAN_COLUMNS, read_tabular
from modi.prompteval.files.task_logs import TaskLog, joined
from modi.prompteval.matrix import to_matrix
from modi.prompteval.requests import Evaluation, validated
from modi.tables import (
    JSON_SUFFIXES,
    as_text,
    read_json_values,
    read_table,
    read_text,
    table_from_json,
    to_id,
)

Lines = list[tuple[int, Any]]

_MATRIX_FIELDS = (
    "prompts",
    "questions",
    "scores",
    "observations",
    "prompt_texts",
    "prompt_factors",
    "subtasks",
)


class _Logs:
    """A harness's logs, which make sense only together."""

    def __init__(self) -> None:
        self.samples: list[TaskLog] = []
        self.inspected: list[tuple[Path, inspect_logs.InspectLog]] = []
        self.results: dict[Path, Any] = {}

    def take(self, path: Path, lines: Lines) -> bool:
        whole = lines[0][1] if len(lines) == 1 else None
        if path.suffix.lower() == ".eval" or inspect_logs.is_inspect_log(whole):
            self.inspected.append((path, inspect_logs.parse_log(path, whole)))
        elif samples := lm_eval.samples_in(lines):
            self.samples.append(lm_eval.read_log(path, samples, self.results))
        elif lm_eval.is_results(whole):
            self.results[path] = whole
        else:
            return False
        return True

    def sources(self, name: str | None, reading: Reading) -> list[Source]:
        if not (logs := self.samples + inspect_logs.task_logs(self.inspected)):
            if self.results:
                raise InputError(
                    f"{next(iter(self.results))} has only totals; give the samples_*.jsonl logs too"
                )
            return []
        return joined(name or str(logs[0].path.resolve().parent), logs, reading.tasks)


def read_sources(paths: Sequence[Path], reading: Reading) -> list[Source]:
    """A source for each file and each folder of harness logs. Logs given one by one make one source."""
    sources, logs = [], _Logs()
    for path in dict.fromkeys(paths):
        if path.is_dir():
            sources += _read_folder(path, reading)
        elif is_run_log(path):
            sources.append(read_run_log(path))
        elif path.suffix.lower() not in (*JSON_SUFFIXES, ".eval"):
            sources.append(_read_table(path, reading))
        elif not logs.take(path, lines := _lines(path)):
            sources.append(_read_json(path, lines, reading))
    return sources + logs.sources(None, reading)


def _read_table(path: Path, reading: Reading) -> Source:
    # A filled plan has its header, whatever the file beside it lacks.
    layout = (
        replace(reading.layout, header=())
        if reading.layout.header and has_plan_header(path)
        else reading.layout
    )
    return read_tabular(read_table(path, HEADER_NAMES, layout), reading)


def has_plan_header(path: Path) -> bool:
    return (
        path.suffix.lower() == ".csv"
        and tuple(re.findall(r"\w+", read_text(path).partition("\n")[0])[-3:]) == PLAN_COLUMNS
    )


def _lines(path: Path) -> Lines:
    return [] if path.suffix.lower() == ".eval" else read_json_values(path)


def _read_folder(folder: Path, reading: Reading) -> list[Source]:
    logs = _Logs()
    if files := sorted(folder.rglob("samples_*.jsonl")):
        logs.samples = [lm_eval.read_log(file, read_json_values(file), logs.results) for file in files]
    for file in [] if files else sorted([*folder.rglob("*.eval"), *folder.rglob("*.json")]):
        logs.take(file, _lines(file))
    if not (sources := logs.sources(str(folder), reading)):
        raise InputError(
            f"{folder} holds no samples_*.jsonl logs of lm-evaluation-harness, and none of Inspect"
        )
    return sources


def _read_json(path: Path, lines: Lines, reading: Reading) -> Source:
    name, whole = str(path), lines[0][1] if len(lines) == 1 else None
    if source := read_promptfoo(name, [value for _, value in lines]) or read_other_log(path, lines):
        return source
    if isinstance(whole, list) and whole and all(isinstance(row, list) for row in whole):
        return read_request(name, {"scores": whole})
    if isinstance(whole, dict) and whole.keys() & {"scores", "observations", "prompts"}:
        return read_request(name, whole)
    if isinstance(whole, dict) and whole:
        rows = list(whole.values())
        if all(isinstance(row, list) and not any(isinstance(cell, dict) for cell in row) for row in rows):
            return read_request(name, {"prompts": list(whole), "scores": rows})
        if all(isinstance(row, dict) for row in rows):
            lines = [(1, [{**row, "id": label} for label, row in whole.items()])]
    return read_tabular(table_from_json(name, lines, HEADER_NAMES, reading.layout), reading)


def read_request(name: str, body: dict[str, Any]) -> Source:
    """Its scores are checked later, once they are on the unit scale."""
    scores, observations = body.get("scores"), body.get("observations")
    blank = {key: body.get(key) for key in _MATRIX_FIELDS}
    if isinstance(scores, list):
        blank["scores"] = [[None] * len(row) if isinstance(row, list) else row for row in scores]
    if isinstance(observations, list):
        blank["observations"] = [
            seen | {"score": None} if isinstance(seen, dict) and "score" in seen else seen
            for seen in observations
        ]
    try:
        matrix = to_matrix(request := validated(Evaluation, blank))
    except InputError as error:
        raise InputError(f"{name}: {error.message}") from None
    prompts, questions = list(map(to_id, matrix.prompt_ids)), list(map(to_id, matrix.question_ids))
    entries = [
        Entry(f"{name}, scores[{i}][{j}]", prompts[i], questions[j], {"score": score})
        for i, row in enumerate(scores or [])
        for j, score in enumerate(row)
        if score is not None
    ]
    for i, seen in enumerate(observations or []):
        cell = to_id(seen["prompt"]), to_id(seen["question"])
        entries.append(
            Entry(f"{name}, observations[{i}]", *cell, {"score": seen["score"]}, status=seen.get("status"))
        )
    return Source(
        name,
        entries,
        texts=dict(zip(prompts, request.prompt_texts or (), strict=False)),
        factors=dict(zip(prompts, request.prompt_factors or (), strict=False)),
        subtasks=dict(zip(questions, map(str, request.subtasks or ()), strict=False)),
        prompts=prompts,
        questions=questions,
        options={key: value for key, value in body.items() if key not in blank},
    )


def read_other_log(path: Path, lines: list[tuple[int, Any]]) -> Source | None:
    """None if it is none of these."""
    items = (
        lines[0][1] if len(lines) == 1 and isinstance(lines[0][1], list) else [value for _, value in lines]
    )
    keys = items[0].keys() if items and isinstance(items[0], dict) else set()
    for name, marks, read in (
        ("HELM's per-instance statistics", {"instance_id", "stats"}, _helm),
        ("IFEval's results", {"follow_all_instructions", "prompt"}, _ifeval),
        ("a log of OpenAI Evals", {"spec"}, _openai_evals),
    ):
        if marks <= keys:
            source = Source(str(path), [])
            try:
                read(items, source)
            except (LookupError, TypeError, AttributeError) as error:
                raise InputError(f"{path} looks like {name}, but lacks a field ({error})") from None
            if not source.entries:
                raise InputError(
                    f"{path} is {name} with no verdicts; give prompt, question and score in a table"
                )
            return source
    return None


def _add(source: Source, number: int, question: Any, metrics: dict[str, Any]) -> None:
    prompt = to_id(Path(source.name).stem)
    source.entries.append(Entry(f"{source.name}, item {number}", prompt, to_id(question), metrics))


def _helm(items: list[Any], source: Source) -> None:
    for number, item in enumerate(items, 1):
        if not item.get("perturbation"):  # Those are other questions.
            stats = [stat for stat in item["stats"] if not stat["name"].get("perturbation")]
            _add(
                source,
                number,
                item["instance_id"],
                {stat["name"]["name"]: stat.get("mean") for stat in stats},
            )


def _ifeval(items: list[Any], source: Source) -> None:
    source.extra_metrics = ("follow_instruction_list",)
    for number, item in enumerate(items, 1):
        metrics = {name: item.get(name) for name in ("follow_all_instructions", *source.extra_metrics)}
        _add(source, number, item["prompt"], metrics)


def _openai_evals(items: list[Any], source: Source) -> None:
    source.model = as_text(next(iter(items[0]["spec"].get("completion_fns") or ()), ""))
    for number, item in enumerate(items, 1):
        if item.get("type") == "match":
            _add(source, number, item["sample_id"], {"correct": item["data"]["correct"]})
        elif item.get("type") == "metrics":
            marks = {name: value for name, value in item["data"].items() if isinstance(value, int | float)}
            _add(source, number, item["sample_id"], marks)
