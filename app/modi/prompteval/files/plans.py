"""A plan in the forms that other tools take."""

import csv
import io
import json
import re
from collections.abc import Mapping
from typing import Literal

from modi.errors import InputError
from modi.prompteval.files.reading import PART_MARK
from modi.prompteval.files.score_tables import PLAN_COLUMNS
from modi.prompteval.files.scores import ModelScores
from modi.prompteval.replies import Plan
from modi.prompteval.requests import Id
from modi.tables import SUBTASK_MARK, guarded

_VALUE_LIKE = re.compile(
    r"(?:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[ -]?)?\d[\d ,./:%e-]*", re.I
)


def plan_text(plan: Plan, form: Literal["json", "csv", "lm-eval"], scores: ModelScores) -> str:
    """A plan in that form. It names the scores' model, so that its cells merge back into no other."""
    if form == "lm-eval":
        if not plan.cells:
            raise InputError("every cell is evaluated; an empty --samples would run everything again")
        return json.dumps(_samples_option(plan, scores.tasks)) + "\n"
    model = {"model": scores.model} if scores.model else {}
    if form == "json":
        return json.dumps(model | plan.model_dump(mode="json"), indent=2, ensure_ascii=False) + "\n"
    text = io.StringIO()
    rows = [map(_cell, (cell["prompt"], cell["question"], "", *model.values())) for cell in plan.cells]
    csv.writer(text, lineterminator="\n").writerows([(*PLAN_COLUMNS, *model), *rows])
    return text.getvalue()


def _cell(name: Id) -> Id:
    """An id that no spreadsheet takes for a formula, a number or a date, and that `to_id` reads back."""
    if isinstance(name, int):
        return name
    return f"\t{name}" if _VALUE_LIKE.fullmatch(name) else guarded(name)


def _samples_option(plan: Plan, tasks: Mapping[tuple[Id, str], str]) -> dict[str, list[int]]:
    """Indices by task. The harness mislabels unsorted ones, and runs all for an empty list."""
    subtasks = {subtask for _, subtask in tasks}
    chosen: dict[str, set[int]] = {}
    for cell in plan.cells:
        subtask, _, index = str(cell["question"]).partition(PART_MARK)[0].rpartition(SUBTASK_MARK)
        if not index.isdecimal() or (subtask and subtask not in subtasks):
            raise InputError(
                f"the harness picks documents by index, but a question is named {cell['question']!r}"
            )
        if (task := tasks.get((cell["prompt"], subtask))) is None:
            task = _task_name(cell["prompt"], subtask, tasks)
        chosen.setdefault(task, set()).add(int(index))
    return {task: sorted(indices) for task, indices in sorted(chosen.items())}


def _task_name(prompt: Id, subtask: str, tasks: Mapping[tuple[Id, str], str]) -> str:
    """The name of a task that has no log yet, made like another template's on that subtask."""
    for (other, known), task in tasks.items():
        if subtask and known == subtask:
            return task.replace(str(other), str(prompt), 1)
    return str(prompt)
