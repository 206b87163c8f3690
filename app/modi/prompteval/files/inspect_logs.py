"""Inspect's logs: one JSON file, or a `.eval` archive with a header and a file for each sample."""

import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from modi.errors import InputError, explain
from modi.prompteval.files.reading import Entry
from modi.prompteval.files.task_logs import TaskLog
from modi.tables import as_text, to_id
from modi.tables.reading import check_size

if sys.version_info >= (3, 14):
    import zipfile
else:  # Newer archives are compressed with Zstandard.
    from backports.zstd import zipfile

_VERDICTS = {"C": 1, "P": 0.5, "I": 0, "N": 0, "yes": 1, "no": 0}  # N is for no answer.
_CUT = ("max_tokens", "model_length")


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


class _Spec(BaseModel):
    task: str
    model: str = ""
    task_args: dict[str, Any] = {}
    solver_args: dict[str, Any] | None = None
    dataset: _Dataset = _Dataset()


class InspectLog(BaseModel):
    eval: _Spec
    samples: list[_Sample] | None = None


def is_inspect_log(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("eval"), dict) and "task" in value["eval"]


def parse_log(path: Path, value: Any = None) -> InspectLog:
    """Without its JSON `value`, the file is an archive."""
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
            return InspectLog(eval=header["eval"], samples=samples)
    except (InputError, ValidationError, MemoryError):
        raise
    except Exception as error:  # A damaged archive raises zip, codec, key and value errors alike.
        raise InputError(f"cannot read {path} as an Inspect log: {error}") from None


def task_logs(logs: Sequence[tuple[Path, InspectLog]]) -> list[TaskLog]:
    """A task's name gets the arguments in which its logs differ, such as its template."""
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
    for sample in log.samples or ():
        values = {
            name if part is None else f"{name}/{part}": value
            for name, score in (sample.scores or {}).items()
            for part, value in (
                score.value.items() if isinstance(score.value, dict) else [(None, score.value)]
            )
        }
        metrics = {name: _VERDICTS.get(as_text(value), value) for name, value in values.items()}
        entry = Entry(f"{path}, sample {sample.id}", "", to_id(sample.id), metrics)
        if not metrics and sample.error:
            entry.status = "failed"
        elif any(choice.stop_reason in _CUT for choice in sample.output.choices):
            entry.status = "cut"
        elif "N" in values.values():
            entry.status = "unparsed"
        result.entries.append(entry)
        result.documents[entry.question] = [
            spec.dataset.name,
            sample.target,
        ]  # The input has the template in it.
    return result
