"""A prompt's exact length: from the model's own chat template. Does not import torch."""

import json
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from modi.core.chat_format import Message, text_of
from modi.errors import ConfigError
from modi.providers.base import ProviderError
from modi.runtime.checkpoints import loading

# A Unicode noncharacter. Inside a special token's spelling, it hides that token until the template has run.
_MARK = "\ufdd0"
_PLAIN_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")


class ChatTokenizer:
    """Counts prompts for a worker. Every method blocks."""

    def __init__(self, name: str) -> None:
        # llama.cpp follows the published tokenizer. transformers, and so vLLM, rebuilds it by the rules of
        # its class, which can split the same text into more tokens.
        self._encoders = [ChatEncoder(name)]
        with loading(name):
            import transformers
            from transformers.utils.hub import cached_file

            config = json.loads(Path(str(cached_file(name, "tokenizer_config.json"))).read_bytes())
            class_name = str(config.get("tokenizer_class")).removesuffix("Fast")
            if class_name not in _PLAIN_CLASSES and hasattr(transformers, class_name):
                self._encoders.append(ChatEncoder(name, class_name))

    def count(self, messages: Sequence[Message], options: Mapping[str, Any]) -> int:
        """The most tokens that a worker could make of the prompt."""
        return max(encoder.count(messages, options) for encoder in self._encoders)


class ChatEncoder:
    """A model's chat template and tokenizer. Methods block, and raise ProviderError if it refuses."""

    def __init__(self, name: str, class_name: str = "TokenizersBackend") -> None:
        with loading(name):
            import transformers

            # Not AutoTokenizer, which imports torch.
            self.tokenizer: Any = getattr(transformers, class_name).from_pretrained(name)
        if not self.tokenizer.chat_template:
            raise ConfigError(f"{name!r} has no chat template; use the model's chat or instruct version")
        added = self.tokenizer.added_tokens_decoder.items()
        self._special_ids = {token.content: id_ for id_, token in added if token.special}
        spellings = sorted(self._special_ids, key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, spellings)) or '(?!)'})")
        self._lock = threading.Lock()  # `split_special_tokens` switches state inside the tokenizer

    def encode(self, messages: Sequence[Message], options: Mapping[str, Any]) -> list[int]:
        """The prompt's tokens. Only the template can write a special token: in a message, one is text."""
        return self._encode_marked(self._render(messages, options))

    def count(self, messages: Sequence[Message], options: Mapping[str, Any]) -> int:
        """The prompt's length, whether or not a worker reads special tokens in a message as such."""
        prompt = self._render(messages, options)
        readings = {prompt, prompt.replace(_MARK, "")}
        # A worker's own template may pass on a mark that the user wrote, at a token for each byte.
        num_mark_bytes = sum(text_of(message).count(_MARK) for message in messages) * len(_MARK.encode())
        return max(len(self._encode_marked(reading)) for reading in readings) + num_mark_bytes

    def _render(self, messages: Sequence[Message], options: Mapping[str, Any]) -> str:
        try:
            variables = {"tools": options.get("tools"), "add_generation_prompt": True}
            prompt: str = self.tokenizer.apply_chat_template(
                self._marked([self._for_template(message) for message in messages]),
                **self._marked(variables | (options.get("chat_template_kwargs") or {})),
                chat_template=options.get("chat_template"),
                tokenize=False,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            message = f"the chat template refused the messages: {error}"
            raise ProviderError(message, retryable=False, status=400) from error
        return prompt.encode(errors="replace").decode()

    def _for_template(self, message: Message) -> Message:
        """A message as vLLM hands it over: content as one text, and a tool call's arguments parsed."""
        message = message | {"content": text_of(message)}
        if message["role"] == "developer" and "developer" not in str(self.tokenizer.chat_template):
            message["role"] = "system"
        if thinking := message.get("reasoning") or message.get("reasoning_content"):
            message |= {"reasoning": thinking, "reasoning_content": thinking}
        if calls := message.pop("tool_calls", None):
            message["tool_calls"] = [_with_parsed_arguments(call) for call in calls]
        return message

    def _marked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._special.sub(lambda token: _MARK.join(token[0]), value)
        if isinstance(value, dict):
            return {self._marked(key): self._marked(item) for key, item in value.items()}
        return list(map(self._marked, value)) if isinstance(value, list) else value

    def _encode_marked(self, prompt: str) -> list[int]:
        if _MARK not in prompt:
            return self._encode(prompt, as_text=False)
        ids: list[int] = []
        for part in self._special.split(prompt):
            special = self._special_ids.get(part)
            ids += self._encode(part.replace(_MARK, ""), as_text=True) if special is None else [special]
        return ids

    def _encode(self, text: str, as_text: bool) -> list[int]:
        with self._lock:
            found = self.tokenizer(
                text, add_special_tokens=False, split_special_tokens=as_text, verbose=False
            )
        return list(found["input_ids"])


def _with_parsed_arguments(call: Any) -> Any:
    with suppress(KeyError, TypeError, ValueError):
        function = call["function"]
        return call | {"function": function | {"arguments": json.loads(function["arguments"])}}
    return call
