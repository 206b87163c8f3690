"""What a live evaluation of templates is about: its texts, its goal, and each model's answers so far."""

from dataclasses import dataclass, field
from typing import Any

from modi.core.chat_format import Message
from modi.prompteval import EstimateRequest, Observation, PlanRequest, plan
from modi.prompteval.files.run_log import RunLog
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
        """A cell's prompt. A conversation keeps its earlier turns, and the template makes the last."""
        template, question = self.material.templates[cell[0]], self.material.questions[cell[1]]
        system = self.system or question.system
        opening = [{"role": "system", "content": system}] if system else []
        earlier = [] if "history" in template.used else question.history
        history = [turn for turn in earlier if not (system and turn["role"] == "system")]
        return [*opening, *history, {"role": "user", "content": template.fill(question)}]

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

    def next_cells(self, num_cells: int) -> list[Cell]:
        """Cells that no model was asked."""
        scores = self.scores(next(iter(self.logs)))
        # A plan passes over cells that have a score. For a search, one that failed counts as wrong.
        taken = [Observation(prompt=p, question=q, score=scores.get((p, q)) or 0) for p, q in self.tried()]
        size = min(num_cells, MAX_PLANNED_CELLS)
        options: dict[str, Any] = {"cells": size, "goal": self.goal, "observations": taken}
        # What the study is for decides whether its prompts share their questions.
        options["max_regression"] = self.max_regression
        options["baseline"] = None if self.width else self.estimate_options.get("baseline")
        planned = plan(validated(PlanRequest, self._matrix() | options)).cells
        return [(cell["prompt"], cell["question"]) for cell in planned]

    def estimate_requests(self) -> dict[str, EstimateRequest]:
        shared = self._matrix() | self.estimate_options
        own = {
            model: {"observations": self.observations(model), "settings": self.settings[model]}
            for model in self.logs
        }
        return {model: validated(EstimateRequest, shared | own[model]) for model in self.logs}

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
