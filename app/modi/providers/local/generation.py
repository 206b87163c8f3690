"""One answer in the making: how its tokens are chosen, and when it ends."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from transformers import RepetitionPenaltyLogitsProcessor, TopKLogitsWarper, TopPLogitsWarper

_MIN_TEMPERATURE = 1e-4  # anything colder is greedy


class StopFilter:
    """Passes on a stream's text up to the first stop text, holding back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self.held = stops, ""
        self.stopped_by: str | None = None

    def feed(self, piece: str) -> str:
        text = self.held + piece
        if found := [(text.index(stop), stop) for stop in self._stops if stop in text]:
            self.held, (end, self.stopped_by) = "", min(found)
            return text[:end]
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        cut = next(starts, len(text))
        self.held = text[cut:]
        return text[:cut]


class Generation:
    def __init__(
        self,
        prompt: list[int],
        max_tokens: int,
        options: Mapping[str, Any],
        end_tokens: Collection[int],
        tokenizer: Tokenizer,
    ) -> None:
        self.tokens = list(prompt)
        self.num_prompt_tokens = len(prompt)
        self.finish_reason: str | None = None
        self._max_tokens, self._end_tokens, self._tokenizer = max_tokens, end_tokens, tokenizer
        self._decoder, self._text = DecodeStream(skip_special_tokens=True), ""
        self._logprobs: list[float] | None = [] if options.get("logprobs") else None  # of text not yet taken
        self._num_alternatives = max(0, int(options.get("top_logprobs", 0)))
        self.first_token_logprobs: dict[str, float] = {}
        stop = options.get("stop") or []
        self.stop_filter = StopFilter([stop] if isinstance(stop, str) else stop)

        self._temperature = float(options.get("temperature", 0))
        self._penalty = RepetitionPenaltyLogitsProcessor(float(options.get("repetition_penalty", 1)))
        self._filters: list[Any] = []
        if (top_k := options.get("top_k", 0)) > 0:
            self._filters.append(TopKLogitsWarper(top_k))
        if (top_p := options.get("top_p", 1)) < 1:
            self._filters.append(TopPLogitsWarper(top_p))
        # Its own generator makes a seeded answer independent of the draws for others in its batch.
        self._random = torch.Generator()
        self._random.manual_seed(options["seed"] % 2**64 if "seed" in options else self._random.seed())

    @property
    def num_new_tokens(self) -> int:
        return len(self.tokens) - self.num_prompt_tokens

    def advance(self, logits: torch.Tensor) -> None:
        """Choose the next token."""
        token = self._choose(logits.float()[None])
        if self._logprobs is not None:
            self._logprobs += self._note_logprobs(token, logits)
        self.tokens.append(token)
        if token not in self._end_tokens:
            self._text += self.stop_filter.feed(self._decoder.step(self._tokenizer, token) or "")
        if token in self._end_tokens or self.stop_filter.stopped_by:
            self.finish_reason = "stop"
        elif self.num_new_tokens >= self._max_tokens:
            self.finish_reason = "length"
        if self.finish_reason:
            self._text += self.stop_filter.held

    def take_text(self) -> tuple[str, list[float]]:
        """New text, with the log-probabilities of its tokens. Those of text that is held back wait for it."""
        text, self._text = self._text, ""
        if not (text and self._logprobs):
            return text, []
        logprobs, self._logprobs = self._logprobs, []
        return text, logprobs

    def _note_logprobs(self, token: int, logits: torch.Tensor) -> list[float]:
        """Under the model's own distribution, before any penalty, temperature or filter."""
        logprobs = logits.float().log_softmax(0)
        if not self.num_new_tokens:
            alternatives = logprobs.topk(min(self._num_alternatives, len(logprobs))).indices.tolist()
            for each in (*alternatives, token):  # of tokens that read alike, the likeliest stands
                spelling = self._tokenizer.decode([each], skip_special_tokens=False)
                self.first_token_logprobs.setdefault(spelling, float(logprobs[each]))
        return [] if token in self._end_tokens else [float(logprobs[token])]

    def _choose(self, scores: Any) -> int:
        if self._penalty.penalty != 1:
            seen: Any = torch.tensor([self.tokens], device=scores.device)
            scores = self._penalty(seen, scores)
        if self._temperature < _MIN_TEMPERATURE:
            return int(scores.argmax())
        scores = scores / self._temperature
        for keep_likeliest in self._filters:
            scores = keep_likeliest(None, scores)
        cumulative = scores[0].double().softmax(0).cumsum(0)
        draw = float(torch.rand((), generator=self._random, dtype=torch.float64))
        return int(torch.searchsorted(cumulative, cumulative[-1] * draw, right=True))
