"""BARTScore as LLM-Blender computes it: how likely BART finds the reference, given the answer."""

import asyncio
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from modi.data.scorers import AnswerToScore, TextScorer
from modi.runtime.batching import Batcher
from modi.runtime.checkpoints import best_device, download_weights, loading

MAX_TOKENS = 1024
_IGNORED = -100


class BartScore(TextScorer):
    needs_reference = True

    def __init__(self, checkpoint: str, metric: str) -> None:
        self.metric = metric
        device = best_device()
        download_weights(checkpoint)
        with loading(checkpoint):
            self._tokenizer = AutoTokenizer.from_pretrained(checkpoint, split_special_tokens=True)
            self._model = AutoModelForSeq2SeqLM.from_pretrained(checkpoint, dtype=torch.float32).to(device)
        self._batcher = Batcher(self._score_batch, 16 if device.type == "cuda" else 4)

    async def score(self, samples: Sequence[AnswerToScore]) -> list[float | None]:
        pairs = [(sample.text, self.check_reference(sample.reference)) for sample in samples]
        # Pairs of like length share a batch, so that little of it is padding.
        distinct = sorted(set(pairs), key=lambda pair: (len(pair[0]) + len(pair[1]), pair))
        scores = dict(zip(distinct, await asyncio.gather(*map(self._batcher.submit, distinct)), strict=True))
        return [scores[pair] for pair in pairs]

    def _tokens(self, texts: Sequence[str]) -> Any:
        texts = [text.replace("<mask>", "[mask]") for text in texts]
        limits = {"max_length": MAX_TOKENS, "truncation": True, "padding": True}
        return self._tokenizer(texts, **limits, return_tensors="pt").to(self._model.device)

    @torch.inference_mode()
    def _score_batch(self, pairs: list[tuple[str, str]]) -> list[float]:
        answers, references = map(self._tokens, zip(*pairs, strict=True))
        labels = references.input_ids.masked_fill(references.attention_mask == 0, _IGNORED)
        logits = self._model(
            input_ids=answers.input_ids,
            attention_mask=answers.attention_mask,
            decoder_input_ids=self._model.prepare_decoder_input_ids_from_labels(labels),
            use_cache=False,
        ).logits
        return [-float(torch.nn.functional.cross_entropy(*row)) for row in zip(logits, labels, strict=True)]
