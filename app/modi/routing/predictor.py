"""The predictor: from a prompt to each model's quality and answer length."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from modi.routing.encoders import Encoder, prompt_stats


class Forecasts(NamedTuple):
    """Arrays of prompts x models."""

    quality: np.ndarray
    log_length: np.ndarray  # of the median
    sigma: np.ndarray  # of the log length


_LEAST, _MOST = np.array([[[0.01], [0], [0.15]], [[0.99], [12], [2]]])


def bounded(outputs: np.ndarray) -> Forecasts:
    """From a linear layer's outputs: all the qualities, then the log lengths, then the sigmas."""
    stacked = np.minimum(np.maximum(outputs.reshape(len(outputs), 3, -1), _LEAST), _MOST)
    return Forecasts(*stacked.swapaxes(0, 1))


@dataclass(frozen=True, eq=False)
class Predictor:
    """A linear layer on the encoder's vector and the prompt's statistics."""

    encoder: Encoder | None  # None where no encoder improved on the statistics
    weight: np.ndarray
    bias: np.ndarray
    # Each feature's range in training, so that a prompt unlike any of those gets no wild forecast.
    low: np.ndarray
    high: np.ndarray

    @cached_property
    def is_neural(self) -> bool:
        return bool(self.encoder and self.encoder.is_neural)

    def tokenize(self, prompt: str) -> Any:
        return self.encoder.tokenize(prompt) if self.encoder else ()

    def flops(self, num_tokens: int) -> float:
        return 2.0 * self.weight.size + (self.encoder.flops(num_tokens) if self.encoder else 0.0)

    def __call__(self, prompts: Sequence[str], tokens: Sequence[Any]) -> Forecasts:
        features = np.array([prompt_stats(prompt) for prompt in prompts], dtype=np.float32)
        if self.encoder:
            features = np.concatenate([self.encoder.encode(tokens), features], axis=1)
        return self.of_features(features)

    def of_features(self, features: np.ndarray) -> Forecasts:
        return bounded(np.minimum(np.maximum(features, self.low), self.high) @ self.weight + self.bias)
