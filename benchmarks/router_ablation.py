"""What each part of a router is worth: python -m benchmarks.router_ablation DATA_FOLDER...

Each half of a set trains a router for the other half, with one part taken out. A figure is the change in
points against the whole router, at 20, 35, 50 and 70% of the baseline's cost. `router_trials` has the layout.
"""

import argparse
import re
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.router_trials import RecordSet, Trial, read_sets
from modi.routing.answer_scorer import Network
from modi.routing.recipe import SENTENCE_ENCODER
from modi.routing.training import answer_scorer, cascades, predictor, ridge, tables

COSTS = (0.2, 0.35, 0.5, 0.7)


def no_reader(answers, excess, *rest):
    return None, np.zeros((*excess.shape, 2))


def no_networks(known, chance):
    """A score is then the forecast, the reader's verdict, the signals and the vote, added up."""
    everyone = np.ones(known.truth.shape[1], dtype=bool)
    size = known.inputs(np.arange(1), np.flatnonzero(everyone), everyone, everyone).shape[2]
    blank = Network(*(np.zeros(shape, np.float32) for shape in ((size, 0), 0, (size, 2), 2)))
    return [blank] * (answer_scorer.NUM_FOLDS + 1)


class Remembering:
    """The sentence encoder, which reads each set once."""

    is_neural, tokenize = False, staticmethod(lambda text: list(text.encode()))

    def __init__(self):
        self.entry, self._encoder = predictor.frozen(SENTENCE_ENCODER)
        self._vectors = {}

    def encode(self, batch, on_progress):
        texts = tuple(bytes(each.astype(np.uint8)).decode() for each in batch)
        if texts not in self._vectors:
            self._vectors = {texts: self._encoder.encode([self._encoder.tokenize(text) for text in texts])}
        return self._vectors[texts]


@cache
def sentence_encoder():
    encoder = Remembering()
    return encoder.entry, encoder


def with_sentence_encoder():
    encoding = sentence_encoder()
    return patch.object(predictor, "frozen", lambda *arguments: encoding)


VARIANTS = {
    "the whole router": nullcontext,
    "MiniLM for the hashed encoder": with_sentence_encoder,
    "no encoder": lambda: patch.object(predictor, "clearly_below", lambda *arguments: False),
    "no answer reader": lambda: patch.object(answer_scorer, "fit_reader", no_reader),
    "no calibration": lambda: patch.object(answer_scorer, "MIN_ANSWERS", np.inf),
    "no network": lambda: patch.object(answer_scorer, "fit_networks", no_networks),
    "no labels in hindsight": lambda: patch.object(cascades, "HINDSIGHT_SHARE", 0),
    "no cost scale": lambda: patch.object(tables, "cost_scale", lambda cost, typical: 1),
    "no shared ridge": lambda: patch.object(ridge.Ridge, "fit_shared", ridge.Ridge.fit),
    "a beam of one": lambda: patch.object(cascades, "BEAM", 1),
}


def points(records: RecordSet) -> float:
    """Against the baseline."""
    rows, losses = np.arange(len(records.dataset.prompts)), []
    for half in (rows[::2], rows[1::2]):
        trial = Trial(records, half)
        fitted = cascades.fit_cascades(
            trial.taught, np.arange(len(trial.taught.rows)), trial.replay.billed.mean(0)
        )
        loss, cost = trial.tested_curve(fitted, tables.COST_WEIGHTS[::2])
        losses.append(np.interp(COSTS, np.sort(cost), loss[cost.argsort()]))
    return -100 * float(np.mean(losses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--most", type=int, default=1200, help="records of a set")
    parser.add_argument("--only", default="", help="a regular expression for the variants to try")
    options = parser.parse_args()
    names = [name for index, name in enumerate(VARIANTS) if not index or re.search(options.only, name)]
    print(f"| Set | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    rows = []
    for records in read_sets(options.data, options.most):
        row = []
        for name in names:
            with VARIANTS[name]():
                row.append(points(records) - (row[0] if row else 0))
        rows.append(row)
        print(f"| {records.name} | {' | '.join(f'{each:+.1f}' for each in row)} |", flush=True)
    print(f"| mean | {' | '.join(f'{each:+.2f}' for each in np.mean(rows, 0))} |")


if __name__ == "__main__":
    main()
