"""A nearest-neighbour router, to compare with: it asks the model that did best on similar prompts."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from modi.bench.cases import Cases, scored_models, scores_of
from modi.bench.replay import column
from modi.bench.report import Basis
from modi.bench.settings import Setting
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
    ids = [encoder.tokenize(text) for text in index]
    vectors = encoder.encode(
        ids, reporter.task("Finding neighbours", len(ids)) if encoder.is_neural else None
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
    rows, scores = np.array([index[text] for text in others]), scores_of(remembered, cases.models)
    known, forecasts = vectors[rows], []
    for row in (index[text] for text in own):
        by_distance = np.argsort(-known @ vectors[row])
        nearest = by_distance[rows[by_distance] != row][:NUM_NEIGHBOURS]
        forecasts.append(scores[nearest].sum(0) / max(len(nearest), 1))
    return np.array(forecasts)


def nearest_neighbour_outcomes(
    forecasts: np.ndarray,
    models: Sequence[str],
    outcomes: Mapping[Setting, np.ndarray],
    costs: Sequence[float],
    basis: Basis,
) -> dict[Setting, np.ndarray]:
    """The router's outcomes at each cost, by the lowest cost weight that keeps to it. Its encoder is free."""
    alone = np.stack([outcomes[Setting(policy="model", model=name)] for name in models], axis=1)
    prices = np.array([column(alone[:, index], basis.unit).mean() for index in range(len(models))])
    baseline, rows = prices[models.index(basis.baseline)], np.arange(len(alone))
    quality, shares = basis.scale.quality(forecasts), prices / (baseline or prices.max() or 1)

    def played(weight: float) -> np.ndarray:
        asked: np.ndarray = alone[rows, (quality - weight * shares).argmax(1)]
        return asked

    spent = np.array([column(played(weight), basis.unit).mean() for weight in COST_WEIGHTS])
    return {
        Setting(policy="nearest-neighbour", cost=cost): played(
            min(COST_WEIGHTS[spent <= cost * baseline], default=COST_WEIGHTS[-1])
        )
        for cost in sorted(set(costs))
    }
