"""Chooses the predictor's encoder: none, unless a dearer one is clearly better on prompts left out."""

from typing import NamedTuple

import numpy as np

from modi.budget.cost import CostModel, Unit
from modi.errors import ConfigError
from modi.routing.encoders import HASHED, Encoder, HashedEncoder, prompt_stats
from modi.routing.folder import EncoderEntry
from modi.routing.predictor import Forecasts, Predictor
from modi.routing.recipe import DEFAULT_FROZEN_WINDOW, SENTENCE_ENCODER, Recipe
from modi.routing.training.dataset import Dataset
from modi.routing.training.predictor import clearly_below, fit_predictor, squared_errors
from modi.routing.training.tables import COST_WEIGHTS
from modi.runtime.progress import Reporter

# Of the sentence encoder's six. They forecast as well as all six, in half the time.
SENTENCE_ENCODER_LAYERS = 3
HISTORY_SHARE = 1 / 8
# A neural encoder cuts throughput severalfold, so it must surely gain this much quality at the same cost.
MIN_NEURAL_GAIN = 0.0025

Costs = dict[Unit, dict[str, CostModel]]


class Choice(NamedTuple):
    entry: EncoderEntry | None
    predictor: Predictor
    forecasts: Forecasts


def frozen(name: str, window: int | None = None) -> tuple[EncoderEntry, Encoder]:
    if name == HASHED:
        return EncoderEntry(name=name), HashedEncoder()
    entry = EncoderEntry(name=name, window=window or DEFAULT_FROZEN_WINDOW, history_share=HISTORY_SHARE)
    if name == SENTENCE_ENCODER:
        entry.num_layers, entry.eight_bit = SENTENCE_ENCODER_LAYERS, True
    return entry, entry.transformer().freeze(entry.eight_bit)


def choose_predictor(
    dataset: Dataset,
    fitted: np.ndarray,
    fine_tuned: tuple[EncoderEntry, Encoder] | None,
    recipe: Recipe,
    reporter: Reporter,
    costs: Costs,
) -> Choice:
    """Fits on the flagged rows, and judges by them."""
    stats = np.array([prompt_stats(prompt) for prompt in dataset.prompts], dtype=np.float32)
    labels = dataset.quality, dataset.log_length

    def fit(entry: EncoderEntry, encoder: Encoder) -> Choice:
        tokens = [np.asarray(encoder.tokenize(prompt), dtype=np.int32) for prompt in dataset.prompts]
        advance = reporter.task("Encoding prompts", len(tokens)) if encoder.is_neural else None
        features = np.hstack([encoder.encode(tokens, advance), stats])
        return Choice(entry, *fit_predictor(encoder, features, stats.shape[1], labels, fitted))

    def errors(choice: Choice, part: int) -> np.ndarray:
        return squared_errors(choice.forecasts[part][fitted], labels[part][fitted])

    best = Choice(None, *fit_predictor(None, stats, stats.shape[1], labels, fitted))
    encoded = fit(*(fine_tuned or frozen(recipe.encoder or HASHED, recipe.window)))
    knows_quality = clearly_below(errors(encoded, 0), errors(best, 0))
    if knows_quality or clearly_below(errors(encoded, 1) + 0.005, 0.9 * errors(best, 1)):
        best = encoded
    if fine_tuned or recipe.encoder:
        return best
    try:
        neural = fit(*frozen(SENTENCE_ENCODER, recipe.window))
    except ConfigError as error:
        reporter.note(f"warning: only encoder `{HASHED}` was tried: {error.message}")
        return best
    regret, best_regret = (_regret(dataset, each.forecasts, costs)[fitted] for each in (neural, best))
    return neural if clearly_below(regret + MIN_NEURAL_GAIN, best_regret) else best


def _regret(dataset: Dataset, forecasts: Forecasts, costs: Costs) -> np.ndarray:
    """For each prompt, the price less the quality of the model that the forecasts pick, over cost weights.

    An encoder is judged by this since a forecast that is better, but picks the same models, saves nothing.
    """
    prices, means = np.zeros(len(dataset.models)), np.nanmean(dataset.quality, 0)
    for unit, by_model in list(costs.items())[:1]:
        tokens = dataset.answers.tokens.sum(0) / (dataset.answers.tokens[..., :1] > 0).sum(0).clip(1)
        each_cost = [by_model[model].of(*own[:3]) for model, own in zip(dataset.models, tokens, strict=True)]
        prices = np.array([getattr(cost, unit) for cost in each_cost])
        prices /= prices[means.argmax()] or 1
    truth = np.where(np.isnan(dataset.quality), means, dataset.quality)
    weighed = COST_WEIGHTS[:-2, None, None] * prices
    picked = (forecasts.quality - weighed).argmax(2)[..., None]
    regret: np.ndarray = np.take_along_axis(weighed - truth, picked, 2).mean((0, 2))
    return regret
