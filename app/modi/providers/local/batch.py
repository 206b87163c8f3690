"""Continuous batching: calls join and leave between tokens, so none waits for another to finish."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from modi.providers.local.generation import Generation
from modi.providers.local.model import ChatModel

# Rows, padded tokens in the cache at which no more rows join, and prompt tokens read in one step.
_LIMITS = {"cpu": (32, 8_192, 128), "cuda": (64, 65_536, 2_048)}
_SPARE_TOKENS = 64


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
        """Each row's length in the cache, which lacks the token that was chosen last."""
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


class BatchLayer(DynamicLayer):
    """One layer's keys and values, padded on the left and changed in place.

    transformers' own layer copies itself for every token, which in a full batch takes as long as the model.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._buffers: list[torch.Tensor] = []  # keys and values, each by row, head, token and channel
        self._num_rows = self._start = self._end = 0

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Add one token to every row."""
        if self._end == self._buffers[0].shape[2]:
            self._reallocate(self._buffers, self._num_rows, self._end - self._start)
        for buffer, states in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[: self._num_rows, :, self._end] = states[:, :, 0]
        self._end += 1
        return self._expose()

    def add_row(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        length = keys.shape[2]
        if length > self._end or self._num_rows == len(self._buffers[0]):
            self._reallocate([keys, values], self._num_rows + 1, max(length, self._end - self._start))
        for buffer, states in zip(self._buffers, (keys, values), strict=True):
            buffer[self._num_rows, :, self._end - length : self._end] = states[0]
        self._num_rows, self._start = self._num_rows + 1, min(self._start, self._end - length)
        self._expose()

    def remove_row(self, index: int, width: int) -> None:
        """The last row takes its place. `width` is the length of the longest row that stays."""
        self._num_rows, self._start = self._num_rows - 1, self._end - width
        for buffer in self._buffers:
            buffer[index, :, self._start : self._end] = buffer[self._num_rows, :, self._start : self._end]
        self._expose()

    def _reallocate(self, like: list[torch.Tensor], num_rows: int, width: int) -> None:
        max_rows, kept = num_rows + num_rows // 4, self._end - self._start
        buffers = [old.new_zeros(max_rows, old.shape[1], width + _SPARE_TOKENS, old.shape[3]) for old in like]
        for new, old in zip(buffers, self._buffers, strict=False):
            new[: self._num_rows, :, width - kept : width] = old[: self._num_rows, :, self._start : self._end]
        self._buffers, self._start, self._end = buffers, width - kept, width

    def _expose(self) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = (each[: self._num_rows, :, self._start : self._end] for each in self._buffers)
        self.keys, self.values, self.is_initialized = keys, values, True
        return keys, values
