"""Tells what kind of score file each path is, and reads it. The small JSON formats are read here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from modi.errors import InputError
from modi.prompteval.files import inspect_logs, lm_eval
from modi.prompteval.files.promptfoo import read_promptfoo
from modi.prompteval.files.reading import UNIT, Entry, Reading, Source
from modi.prompteval.files.run_log import is_run_log, read_run_log
from modi.prompteval.files.score_tables import (
    HEADER_NAMES,
    may_hold_scores,
    read_score_sheet,
    read_score_table,
)
from modi.prompteval.files.task_logs import TaskLog, joined
from modi.prompteval.matrix import Matrix
from modi.prompteval.requests import EstimateRequest, ObservedScores, validated
from modi.tables import JSON_SUFFIXES, Table, as_text, read_json_values, read_table, table_from_json, to_id
from modi.tables.reading import ALL_SHEETS, read_sheets

_SCORE_SUFFIXES = (*JSON_SUFFIXES, ".eval", ".csv", ".tsv", ".xlsx", ".parquet")

Lines = list[tuple[int, Any]]

_MATRIX_FIELDS = (*ObservedScores.model_fields, "prompt_factors", "subtasks")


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

    def folder(self) -> str | None:
        """That of the first log, if there is one."""
        paths = [*(log.path for log in self.samples), *(path for path, _ in self.inspected)]
        if self.results and not paths:
            raise InputError(f"{next(iter(self.results))} has only totals; give the samples_*.jsonl logs too")
        return str(paths[0].resolve().parent) if paths else None

    def sources(self, folder: str, reading: Reading) -> list[Source]:
        sources = joined(folder, self.samples + inspect_logs.task_logs(self.inspected), reading)
        return [replace(source, reading=reading, stems=(Path(folder).name,)) for source in sources]


def read_sources(paths: Sequence[Path], reading: Reading, shown: Callable[[str], str]) -> list[Source]:
    """A source for each file, sheet and folder of logs. Logs given one by one make one source."""
    paths, logs = list(dict.fromkeys(paths)), _Logs()
    sources: list[Source] = []
    for path in paths:
        own = replace(reading, is_shared=reading.is_shared or len(paths) > 1).for_file(shown(str(path)))
        with own.asking_about(shown(str(path))):
            sources += _read_path(path, own, logs, shown)
    if folder := logs.folder():
        own = replace(reading, is_shared=reading.is_shared or bool(sources)).for_file(shown(folder))
        sources += logs.sources(folder, own)
    if not reading.is_shared:
        _check_named_columns(sources, reading)
    return sources


def _read_path(path: Path, reading: Reading, logs: _Logs, shown: Callable[[str], str]) -> list[Source]:
    """The sources at one path; none for a harness's log, which goes to `logs`."""
    if reading.own.skip:
        source = Source(str(path), [])
    elif path.is_dir():
        return _read_folder(path, reading)
    elif is_run_log(path):
        source = read_run_log(path)
        reading = replace(reading, scale=UNIT, own=reading.own.model_copy(update={"scale": UNIT}))
    elif path.suffix.lower() == ".parquet":
        source = read_score_table(read_table(path, HEADER_NAMES, reading.layout), reading, path.stem)
    elif path.suffix.lower() not in (*JSON_SUFFIXES, ".eval"):
        return list(_read_sheets(path, reading, shown))
    elif logs.take(path, lines := _lines(path)):
        return []
    else:
        source = _read_json(path, lines, reading)
    return [replace(source, reading=reading, stems=(path.stem,))]


def _read_sheets(path: Path, reading: Reading, shown: Callable[[str], str]) -> Iterator[Source]:
    sheets = read_sheets(path, HEADER_NAMES, reading.layout, may_hold_scores)
    # `merge` is about the sheets only where there is nothing else to merge.
    if len(sheets) > 1 and reading.layout.sheet != ALL_SHEETS and (reading.is_shared or not reading.merge):
        titles = [sheet.title for sheet in sheets]
        raise InputError(
            f"{path} has scores on several sheets: {', '.join(map(repr, titles))}. Choose with --sheet, "
            "where '*' reads all: each is then a model, unless --merge makes them one evaluation",
            option="sheet",
            choices=titles,
        )
    for sheet in sheets:
        stems = (sheet.title, path.stem) if sheet.title else (path.stem,)
        own = replace(reading, is_shared=True).for_file(shown(sheet.name)) if sheet.title else reading
        with own.asking_about(shown(sheet.name)):
            source = Source(sheet.name, []) if own.own.skip else read_score_sheet(sheet, own, stems[0])
        yield replace(source, reading=own, stems=stems)


