"""Tells what kind of score file each path is, and reads it. The small JSON formats are read here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from modi import tables
from modi.errors import InputError, prefixed
from modi.prompteval.files import inspect_logs, lm_eval
from modi.prompteval.files.promptfoo import read_promptfoo
from modi.prompteval.files.reading import UNIT, Entry, Reading, Source
from modi.prompteval.files.run_log import is_run_log, read_run_log
from modi.prompteval.files.score_headers import HEADER_NAMES, may_hold_scores, score_table
from modi.prompteval.files.score_tables import read_score_table
from modi.prompteval.files.task_logs import TaskLog, sources_of
from modi.prompteval.matrix import Matrix
from modi.prompteval.requests import EstimateRequest, ObservedScores, validated
from modi.tables import JSON_SUFFIXES, Items, Table, as_text, numbered, sole_object, to_id

_SCORE_SUFFIXES = (*JSON_SUFFIXES, ".eval", ".csv", ".tsv", ".xlsx", ".parquet")
_MATRIX_FIELDS = (*ObservedScores.model_fields, "prompt_factors", "subtasks")

Verdicts = Iterator[tuple[str, Any, dict[str, Any]]]  # Each one's place, question and metrics.


@dataclass
class _Logs:
    """A harness's logs, which make sense only together."""

    tasks: list[TaskLog] = field(default_factory=list)
    results: dict[Path, Any] = field(default_factory=dict)  # lm-evaluation-harness's totals.

    def take(self, path: Path, items: Items) -> bool:
        whole = sole_object(items)
        if path.suffix.lower() == ".eval" or inspect_logs.is_log(whole):
            self.tasks.append(inspect_logs.read_log(path, whole))
        elif items and lm_eval.is_sample(items[0][1]):
            self.tasks.append(lm_eval.read_log(path, items, self.results))
        elif lm_eval.is_results(whole):
            self.results[path] = whole
        else:
            return False
        return True

    def check(self) -> None:
        if self.results and not self.tasks:
            raise InputError(f"{next(iter(self.results))} has only totals; give the samples_*.jsonl logs too")


def read_sources(paths: Sequence[Path], reading: Reading) -> list[Source]:
    """A source for each file, sheet and folder of logs. Logs given one by one make one source."""
    paths, logs, sources = list(dict.fromkeys(paths)), _Logs(), []
    for path in paths:
        own = reading.for_file(path, has_others=len(paths) > 1)
        with own.naming_file():
            sources += _read_path(path, own, logs)
    logs.check()
    if logs.tasks:
        folder = logs.tasks[0].path.resolve().parent
        sources += sources_of(folder, logs.tasks, reading.for_file(folder, has_others=bool(sources)))
    # A column's name that is given for all tables must be in one of them.
    columns = list(dict.fromkeys(column for source in sources for column in source.columns))
    if columns and not reading.is_shared:
        together = Table("each file" if len(sources) > 1 else "the file", columns, [], reading)
        for role in reading.columns.keys() - {"ignore"}:
            together.column_for(role)  # It raises if there is none.
    return sources


def _read_path(path: Path, reading: Reading, logs: _Logs) -> list[Source]:
    """The sources at one path; none for a harness's log, which goes to `logs`."""
    source, suffix = Source(str(path), reading, (path.stem,)), path.suffix.lower()
    if reading.skip:
        return [source]
    if path.is_dir():
        return _read_folder(path, reading)
    if is_run_log(path):
        source.reading = replace(reading, scale=UNIT, own=(*reading.own, "scale"))
        read_run_log(source, path)
    elif suffix == ".parquet":
        read_score_table(source, tables.read_table(path, HEADER_NAMES, reading))
    elif suffix not in (*JSON_SUFFIXES, ".eval"):
        return list(_read_sheets(path, reading))
    elif logs.take(path, items := _items(path)):
        return []
    elif not (read_promptfoo(source, items) or _read_other_log(source, items)):
        _read_json(source, items)
    return [source]


def _items(path: Path) -> Items:
    return [] if path.suffix.lower() == ".eval" else tables.read_json(path)


def _read_sheets(path: Path, reading: Reading) -> Iterator[Source]:
    sheets = tables.read_sheets(path, HEADER_NAMES, reading, may_hold_scores)
    # `merge` is about the sheets only where there is nothing else to merge.
    if len(sheets) > 1 and reading.sheet != tables.ALL_SHEETS and (reading.is_shared or not reading.merge):
        titles = [sheet.title for sheet in sheets]
        raise InputError(
            f"{path} has scores on several sheets: {', '.join(map(repr, titles))}. Choose with --sheet, "
            "where '*' reads all: each is then a model, unless --merge makes them one evaluation",
            option="sheet",
            choices=titles,
        )
    for sheet in sheets:
        own = reading.for_file(sheet.name, has_others=len(sheets) > 1)
        source = Source(sheet.name, own, (sheet.title, path.stem) if sheet.title else (path.stem,))
        if not own.skip:
            with own.naming_file():
                read_score_table(source, score_table(sheet, own))
        yield source


def _read_folder(folder: Path, reading: Reading) -> list[Source]:
    logs, others = _Logs(), []
    samples = sorted(folder.rglob("samples_*.jsonl"))
    logs.tasks = [lm_eval.read_log(file, tables.read_json(file), logs.results) for file in samples]
    for file in sorted({*folder.rglob("*")} - {*samples}):
        may_be_log = file.suffix == ".eval" or (file.suffix == ".json" and not samples)
        is_read = (may_be_log and logs.take(file, _items(file))) or file.match("results*.json")
        if file.suffix.lower() in _SCORE_SUFFIXES and not is_read:
            others.append(file)
    logs.check()
    if not logs.tasks:
        raise InputError(
            f"{folder} holds no samples_*.jsonl logs of lm-evaluation-harness, and none of Inspect"
        )
    sources = sources_of(folder, logs.tasks, reading)
    if others:
        sources[0].warn(f"{len(others):,} files were left out, as they are no logs, such as {others[0].name}")
    return sources


