"""Fits the predictor, by ridge regression whose penalty is chosen by leaving each prompt out in turn."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modi.routing.encoders import Encoder
from modi.routing.predictor import Forecasts, Predictor, bounded

# Against features of unit total variance; the last leaves only the mean.
PENALTIES = np.append(np.logspace(-2, 3.5, 12), 1e12)
# The variance that the prompt's statistics get in all, where the encoder's vector gets 1.
STATS_VARIANCE = 0.3


class LinearFit(NamedTuple):
    weight: np.ndarray  # features x targets
    bias: np.ndarray
    left_out: np.ndarray  # rows x targets: each row as predicted by a fit without it


class Ridge:
    """Ridge regressions on one matrix of features, which is decomposed once for each set of labelled rows."""

    def __init__(self, features: np.ndarray) -> None:
        self._features = features.astype(np.float32)
        self._decompositions: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def fit(self, targets: np.ndarray) -> LinearFit:
        """NaN targets are left out. Columns share a penalty, since one for each flatters the lucky ones."""
        features, num_targets = self._features, targets.shape[1]
        weight, bias = np.zeros((features.shape[1], num_targets)), np.zeros(num_targets)
        left_out, labelled = np.zeros(targets.shape), ~np.isnan(targets.T)
        for rows in np.unique(labelled, axis=0):
            columns = (labelled == rows).all(1)
            known = targets[rows][:, columns]
            if len(known) < 3:
                left_out[:, columns] = bias[columns] = known.sum(0) / max(len(known), 1)
                continue
            weight[:, columns], bias[columns], left_out[np.ix_(rows, columns)] = self._fit_rows(rows, known)
            left_out[np.ix_(~rows, columns)] = features[~rows] @ weight[:, columns] + bias[columns]
        return LinearFit(weight, bias, left_out)

    def fit_shared(self, targets: np.ndarray) -> LinearFit:
        """Fits what the columns share apart from what is each one's own, which is far harder to learn."""
        labelled = ~np.isnan(targets)
        # The pool's mean counts as one more label, which steadies a column that has few.
        means = (np.nansum(targets, 0) + np.nanmean(targets)) / (labelled.sum(0) + 1)
        residual, counts = targets - means, labelled.sum(1, keepdims=True)
        own_guess = np.zeros(targets.shape)
        # With labels missing, a row's mean also holds the strengths of the models that happen to be in it.
        for _ in range(1 if labelled.all() else 3):
            level = np.nansum(residual - own_guess, 1, keepdims=True) / counts
            shared = self.fit(level)
            slopes = (np.nansum(residual * level, 0) + 1) / ((level**2 * labelled).sum(0) + 1)
            own = self.fit(residual - slopes * np.where(counts > 1, level, shared.left_out))
            own_guess = own.left_out
        return LinearFit(
            slopes * shared.weight + own.weight,
            means + slopes * shared.bias + own.bias,
            means + slopes * shared.left_out + own.left_out,
        )

    def _fit_rows(self, rows: np.ndarray, targets: np.ndarray) -> LinearFit:
        centre, mean = self._features[rows].mean(0, dtype=np.float64), targets.mean(0)
        centred, residual = self._features[rows] - centre, targets - mean
        if rows.tobytes() not in self._decompositions:
            self._decompositions[rows.tobytes()] = _principal_components(centred)
        variances, components = self._decompositions[rows.tobytes()]
        projection, shrinkages = (
            components.T @ residual,
            variances[:, None] / (variances[:, None] + PENALTIES),
        )
        leverages = components**2 @ shrinkages + 1 / len(targets)
        fitted = components @ (shrinkages[:, :, None] * projection[:, None]).reshape(
            len(variances), leverages.shape[1] * len(mean)
        )
        errors = (residual[:, None] - fitted.reshape(*leverages.shape, -1)) / (1 - leverages[..., None])
        best = len(PENALTIES) - 1 - (errors**2).mean((0, 2))[::-1].argmin()
        weight = centred.T @ (components @ (projection / (variances[:, None] + PENALTIES[best])))
        return LinearFit(weight, mean - centre @ weight, targets - errors[:, best])


def _principal_components(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared singular values and the left singular vectors, by the smaller of the two Gram matrices."""
    is_wide = len(centred) < centred.shape[1]
    variances, axes = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    variances, axes = variances[variances > 1e-8], axes[:, variances > 1e-8]
    return variances, axes if is_wide else centred @ axes / np.sqrt(variances)


def fit_predictor(
    encoder: Encoder | None,
    features: np.ndarray,
    num_stats: int,
    labels: Sequence[np.ndarray],
    rows: np.ndarray,
) -> tuple[Predictor, Forecasts]:
    """Fits quality and log length on the flagged `rows`. Every forecast is by a fit without its prompt."""
    own, (quality, log_length) = features[rows], (each[rows] for each in labels)
    scales = math.sqrt(STATS_VARIANCE / num_stats) / own.std(0).clip(0.3)
    scales[:-num_stats] = 1 / math.sqrt(own[:, :-num_stats].var(0).sum() + 1e-6)
    # A model that loops until it is cut off says little about how long its usual answer is.
    known = np.where(np.isnan(log_length).all(0), np.nanmean(log_length), log_length)
    log_length = np.minimum(log_length, np.nanquantile(known, 0.97, axis=0))
    ridge = Ridge(own * scales)
    qualities, lengths = ridge.fit_shared(quality), ridge.fit_shared(log_length)
    # Only running long does harm, so the spread is that of the upper side of a normal distribution.
    sigmas = ridge.fit_shared((log_length - lengths.left_out).clip(0) * math.sqrt(2 * math.pi))
    weight, bias, left_out = map(np.hstack, zip(qualities, lengths, sigmas, strict=True))
    parts = weight * scales[:, None], bias, own.min(0), own.max(0)
    predictor = Predictor(encoder, *(each.astype(np.float32) for each in parts))
    forecasts = predictor.of_features(features)
    for every_row, fitted_rows in zip(forecasts, bounded(left_out), strict=True):
        every_row[rows] = fitted_rows
    return predictor, forecasts


def squared_errors(guess: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each prompt's mean."""
    errors: np.ndarray = np.nanmean((guess - truth) ** 2, 1)
    return errors


def clearly_below(errors: np.ndarray, others: np.ndarray, num_errors: float = 2) -> bool:
    """Whether their mean is lower by more than that many standard errors."""
    gains = others - errors
    return bool(gains.mean() > num_errors * gains.std() / np.sqrt(len(gains)) + 1e-9)
