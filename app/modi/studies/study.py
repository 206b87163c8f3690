"""What a live evaluation of templates is about: its texts, its goal, and each model's answers so far."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from modi.errors import InputError
from modi.prompteval import Observation, PlanRequest, plan
from modi.prompteval.files.run_log import RunLog
from modi.prompteval.matrix import Matrix
from modi.prompteval.planning import search_round_size
from modi.prompteval.requests import MAX_PLANNED_CELLS, validated
from modi.prompteval.stopping import cells_to_verdict, cells_to_width
from modi.studies.material import Cell, Material


def open_logs(out: Path, models: Collection[str]) -> dict[str, RunLog]:
    """A log for each model, named after `out`. That stays the log of a model that it already has."""
    paths = {model: out.with_stem(f"{out.stem}.{re.sub(r'[^A-Za-z0-9._-]', '_', model)}") for model in models}
    if len({path.name.lower() for path in paths.values()}) < len(paths):
        raise InputError(
            "the models' names differ too little to name a log after each; rename one in the pool"
        )
    shared = RunLog(out)
    return {
        model: shared if shared.model == model or (len(models) == 1 and not path.exists()) else RunLog(path)
        for model, path in paths.items()
    }


class Study:
    """Templates and questions, when to stop asking them, and each model's log.

    `settings` has, by model, all else that decides an answer or its score. `max_cells` counts the scored
    cells already in a log. `options` are fields of a plan's request.
    """

    def __init__(
        self,
        material: Material,
        logs: dict[str, RunLog],
        settings: dict[str, dict[str, Any]],
        max_cells: int | None,
        options: dict[str, object],
    ) -> None:
        self.material, self.logs, self.settings = material, logs, settings
        size = len(material.templates) * len(material.questions)
        self.max_cells = min(max_cells or size, size)
        fields = {
            "prompts": list(material.templates),
            "questions": list(material.questions),
            "prompt_texts": [template.text for template in material.templates.values()],
            "prompt_factors": material.factors or None,
            "subtasks": material.subtasks or None,
        }
        self.request = validated(PlanRequest, fields | options)
        # Raise now whatever would stop the run later.
        Matrix(self.request)
        for model, log in logs.items():
            log.check_continues(material.description(settings[model]))

    def requests(self) -> dict[str, PlanRequest]:
        """Each model's, with its scores so far."""
        return {
            model: self.request.model_copy(update={"observations": self.observations(model), "settings": own})
            for model, own in self.settings.items()
        }

    def observations(self, model: str) -> list[Observation]:
        return self.logs[model].observations(self.material.templates, self.material.questions)

    def scores(self, model: str) -> dict[Cell, float | None]:
        """The score of each cell that the model was asked; None where it failed."""
        return {(seen["prompt"], seen["question"]): seen["score"] for seen in self.observations(model)}

    def scored(self, model: str) -> set[Cell]:
        return {cell for cell, score in self.scores(model).items() if score is not None}

    def tried(self) -> list[Cell]:
        """The cells that any model was asked."""
        return list(dict.fromkeys(cell for model in self.logs for cell in self.scores(model)))

    def next_round(self, failures: Mapping[str, Collection[Cell]]) -> dict[str, list[Cell]]:
        """Each model's next cells: first those that failed or that another has, so that all end alike.

        A cell among `failures` failed in this run, and is not tried again.
        """
        tried, work = self.tried(), {}
        for model, log in self.logs.items():
            spent = self.scored(model).union(failures[model])
            missing = [cell for cell in tried if cell not in spent]
            paid_for = [cell for cell in missing if cell in log.answers]
            room = max(0, self.max_cells - len(spent) - len(paid_for))
            work[model] = paid_for + [cell for cell in missing if cell not in log.answers][:room]
        size = self.max_cells - len(tried)
        if any(work.values()) or size <= 0:
            return work
        if self.request.goal == "best":
            size = search_round_size(len(tried), self.max_cells)
        elif self.request.max_regression is not None:
            size = min(size, max(cells_to_verdict(each, self.max_cells) for each in self.requests().values()))
        elif width := self.request.width:
            size = min(size, max(cells_to_width(each, width) for each in self.requests().values()))
        return dict.fromkeys(self.logs, self.new_cells(size) if size else [])

    def new_cells(self, num_cells: int) -> list[Cell]:
        """Cells that no model was asked."""
        scores = self.scores(next(iter(self.logs)))
        # A plan passes over cells that have a score. For a search, one that failed counts as wrong.
        taken = [Observation(prompt=p, question=q, score=scores.get((p, q)) or 0) for p, q in self.tried()]
        update: dict[str, object] = {"cells": min(num_cells, MAX_PLANNED_CELLS), "observations": taken}
        if self.request.width:  # No forecast is needed, and the plan is for the quantiles, not for leads.
            update |= {"width": None, "baseline": None}
        return [
            (cell["prompt"], cell["question"]) for cell in plan(self.request.model_copy(update=update)).cells
        ]
