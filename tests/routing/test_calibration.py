import numpy as np

from modi.routing.training.answer_scorer import fit_calibration
from modi.routing.training.dataset import SIGNALS

SIZE = 800


def fitted(telling):
    """Two models, each right half of the time. `telling` is how far being right moves each one's sureness."""
    chance = np.random.default_rng(0)
    truth = chance.integers(2, size=(SIZE, 2)).astype(float)
    signals = np.full((SIZE, 2, len(SIGNALS)), np.nan)
    signals[..., SIGNALS.index("mean_logprob")] = truth * telling - chance.normal(size=truth.shape)
    signals[::3] = np.nan
    return fit_calibration(signals, np.zeros(truth.shape), truth, np.arange(SIZE) % 4)[0]


def evidence(calibration, mean_logprob, model):
    return calibration.evidence(model, 0.0, {"mean_logprob": mean_logprob})


def test_each_models_confidence_counts_as_far_as_it_told_right_from_wrong():
    calibration = fitted([2, 0])
    assert evidence(calibration, -0.05, 0) > 2 and evidence(calibration, -3, 0) < -2
    assert abs(evidence(calibration, -0.2, 1)) < 0.6
    assert calibration.evidence(0, 0.0, {}) == 0
    assert np.isfinite([evidence(calibration, extreme, 0) for extreme in (0, 1e-9, -1e30)]).all()


def test_confidence_that_tells_nothing_is_not_even_asked_for():
    assert not fitted([0, 0]).used
