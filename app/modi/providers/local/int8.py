"""Linear layers with 8-bit weights. On a CPU, a token takes as long as reading the weights does."""

import numpy as np
import torch

from modi.runtime.checkpoints import has_fast_bfloat16

_ROWS_IN_CACHE = 512
_MAX_KERNEL_TOKENS = 10  # with more, widening the weights for an ordinary product is faster
_KERNEL_ALIGNMENT = 64


class Int8Linear(torch.nn.Module):
    """One scale for each output. Activations are not rounded, so their outliers do no harm."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.bias = layer.bias
        self.weight = _in_huge_pages(layer.out_features, layer.in_features)
        self.scale = torch.empty(layer.out_features, dtype=torch.bfloat16)
        self._wide = torch.bfloat16 if has_fast_bfloat16(self.weight.device) else torch.float32
        blocks = [t.split(_ROWS_IN_CACHE // 8) for t in (layer.weight.detach(), self.weight, self.scale)]
        for original, weight, scale in zip(*blocks, strict=True):
            rows = original.to(torch.float32, copy=True)
            scale.copy_(torch.maximum(rows.amax(1), -rows.amin(1)).clamp_(min=1e-12) / 127)
            weight.copy_(rows.div_(scale.float()[:, None]).round_().clamp_(-127, 127))

    @staticmethod
    def suits(layer: torch.nn.Module) -> bool:
        return type(layer) is torch.nn.Linear and layer.in_features % _KERNEL_ALIGNMENT == 0

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        tokens = states.reshape(-1, states.shape[-1]).contiguous()
        if len(tokens) <= _MAX_KERNEL_TOKENS:
            output = torch._weight_int8pack_mm(tokens.bfloat16(), self.weight, self.scale)
        else:
            tokens, blocks = tokens.to(self._wide), self.weight.split(_ROWS_IN_CACHE)
            widened = torch.empty(blocks[0].shape, dtype=self._wide)
            products = [tokens @ widened[: len(rows)].copy_(rows).T for rows in blocks]
            output = torch.cat(products, dim=1).mul_(self.scale)
        output = output.to(states.dtype).reshape(*states.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


def _in_huge_pages(num_rows: int, num_columns: int) -> torch.Tensor:
    """NumPy asks for huge pages and torch does not; they make filling and reading a matrix faster."""
    size = num_rows * num_columns
    memory = torch.from_numpy(np.empty(size + _KERNEL_ALIGNMENT, dtype=np.int8))
    start = -memory.data_ptr() % _KERNEL_ALIGNMENT
    return memory[start : start + size].view(num_rows, num_columns)
