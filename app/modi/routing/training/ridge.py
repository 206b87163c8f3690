"""Ridge regression whose penalty is chosen by leaving each row out in turn."""

from typing import NamedTuple

import numpy as np

# Against features of unit total variance; the last leaves only the mean.
PENALTIES = np.append(np.logspace(-2, 3.5, 12), 1e12)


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
        projection = components.T @ residual
        shrinkages = variances[:, None] / (variances[:, None] + PENALTIES)
        leverages = components**2 @ shrinkages + 1 / len(targets)
        shrunk = shrinkages[:, :, None] * projection[:, None]  # components x penalties x targets
        errors = (residual[:, None] - np.tensordot(components, shrunk, 1)) / (1 - leverages[..., None])
        best = len(PENALTIES) - 1 - (errors**2).mean((0, 2))[::-1].argmin()
        weight = centred.T @ (components @ (projection / (variances[:, None] + PENALTIES[best])))
        return LinearFit(weight, mean - centre @ weight, targets - errors[:, best])


def _principal_components(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared singular values and the left singular vectors, by the smaller of the two Gram matrices."""
    is_wide = len(centred) < centred.shape[1]
    variances, axes = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    variances, axes = variances[variances > 1e-8], axes[:, variances > 1e-8]
    return variances, axes if is_wide else centred @ axes / np.sqrt(variances)
