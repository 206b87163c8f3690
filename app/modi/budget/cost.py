"""What work costs, in FLOPs and in money."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from modi.core.answer import Usage

Unit = Literal["flops", "usd"]


class Cost(NamedTuple):
    flops: float = 0.0
    usd: float = 0.0


FREE = Cost()


def total(costs: Iterable[Cost]) -> Cost:
    """Summed without rounding error, so that the order of the calls cannot tip a bill over its limit."""
    costs = list(costs)
    return costs[0] if len(costs) == 1 else Cost(*map(math.fsum, zip(*costs, strict=True)))


@dataclass(frozen=True, slots=True)
class CostModel:
    """One stack of transformer layers: a decoder, an encoder, or half of an encoder-decoder."""

    params: float  # without embeddings; for a mixture of experts, the active ones; 0 if unknown
    layers: int = 0
    hidden_size: int = 0
    usd_per_million_input: float = 0.0
    usd_per_million_output: float = 0.0
    usd_per_million_cached: float | None = None

    def of(self, prompt_tokens: float, completion_tokens: float = 0, cached_tokens: float = 0) -> Cost:
        """Cached tokens are part of the prompt's. They may cost less money, but count for as many FLOPs."""
        tokens, reading = prompt_tokens + completion_tokens, prompt_tokens * self.usd_per_million_input
        if cached_tokens and self.usd_per_million_cached is not None:
            reading -= cached_tokens * (self.usd_per_million_input - self.usd_per_million_cached)
        return Cost(
            2 * self.params * tokens + self.layers * self.hidden_size * tokens * (tokens + 1),
            (reading + completion_tokens * self.usd_per_million_output) / 1e6,
        )

    def of_usage(self, usage: Usage) -> Cost:
        return self.of(usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens)

    def in_two_passes(self) -> "CostModel":
        """An upper bound for a worker that writes, reads the prompt and that text, and writes again."""
        reading, writing = self.usd_per_million_input, self.usd_per_million_output
        return CostModel(
            3 * self.params, 5 * self.layers, self.hidden_size, 2 * reading, 2 * writing + reading
        )


@dataclass(frozen=True, slots=True)
class Seq2SeqCostModel:
    """An encoder-decoder: each half pays for its own tokens, and the decoder for every beam."""

    encoder: CostModel
    decoder: CostModel

    def of(self, input_tokens: int, output_tokens: int, num_beams: int = 1) -> Cost:
        return total([self.encoder.of(input_tokens), *[self.decoder.of(0, output_tokens)] * num_beams])
