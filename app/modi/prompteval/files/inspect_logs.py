"""Inspect's logs: one JSON file, or a `.eval` archive with a header and a file for each sample."""

import json
import math
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from modi.errors import InputError, explain
from modi.prompteval.files.reading import Entry, is_cut
from modi.prompteval.files.task_logs import TaskLog
from modi.tables import as_number, as_text, as_verdict, to_id
from modi.tables.reading import check_size

if sys.version_info >= (3, 14):
    import zipfile
else:  # Newer archives are compressed with Zstandard.
    from backports.zstd import zipfile

_GRADES = {"C": True, "P": "50%", "I": False, "N": False}  # On no scale. N is for no answer.
# Inspect's own ways to make one score of a sample's epochs. `k` is the number that ends the reducer's name.
_REDUCERS: dict[str, Callable[[list[float], int], float | None]] = {
    "mean": lambda marks, _: statistics.mean(marks),
    "median": lambda marks, _: statistics.median(marks),
    "mode": lambda marks, _: statistics.mode(marks),
    "majority": lambda marks, _: next((mark for mark in marks if 2 * marks.count(mark) > len(marks)), None),
    "max": lambda marks, _: max(marks),
    "min": lambda marks, _: min(marks),
    "at_least": lambda marks, k: float(sum(mark >= 1 for mark in marks) >= k),
    "pass_at": lambda marks, k: None if (p := _all_of(k, [mark < 1 for mark in marks])) is None else 1 - p,
    "pass_k": lambda marks, k: _all_of(k, [mark >= 1 for mark in marks]),
}


class _Score(BaseModel):
    value: Any = None


class _Choice(BaseModel):
    stop_reason: str | None = None


class _Output(BaseModel):
    choices: list[_Choice] = []


class _Sample(BaseModel):
    id: int | str
    target: Any = None
    scores: dict[str, _Score] | None = None
    output: _Output = _Output()
    error: Any = None


class _Dataset(BaseModel):
    name: str | None = None
    samples: int | None = None  # Before any limit.


class _Config(BaseModel):
    epochs_reducer: list[str] | None = None


class _ReducedScore(_Score):
    sample_id: int | str | None = None


class _Reduction(BaseModel):
    scorer: str
    reducer: str | None = None
    samples: list[_ReducedScore]


class _Spec(BaseModel):
    task: str
    model: str = ""
    task_args: dict[str, Any] = {}
    solver_args: dict[str, Any] | None = None
    dataset: _Dataset = _Dataset()
    config: _Config = _Config()


class InspectLog(BaseModel):
    eval: _Spec
    samples: list[_Sample] | None = None
    reductions: list[_Reduction] | None = None  # Only once the run has ended.


def is_inspect_log(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("eval"), dict) and "task" in value["eval"]


def parse_log(path: Path, value: Any = None) -> InspectLog:
    """A log from its JSON `value`; with none, from the archive at `path`."""
    try:
        log = _read_archive(path) if value is None else InspectLog.model_validate(value)
    except ValidationError as error:
        raise InputError(f"{path}: not a valid Inspect log: {explain(error)}") from None
    if not log.samples:
        raise InputError(f"{path}: this Inspect log has no samples; run it without --no-log-samples")
    return log


def _read_archive(path: Path) -> InspectLog:
    try:
        with zipfile.ZipFile(path) as archive:
            parts = {part.filename: part for part in archive.infolist()}  # A retry's comes later.
            check_size(path, 0, max(part.file_size for part in parts.values()))
            header = json.loads(archive.read(parts.get("header.json") or parts["_journal/start.json"]))
            names = [name for name in parts if name.startswith("samples/") and name.endswith(".json")]
            samples = [_Sample.model_validate(json.loads(archive.read(parts[name]))) for name in names]
            reductions = json.loads(archive.read("reductions.json")) if "reductions.json" in parts else None
            return InspectLog(eval=header["eval"], samples=samples, reductions=reductions)
    except (InputError, ValidationError, MemoryError):
        raise
    except Exception as error:  # A damaged archive raises zip, codec, key and value errors alike.
        raise InputError(f"cannot read {path} as an Inspect log: {error}") from None


