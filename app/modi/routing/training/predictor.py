"""Fits the predictor, on no encoder unless a dearer one is clearly better on prompts left out."""

import math
from typing import NamedTuple

import numpy as np

from modi.core.cost import CostModel, Unit
from modi.errors import ConfigError
from modi.routing.encoders import HASHED, Encoder, HashedEncoder, prompt_stats
from modi.routing.folder import EncoderEntry
from modi.routing.predictor import Forecasts, Predictor, bounded
from modi.routing.recipe import FROZEN_WINDOW, HISTORY_SHARE, SENTENCE_ENCODER, Recipe
from modi.routing.training.dataset import Dataset
from modi.routing.training.ridge import Ridge
from modi.runtime.progress import Reporter

# The variance that the prompt's statistics get in all, where the encoder's vector gets 1.
STATS_VARIANCE = 0.3
# Of the sentence encoder's six. They forecast as well as all six, in half the time.
SENTENCE_ENCODER_LAYERS = 3
# A neural encoder cuts throughput severalfold, so it must surely gain this much quality at the same cost.
MIN_NEURAL_GAIN = 0.0025
# The quality that the baseline's price must buy, from "spend freely" to "ask the cheapest".
COST_WEIGHTS = np.geomspace(0.003, 1.0, 17)

Costs = dict[Unit, dict[str, CostModel]]
Encoding = tuple[EncoderEntry, Encoder]


class FittedPredictor(NamedTuple):
    entry: EncoderEntry | None
    predictor: Predictor
    forecasts: Forecasts  # each by a fit without its prompt


def frozen(name: str, window: int | None = None) -> Encoding:
    if name == HASHED:
        return EncoderEntry(name=name), HashedEncoder()
    entry = EncoderEntry(name=name, window=window or FROZEN_WINDOW, history_share=HISTORY_SHARE)
    if name == SENTENCE_ENCODER:
        entry.num_layers, entry.eight_bit = SENTENCE_ENCODER_LAYERS, True
    return entry, entry.transformer().freeze(entry.eight_bit)


def choose_predictor(
    dataset: Dataset,
    rows: np.ndarray,
    tuned: Encoding | None,
    recipe: Recipe,
    reporter: Reporter,
    costs: Costs,
) -> FittedPredictor:
    """The best predictor on the flagged `rows`. `tuned` is a fine-tuned encoder, if there is one."""
    stats = np.array([prompt_stats(prompt) for prompt in dataset.prompts], dtype=np.float32)

    def fit(entry: EncoderEntry, encoder: Encoder) -> FittedPredictor:
        tokens = [np.asarray(encoder.tokenize(prompt), dtype=np.int32) for prompt in dataset.prompts]
        advance = reporter.task("Encoding prompts", len(tokens)) if encoder.is_neural else None
        return FittedPredictor(entry, *_fit(dataset, rows, encoder, encoder.encode(tokens, advance), stats))

    best = FittedPredictor(None, *_fit(dataset, rows, None, stats[:, :0], stats))
    encoded = fit(*(tuned or frozen(recipe.encoder or HASHED, recipe.window)))
    quality = [squared_errors(each.forecasts.quality, dataset.quality)[rows] for each in (encoded, best)]
    length = [squared_errors(each.forecasts.log_length, dataset.log_length)[rows] for each in (encoded, best)]
    if clearly_below(quality[0], quality[1]) or clearly_below(length[0] + 0.005, 0.9 * length[1]):
        best = encoded
    if tuned or recipe.encoder:
        return best
    try:
        neural = fit(*frozen(SENTENCE_ENCODER, recipe.window))
    except ConfigError as error:
        reporter.note(f"warning: only encoder `{HASHED}` was tried: {error.message}")
        return best
    regret, best_regret = (_regret(dataset, each.forecasts, costs)[rows] for each in (neural, best))
    return neural if clearly_below(regret + MIN_NEURAL_GAIN, best_regret) else best


def _fit(
    dataset: Dataset, rows: np.ndarray, encoder: Encoder | None, vectors: np.ndarray, stats: np.ndarray
) -> tuple[Predictor, Forecasts]:
    """Regresses quality, log length and its spread on the encoder's vectors and the prompts' statistics."""
    features, width = np.hstack([vectors, stats]), vectors.shape[1]
    own, log_length = features[rows], dataset.log_length[rows]
    scales = math.sqrt(STATS_VARIANCE / stats.shape[1]) / own.std(0).clip(0.3)
    scales[:width] = 1 / math.sqrt(own[:, :width].var(0).sum() + 1e-6)
    # A model that loops until it is cut off says little about how long its usual answer is.
    known = np.where(np.isnan(log_length).all(0), np.nanmean(log_length), log_length)
    log_length = np.minimum(log_length, np.nanquantile(known, 0.97, axis=0))
    ridge = Ridge(own * scales)
    qualities, lengths = ridge.fit_shared(dataset.quality[rows]), ridge.fit_shared(log_length)
    # Only running long does harm, so the spread is that of the upper side of a normal distribution.
    sigmas = ridge.fit_shared((log_length - lengths.left_out).clip(0) * math.sqrt(2 * math.pi))
    weight, bias, left_out = map(np.hstack, zip(qualities, lengths, sigmas, strict=True))
    parts = weight * scales[:, None], bias, own.min(0), own.max(0)
    predictor = Predictor(encoder, *(each.astype(np.float32) for each in parts))
    forecasts = predictor.of_features(features)
    for every_row, fitted_rows in zip(forecasts, bounded(left_out), strict=True):
        every_row[rows] = fitted_rows
    return predictor, forecasts


def _regret(dataset: Dataset, forecasts: Forecasts, costs: Costs) -> np.ndarray:
    """For each prompt, the price less the quality of the model that the forecasts pick, over cost weights.

    An encoder is judged by this since a forecast that is better, but picks the same models, saves nothing.
    """
    prices, means = np.zeros(len(dataset.models)), np.nanmean(dataset.quality, 0)
    if costs:
        unit = next(iter(costs))
        tokens = dataset.answers.tokens.sum(0) / (dataset.answers.tokens[..., :1] > 0).sum(0).clip(1)
        for column, model in enumerate(dataset.models):
            prices[column] = getattr(costs[unit][model].of(*tokens[column, :3]), unit)
        prices /= prices[means.argmax()] or 1
    truth = np.where(np.isnan(dataset.quality), means, dataset.quality)
    weighed = COST_WEIGHTS[:, None, None] * prices
    picked = (forecasts.quality - weighed).argmax(2)[..., None]
    return np.asarray(np.take_along_axis(weighed - truth, picked, 2).mean((0, 2)))


def squared_errors(guess: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each prompt's mean squared error."""
    return np.asarray(np.nanmean((guess - truth) ** 2, 1))


def clearly_below(errors: np.ndarray, others: np.ndarray, num_errors: float = 2) -> bool:
    """Whether their mean is lower by more than that many standard errors."""
    gains = others - errors
    return bool(gains.mean() > num_errors * gains.std() / np.sqrt(len(gains)) + 1e-9)
