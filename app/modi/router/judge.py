"""Puts a request's answers before the answer scorer, in a pool that may differ from the one trained on."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from modi.core.answer import Answer
from modi.policies.forecast import Forecast
from modi.router.answer_scorer import Panel, logit, sides_of
from modi.router.calibration import signals_of
from modi.router.features import NUM_ANSWER_STATS, Reading, overlap
from modi.router.folder import TrainedRouter


def length_z(answer: Answer, forecasts: Mapping[str, Forecast]) -> float:
    length = forecasts[answer.model].length
    return math.log(max(answer.num_tokens, 1) / length.median) / length.sigma


class Judge:
    def __init__(self, trained: TrainedRouter, models: Sequence[str]) -> None:
        self._scorer, self._calibration, known = (
            trained.answer_scorer,
            trained.calibration,
            trained.manifest.models,
        )
        self._columns = {name: column for column, name in enumerate(models)}
        self._known = np.array([[name == other for other in known] for name in models], dtype=np.float32)
        self._indices = np.array([known.index(name) if name in known else -1 for name in models])

    def __call__(
        self,
        forecasts: Mapping[str, Forecast],
        answers: Mapping[str, Answer],
        by_model: Mapping[str, Reading],
    ) -> tuple[np.ndarray, np.ndarray]:
        """What the answer scorer says of each model of the pool."""
        size, columns = len(self._columns), [self._columns[name] for name in answers]
        readings = [by_model[name] for name in answers]
        quality = np.array([forecasts[name].quality for name in self._columns])
        side = np.array(
            sides_of([answers[name].final if name in answers else None for name in self._columns])
        )
        seen, lengths, residual = np.zeros(size, dtype=bool), np.zeros(size), np.zeros((size, 2))
        evidence, overlaps, stats = np.zeros(size), np.zeros((size, size)), np.zeros((size, NUM_ANSWER_STATS))
        lengths[columns] = [length_z(answer, forecasts) for answer in answers.values()]
        seen[columns], stats[columns] = True, [reading.stats for reading in readings]
        residual[columns] = self._scorer.residual(readings, lengths[columns], self._known[columns])
        overlaps[np.ix_(columns, columns)] = [[overlap(one, other) for other in readings] for one in readings]
        evidence[columns] = self._calibration.evidence(
            logit(quality + residual[:, 0])[columns],
            np.array([signals_of(answer) for answer in answers.values()], dtype=float),
            self._indices[columns],
        )
        shared = [each[None].repeat(size, 0) for each in (seen, quality, side, lengths, residual, evidence)]
        return self._scorer(Panel(np.arange(size), self._known, *shared, overlaps, stats))  # type: ignore[call-arg]
