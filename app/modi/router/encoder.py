"""Any Hugging Face encoder, with the one way in which its states are pooled."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch

from modi.budget.cost import CostModel
from modi.providers.shape import count_params
from modi.router.onnx_bert import OnnxBert
from modi.router.window import Window
from modi.runtime.checkpoints import best_device, download_weights, has_fast_bfloat16, loading

Pooling = Literal["cls", "mean"]
Tokens = list[int] | np.ndarray

MAX_WINDOW = 512


class Encoder(torch.nn.Module):
    def __init__(
        self,
        name: str,
        pooling: Pooling = "mean",
        window: int = MAX_WINDOW,
        num_layers: int | None = None,
        favours_last_turn: bool = False,
    ) -> None:
        """`num_layers` keeps only the first layers, of a model that is laid out as BERT is."""
        super().__init__()
        download_weights(name)
        with loading(name):
            from transformers import AutoModel, AutoTokenizer

            self.tokenizer: Any = AutoTokenizer.from_pretrained(name)
            # DeBERTa-v3 is stored in fp16, in which one optimiser step makes its weights NaN.
            self.model: Any = AutoModel.from_pretrained(name, dtype=torch.float32)
        if self.model.config.is_encoder_decoder:
            self.model = self.model.get_encoder()
        config = self.model.config
        if num_layers:
            del self.model.encoder.layer[num_layers:]
            config.num_hidden_layers = len(self.model.encoder.layer)
        self.pooling, self.width = pooling, int(config.hidden_size)
        # RoBERTa spends two of its positions on padding.
        positions = getattr(config, "max_position_embeddings", MAX_WINDOW + 2)
        self.window: int = min(window, self.tokenizer.model_max_length, positions - 2 * (positions % 8 == 2))
        self.cost_model = CostModel(count_params(self.model), config.num_hidden_layers, self.width)
        self.tokenize = Window(self.tokenizer, self.window, favours_last_turn)
        self._onnx: OnnxBert | None = None
        self.to(best_device()).eval()

    def freeze(self, eight_bit: bool = False) -> Self:
        """Make it ready for inference alone: on ONNX Runtime, or in half precision, where that is faster.

        With `eight_bit`, ONNX Runtime multiplies rounded numbers, which moves a vector by about 5%.
        """
        if OnnxBert.suits(self.model):
            self._onnx = OnnxBert(self.model, eight_bit)
        elif has_fast_bfloat16(self.model.device):
            self.model.bfloat16()
        return self.requires_grad_(False).eval()

    def forward(self, batch: Sequence[Tokens]) -> torch.Tensor:
        """One vector for each tokenized text."""
        device = self.model.device
        ids = np.full((len(batch), max(map(len, batch))), self.tokenizer.pad_token_id or 0)
        is_text = np.zeros(ids.shape, dtype=np.int64)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)], is_text[row, : len(tokens)] = tokens, 1
        mask = torch.from_numpy(is_text).to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.training and has_fast_bfloat16(device)):
            output = self.model(input_ids=torch.from_numpy(ids).to(device), attention_mask=mask)
        states: torch.Tensor = output.last_hidden_state.float()
        if self.pooling == "cls":
            return states[:, 0]
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    @torch.inference_mode()
    def embed(self, batch: Sequence[Tokens], on_progress: Callable[[int], None] | None = None) -> np.ndarray:
        """`forward` for any number of texts; those of like length run together, to save padding."""
        vectors = np.empty((len(batch), self.width), dtype=np.float32)
        order = sorted(range(len(batch)), key=lambda index: -len(batch[index]))
        on_cpu = self.model.device.type == "cpu"
        start = 0
        while start < len(order):
            longest = len(batch[order[start]])
            chunk = order[start : start + max(1, (2048 if on_cpu else 16384) // longest)]
            if on_cpu and not self._onnx:
                chunk = [index for index in chunk if len(batch[index]) >= 0.7 * longest]
            vectors[chunk] = self._pooled([batch[index] for index in chunk])
            start += len(chunk)
            if on_progress:
                on_progress(len(chunk))
        return vectors

    def _pooled(self, batch: Sequence[Tokens]) -> np.ndarray:
        if self._onnx:
            return np.array(
                [each[0] if self.pooling == "cls" else each.mean(0) for each in self._onnx(batch)]
            )
        return self.forward(batch).cpu().numpy()

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
