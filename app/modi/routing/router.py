"""A trained router in service, over a pool that may differ from the one that it was trained on."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from modi.config import PoolConfig
from modi.core.answer import Answer
from modi.core.conversation import Conversation
from modi.core.cost import Cost
from modi.routing.answer_scorer import (
    NUM_ANSWER_STATS,
    AnswerFeatures,
    TextFeatures,
    TextReader,
    clusters_of,
    logit,
    network_inputs,
    overlap,
)
from modi.routing.folder import TrainedRouter, read_router
from modi.routing.options import Forecast, Length, Prediction
from modi.runtime.batching import Batcher
from modi.signals import logprobs, syntax

MAX_BATCH_SIZE = 32
# A prompt sent again, as after /route, skips a neural encoder. It is billed alike, so its plan is the same.
MAX_REMEMBERED = 2048
# One model's length tells much about another's, which narrows the forecast by about this factor.
REVISED_SIGMA = 0.85
# Where one answer ran some deviations long and was cut, the others are expected to run half as many.
CUT_SHIFT = 0.5


class Scores(NamedTuple):
    of_answers: Mapping[str, float] = {}  # by model, from 0 to 1
    revised: Mapping[str, Forecast] = {}  # for models that have not answered


class Router:
    def __init__(self, trained: TrainedRouter, config: PoolConfig, priors: Mapping[str, Forecast]) -> None:
        """`priors` names every pool model, and serves for those that the router does not know."""
        manifest, was = trained.manifest, trained.manifest.model_ids
        self.trained, self.tables, self._priors = trained, trained.tables, priors
        self.is_neural, calibration = trained.predictor.is_neural, trained.answer_scorer.calibration
        self.reads_logprobs = not set(logprobs.NAMES).isdisjoint(calibration.used)
        changed = {
            each.name: each.model_id
            for each in config.models
            if was.get(each.name, each.model_id) != each.model_id
        }
        self.warnings = [
            f"The router was trained when {name} was {was[name]}, and it is now {now}, so what it learned of "
            "it is not used. Collect its answers anew, and train again."
            for name, now in changed.items()
        ]
        if new := [name for name in priors if name not in manifest.models]:
            self.warnings.append(f"The router was not trained on {', '.join(new)}; priors are used instead.")
        self.unknown = frozenset([*changed, *new])
        self.indices = {name: manifest.models.index(name) for name in priors if name not in self.unknown}
        weights = calibration.weight[:, calibration.signals.index(logprobs.NAMES[0])]
        self._judged_by_logprobs = frozenset(name for name, at in self.indices.items() if weights[at].any())
        # The pool's models x the router's: 1 where they are the same.
        is_same = [[self.indices.get(name) == at for at in range(len(manifest.models))] for name in priors]
        self.identity = np.array(is_same, np.float32)
        prices = config.router_usd_per_million
        self.usd_per_token = prices.input / 1e6 if prices and self.is_neural else 0.0
        self._batcher = Batcher(self._forecast, MAX_BATCH_SIZE, is_brief=True)
        self._recent: LRUCache[int, np.ndarray] = LRUCache(MAX_REMEMBERED)

    def read(self, conversation: Conversation) -> "RoutedPrompt":
        return RoutedPrompt(self, getattr(conversation, self.trained.manifest.reads))

    async def predict(self, prompt: str, tokens: Any) -> Prediction:
        if not self.is_neural:
            [row] = self._forecast([(prompt, tokens)])
        elif (known := self._recent.get(hash(prompt))) is not None:
            row = known
        else:
            row = self._recent[hash(prompt)] = await self._batcher.submit((prompt, tokens))
        quality, log_length, sigma = row.tolist()
        forecasts = dict(self._priors)
        for name, index in self.indices.items():
            forecasts[name] = Forecast(quality[index], Length(math.exp(log_length[index]), sigma[index]))
        error = 1 / math.sqrt(self.trained.manifest.num_records)
        return Prediction(forecasts, True, error, self.unknown, self._judged_by_logprobs)

    def _forecast(self, batch: list[tuple[str, Any]]) -> list[np.ndarray]:
        return list(np.array(self.trained.predictor(*zip(*batch, strict=True))).swapaxes(0, 1))

    def describe(self) -> Mapping[str, Any]:
        """The encoder and its validation figures, as JSON."""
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


class RoutedPrompt:
    """The router's work on one request. Each piece is priced first, and run only if the budget pays."""

    def __init__(self, router: Router, prompt: str) -> None:
        predictor, self._scorer = router.trained.predictor, router.trained.answer_scorer
        self._router, self._prompt, self._tokens = router, prompt, predictor.tokenize(prompt)
        num_tokens = len(self._tokens)
        self.prediction_cost = Cost(predictor.flops(num_tokens), num_tokens * router.usd_per_token)
        self.scoring_cost = Cost(self._scorer.flops * len(router.identity))
        self._forecasts: Mapping[str, Forecast] = {}
        self._reader: TextReader | None = None
        self._read: dict[str, tuple[TextFeatures, np.ndarray]] = {}  # each answer's, with its residual

    async def predict(self) -> Prediction:
        """A forecast for every pool model."""
        prediction = await self._router.predict(self._prompt, self._tokens)
        self._forecasts = prediction.forecasts
        return prediction

    async def score(self, answers: Sequence[Answer]) -> Scores:
        """For all the answers so far, after `predict`. Only whole answers get a score."""
        whole, forecasts = {answer.model: answer for answer in answers if answer.whole}, self._forecasts
        if not whole:
            longest = max(forecasts[each.model].length.deviations(each.num_tokens) for each in answers)
            shift = CUT_SHIFT * min(max(longest, 0), 3)
            return Scores({}, {name: _revised(each, each.quality, shift) for name, each in forecasts.items()})
        [inputs] = network_inputs(await self._features(whole))
        qualities, shifts = self._scorer.network(inputs)
        scores, revised = {}, {}
        for name, quality, shift in zip(forecasts, qualities.tolist(), shifts.tolist(), strict=True):
            if name in whole:
                scores[name] = quality
            else:
                revised[name] = _revised(forecasts[name], quality, shift)
        return Scores(scores, revised)

    async def _features(self, whole: Mapping[str, Answer]) -> AnswerFeatures:
        router, forecasts, calibration = self._router, self._forecasts, self._scorer.calibration
        size, self._reader = len(forecasts), self._reader or TextReader(self._prompt)
        features = AnswerFeatures(
            router.identity,
            seen=np.array([[name in whole for name in forecasts]]),
            forecast=np.array([[each.quality for each in forecasts.values()]]),
            cluster=np.array([clusters_of([whole[n].final if n in whole else None for n in forecasts])]),
            length_z=np.zeros((1, size)),
            residual=np.zeros((1, size, 2)),
            evidence=np.zeros((1, size)),
            overlap=np.zeros((1, size, size)),
            stats=np.zeros((1, size, NUM_ANSWER_STATS)),
        )
        texts: dict[int, TextFeatures] = {}
        for column, name in enumerate(forecasts):
            if (answer := whole.get(name)) is None:
                continue
            length_z = features.length_z[0, column] = forecasts[name].length.deviations(answer.num_tokens)
            if name not in self._read:
                if len(self._read) > 1:
                    await asyncio.sleep(0)  # reading one may take a millisecond, and there may be many
                text = self._reader(name, answer.content, answer.final)
                self._read[name] = text, self._scorer.residual(text, length_z, router.identity[column])
            texts[column], residual = self._read[name]
            features.residual[0, column], features.stats[0, column] = residual, texts[column].stats
            for other, text in texts.items():
                features.overlap[0, column, other] = features.overlap[0, other, column] = overlap(
                    texts[column], text
                )
            if calibration.used and name in router.indices:
                signals = {
                    **answer.signals,
                    **(syntax.read(answer) if syntax.NAME in calibration.used else {}),
                }
                log_odds = float(logit(forecasts[name].quality + residual[0]))
                features.evidence[0, column] = calibration.evidence(router.indices[name], log_odds, signals)
        return features


def _revised(forecast: Forecast, quality: float, shift: float) -> Forecast:
    median, sigma = forecast.length.median, forecast.length.sigma
    return Forecast(quality, Length(median * math.exp(shift * sigma), sigma * REVISED_SIGMA))


def load_router(folder: Path, config: PoolConfig, priors: Mapping[str, Forecast]) -> Router:
    return Router(read_router(folder), config, priors)
