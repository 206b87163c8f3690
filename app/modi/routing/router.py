"""A trained router in service, over a pool that may differ from the one that it was trained on."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from modi.budget.cost import Cost
from modi.config import PoolConfig
from modi.core.answer import Answer
from modi.core.conversation import Conversation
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

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Work(Generic[Result]):
    """Work that is priced and not begun. The engine runs it only if the budget pays."""

    cost: Cost
    run: Callable[[], Awaitable[Result]]


class Scores(NamedTuple):
    of_answers: Mapping[str, float] = {}  # by model, from 0 to 1
    revised: Mapping[str, Forecast] = {}  # for models that have not answered


class Scorer(Protocol):
    reads_confidence: bool  # if so, workers are asked for log-probabilities

    def score(self, prediction: Prediction, answers: Sequence[Answer]) -> Work[Scores] | None:
        """For all the answers so far, after each step; None if it has nothing to go by."""


@dataclass
class _Texts:
    """A request's prompt, and what has been read of its answers, so that each is read once."""

    prompt: str = ""
    read: dict[str, tuple[TextFeatures, np.ndarray]] = field(default_factory=dict)  # with the residuals

    @cached_property
    def reader(self) -> TextReader:
        return TextReader(self.prompt)


@dataclass(frozen=True, slots=True)
class _RouterPrediction(Prediction):
    texts: _Texts = field(default_factory=_Texts)


