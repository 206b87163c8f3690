"""A sequence classifier that scores one answer at a time: a cross-encoder or a reward model."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification

from modi.core.conversation import Conversation
from modi.errors import ConfigError
from modi.rankers.network import RankingNetwork, Row


class Pointwise(RankingNetwork):
    def __init__(self, model_id: str, max_tokens: int) -> None:
        super().__init__(model_id, AutoModelForSequenceClassification, max_tokens)
        config = self._model.config
        if config.num_labels > 2:
            raise ConfigError(
                f"{model_id!r} has {config.num_labels} labels, and a ranker needs 1, or bad and good"
            )
        positions = getattr(config, "max_position_embeddings", max_tokens)
        # RoBERTa spends two of its positions on padding.
        self.window = min(max_tokens, self._tokenizer.model_max_length, positions - 2 * (positions % 8 == 2))

    def rows(self, conversation: Conversation, answers: Sequence[str], window: int) -> list[Row]:
        read = self._as_chat if self._tokenizer.chat_template else self._as_pair
        return [read(conversation, self._start_of(answer, window), window) for answer in answers]

    def _as_pair(self, conversation: Conversation, answer: str, window: int) -> Row:
        prompt = self._last_tokens(conversation.text, answer, window)
        row = self._tokenizer(prompt, answer, truncation=True, max_length=window, return_attention_mask=False)
        return dict(row)

    def _as_chat(self, conversation: Conversation, answer: str, window: int) -> Row:
        """A conversation that is too long loses its start, since the score is read at the last token."""
        turns = [
            {
                "role": each.role.replace("developer", "system"),
                "content": self._end_of(each.text, window),
            }
            for each in conversation.turns
        ]
        chat = [*turns, {"role": "assistant", "content": answer}]
        text = self._tokenizer.apply_chat_template(chat, tokenize=False)
        return {"input_ids": self._tokenizer.encode(text, add_special_tokens=False, verbose=False)[-window:]}

    def _last_tokens(self, prompt: str, answer: str, window: int) -> str:
        """The prompt's end, where its question stands: what the answer leaves, or half the window."""
        prompt, room = (
            self._end_of(prompt, window),
            window - self._tokenizer.num_special_tokens_to_add(pair=True),
        )
        both = self._tokenizer(
            [prompt, answer], add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        places, num_kept = both["offset_mapping"][0], max(room // 2, room - len(both["input_ids"][1]))
        return prompt[places[-num_kept][0] :] if len(places) > num_kept else prompt

    def _logits(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        logits: torch.Tensor = self._model(**inputs).logits.float()
        return logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]
