"""A nearest-neighbour router, to compare with: it asks the model that did best on similar prompts."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from modi.bench.cases import Cases, scored_models, scores_of
from modi.data.records import Record
from modi.routing.encoders import Encoder
from modi.runtime.progress import Reporter

NUM_NEIGHBOURS = 40
MAX_REMEMBERED = 3000
COST_WEIGHTS = np.append(0, np.geomspace(1e-3, 100, 400))


def neighbours_scores(
    records: Iterable[Record], cases: Cases, encoder: Encoder, reporter: Reporter
) -> np.ndarray:
    """For each case and model, the mean score on the nearest other prompts of the file."""
    full = (record for record in records if scored_models(record).issuperset(cases.models))
    remembered = list(islice(full, MAX_REMEMBERED))
    own, others = ([each.conversation.full_text for each in some] for some in (cases.records, remembered))
    index = {text: row for row, text in enumerate(dict.fromkeys(own + others))}
    advance = reporter.task("Finding neighbours", len(index)) if encoder.is_neural else None
    vectors = encoder.encode([encoder.tokenize(text) for text in index], advance)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
    rows, scores = np.array([index[text] for text in others]), scores_of(remembered, cases.models)
    known, forecasts = vectors[rows], []
    for row in (index[text] for text in own):
        by_distance = np.argsort(-known @ vectors[row])
        nearest = by_distance[rows[by_distance] != row][:NUM_NEIGHBOURS]
        forecasts.append(scores[nearest].sum(0) / max(len(nearest), 1))
    return np.array(forecasts)


def picks_within(share: float, quality: np.ndarray, cost: np.ndarray, baseline: int) -> np.ndarray:
    """Each case's model, at the lowest cost weight that keeps to that share of the baseline's cost.

    The forecast `quality` and the `cost` are cases x models. The encoder counts as free.
    """
    prices, rows = cost.mean(0), np.arange(len(cost))
    for weight in COST_WEIGHTS:
        picks = (quality - weight * (prices / (prices[baseline] or prices.max() or 1))).argmax(1)
        if cost[rows, picks].mean() <= share * prices[baseline]:
            break
    return np.asarray(picks)