class Router:
    def __init__(self, trained: TrainedRouter, config: PoolConfig, priors: Mapping[str, Forecast]) -> None:
        """`priors` names every pool model, and serves for those that the router does not know."""
        manifest, was = trained.manifest, trained.manifest.model_ids
        self.trained, self.tables, self._priors = trained, trained.tables, priors
        self.reads_confidence = not set(logprobs.NAMES).isdisjoint(trained.answer_scorer.calibration.used)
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
        self._unknown = frozenset([*changed, *new])
        self._indices = {name: manifest.models.index(name) for name in priors if name not in self._unknown}
        calibration = trained.answer_scorer.calibration
        weights = calibration.weight[:, calibration.signals.index(logprobs.NAMES[0])]
        self._judged_by_logprobs = frozenset(name for name, at in self._indices.items() if weights[at].any())
        self._identity = np.array(
            [[self._indices.get(name) == index for index in range(len(manifest.models))] for name in priors],
            np.float32,
        )
        prices = config.router_usd_per_million
        self._usd_per_token = prices.input / 1e6 if prices and trained.predictor.is_neural else 0.0
        self._batcher = Batcher(self._forecast, MAX_BATCH_SIZE, is_brief=True)
        self._recent: OrderedDict[int, np.ndarray] = OrderedDict()

    def predict(self, conversation: Conversation) -> Work[Prediction]:
        """A forecast for every pool model."""
        prompt, predictor = getattr(conversation, self.trained.manifest.reads), self.trained.predictor
        tokens = predictor.tokenize(prompt)
        cost = Cost(predictor.flops(len(tokens)), len(tokens) * self._usd_per_token)
        return Work(cost, partial(self._predict, prompt, tokens))

    async def _predict(self, prompt: str, tokens: Any) -> Prediction:
        if self.trained.predictor.is_neural:
            key = hash(prompt)
            row = (
                self._recent.pop(key) if key in self._recent else await self._batcher.submit((prompt, tokens))
            )
            self._recent[key] = row
            if len(self._recent) > MAX_REMEMBERED:
                self._recent.popitem(last=False)
        else:
            [row] = self._forecast([(prompt, tokens)])
        quality, log_length, sigma = row.tolist()
        forecasts = dict(self._priors) | {
            name: Forecast(quality[index], Length(math.exp(log_length[index]), sigma[index]))
            for name, index in self._indices.items()
        }
        error = 1 / math.sqrt(self.trained.manifest.num_records)
        return _RouterPrediction(
            forecasts, True, error, self._unknown, self._judged_by_logprobs, _Texts(prompt)
        )

    def _forecast(self, batch: list[tuple[str, Any]]) -> list[np.ndarray]:
        return list(np.array(self.trained.predictor(*zip(*batch, strict=True))).swapaxes(0, 1))

    def score(self, prediction: Prediction, answers: Sequence[Answer]) -> Work[Scores] | None:
        if not isinstance(prediction, _RouterPrediction):
            return None
        cost = Cost(self.trained.answer_scorer.flops * len(self._priors))
        return Work(cost, partial(self._score, prediction, answers))

    async def _score(self, prediction: _RouterPrediction, answers: Sequence[Answer]) -> Scores:
        """Only whole answers get a score."""
        whole, forecasts = {answer.model: answer for answer in answers if answer.whole}, prediction.forecasts
        if not whole:
            shift = CUT_SHIFT * min(max(0, *(_length_z(each, forecasts[each.model]) for each in answers)), 3)
            return Scores({}, {name: _revised(each, each.quality, shift) for name, each in forecasts.items()})
        texts, scorer = prediction.texts, self.trained.answer_scorer
        for column, name in enumerate(forecasts):
            if name in whole and name not in texts.read:
                if len(texts.read) > 1:
                    await asyncio.sleep(0)  # reading one may take a millisecond, and there may be many
                text = texts.reader(name, whole[name].content, whole[name].final)
                length_z = _length_z(whole[name], forecasts[name])
                texts.read[name] = text, scorer.residual(text, length_z, self._identity[column])
        [inputs] = network_inputs(self._features(forecasts, whole, texts))
        rows = list(zip(forecasts, *(each.tolist() for each in scorer.network(inputs)), strict=True))
        return Scores(
            {name: quality for name, quality, _ in rows if name in whole},
            {
                name: _revised(forecasts[name], quality, shift)
                for name, quality, shift in rows
                if name not in whole
            },
        )

    def _features(
        self, forecasts: Mapping[str, Forecast], whole: Mapping[str, Answer], texts: _Texts
    ) -> AnswerFeatures:
        size, calibration = len(forecasts), self.trained.answer_scorer.calibration
        finals = [whole[name].final if name in whole else None for name in forecasts]
        features = AnswerFeatures(
            self._identity,
            seen=np.array([[name in whole for name in forecasts]]),
            forecast=np.array([[each.quality for each in forecasts.values()]]),
            cluster=np.array([clusters_of(finals)]),
            length_z=np.zeros((1, size)),
            residual=np.zeros((1, size, 2)),
            evidence=np.zeros((1, size)),
            overlap=np.zeros((1, size, size)),
            stats=np.zeros((1, size, NUM_ANSWER_STATS)),
        )
        answered = [(column, name) for column, name in enumerate(forecasts) if name in whole]
        for column, name in answered:
            answer, (text, residual) = whole[name], texts.read[name]
            features.length_z[0, column] = _length_z(answer, forecasts[name])
            features.residual[0, column], features.stats[0, column] = residual, text.stats
            for other, other_name in answered:
                features.overlap[0, column, other] = overlap(text, texts.read[other_name][0])
            if calibration.used and name in self._indices:
                signals = {
                    **answer.signals,
                    **(syntax.read(answer) if syntax.NAME in calibration.used else {}),
                }
                log_odds = float(logit(forecasts[name].quality + residual[0]))
                features.evidence[0, column] = calibration.evidence(self._indices[name], log_odds, signals)
        return features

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


def _length_z(answer: Answer, forecast: Forecast) -> float:
    return math.log(max(answer.num_tokens, 1) / forecast.length.median) / forecast.length.sigma


def _revised(forecast: Forecast, quality: float, shift: float) -> Forecast:
    median, sigma = forecast.length.median, forecast.length.sigma
    return Forecast(quality, Length(median * math.exp(shift * sigma), sigma * REVISED_SIGMA))


def load_router(folder: Path, config: PoolConfig, priors: Mapping[str, Forecast]) -> Router:
    return Router(read_router(folder), config, priors)


@dataclass
class LatestAnswerScorer:
    """FrugalGPT's scoring: each answer is judged on its own text, and the latest one stands."""

    scorer: Scorer
    reads_confidence: bool = False

    def score(self, prediction: Prediction, answers: Sequence[Answer]) -> Work[Scores] | None:
        latest = [replace(answer, signals={}) for answer in answers if answer.whole][-1:]
        work = self.scorer.score(prediction, latest) if latest else None
        if work is None:
            return None

        async def run() -> Scores:
            return Scores({answer.model: 0.0 for answer in answers} | dict((await work.run()).of_answers))

        return Work(work.cost, run)
