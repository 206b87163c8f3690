"""What a live evaluation of templates is about: its texts, its goal, and each model's answers so far."""

from dataclasses import dataclass, field
from typing import Any

from modi.core.chat_format import Message
from modi.prompteval import EstimateRequest, Observation, PlanRequest, plan
from modi.prompteval.files.run_log import RunLog
from modi.prompteval.replies import Forecast
from modi.prompteval.requests import MAX_PLANNED_CELLS, Goal, Id, validated
from modi.studies.material import Material

Cell = tuple[Id, Id]


@dataclass
class Study:
    """Templates and questions, when to stop asking them, and each model's log."""

    material: Material
    logs: dict[str, RunLog]  # By model.
    goal: Goal = "distribution"
    cells: int | None = None  # Each model's scored cells to stop at, counting those already in its log.
    width: float | None = None  # Stop when no quantile's interval is wider.
    system: str | None = None
    seed: int = 0
    estimate_options: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # By model: what decides its scores.

    @property
    def max_cells(self) -> int:
        size = len(self.material.templates) * len(self.material.questions)
        return min(self.cells or size, size)

    @property
    def max_regression(self) -> float | None:
        return self.estimate_options.get("max_regression")

    def messages(self, cell: Cell) -> list[Message]:
        """A question that is a conversation keeps its earlier turns; the template makes the last."""
        template, question = self.material.templates[cell[0]], self.material.questions[cell[1]]
        system = self.system or question.system
        opening = [{"role": "system", "content": system}] if system else []
        earlier = [] if "history" in template.used else question.history
        history = [turn for turn in earlier if not (system and turn["role"] == "system")]
        return [*opening, *history, {"role": "user", "content": template.fill(question)}]

    def observations(self, model: str) -> list[Observation]:
        return self.logs[model].observations(self.material.templates, self.material.questions)

    def scored(self, model: str) -> set[Cell]:
        return {
            (seen["prompt"], seen["question"])
            for seen in self.observations(model)
            if seen["score"] is not None
        }

    def tried(self) -> list[Cell]:
        """The cells that any model was asked."""
        cells = (
            (seen["prompt"], seen["question"]) for model in self.logs for seen in self.observations(model)
        )
        return list(dict.fromkeys(cells))

    def next_cells(self, num_cells: int) -> list[Cell]:
        """Cells that no model was asked."""
        scores = {
            (seen["prompt"], seen["question"]): seen["score"]
            for seen in self.observations(next(iter(self.logs)))
        }
        # A plan passes over cells that have a score. For a search, one that failed counts as wrong.
        taken = [Observation(prompt=p, question=q, score=scores.get((p, q)) or 0) for p, q in self.tried()]
        options: dict[str, Any] = {
            "cells": min(num_cells, MAX_PLANNED_CELLS),
            "goal": self.goal,
            "observations": taken,
        }
        # What the study is for decides whether its prompts share their questions.
        options["max_regression"] = self.max_regression
        if not self.width:
            options["baseline"] = self.estimate_options.get("baseline")
        planned = plan(validated(PlanRequest, self._matrix() | options)).cells
        return [(cell["prompt"], cell["question"]) for cell in planned]

    def forecast(self, model: str) -> Forecast | None:
        request = PlanRequest(**dict(self.estimate_request(model)), cells=1, width=self.width)
        return plan(request).forecast

    def estimate_request(self, model: str) -> EstimateRequest:
        own = {"observations": self.observations(model), "settings": self.settings[model]}
        return validated(EstimateRequest, self._matrix() | own | self.estimate_options)

    def _matrix(self) -> dict[str, Any]:
        material = self.material
        return {
            "prompts": list(material.templates),
            "questions": list(material.questions),
            "prompt_texts": [template.text for template in material.templates.values()],
            "prompt_factors": material.factors or None,
            "subtasks": material.subtasks or None,
            "seed": self.seed,
        }
