"""GEN-FUSER's input format."""

import math
import re
from collections.abc import Sequence

from tokenizers import Tokenizer

from modi.errors import InputError
from modi.fusion.gen_fuser.protocol import MAX_ANSWER_TOKENS, FuseRequest

_CLOSING = "Summarize candidates into a better one for the given instruction:"
_CONTROL_TEXT = re.compile(r"<(?=/s>|pad>|unk>|extra_id_\d+>)")
# How far a prompt's field and a candidate are cut to fit `max_input_tokens`.
_MIN_PROMPT_TOKENS = 48
_MIN_CANDIDATE_TOKENS = 8


def fuser_input(instruction: str, input_text: str, candidates: Sequence[str]) -> str:
    numbered = [f"Candidate {i}: <extra_id_{i}>:{text}" for i, text in enumerate(candidates)]
    return "</s>".join([f"Instruction: {instruction}", f"Input: {input_text}", *numbered, _CLOSING])


def encode(request: FuseRequest, tokenizer: Tokenizer) -> list[int]:
    """The request's tokens. To fit, the prompt loses its middle, and then the candidates their ends.

    LLM-Blender cuts the whole input from the right instead, which loses the candidates first.
    """
    prompt = [_Field(text, tokenizer) for text in (request.instruction, request.input)]
    candidates = [_Field(text, tokenizer) for text in request.candidates]
    for candidate in candidates:
        candidate.max_tokens = min(candidate.max_tokens, MAX_ANSWER_TOKENS)
    while True:
        text = fuser_input(
            prompt[0].cut_in_middle(), prompt[1].cut_in_middle(), [each.cut_at_end() for each in candidates]
        )
        ids: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
        excess = len(ids) - request.max_input_tokens
        if excess <= 0:
            return ids
        if not (
            _shorten(prompt, excess, _MIN_PROMPT_TOKENS)
            or _shorten(candidates, excess, _MIN_CANDIDATE_TOKENS)
        ):
            raise InputError(f"max_input_tokens: these candidates need at least {len(ids)}")


class _Field:
    """One text of the input, with control tokens escaped. Lowering `max_tokens` shortens it."""

    def __init__(self, text: str, tokenizer: Tokenizer) -> None:
        # The tokenizer would find `</s>` even in full-width letters, so look at the text as it will.
        normal = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
        self._text = _CONTROL_TEXT.sub("< ", normal) if _CONTROL_TEXT.search(normal) else text
        self._tokenizer, self._ids = tokenizer, tokenizer.encode(self._text, add_special_tokens=False).ids
        self.max_tokens = len(self._ids)

    def cut_at_end(self) -> str:
        is_whole = self.max_tokens == len(self._ids)
        return self._text if is_whole else f"{self._tokenizer.decode(self._ids[: self.max_tokens])}..."

    def cut_in_middle(self) -> str:
        if self.max_tokens == len(self._ids):
            return self._text
        half = self.max_tokens // 2
        return " ".join(map(self._tokenizer.decode, (self._ids[:half], self._ids[half - self.max_tokens :])))


def _shorten(fields: Sequence[_Field], excess: int, min_tokens: int) -> bool:
    """Take a share of the excess from the longest fields. False if none can give."""
    longest = max(field.max_tokens for field in fields)
    max_tokens = max(min_tokens, longest - math.ceil(excess / len(fields)))
    for field in fields:
        field.max_tokens = min(field.max_tokens, max_tokens)
    return longest > min_tokens
