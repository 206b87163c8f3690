"""Encoders turn a prompt into the vector from which the predictor forecasts.

Stored routers depend on every number here: a change needs a new router format.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

HASHED = "hashed"
NUM_HASHED_BITS = 10
MAX_HASHED_CHARS = 2048
MAX_COUNTED_CHARS = 6000

# Each begins with one fixed character, to which the regex engine can skip.
NUMBER = re.compile(r"\d\d{0,23}(?:\.\d{1,24})?")
_LIST_ITEM = re.compile(r"\n {0,8}(?:[-*•]|\w{1,2}[.)]) ")
_MARKS = ("\n", "?", "=", "$", "**", "```", "#", "(", ":")
_KNUTH_MULTIPLIER = np.uint32(2654435761)


class Encoder(Protocol):
    is_neural: bool  # if so, it runs off the event loop, in batches, and its tokens are billed

    def tokenize(self, text: str) -> Any:
        """A sequence of bounded length, for `encode`."""

    def flops(self, num_tokens: int) -> float: ...

    def encode(self, batch: Sequence[Any], on_progress: Callable[[int], None] | None = None) -> np.ndarray:
        """A row for each tokenized text."""


class HashedEncoder:
    """Counts the text's 4-byte sequences in 1,024 buckets. It has no weights, and takes microseconds."""

    is_neural = False

    def tokenize(self, text: str) -> np.ndarray:
        data = b"  %b  " % ends(text, MAX_HASHED_CHARS).lower().encode(errors="replace")
        grams = np.ndarray(len(data) - 3, "<u4", data, strides=1)
        buckets: np.ndarray = (grams * _KNUTH_MULTIPLIER) >> (31 - NUM_HASHED_BITS)
        return buckets

    def flops(self, num_tokens: int) -> float:
        return 2.0 * num_tokens

    def encode(self, batch: Sequence[Any], on_progress: Callable[[int], None] | None = None) -> np.ndarray:
        return np.array([self.vector(tokens) for tokens in batch])

    @staticmethod
    def vector(tokens: np.ndarray) -> np.ndarray:
        """Of unit length. A hash's top bit is a sign, so that collisions cancel on average."""
        width = 1 << NUM_HASHED_BITS
        roots = np.sqrt(np.bincount(tokens, minlength=2 * width), dtype=np.float32)
        signed: np.ndarray = roots[:width] - roots[width:]
        signed /= math.sqrt(signed @ signed) or 1
        return signed


def ends(text: str, max_chars: int = MAX_COUNTED_CHARS) -> str:
    """A text that is too long keeps its start and its end, where questions and conclusions stand."""
    return text if len(text) <= max_chars else text[: max_chars // 2] + text[-max_chars // 2 :]


def layout_stats(text: str) -> list[float]:
    return [math.log1p(count) for count in (*map(text.count, _MARKS), len(_LIST_ITEM.findall("\n" + text)))]


def prompt_stats(prompt: str) -> list[float]:
    """Its length, its numbers and its layout, which the predictor reads beside any encoder's vector."""
    size, text = math.log1p(len(prompt)), ends(prompt)
    numbers = NUMBER.findall(text)
    counts = len(numbers), max(map(len, numbers), default=0)
    return [size, min(size - 5.5, 3) ** 2, *map(math.log1p, counts), *layout_stats(text)]
