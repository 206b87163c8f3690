"""lm-evaluation-harness: its `--log_samples` files."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from modi.errors import InputError
from modi.prompteval.files.reading import Entry
from modi.prompteval.files.task_logs import TaskLog
from modi.tables import as_text, read_json_values, to_id

_LOG_NAME = re.compile(r"(?:samples_)?(.+?)(?:_(\d{4}-\d\d-\d\dT[\d.:-]+))?")


def samples_in(values: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """A log's samples, whether a line each or one list. Empty if the values are something else."""
    if len(values) == 1 and isinstance(values[0][1], list):
        values = [(values[0][0], item) for item in values[0][1]]
    return values if values and _is_sample(values[0][1]) else []


def is_results(value: Any) -> bool:
    return isinstance(value, dict) and "results" in value and bool(value.keys() & {"n-samples", "n-shot"})


def _is_sample(value: Any) -> bool:
    return isinstance(value, dict) and "doc_id" in value and ("metrics" in value or "filtered_resps" in value)


def read_log(path: Path, lines: list[tuple[int, Any]], results: dict[Path, Any]) -> TaskLog:
    """One task's log, named after its file since no line names the task. `results` is a cache."""
    task, date = match.groups() if (match := _LOG_NAME.fullmatch(path.stem)) else (path.stem, None)
    log = TaskLog(path, task, [], {})
    for line, sample in lines:
        if not _is_sample(sample) or not isinstance(sample.get("metrics", []), list):
            raise InputError(f"{path}, line {line}: not a sample of lm-evaluation-harness")
        # Older logs do not list their metrics.
        numbers = [key for key, cell in sample.items() if isinstance(cell, int | float)]
        names = sample.get("metrics") or [key for key in numbers if key not in ("doc_id", "target")]
        metrics = {str(metric): sample.get(str(metric)) for metric in names}
        entry = Entry(f"{path}, line {line}", "", to_id(sample["doc_id"]), metrics)
        entry.filter = as_text(sample.get("filter"))
        entry.status = "unparsed" if sample.get("filtered_resps") == ["[invalid]"] else None
        log.entries.append(entry)
        log.documents[entry.question] = sample.get("doc_hash") or sample.get("doc")
    # The results file has the task's size before any `--limit`, and the model.
    for file in sorted(
        path.parent.glob("results*.json"), key=lambda file: not file.stem.endswith(date or "")
    ):
        with suppress(InputError, LookupError, TypeError, AttributeError):
            summary = results[file] = results.get(file) or read_json_values(file)[0][1]
            log.all_ids = range(summary["n-samples"][task]["original"])
            log.model = as_text(summary.get("model_name"))
            config = summary.get("configs", {}).get(task, {})
            log.dataset = as_text([log.all_ids.stop, config.get("dataset_path"), config.get("dataset_name")])
            break
    return log
