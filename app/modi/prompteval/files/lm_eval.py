"""lm-evaluation-harness: its `--log_samples` files."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from modi.errors import InputError
from modi.prompteval.files.reading import Entry
from modi.prompteval.files.task_logs import TaskLog
from modi.tables import Items, as_text, read_json, sole_object, to_id

_LOG_NAME = re.compile(r"(?:samples_)?(.+?)(?:_(\d{4}-\d\d-\d\dT[\d.:-]+))?")


def is_results(value: dict[str, Any]) -> bool:
    return "results" in value and ("n-samples" in value or "n-shot" in value)


def is_sample(value: Any) -> bool:
    return isinstance(value, dict) and "doc_id" in value and ("metrics" in value or "filtered_resps" in value)


def read_log(path: Path, samples: Items, results: dict[Path, Any]) -> TaskLog:
    """One task's log, named after its file since no line names the task. `results` is a cache."""
    task, date = match.groups("") if (match := _LOG_NAME.fullmatch(path.stem)) else (path.stem, "")
    log = TaskLog(path, task)
    for place, sample in samples:
        if not is_sample(sample) or not isinstance(sample.get("metrics", []), list):
            raise InputError(f"{path}, {place}: not a sample of lm-evaluation-harness")
        # Older logs do not list their metrics.
        numbers = [key for key, cell in sample.items() if isinstance(cell, int | float)]
        names = sample.get("metrics") or [key for key in numbers if key not in ("doc_id", "target")]
        metrics = {name: sample.get(name) for name in map(str, names)}
        question, used_filter = to_id(sample["doc_id"]), as_text(sample.get("filter"))
        log.entries.append(entry := Entry(f"{path}, {place}", "", question, metrics, filter=used_filter))
        entry.status = "unparsed" if sample.get("filtered_resps") == ["[invalid]"] else None
        log.documents[question] = sample.get("doc_hash") or sample.get("doc")
    # The results file has the task's size before any `--limit`, and the model.
    for file in sorted(path.parent.glob("results*.json"), key=lambda file: not file.stem.endswith(date)):
        with suppress(InputError, LookupError, TypeError, AttributeError):
            summary = results[file] = results.get(file) or sole_object(read_json(file))
            log.all_ids = range(summary["n-samples"][task]["original"])
            log.model = as_text(summary.get("model_name"))
            config = summary.get("configs", {}).get(task, {})
            log.dataset = as_text([log.all_ids.stop, config.get("dataset_path"), config.get("dataset_name")])
            break
    return log
