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
    if len(costs) < 2:
        return costs[0] if costs else FREE
    return Cost(*map(math.fsum, zip(*costs, strict=True)))


@dataclass(frozen=True, slots=True)
class CostModel:
    """One stack of transformer layers: a decoder, an encoder, or half of an encoder-decoder."""

    params: float  # without embeddings; for a mixture of experts, the active ones; 0 if unknown
    layers: int = 0
    hidden_size: int = 0
    usd_per_million_input: float = 0.0
    usd_per_million_output: float = 0.0
    usd_per_million_cached: float | None = None
    usd_per_million_cache_write: float | None = None
    long_prompt: "tuple[int, CostModel] | None" = None  # above that many tokens, a whole call has its prices

    def of(
        self,
        prompt_tokens: float,
        completion_tokens: float = 0,
        cached_tokens: float = 0,
        cache_write_tokens: float = 0,
    ) -> Cost:
        """Tokens read from the cache or written to it are part of the prompt's, at prices of their own."""
        if self.long_prompt and prompt_tokens > self.long_prompt[0]:
            return self.long_prompt[1].of(prompt_tokens, completion_tokens, cached_tokens, cache_write_tokens)
        tokens, reading = prompt_tokens + completion_tokens, prompt_tokens * self.usd_per_million_input
        if cached_tokens and self.usd_per_million_cached is not None:
            reading -= cached_tokens * (self.usd_per_million_input - self.usd_per_million_cached)
        if cache_write_tokens and self.usd_per_million_cache_write is not None:
            reading += cache_write_tokens * (self.usd_per_million_cache_write - self.usd_per_million_input)
        return Cost(
            2 * self.params * tokens + self.layers * self.hidden_size * tokens * (tokens + 1),
            (reading + completion_tokens * self.usd_per_million_output) / 1e6,
        )

    def at_most(self, prompt_tokens: float, completion_tokens: float = 0) -> Cost:
        """What a call must reserve: the whole prompt may be written to the cache."""
        is_dearer = (self.usd_per_million_cache_write or 0) > self.usd_per_million_input
        return self.of(prompt_tokens, completion_tokens, 0, prompt_tokens * is_dearer)

    def of_usage(self, usage: Usage) -> Cost:
        return self.of(
            usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens, usage.cache_write_tokens
        )

    def in_two_passes(self) -> "CostModel":
        """An upper bound for a worker that writes, reads the prompt and that text, and writes again."""
        reading = max(self.usd_per_million_input, self.usd_per_million_cache_write or 0)
        writing = self.usd_per_million_output
        return CostModel(
            3 * self.params, 5 * self.layers, self.hidden_size, 2 * reading, 2 * writing + reading
        )
