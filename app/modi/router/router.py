"""A trained router in service."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from modi.budget.cost import Cost
from modi.config import Prices
from modi.core.answer import Answer
from modi.core.conversation import Conversation
from modi.policies.forecast import Forecast, Length, Prediction
from modi.router.base import Scores, Work
from modi.router.features import Reading, prompt_stats, read_answer
from modi.router.folder import TrainedRouter, read_router
from modi.router.judge import Judge, length_z
from modi.runtime.batching import Batcher

MAX_BATCH_SIZE = 32
# A prompt sent again, as after /route, skips the encoder. It is billed alike, so that its plan is the same.
MAX_REMEMBERED = 2048
# One model's length tells much about another's, which narrows the forecast by about this factor.
REVISED_SIGMA = 0.85
# Where one answer ran some deviations long and was cut, the others are expected to run half as many.
CUT_SHIFT = 0.5


@dataclass(frozen=True, slots=True)
class _RouterPrediction(Prediction):
    prompt: str = ""
    readings: dict[str, Reading] = field(default_factory=dict)  # by model, so that each is read once


class Router:
    def __init__(
        self,
        trained: TrainedRouter,
        priors: Mapping[str, Forecast],
        prices: Prices | None,
        model_ids: Mapping[str, str] = {},
    ) -> None:
        self.trained, self._priors, self._prices = trained, priors, prices
        known, model = trained.manifest.models, trained.prompt_model
        self._judge = Judge(trained, list(priors))
        self._head_flops = 2.0 * ((model.head_params if model else 0) + trained.forecaster.weight.size)
        self._batcher = Batcher(self._forecast_batch, MAX_BATCH_SIZE, is_brief=True)
        self._recent: OrderedDict[int, np.ndarray] = OrderedDict()
        self.playbooks = trained.playbooks
        self.reads_confidence = trained.calibration.reads_logprobs
        self.warnings: list[str] = []
        if unknown := [name for name in priors if name not in known]:
            self.warnings = [f"The router was not trained on {', '.join(unknown)}; priors stand in for it."]
        was = trained.manifest.model_ids
        self.changed = [name for name, now in model_ids.items() if was.get(name, now) != now]
        for name in self.changed:
            self.warnings.append(
                f"The router was trained when {name} was {was[name]}, and it is now {model_ids[name]}, so "
                "what it learned of it is not used. Collect its answers anew, and train again."
            )

    def predict(self, conversation: Conversation) -> Work[Prediction]:
        prompt, model = conversation.text, self.trained.prompt_model
        ids = model.encoder.tokenize(prompt) if model else []
        flops = self._head_flops + (model.encoder.cost_model.of(len(ids)).flops if model else 0.0)
        usd = len(ids) * self._prices.input / 1e6 if self._prices else 0.0
        return Work(Cost(flops, usd), partial(self._predict, prompt, ids))

    async def _predict(self, prompt: str, ids: list[int]) -> Prediction:
        row = await self._encoded_forecast(prompt, ids) if ids else self._forecast_batch([(prompt, ids)])[0]
        manifest = self.trained.manifest
        learned = {
            name: Forecast(quality, Length(math.exp(log_length), sigma))
            for name, (quality, log_length, sigma) in zip(manifest.models, row.tolist(), strict=True)
            if name not in self.changed
        }
        forecasts = {name: learned.get(name, prior) for name, prior in self._priors.items()}
        return _RouterPrediction(forecasts, True, 1 / math.sqrt(manifest.num_records), prompt)

    async def _encoded_forecast(self, prompt: str, ids: list[int]) -> np.ndarray:
        key = hash(prompt)
        row = self._recent.pop(key) if key in self._recent else await self._batcher.submit((prompt, ids))
        self._recent[key] = row
        if len(self._recent) > MAX_REMEMBERED:
            self._recent.popitem(last=False)
        return row

    def _forecast_batch(self, batch: list[tuple[str, list[int]]]) -> list[np.ndarray]:
        model = self.trained.prompt_model
        encoded = model.encode([ids for _, ids in batch]) if model else np.zeros((len(batch), 0))
        features = np.column_stack([encoded, [prompt_stats(prompt) for prompt, _ in batch]])
        return list(np.stack(self.trained.forecaster(features), axis=-1))

    def score(
        self, conversation: Conversation, prediction: Prediction, answers: Sequence[Answer]
    ) -> Work[Scores] | None:
        if not isinstance(prediction, _RouterPrediction):
            return None
        cost = Cost(self.trained.answer_scorer.flops * len(self._priors))
        return Work(cost, partial(self._score, prediction, answers))

    async def _score(self, prediction: _RouterPrediction, answers: Sequence[Answer]) -> Scores:
        """Cut answers get no score, since the router has learned from whole ones."""
        whole, forecasts = {answer.model: answer for answer in answers if answer.whole}, prediction.forecasts
        if not whole:
            shift = CUT_SHIFT * min(max(0, *(length_z(answer, forecasts) for answer in answers)), 3)
            return Scores(
                revised={name: _revised(each, each.quality, shift) for name, each in forecasts.items()}
            )
        for name, answer in whole.items():
            if name not in prediction.readings:
                prediction.readings[name] = read_answer(prediction.prompt, name, answer.content, answer.final)
                await asyncio.sleep(0)  # reading takes a fraction of a millisecond, and there may be many
        qualities, shifts = self._judge(forecasts, whole, prediction.readings)
        rows = list(zip(self._priors, qualities.tolist(), shifts.tolist(), strict=True))
        return Scores(
            {name: quality for name, quality, _ in rows if name in whole},
            {
                name: _revised(forecasts[name], quality, shift)
                for name, quality, shift in rows
                if name not in whole
            },
        )

    def describe(self) -> Mapping[str, Any]:
        manifest = self.trained.manifest
        return {
            "encoder": manifest.encoder and manifest.encoder.name,
            "fine_tuned": bool(manifest.encoder and manifest.encoder.fine_tuned),
            "models": manifest.models,
            "metric": manifest.scale.metric,
            "num_records": manifest.num_records,
            "validation": manifest.validation.model_dump(),
        }

    async def close(self) -> None:
        await self._batcher.close()


def _revised(forecast: Forecast, quality: float, shift: float) -> Forecast:
    median, sigma = forecast.length.median, forecast.length.sigma
    return Forecast(quality, Length(median * math.exp(shift * sigma), sigma * REVISED_SIGMA))


def load_router(
    folder: Path, priors: Mapping[str, Forecast], prices: Prices | None, model_ids: Mapping[str, str] = {}
) -> Router:
    """`priors` names every pool model, and stands in for those that the router was not trained on."""
    return Router(read_router(folder), priors, prices, model_ids)
