"""Turns how sure a model was of an answer into evidence that the answer is good.

Stored routers depend on every number here: a change needs a new router format.
"""

from dataclasses import dataclass

import numpy as np

from modi.core.answer import Answer

# As a record's candidate names them. Each is read in the light of those before it, so any may be missing.
SIGNALS = ("mean_logprob", "final_logprob", "min_logprob", "self_check")
SELF_CHECK = SIGNALS.index("self_check")
NUM_TERMS = 4
MIN_DOUBT = 1e-7


def signals_of(answer: Answer) -> list[float | None]:
    return list(map(answer.signals.get, SIGNALS))


def sureness(signals: np.ndarray) -> np.ndarray:
    """`SIGNALS`, on the last axis, on a scale like log odds. NaN stays NaN."""
    doubt = -signals
    doubt[..., SELF_CHECK] = (1 + doubt[..., SELF_CHECK]) / signals[..., SELF_CHECK].clip(MIN_DOUBT)
    scaled: np.ndarray = -np.log(doubt.clip(MIN_DOUBT, 1 / MIN_DOUBT))
    return scaled


def terms(log_odds: np.ndarray, z: np.ndarray) -> np.ndarray:
    """What one signal's weights multiply. `z` is the sureness in its model's standard deviations."""
    z = z.clip(-3, 3)
    return np.stack([np.ones(z.shape), log_odds / 2, z, np.abs(z) - 0.8], axis=-1)


@dataclass(frozen=True, slots=True)
class Calibration:
    """Arrays of models x `SIGNALS`. A signal that told nothing in training has weights of zero."""

    centre: np.ndarray
    spread: np.ndarray
    weight: np.ndarray  # with `terms` on a third axis

    @classmethod
    def ignored(cls, num_models: int) -> "Calibration":
        shape = num_models, len(SIGNALS)
        return cls(np.zeros(shape), np.ones(shape), np.zeros((*shape, NUM_TERMS)))

    @property
    def reads_logprobs(self) -> bool:
        return bool(self.weight[:, :SELF_CHECK].any())

    @property
    def reads_self_check(self) -> np.ndarray:
        """For each model."""
        return np.asarray(self.weight[:, SELF_CHECK].any(1))

    def evidence(self, log_odds: np.ndarray, signals: np.ndarray, models: np.ndarray) -> np.ndarray:
        """What the signals add to each answer's log odds. `models` has each one's index, or -1."""
        z, revised = (sureness(signals) - self.centre[models]) / self.spread[models], log_odds
        for signal in np.flatnonzero(~np.isnan(z).all(0)):
            step = (terms(revised, z[:, signal]) * self.weight[models, signal]).sum(-1)
            revised = revised + np.nan_to_num(step) * (models >= 0)
        evidence: np.ndarray = revised - log_odds
        return evidence
