"""A plan in the forms that other tools take."""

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
from modi.tables import SUBTASK_MARK, csv_text, guarded

_VALUE_LIKE = re.compile(r"((jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[ -]?)?\d[\d ,./:%e-]*", re.I)


def plan_text(plan: Plan, form: Literal["json", "csv", "lm-eval"], scores: ModelScores) -> str:
    """A plan in that form. It names the scores' model, so that its cells merge back into no other."""
    if form == "lm-eval":
        if not plan.cells:
            raise InputError("every cell is evaluated; an empty --samples would run everything again")
        return json.dumps(_samples_option(plan, scores.tasks)) + "\n"
    model = {"model": scores.model} if scores.model else {}
    if form == "json":
        return json.dumps(model | plan.model_dump(mode="json"), indent=2, ensure_ascii=False) + "\n"
    rows = [map(_cell, (cell["prompt"], cell["question"], "", *model.values())) for cell in plan.cells]
    return csv_text([(*PLAN_COLUMNS, *model), *rows])


def _cell(name: Id) -> Id:
    """An id that no spreadsheet takes for a formula, a number or a date, and that `to_id` reads back."""
    if isinstance(name, int):
        return name
    return f"\t{name}" if _VALUE_LIKE.fullmatch(name) else guarded(name)


def _samples_option(plan: Plan, tasks: Mapping[tuple[Id, str], str]) -> dict[str, list[int]]:
    """Indices by task. The harness mislabels unsorted ones, and runs all for an empty list."""
    # A task that has no log yet is named like the first template's on that subtask.
    examples = {subtask: (str(prompt), task) for (prompt, subtask), task in reversed(list(tasks.items()))}
    examples[""] = "", ""
    chosen: dict[str, set[int]] = {}
    for cell in plan.cells:
        prompt, question = cell["prompt"], cell["question"]
        subtask, _, index = str(question).partition(PART_MARK)[0].rpartition(SUBTASK_MARK)
        if not index.isdecimal() or subtask not in examples:
            raise InputError(f"the harness picks documents by index, but a question is named {question!r}")
        other, example = examples[subtask]
        task = tasks.get((prompt, subtask)) or example.replace(other, str(prompt), 1)
        chosen.setdefault(task, set()).add(int(index))
    return {task: sorted(indices) for task, indices in sorted(chosen.items())}