def task_logs(logs: Sequence[tuple[Path, InspectLog]]) -> list[TaskLog]:
    """The logs as tasks. A task's name gets the arguments in which its logs differ, such as its template."""
    arguments = [log.eval.task_args | (log.eval.solver_args or {}) for _, log in logs]
    seen = defaultdict(set)
    for (_, log), given in zip(logs, arguments, strict=True):
        for key in {key for each in arguments for key in each}:
            seen[log.eval.task, key].add(as_text(given.get(key)))
    varied = [
        [as_text(given[key]) for key in sorted(given) if len(seen[log.eval.task, key]) > 1]
        for (_, log), given in zip(logs, arguments, strict=True)
    ]
    return [_task_log(path, log, extra) for (path, log), extra in zip(logs, varied, strict=True)]


def _task_log(path: Path, log: InspectLog, arguments: list[str]) -> TaskLog:
    spec = log.eval
    result = TaskLog(path, "_".join([spec.task, *arguments]), [], {}, spec.model)
    result.all_ids = range(1, (spec.dataset.samples or 0) + 1)
    result.dataset = as_text([spec.dataset.name or spec.task, spec.dataset.samples])
    for sample in log.samples or ():
        values = {key: v for name, score in (sample.scores or {}).items() for key, v in _values(name, score)}
        metrics = {name: _GRADES.get(as_text(value), value) for name, value in values.items()}
        entry = Entry(f"{path}, sample {sample.id}", "", to_id(sample.id), metrics)
        if not metrics and sample.error:
            entry.status = "failed"
        elif any(is_cut(choice.stop_reason) for choice in sample.output.choices):
            entry.status = "cut"
        elif "N" in values.values():
            entry.status = "unparsed"
        result.entries.append(entry)
        # A sample's input has the template in it, so it cannot show which document it is.
        result.documents[entry.question] = [spec.dataset.name, sample.target]
    if (spec.config.epochs_reducer or ["mean"]) != ["mean"]:  # The estimate averages repeats itself.
        _reduce_epochs(result, log)
    return result


def _values(scorer: str, score: _Score) -> list[tuple[str, Any]]:
    """By metric. A scorer that gives a dictionary has one for each key."""
    if isinstance(score.value, dict):
        return [(f"{scorer}/{key}", value) for key, value in score.value.items()]
    return [(scorer, score.value)]


def _reduce_epochs(result: TaskLog, log: InspectLog) -> None:
    """Leaves one entry a sample. The first reducer gives the score; the others are further metrics."""
    reducers, epochs = log.eval.config.epochs_reducer or [], defaultdict(list)
    for entry in result.entries:
        epochs[entry.question].append(entry)
    logged = {
        (each.reducer or reducers[0], to_id(score.sample_id), metric): _GRADES.get(as_text(value), value)
        for each in log.reductions or ()
        for score in each.samples
        for metric, value in _values(each.scorer, score)
    }
    result.entries, extra = [], set()
    for question, entries in epochs.items():
        # What went wrong counts only if it did so in every epoch.
        status = entries[0].status if len({entry.status for entry in entries}) == 1 else None
        reduced = Entry(entries[0].place, "", question, {}, status=status)
        for metric, reducer in product({name for entry in entries for name in entry.metrics}, reducers):
            name = metric if reducer == reducers[0] else f"{metric}/{reducer}"
            key = reducer, question, metric
            cells = [entry.metrics.get(metric) for entry in entries]
            reduced.metrics[name] = logged[key] if key in logged else _reduced(reducer, cells, reduced.place)
            extra |= {name} - {metric}
        result.entries.append(reduced)
    result.extra_metrics = tuple(extra)
    if extra:
        result.warnings.append(
            f"Epochs were reduced by {reducers[0]}; for another way, give --metric {min(extra)}."
        )


def _reduced(reducer: str, cells: list[Any], place: str) -> float | None:
    """One score from a sample's epochs, for a log that lacks it, as that of an unfinished run does."""
    name, k = match.groups() if (match := re.fullmatch(r"(.+)_(\d{1,4})", reducer)) else (reducer, "1")
    if name not in _REDUCERS:
        raise InputError(f"{place}: the log lacks the result of its reducer {reducer!r}. Let the run finish")
    marks = [as_number(cell, place) if as_verdict(cell) is None else as_verdict(cell) for cell in cells]
    scored = [mark for mark in marks if mark is not None]
    return _REDUCERS[name](scored, int(k)) if scored else None


def _all_of(k: int, flags: list[bool]) -> float | None:
    """The chance that k drawn without replacement are all true."""
    return math.comb(sum(flags), k) / math.comb(len(flags), k) if len(flags) >= k else None
