"""Inspect's logs: one JSON file, or a `.eval` archive with a header and a file for each sample."""

import json
import math
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from modi.errors import InputError, validating
from modi.prompteval.files.reading import Entry, is_cut
from modi.prompteval.files.task_logs import TaskLog
from modi.tables import as_text, as_verdict, check_size, checked_number, to_id, unpacking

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
    "pass_at": lambda marks, k: _any_of(k, [mark >= 1 for mark in marks]),
    "pass_k": lambda marks, k: _all_of(k, [mark >= 1 for mark in marks]),
}


class _Score(BaseModel):
    value: Any = None
    sample_id: Any = None  # Only in a reduction.


class _Choice(BaseModel):
    stop_reason: str | None = None


class _Sample(BaseModel):
    id: int | str
    target: Any = None
    scores: dict[str, _Score] | None = None
    choices: list[_Choice] = Field([], validation_alias=AliasPath("output", "choices"))
    error: Any = None


class _Reduction(BaseModel):
    scorer: str
    reducer: str | None = None
    samples: list[_Score]


class _Spec(BaseModel):
    task: str
    model: str = ""
    task_args: dict[str, Any] = {}
    solver_args: dict[str, Any] | None = None
    dataset_name: str | None = Field(None, validation_alias=AliasPath("dataset", "name"))
    size: int | None = Field(None, validation_alias=AliasPath("dataset", "samples"))  # Before any limit.
    reducers: list[str] | None = Field(None, validation_alias=AliasPath("config", "epochs_reducer"))


class _Log(BaseModel):
    eval: _Spec
    samples: list[_Sample] | None = None
    reductions: list[_Reduction] | None = None  # Only once the run has ended.


def is_log(value: dict[str, Any]) -> bool:
    return isinstance(value.get("eval"), dict) and "task" in value["eval"]


def read_log(path: Path, value: dict[str, Any]) -> TaskLog:
    """A log from its JSON `value`; if that is empty, from the archive at `path`."""
    with unpacking(path, "an Inspect log"), validating(f"{path}: not a valid Inspect log"):
        log = _Log.model_validate(value or _read_archive(path))
    if not log.samples:
        raise InputError(f"{path}: this Inspect log has no samples; run it without --no-log-samples")
    spec = log.eval
    task = TaskLog(path, spec.task, spec.model, spec.task_args | (spec.solver_args or {}))
    task.all_ids = range(1, (spec.size or 0) + 1)
    task.dataset = as_text([spec.dataset_name or spec.task, spec.size])
    for sample in log.samples:
        entry = Entry(f"{path}, sample {sample.id}", "", to_id(sample.id), {})
        values = _by_metric(sample.scores or {})
        entry.metrics = {name: _GRADES.get(as_text(cell), cell) for name, cell in values.items()}
        if not values and sample.error:
            entry.status = "failed"
        elif any(is_cut(choice.stop_reason) for choice in sample.choices):
            entry.status = "cut"
        elif "N" in values.values():
            entry.status = "unparsed"
        task.entries.append(entry)
        # A sample's input has the template in it, so it cannot show which document it is.
        task.documents[entry.question] = [spec.dataset_name, sample.target]
    if spec.reducers and spec.reducers != ["mean"]:  # The estimate averages repeats itself.
        _reduce_epochs(task, spec.reducers, log.reductions or [])
    return task


def _read_archive(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        parts = {part.filename: part for part in archive.infolist()}  # A retry's comes later.
        check_size(path, 0, max(part.file_size for part in parts.values()))
        header = json.loads(archive.read(parts.get("header.json") or parts["_journal/start.json"]))
        names = [name for name in parts if name.startswith("samples/") and name.endswith(".json")]
        samples = [_Sample.model_validate(json.loads(archive.read(parts[name]))) for name in names]
        reductions = json.loads(archive.read("reductions.json")) if "reductions.json" in parts else None
    return {"eval": header["eval"], "samples": samples, "reductions": reductions}


def _by_metric(scores: dict[str, _Score]) -> dict[str, Any]:
    """The scorers' values. One that gives a dictionary has a metric for each key."""
    values: dict[str, Any] = {}
    for scorer, score in scores.items():
        if isinstance(score.value, dict):
            values |= {f"{scorer}/{key}": value for key, value in score.value.items()}
        else:
            values[scorer] = score.value
    return values


def _reduce_epochs(task: TaskLog, reducers: list[str], reductions: list[_Reduction]) -> None:
    """Leaves one entry a sample. The first reducer gives the score; the others are further metrics."""
    epochs = defaultdict(list)
    for entry in task.entries:
        epochs[entry.question].append(entry)
    logged = {
        (each.reducer or reducers[0], to_id(score.sample_id), metric): _GRADES.get(as_text(value), value)
        for each in reductions
        for score in each.samples
        for metric, value in _by_metric({each.scorer: score}).items()
    }
    task.entries = []
    for question, entries in epochs.items():
        # What went wrong counts only if it did so in every epoch.
        status = entries[0].status if len({entry.status for entry in entries}) == 1 else None
        task.entries.append(reduced := Entry(entries[0].place, "", question, {}, status))
        for metric, reducer in product({name for entry in entries for name in entry.metrics}, reducers):
            name = metric if reducer == reducers[0] else f"{metric}/{reducer}"
            key, cells = (reducer, question, metric), [entry.metrics.get(metric) for entry in entries]
            reduced.metrics[name] = logged[key] if key in logged else _reduced(reducer, cells, reduced.place)
            task.extra_metrics |= {name} - {metric}
    if task.extra_metrics:
        other = min(task.extra_metrics)
        task.warnings.append(f"Epochs were reduced by {reducers[0]}; for another way, give --metric {other}.")


def _reduced(reducer: str, cells: list[Any], place: str) -> float | None:
    """One score from a sample's epochs, for a log that lacks it, as that of an unfinished run does."""
    numbered = re.fullmatch(r"(.+)_(\d{1,4})", reducer)
    name, k = numbered.groups() if numbered else (reducer, "1")
    if name not in _REDUCERS:
        raise InputError(f"{place}: the log lacks the result of its reducer {reducer!r}. Let the run finish")
    marks = [checked_number(cell, place) if as_verdict(cell) is None else as_verdict(cell) for cell in cells]
    scored = [mark for mark in marks if mark is not None]
    return _REDUCERS[name](scored, int(k)) if scored else None


def _any_of(k: int, flags: list[bool]) -> float | None:
    """The chance that at least one of k drawn without replacement is true."""
    none = _all_of(k, [not flag for flag in flags])
    return None if none is None else 1 - none


def _all_of(k: int, flags: list[bool]) -> float | None:
    """The chance that k drawn without replacement are all true."""
    return math.comb(sum(flags), k) / math.comb(len(flags), k) if len(flags) >= k else None
