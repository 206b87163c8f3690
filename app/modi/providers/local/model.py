"""A loaded chat model, and the passes through it. Every method blocks."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from modi.core.chat_format import Message, given
from modi.providers.base import ProviderError
from modi.providers.counting import ChatEncoder
from modi.providers.local.generation import Generation
from modi.providers.local.int8 import Int8Linear
from modi.runtime.checkpoints import best_device, has_fast_bfloat16


class ChatModel:
    def __init__(self, model_id: str) -> None:
        self.device = best_device()
        self.encoder = ChatEncoder(model_id)
        is_old_gpu = self.device.type == "cuda" and not has_fast_bfloat16(self.device)
        network: Any = AutoModelForCausalLM.from_pretrained(
            model_id, dtype=torch.float16 if is_old_gpu else torch.bfloat16, trust_remote_code=False
        )
        self._network = network.to(self.device).requires_grad_(False)
        self.context: int | None = getattr(network.config.get_text_config(), "max_position_embeddings", None)
        # A recurrent layer's state cannot be padded, so such a model takes one call at a time.
        kinds = {type(layer) for layer in DynamicCache(config=network.config).layers}
        self.can_batch = kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
        self._accepted = inspect.signature(network.forward).parameters

        published, tokenizer = network.generation_config, self.encoder.tokenizer
        ends = published.eos_token_id
        self._end_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._defaults = {"repetition_penalty": published.repetition_penalty}
        if published.do_sample:
            self._defaults |= {"top_k": published.top_k, "top_p": published.top_p}
            self._defaults["temperature"] = published.temperature or 1.0
        self._preamble: list[int] = []
        self._preamble_cache = DynamicCache()

    def preparation(self, options: Mapping[str, Any] | None = None) -> Iterator[bool]:
        """Make the model fast, in steps short enough for other models to generate in between."""
        if self.device.type == "cpu" and self.can_batch:
            for name in [name for name, layer in self._network.named_modules() if Int8Linear.suits(layer)]:
                self._network.set_submodule(name, Int8Linear(self._network.get_submodule(name)))
                yield True
            for weight in self._network.parameters():
                weight.data = weight.data.clone()  # lets go of the memory-mapped file
        if self.can_batch:
            # Templates put the same tokens, often a whole system message, before every first question.
            prompts = [self.encoder.encode([{"role": "user", "content": t}], options or {}) for t in "a1"]
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(*prompts, strict=False))
            if preamble := [token for token, _ in shared]:
                self.run([preamble], self._preamble_cache)
                self._preamble = preamble

    def begin(self, messages: Sequence[Message], max_tokens: int, options: Mapping[str, Any]) -> Generation:
        prompt = self.encoder.encode(messages, options)
        if self.context is not None:
            max_tokens = min(max_tokens, self.context - len(prompt))
        if max_tokens < 1:
            message = f"the prompt has {len(prompt)} tokens, and the model's context is {self.context}"
            raise ProviderError(message, retryable=False)
        chosen, tokenizer = given(**self._defaults) | given(**options), self.encoder.tokenizer
        try:
            return Generation(prompt, max_tokens, chosen, self._end_tokens, tokenizer.backend_tokenizer)
        except (TypeError, ValueError) as error:
            raise ProviderError(f"a sampling option is not valid: {error}", retryable=False) from error

    def new_cache(self, prompt: list[int]) -> tuple[DynamicCache, int]:
        """A cache for this prompt, and how many of its tokens that already holds."""
        num_known = len(self._preamble)
        if 0 < num_known < len(prompt) and prompt[:num_known] == self._preamble:
            return DynamicCache([(keys, values) for keys, values, *_ in self._preamble_cache]), num_known
        return DynamicCache(config=None if self.can_batch else self._network.config), 0

    @torch.inference_mode()
    def run(
        self, rows: list[list[int]], cache: DynamicCache, lengths: list[int] | None = None
    ) -> torch.Tensor:
        """Add each row's tokens to the cache, and return the logits that follow them.

        `lengths` are the rows' true lengths so far, where the cache is padded on the left.
        """
        inputs: dict[str, Any] = {"input_ids": torch.tensor(rows, device=self.device), "logits_to_keep": 1}
        if lengths and min(lengths) < (width := max(lengths)):
            known = torch.tensor(lengths, device=self.device)[:, None]
            inputs["position_ids"] = known
            inputs["attention_mask"] = (torch.arange(width + 1, device=self.device) >= width - known).long()
        inputs = {name: value for name, value in inputs.items() if name in self._accepted}
        # transformers renamed it within version 5.
        inputs["cache" if "cache" in self._accepted else "past_key_values"] = cache
        logits: torch.Tensor = self._network(**inputs, use_cache=True).logits
        return logits[:, -1]
