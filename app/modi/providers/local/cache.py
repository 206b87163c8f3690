"""The attention cache of a batch whose rows come and go."""

from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

_SPARE_TOKENS = 64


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
        buffers = [
            each.new_zeros(max_rows, each.shape[1], width + _SPARE_TOKENS, each.shape[3]) for each in like
        ]
        for new, old in zip(buffers, self._buffers, strict=False):
            new[: self._num_rows, :, width - kept : width] = old[: self._num_rows, :, self._start : self._end]
        self._buffers, self._start, self._end = buffers, width - kept, width

    def _expose(self) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = (
            each[: self._num_rows, :, self._start : self._end] for each in self._buffers
        )
        self.is_initialized = True
        return self.keys, self.values
