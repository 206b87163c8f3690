"""Array types and the small numerical helpers that the estimators share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

Floats = NDArray[np.floating]
Ints = NDArray[np.intp]


def one_thread() -> Any:
    """Run BLAS on one thread: the matrix products here are small, so more would only contend."""
    return threadpool_limits(1, "blas")


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))


def exp_relative(log_weights: Floats, axis: int) -> Floats:
    """Weights whose largest along `axis` is 1, and none so small that arithmetic on it slows down."""
    return np.asarray(np.exp(np.maximum(log_weights - log_weights.max(axis, keepdims=True), -50)))


def draw_index(weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw an index along the last axis, in proportion to the weights."""
    totals = weights.cumsum(-1)
    point = rng.random(totals.shape[:-1], dtype=np.float32)[..., None] * totals[..., -1:]
    return np.asarray((totals >= point).argmax(-1))
