"""What the kinds of ranking model have in common. Every method blocks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoTokenizer

from modi.budget.cost import CostModel
from modi.core.conversation import Conversation
from modi.errors import ConfigError
from modi.providers.shape import count_params
from modi.runtime.checkpoints import best_device, has_fast_bfloat16
from modi.runtime.control_text import escaper

Row = dict[str, list[int]]  # the inputs of one pass, by the model's names for them

MAX_CHARS_PER_TOKEN = 12  # text beyond this is never tokenized
MAX_GPU_BATCH_SIZE = 16


class RankingNetwork(ABC):
    answers_per_pass = 1

    def __init__(self, model_id: str, architecture: Any, max_tokens: int) -> None:
        device = best_device()
        dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
        model, report = architecture.from_pretrained(model_id, dtype=dtype, output_loading_info=True)
        if missing := report["missing_keys"]:
            raise ConfigError(
                f"{model_id!r} has no weights for {min(missing)}, so its scores would be random; "
                "name a reward model, a cross-encoder or PairRM"
            )
        self._model: Any = model.to(device).eval()
        self._tokenizer: Any = AutoTokenizer.from_pretrained(model_id)
        added = self._tokenizer.added_tokens_decoder.values()
        self._escape = escaper(token.content for token in added if len(token.content.strip()) > 1)
        config = model.config.get_text_config()
        self.cost_model = CostModel(count_params(model), config.num_hidden_layers, config.hidden_size)
        self.window = max_tokens
        self._pad = getattr(config, "pad_token_id", None)
        # On a CPU a batch saves nothing, and a pass that has begun cannot be cancelled.
        self.max_batch_size = MAX_GPU_BATCH_SIZE if device.type == "cuda" and self._pad is not None else 1

    @abstractmethod
    def rows(self, conversation: Conversation, answers: Sequence[str], window: int) -> list[Row]:
        """The passes that score these answers, each of at most `window` tokens."""

    def scores(self, logits: Sequence[float], num_answers: int) -> list[float]:
        """One for each answer, from one logit for each row. Higher is better."""
        return list(logits)

    @abstractmethod
    def _logits(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """One for each row of a padded batch."""

    @torch.inference_mode()
    def run(self, rows: list[Row]) -> list[float]:
        width = max(len(row["input_ids"]) for row in rows)
        rows = [{**row, "attention_mask": [1] * len(row["input_ids"])} for row in rows]

        def padded(name: str) -> torch.Tensor:
            filler = (self._pad or 0) if name == "input_ids" else 0
            values = [row[name] + [filler] * (width - len(row[name])) for row in rows]
            return torch.tensor(values, device=self._model.device)

        logits: list[float] = self._logits({name: padded(name) for name in rows[0]}).float().tolist()
        return logits

    def _start_of(self, text: str, window: int) -> str:
        return self._escape(text[: window * MAX_CHARS_PER_TOKEN])

    def _end_of(self, text: str, window: int) -> str:
        return self._escape(text[-window * MAX_CHARS_PER_TOKEN :])
