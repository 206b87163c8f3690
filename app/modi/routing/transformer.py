"""A Hugging Face encoder: the tokens that it reads, its pooled vector, and the paper's head."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch

from modi.core.cost import CostModel
from modi.providers.shape import count_params
from modi.routing.onnx_bert import OnnxBert
from modi.runtime.checkpoints import best_device, download_weights, escaper, has_fast_bfloat16, loading

Tokens = list[int] | np.ndarray

MAX_WINDOW = 512
DROPOUT = 0.2
MAX_CHARS_PER_TOKEN = 12  # text beyond this much of either end is never tokenized
# As `Conversation.full_text` writes a conversation.
_FIRST_TURNS = ("system: ", "developer: ", "user: ", "assistant: ", "tool: {", "answer format: ")
_USER_TURN = "\n\nuser: "


class TokenWindow:
    """Turns a text into at most `size` tokens, the special ones included.

    With a `history_share`, a long conversation is read as that share of history, then the user's last turn.
    """

    def __init__(self, tokenizer: Any, size: int, history_share: float = 0) -> None:
        self._tokenizer, self._history_share = tokenizer, history_share
        framed, bare = tokenizer("a")["input_ids"], tokenizer("a", add_special_tokens=False)["input_ids"]
        start = framed.index(bare[0])
        self._opening: list[int] = framed[:start]
        self._closing: list[int] = framed[start + len(bare) :]
        self._room = size - len(self._opening) - len(self._closing)
        self._escape = escaper(tokenizer.all_special_tokens)

    def __call__(self, text: str) -> list[int]:
        ids, lead = self._tokens(text), []
        if len(ids) > self._room and self._history_share and text.startswith(_FIRST_TURNS):
            history, _, turn = text.rpartition(_USER_TURN)
            if history:  # the whole of it would outweigh the last turn
                num_kept = max(1, int(self._room * self._history_share))
                lead = self._tokens(history[-num_kept * MAX_CHARS_PER_TOKEN :])[-num_kept:]
                ids = self._tokens(turn)
        if len(ids) > (room := self._room - len(lead)):  # questions stand at the start or the end
            ids = ids[: room // 2] + ids[room // 2 - room :]
        return self._opening + lead + ids + self._closing or [0]

    def _tokens(self, text: str) -> list[int]:
        max_chars = self._room * MAX_CHARS_PER_TOKEN // 2
        if len(text) > 2 * max_chars:
            text = f"{text[:max_chars]} {text[-max_chars:]}"
        return list(self._tokenizer(self._escape(text), add_special_tokens=False, verbose=False)["input_ids"])


class Transformer(torch.nn.Module):
    """An `Encoder` whose vector is its pooled states or, once fine-tuned, its head's outputs."""

    is_neural = True

    def __init__(
        self,
        name: str,
        pooling: Literal["cls", "mean"] = "mean",
        window: int = MAX_WINDOW,
        num_layers: int | None = None,
        history_share: float = 0,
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
        self.tokenize = TokenWindow(self.tokenizer, self.window, history_share)
        self.head: torch.nn.Module | None = None
        self._onnx: OnnxBert | None = None
        self.to(best_device()).eval()

    def flops(self, num_tokens: int) -> float:
        return self.cost_model.of(num_tokens).flops + (4.0 * self.width**2 if self.head else 0.0)

    @torch.inference_mode()
    def encode(self, batch: Sequence[Tokens], on_progress: Callable[[int], None] | None = None) -> np.ndarray:
        vectors = self.embed(batch, on_progress)
        if self.head:
            return np.asarray(self.head(torch.from_numpy(vectors)))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
        return vectors

    def load_head(self, weights: Mapping[str, np.ndarray], num_models: int) -> None:
        self.head = build_head(self.width, num_models).eval()
        self.head.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})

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
        left = sorted(range(len(batch)), key=lambda index: -len(batch[index]))
        on_cpu = self.model.device.type == "cpu"
        while left:
            longest = len(batch[left[0]])
            chunk = left[: max(1, (2048 if on_cpu else 16384) // longest)]
            if on_cpu and not self._onnx:
                chunk = [index for index in chunk if len(batch[index]) >= 0.7 * longest]
            texts, left = [batch[index] for index in chunk], left[len(chunk) :]
            if self._onnx:
                vectors[chunk] = [
                    each[0] if self.pooling == "cls" else each.mean(0) for each in self._onnx(texts)
                ]
            else:
                vectors[chunk] = self.forward(texts).cpu().numpy()
            if on_progress:
                on_progress(len(chunk))
        return vectors

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


def build_head(width: int, num_models: int) -> torch.nn.Sequential:
    """The paper's head, from the CLS vector to each model's quality, with each one's log length added."""
    return torch.nn.Sequential(
        torch.nn.Dropout(DROPOUT),
        torch.nn.GELU(),
        torch.nn.Linear(width, 2 * width),
        torch.nn.GLU(),
        torch.nn.Linear(width, 2 * num_models),
    )


@lru_cache(maxsize=1)
def _load(name: str) -> Transformer:
    return Transformer(name).freeze()


def embed_texts(texts: Sequence[str], encoder: str) -> np.ndarray:
    """One mean-pooled row of unit length for each text. `encoder` is a hub id or a folder."""
    model = _load(encoder)
    return model.encode([model.tokenize(text) for text in texts])