def _read_json(source: Source, items: Items) -> None:
    """A request's body, a matrix, a filled plan, or rows of a table."""
    whole = sole_object(items)
    rows = list(whole.values()) or [value for _, value in items]
    are_lists = bool(rows) and all(isinstance(row, list) for row in rows)
    if whole.keys() & {"scores", "observations", "prompts"}:
        return _read_request(source, whole)
    if "model" in whole and isinstance(cells := whole.get("cells"), list):  # It is a plan.
        named = {"model": whole["model"]}
        items = numbered(named | cell if isinstance(cell, dict) else cell for cell in cells)
    elif are_lists and not (whole and any(isinstance(cell, dict) for row in rows for cell in row)):
        return _read_request(source, {"prompts": list(whole) or None, "scores": rows})
    elif whole and all(isinstance(row, dict) for row in rows):
        items = numbered({**row, "id": label} for label, row in whole.items())
    table = tables.table_from_objects(source.name, items, HEADER_NAMES, source.reading)
    is_one_object = sole_object(items) is whole and len(table.rows) == 1
    if is_one_object and not (table.find(*HEADER_NAMES) or source.reading.columns):
        raise InputError(
            f"{source.name} holds no scores: it is one object, with no prompt, question or score"
        )
    return read_score_table(source, table)


def _read_request(source: Source, body: dict[str, Any]) -> None:
    """The body of a request to the service. Its scores are checked later, once they are on the unit scale."""
    name, scores, observations = source.name, body.get("scores"), body.get("observations")
    blank = {key: body.get(key) for key in _MATRIX_FIELDS}
    if isinstance(scores, list):
        blank["scores"] = [[None] * len(row) if isinstance(row, list) else row for row in scores]
    if isinstance(observations, list):
        blank["observations"] = [
            seen | {"score": None} if isinstance(seen, dict) and "score" in seen else seen
            for seen in observations
        ]
    with prefixed(f"{name}: "):
        matrix = Matrix(request := validated(EstimateRequest, blank))
    source.prompts = prompts = list(map(to_id, matrix.prompt_ids))
    source.questions = questions = list(map(to_id, matrix.question_ids))
    source.entries = [
        Entry(f"{name}, scores[{i}][{j}]", prompts[i], questions[j], {"score": score})
        for i, row in enumerate(scores or [])
        for j, score in enumerate(row)
        if score is not None
    ]
    for i, seen in enumerate(observations or []):
        cell, metrics = (to_id(seen["prompt"]), to_id(seen["question"])), {"score": seen["score"]}
        source.entries.append(Entry(f"{name}, observations[{i}]", *cell, metrics, seen.get("status")))
    source.texts = dict(zip(prompts, request.prompt_texts or (), strict=False))
    source.factors = dict(zip(prompts, request.prompt_factors or (), strict=False))
    source.subtasks = dict(zip(questions, map(str, request.subtasks or ()), strict=False))
    source.options = {key: value for key, value in body.items() if key not in blank}


def _read_other_log(source: Source, items: Items) -> bool:
    """Read HELM's, IFEval's or OpenAI Evals' log, of one prompt named after the file. False for any other."""
    name, keys, prompt = source.name, sole_object(items[:1]).keys(), to_id(source.stems[0])
    for kind, signs, read in (
        ("HELM's per-instance statistics", {"instance_id", "stats"}, _helm),
        ("IFEval's results", {"follow_all_instructions", "prompt"}, _ifeval),
        ("a log of OpenAI Evals", {"spec"}, _openai_evals),
    ):
        if signs <= keys:
            try:
                for place, question, metrics in read(source, items):
                    source.entries.append(Entry(f"{name}, {place}", prompt, to_id(question), metrics))
            except (LookupError, TypeError, AttributeError) as error:
                raise InputError(f"{name} looks like {kind}, but lacks a field ({error})") from None
            if source.entries:
                return True
            raise InputError(f"{name} is {kind} with no verdicts; give prompt, question and score in a table")
    return False


def _helm(source: Source, items: Items) -> Verdicts:
    plain = [(place, item) for place, item in items if not item.get("perturbation")]
    if num_perturbed := len(items) - len(plain):
        source.warn(f"{num_perturbed:,} perturbed instances were left out")
    for place, item in plain:
        stats = [stat for stat in item["stats"] if not stat["name"].get("perturbation")]
        yield place, item["instance_id"], {str(stat["name"]["name"]): stat.get("mean") for stat in stats}


def _ifeval(source: Source, items: Items) -> Verdicts:
    source.extra_metrics = {"follow_instruction_list"}
    for place, item in items:
        metrics = {name: item.get(name) for name in ("follow_all_instructions", *source.extra_metrics)}
        yield place, item["prompt"], metrics


def _openai_evals(source: Source, items: Items) -> Verdicts:
    source.model = as_text(next(iter(items[0][1]["spec"].get("completion_fns") or ()), ""))
    for place, item in items:
        if item.get("type") == "match":
            yield place, item["sample_id"], {"correct": item["data"]["correct"]}
        elif item.get("type") == "metrics":
            marks = {name: value for name, value in item["data"].items() if isinstance(value, int | float)}
            yield place, item["sample_id"], marks
