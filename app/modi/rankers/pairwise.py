"""LLM-Blender's PairRM (Jiang, Ren and Lin, 2023), which compares answers two at a time."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import torch
from transformers import DebertaV2Model, DebertaV2PreTrainedModel

from modi.core.conversation import Conversation
from modi.errors import ConfigError
from modi.rankers.network import RankingNetwork, Row

# Of the published window, the prompt may take 1,224 tokens.
WINDOW, SOURCE_TOKENS = 2048, 1224
# The mark that opens each of a pass's three parts, by the config's key for its id.
_MARKS = {
    "source_prefix_id": "<|source|>",
    "cand1_prefix_id": "<|candidate1|>",
    "cand2_prefix_id": "<|candidate2|>",
}


class PairRM(DebertaV2PreTrainedModel):
    """Its attributes are named as the checkpoint's weights are."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.pretrained_model = DebertaV2Model(config)
        # The second and the fifth layer have weights; the gaps held dropout in training.
        self.head_layer = torch.nn.Sequential(
            torch.nn.Identity(),
            torch.nn.Linear(2 * width, width),
            torch.nn.Tanh(),
            torch.nn.Identity(),
            torch.nn.Linear(width, config.n_tasks),
        )
        self.post_init()  # type: ignore[no-untyped-call]

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """Above zero where a row's first answer is the better one."""
        states = self.pretrained_model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        source, *answers = (states[input_ids == getattr(self.config, key)] for key in _MARKS)
        first, second = (self.head_layer(torch.cat([source, answer], dim=1)).float() for answer in answers)
        margins: torch.Tensor = (first - second).mean(dim=1)
        return margins


class Pairwise(RankingNetwork):
    answers_per_pass = 2

    def __init__(self, model_id: str, max_tokens: int) -> None:
        super().__init__(model_id, PairRM, min(max_tokens, WINDOW))
        self._mark_ids = {mark: getattr(self._model.config, key) for key, mark in _MARKS.items()}
        for mark, expected in self._mark_ids.items():
            if expected not in self._tokenizer.encode(mark):
                raise ConfigError(f"the tokenizer of {model_id!r} does not read {mark} as its config says")

    @staticmethod
    def suits(config: Any) -> bool:
        return all(hasattr(config, key) for key in _MARKS)

    def rows(self, conversation: Conversation, answers: Sequence[str], window: int) -> list[Row]:
        """Every ordered pair. The two answers share equally what the prompt leaves."""
        source_mark, *answer_marks = _MARKS.values()
        prompt = conversation.instructions + conversation.without_instructions.text
        source = self._part(source_mark, prompt, window * SOURCE_TOKENS // WINDOW)
        room = (window - len(source)) // 2
        first, second = ([self._part(mark, answer, room) for answer in answers] for mark in answer_marks)
        return [{"input_ids": source + first[i] + second[j]} for i, j in permutations(range(len(answers)), 2)]

    def scores(self, logits: Sequence[float], num_answers: int) -> list[float]:
        """An answer's mean margin over every answer, itself included, summed over both orders."""
        scores = [0.0] * num_answers
        for (i, j), margin in zip(permutations(range(num_answers), 2), logits, strict=True):
            scores[i] += margin / num_answers
            scores[j] -= margin / num_answers
        return scores

    def _part(self, mark: str, text: str, max_tokens: int) -> list[int]:
        text = mark + self._start_of(text, max_tokens)
        ids: list[int] = self._tokenizer.encode(text, truncation=True, max_length=max_tokens)
        # Full-width letters can still become a mark, and each must occur once.
        start = ids.index(self._mark_ids[mark]) + 1
        return ids[:start] + [each for each in ids[start:] if each not in self._mark_ids.values()]

    def _logits(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        margins: torch.Tensor = self._model(**inputs)
        return margins
