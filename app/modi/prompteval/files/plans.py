"""A plan in the forms that other tools take."""

import csv
import io
import json
import re
from typing import Literal

from modi.errors import InputError
from modi.prompteval.files.lm_eval import samples_option
from modi.prompteval.files.score_tables import PLAN_COLUMNS
from modi.prompteval.files.scores import ModelScores
from modi.prompteval.replies import Plan
from modi.prompteval.requests import Id
from modi.tables import guarded

_VALUE_LIKE = re.compile(
    r"(?:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[ -]?)?\d[\d ,./:%e-]*", re.I
)


def plan_text(plan: Plan, form: Literal["json", "csv", "lm-eval"], scores: ModelScores) -> str:
    """Where the model has a name, each cell carries it."""
    if form == "lm-eval":
        if not plan.cells:
            raise InputError("every cell is evaluated; an empty --samples would run everything again")
        return json.dumps(samples_option(plan, scores.tasks)) + "\n"
    model = {"model": scores.model} if scores.is_named else {}
    if form == "json":
        cells = [{**cell, **model} for cell in plan.cells]
        return (
            json.dumps(plan.model_dump(mode="json") | {"cells": cells}, indent=2, ensure_ascii=False) + "\n"
        )
    text = io.StringIO()
    rows = [map(_cell, (cell["prompt"], cell["question"], "", *model.values())) for cell in plan.cells]
    csv.writer(text, lineterminator="\n").writerows([(*PLAN_COLUMNS, *model), *rows])
    return text.getvalue()


def _cell(name: Id) -> Id:
    """An id that no spreadsheet takes for a formula, a number or a date, and that `to_id` reads back."""
    if isinstance(name, int):
        return name
    return f"\t{name}" if _VALUE_LIKE.fullmatch(name) else guarded(name)
