"""Continuous batching: calls join and leave between tokens, so none waits for another to finish."""

from collections.abc import Sequence

import torch
from transformers import DynamicCache

from modi.providers.local.cache import BatchLayer
from modi.providers.local.generation import Generation
from modi.providers.local.model import ChatModel

# Rows, padded tokens in the cache at which no more rows join, and prompt tokens read in one step.
_LIMITS = {"cpu": (32, 8_192, 128), "cuda": (64, 65_536, 2_048)}


class Batch:
    def __init__(self, model: ChatModel) -> None:
        self._model = model
        max_rows, self._max_cached_tokens, self._max_step_tokens = _LIMITS[model.device.type]
        self._max_rows = max_rows if model.can_batch else 1
        self._rows: list[Generation] = []
        self._cache = DynamicCache()
        self._layers: list[BatchLayer] = []
        self._joining: tuple[Generation, DynamicCache, int] | None = None

    def admit(self, wanted: Sequence[Generation]) -> list[Generation]:
        """Those of `wanted`, oldest first, that the next step may work on. Does not block."""
        joining = self._joining[0] if self._joining else None
        started = [each for each in wanted if each.num_new_tokens or each is joining]
        waiting = next((each for each in wanted if each not in started), None)
        if waiting is None or joining in started:
            return started
        together = [*started, waiting]
        num_cached = len(together) * max(len(each.tokens) for each in together)
        has_room = len(together) <= self._max_rows and num_cached <= self._max_cached_tokens
        return together if has_room or not started else started

    @torch.inference_mode()
    def step(self, admitted: Sequence[Generation]) -> None:
        """Drop every other row; then read part of a new prompt, or else add a token to each answer."""
        for row in [row for row in self._rows if row not in admitted]:
            self._remove(row)
        if newcomer := next((each for each in admitted if each not in self._rows), None):
            self._read_prompt(newcomer)
        else:
            self._joining = None
            logits = self._model.run([row.tokens[-1:] for row in self._rows], self._cache, self._lengths())
            for row, row_logits in zip(self._rows, logits, strict=True):
                row.advance(row_logits)

    def _lengths(self) -> list[int]:
        """A row's last token has been chosen, but is not in the cache yet."""
        return [len(row.tokens) - 1 for row in self._rows]

    def _read_prompt(self, newcomer: Generation) -> None:
        if not self._joining or self._joining[0] is not newcomer:
            self._joining = newcomer, *self._model.new_cache(newcomer.tokens)
        _, cache, start = self._joining
        end = start + self._max_step_tokens if self._model.can_batch else len(newcomer.tokens)
        logits = self._model.run([newcomer.tokens[start:end]], cache)
        self._joining = (newcomer, cache, end) if end < len(newcomer.tokens) else None
        if self._joining is None:
            newcomer.advance(logits[0])
            self._add(newcomer, cache)

    def _add(self, row: Generation, cache: DynamicCache) -> None:
        if self._model.can_batch:
            self._layers = self._layers if self._rows else [BatchLayer() for _ in cache.layers]
            for layer, (keys, values, *_) in zip(self._layers, cache, strict=True):
                layer.add_row(keys, values)
            cache.layers = list(self._layers)
        self._cache = cache
        self._rows.append(row)

    def _remove(self, row: Generation) -> None:
        index = self._rows.index(row)
        self._rows[index] = self._rows[-1]
        self._rows.pop()
        width = max(self._lengths(), default=0)
        for layer in self._layers:
            layer.remove_row(index, width)