def _check_named_columns(sources: list[Source], reading: Reading) -> None:
    """Refuse a column's name that is given for all tables, and is in none."""
    columns = list(dict.fromkeys(column for source in sources for column in source.columns))
    table = Table("each file" if len(sources) > 1 else "the file", columns, [], reading.layout)
    for role in reading.layout.columns.keys() - {"ignore"} if columns else ():
        table.column_for(role)


def _lines(path: Path) -> Lines:
    return [] if path.suffix.lower() == ".eval" else read_json_values(path)


def _read_folder(folder: Path, reading: Reading) -> list[Source]:
    logs, others = _Logs(), []
    samples = sorted(folder.rglob("samples_*.jsonl"))
    logs.samples = [lm_eval.read_log(file, read_json_values(file), logs.results) for file in samples]
    for file in sorted({*folder.rglob("*")} - {*samples, *logs.results}):
        is_log = file.suffix == ".eval" or (file.suffix == ".json" and not samples)
        if file.suffix.lower() in _SCORE_SUFFIXES and not (is_log and logs.take(file, _lines(file))):
            others += [] if file.match("results*.json") else [file]
    if not logs.folder():
        raise InputError(
            f"{folder} holds no samples_*.jsonl logs of lm-evaluation-harness, and none of Inspect"
        )
    sources = logs.sources(str(folder), reading)
    if others:
        sources[0].warnings.append(
            f"{folder}: {len(others):,} files were left out, as they are no logs, such as {others[0].name}."
        )
    return sources


def _read_json(path: Path, lines: Lines, reading: Reading) -> Source:
    name, whole = str(path), lines[0][1] if len(lines) == 1 else None
    if source := read_promptfoo(name, [value for _, value in lines]) or _read_other_log(path, lines):
        return source
    if isinstance(whole, list) and whole and all(isinstance(row, list) for row in whole):
        return _read_request(name, {"scores": whole})
    if isinstance(whole, dict) and whole.keys() & {"scores", "observations", "prompts"}:
        return _read_request(name, whole)
    if isinstance(whole, dict) and whole.keys() >= {"model", "cells"} and isinstance(whole["cells"], list):
        named = {"model": whole["model"]}  # It is a plan.
        lines = [(1, [named | cell if isinstance(cell, dict) else cell for cell in whole["cells"]])]
    elif isinstance(whole, dict) and whole:
        rows = list(whole.values())
        if all(isinstance(row, list) and not any(isinstance(cell, dict) for cell in row) for row in rows):
            return _read_request(name, {"prompts": list(whole), "scores": rows})
        if all(isinstance(row, dict) for row in rows):
            lines = [(1, [{**row, "id": label} for label, row in whole.items()])]
    table = table_from_json(name, lines, HEADER_NAMES, reading.layout)
    is_one_object = isinstance(whole, dict) and lines[0][1] is whole and len(table.rows) == 1
    if is_one_object and not (table.find(*HEADER_NAMES) or reading.layout.columns):
        raise InputError(f"{name} holds no scores: it is one object, with no prompt, question or score")
    return read_score_table(table, reading, path.stem)


def _read_request(name: str, body: dict[str, Any]) -> Source:
    """The body of a request to the service. Its scores are checked later, once they are on the unit scale."""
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
        matrix = Matrix(request := validated(EstimateRequest, blank))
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


def _read_other_log(path: Path, lines: Lines) -> Source | None:
    """HELM's, IFEval's or OpenAI Evals' log, of one prompt named after the file. None for any other."""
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
    if num_perturbed := sum(bool(item.get("perturbation")) for item in items):
        source.warnings.append(f"{source.name}: {num_perturbed:,} perturbed instances were left out.")
    for number, item in enumerate(items, 1):
        if not item.get("perturbation"):
            stats = [stat for stat in item["stats"] if not stat["name"].get("perturbation")]
            metrics = {stat["name"]["name"]: stat.get("mean") for stat in stats}
            _add(source, number, item["instance_id"], metrics)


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
