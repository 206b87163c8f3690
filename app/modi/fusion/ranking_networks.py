"""The networks that rank answers: reward models and cross-encoders one at a time, PairRM in pairs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import permutations
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from torch import nn

from modi.core.conversation import Conversation
from modi.core.cost import CostModel
from modi.errors import ConfigError
from modi.providers.shape import count_params
from modi.runtime.checkpoints import best_device, escaper, has_fast_bfloat16, padded

Row = dict[str, list[int]]  # the inputs of one pass, by the model's names for them

MAX_CHARS_PER_TOKEN = 12  # text beyond this is never tokenized
MAX_GPU_BATCH_SIZE = 16
# Of PairRM's window, the prompt may take 1,224 tokens.
PAIR_WINDOW, SOURCE_TOKENS = 2048, 1224
# The mark that opens each of a pass's three parts, by the name of its `_prefix_id` in the config.
_MARKS = {"source": "<|source|>", "cand1": "<|candidate1|>", "cand2": "<|candidate2|>"}


class RankingNetwork(ABC):
    """A checkpoint with its tokenizer, and the input format that it was trained on."""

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
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model_id)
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

    @torch.inference_mode()
    def run(self, rows: list[Row]) -> list[float]:
        """One logit for each row."""
        rows = [{**row, "attention_mask": [1] * len(row["input_ids"])} for row in rows]
        fillers, device = {"input_ids": self._pad or 0}, self._model.device
        inputs = {name: padded([row[name] for row in rows], fillers.get(name, 0), device) for name in rows[0]}
        logits = self._model(**inputs).logits.float()
        return list((logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]).tolist())

    def _start_of(self, text: str, window: int) -> str:
        return self._escape(text[: window * MAX_CHARS_PER_TOKEN])

    def _end_of(self, text: str, window: int) -> str:
        return self._escape(text[-window * MAX_CHARS_PER_TOKEN :])


class Pointwise(RankingNetwork):
    """A reward model or a cross-encoder: a sequence classifier that scores one answer a pass."""

    def __init__(self, model_id: str, max_tokens: int) -> None:
        super().__init__(model_id, transformers.AutoModelForSequenceClassification, max_tokens)
        config = self._model.config
        if config.num_labels > 2:
            raise ConfigError(f"{model_id!r} has {config.num_labels} labels; a ranker has 1, or bad and good")
        positions = getattr(config, "max_position_embeddings", max_tokens)
        # RoBERTa spends two of its positions on padding.
        self.window = min(max_tokens, self._tokenizer.model_max_length, positions - 2 * (positions % 8 == 2))

    def rows(self, conversation: Conversation, answers: Sequence[str], window: int) -> list[Row]:
        read = self._as_chat if self._tokenizer.chat_template else self._as_pair
        return [read(conversation, self._start_of(answer, window), window) for answer in answers]

    def _as_pair(self, conversation: Conversation, answer: str, window: int) -> Row:
        """A pass with the prompt's end, where its question is: what the answer leaves, or else half."""
        prompt, tokenize = self._end_of(conversation.text, window), self._tokenizer
        room = window - tokenize.num_special_tokens_to_add(pair=True)
        two = tokenize([prompt, answer], add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        places, num_kept = two["offset_mapping"][0], max(room // 2, room - len(two["input_ids"][1]))
        if len(places) > num_kept:
            prompt = prompt[places[-num_kept][0] :]
        return dict(tokenize(prompt, answer, truncation=True, max_length=window, return_attention_mask=False))

    def _as_chat(self, conversation: Conversation, answer: str, window: int) -> Row:
        """A pass in the chat template. A long one loses its start, since the score is read at the end."""
        turns = [
            {"role": each.role.replace("developer", "system"), "content": self._end_of(each.text, window)}
            for each in conversation.turns
        ]
        chat = [*turns, {"role": "assistant", "content": answer}]
        text = self._tokenizer.apply_chat_template(chat, tokenize=False)
        return {"input_ids": self._tokenizer.encode(text, add_special_tokens=False, verbose=False)[-window:]}


class PairRM(transformers.DebertaV2PreTrainedModel):
    """LLM-Blender's pairwise ranker. Its attributes are named as the checkpoint's weights are."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.pretrained_model = transformers.DebertaV2Model(config)
        # The second and the fifth layer have weights; the gaps held dropout in training.
        hidden, output = nn.Linear(2 * width, width), nn.Linear(width, config.n_tasks)
        self.head_layer = nn.Sequential(nn.Identity(), hidden, nn.Tanh(), nn.Identity(), output)
        self.post_init()  # type: ignore[no-untyped-call]

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> SimpleNamespace:
        """Its `logits` are above zero where a row's first answer is the better one."""
        states = self.pretrained_model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        source, *answers = (states[input_ids == mark] for mark in _mark_ids(self.config).values())
        first, second = (self.head_layer(torch.cat([source, answer], dim=1)).float() for answer in answers)
        return SimpleNamespace(logits=(first - second).mean(dim=1, keepdim=True))


class Pairwise(RankingNetwork):
    """PairRM, which compares two answers a pass."""

    answers_per_pass = 2

    def __init__(self, model_id: str, max_tokens: int) -> None:
        super().__init__(model_id, PairRM, min(max_tokens, PAIR_WINDOW))
        self._mark_ids = _mark_ids(self._model.config)
        for mark, expected in self._mark_ids.items():
            if expected not in self._tokenizer.encode(mark):
                raise ConfigError(f"the tokenizer of {model_id!r} does not read {mark} as its config says")

    def rows(self, conversation: Conversation, answers: Sequence[str], window: int) -> list[Row]:
        """Every ordered pair. The two answers share equally what the prompt leaves."""
        source_mark, *answer_marks = _MARKS.values()
        prompt = conversation.instructions + conversation.without_instructions.text
        source = self._part(source_mark, prompt, window * SOURCE_TOKENS // PAIR_WINDOW)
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


def _mark_ids(config: Any) -> dict[str, Any]:
    return {mark: getattr(config, f"{name}_prefix_id", None) for name, mark in _MARKS.items()}


def load_network(model_id: str, max_tokens: int) -> RankingNetwork:
    config = transformers.AutoConfig.from_pretrained(model_id, trust_remote_code=False)
    network = (Pointwise if None in _mark_ids(config).values() else Pairwise)(model_id, max_tokens)
    # A trial finds a model that loads but cannot run, and spares the first request the warming up.
    network.run(network.rows(Conversation.of_prompt("Why?"), ["Because.", "No."], network.window)[:1])
    return network
