"""Runs GEN-FUSER in this process: its input format, and batches of concurrent requests."""

import asyncio
import logging
import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from modi.errors import InputError
from modi.fusion.fusers import FusionError
from modi.fusion.gen_fuser_api import MAX_ANSWER_TOKENS, FuseReply, FuseRequest, FuserSize, FuseUsage
from modi.providers.shape import read_config
from modi.runtime.batching import Batcher
from modi.runtime.checkpoints import best_device, download_weights, has_fast_bfloat16, loading, padded

_CLOSING = "Summarize candidates into a better one for the given instruction:"
_CONTROL_TEXT = re.compile(r"<(?=/s>|pad>|unk>|extra_id_\d+>)")
_MIN_PROMPT, _MIN_CANDIDATE = 48, 8  # the tokens that a field keeps when it is cut to fit

logger = logging.getLogger(__name__)


def fuser_input(instruction: str, input_text: str, candidates: Sequence[str]) -> str:
    numbered = [f"Candidate {i}: <extra_id_{i}>:{text}" for i, text in enumerate(candidates)]
    return "</s>".join([f"Instruction: {instruction}", f"Input: {input_text}", *numbered, _CLOSING])


def encode(request: FuseRequest, tokenizer: Tokenizer) -> list[int]:
    """The request's tokens. To fit, the prompt loses its middle, and then the candidates their ends.

    LLM-Blender cuts the whole input from the right instead, which loses the candidates first.
    """
    prompt = [_Field(text, tokenizer) for text in (request.instruction, request.input)]
    candidates = [_Field(text, tokenizer, MAX_ANSWER_TOKENS) for text in request.candidates]
    while True:
        instruction, input_text = (field.cut_in_middle() for field in prompt)
        text = fuser_input(instruction, input_text, [field.cut_at_end() for field in candidates])
        ids: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
        if (excess := len(ids) - request.max_input_tokens) <= 0:
            return ids
        if not (_shorten(prompt, excess, _MIN_PROMPT) or _shorten(candidates, excess, _MIN_CANDIDATE)):
            raise InputError(f"max_input_tokens: these candidates need at least {len(ids)}")


class _Field:
    """One text of the input, with control tokens escaped. Lowering `max_tokens` shortens it."""

    def __init__(self, text: str, tokenizer: Tokenizer, max_tokens: int = sys.maxsize) -> None:
        # The tokenizer would find `</s>` even in full-width letters, so look at the text as it will.
        normal = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
        self._text = _CONTROL_TEXT.sub("< ", normal) if _CONTROL_TEXT.search(normal) else text
        self._tokenizer, self._ids = tokenizer, tokenizer.encode(self._text, add_special_tokens=False).ids
        self.max_tokens = min(len(self._ids), max_tokens)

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


class WrongSizeError(InputError):
    code = "wrong_size"
    status = 409


@dataclass(slots=True)
class _Job:
    request: FuseRequest
    ids: list[int]
    abandoned: bool = False


def load_tokenizer(model_id: str) -> Tokenizer:
    """The tokenizer as it was saved. transformers' T5 class would drop the `▁` before `<extra_id_N>`."""
    try:
        loaded: Any = transformers.PreTrainedTokenizerFast.from_pretrained(model_id)
    except ValueError:  # there is no tokenizer.json, only a SentencePiece model
        loaded = transformers.AutoTokenizer.from_pretrained(model_id)
    tokenizer: Tokenizer = loaded.backend_tokenizer
    return tokenizer


class FuserModel:
    """The loaded model, with the methods of `FuserClient`."""

    def __init__(self, model_id: str, max_batch_size: int = 8) -> None:
        """Blocks while the model downloads and loads."""
        self.on_batch: Callable[[int], None] = lambda size: None
        self._size = FuserSize.of_t5(read_config(model_id))
        download_weights(model_id)
        with loading(model_id):
            device = best_device()
            # T5 overflows in float16.
            dtype = torch.bfloat16 if device.type == "cuda" and has_fast_bfloat16(device) else torch.float32
            network = transformers.AutoModelForSeq2SeqLM.from_pretrained(model_id, dtype=dtype)
            self._network, self._tokenizer = network.to(device), load_tokenizer(model_id)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        settings = attrgetter("request.num_beams", "request.max_output_tokens")
        self._batcher = Batcher(self._fuse_batch, max_batch_size, settings)

    async def size(self) -> FuserSize:
        return self._size

    async def fuse(self, request: FuseRequest, request_id: str = "") -> FuseReply:
        if request.expected_size not in (None, self._size):
            raise WrongSizeError("expected_size: this fuser has another size; GET /info gives it")
        job = _Job(request, await asyncio.to_thread(encode, request, self._tokenizer))
        try:
            return await self._batcher.submit(job)
        except RuntimeError as error:  # out of memory, most often
            logger.exception("fusion failed", extra={"fields": {"request_id": request_id}})
            raise FusionError(f"GEN-FUSER failed: {str(error)[:200]}") from error
        finally:
            job.abandoned = True

    async def close(self) -> None:
        await self._batcher.close()

    @torch.inference_mode()
    def _fuse_batch(self, jobs: list[_Job]) -> list[FuseReply]:
        self.on_batch(len(jobs))
        network, num_beams = self._network, jobs[0].request.num_beams

        def all_abandoned(ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
            return torch.full((len(ids),), all(job.abandoned for job in jobs), device=ids.device)

        rows = network.generate(
            input_ids=padded([job.ids for job in jobs], network.config.pad_token_id, network.device),
            attention_mask=padded([[1] * len(job.ids) for job in jobs], 0, network.device),
            generation_config=transformers.GenerationConfig(
                do_sample=False,
                num_beams=num_beams,
                num_return_sequences=num_beams,
                max_new_tokens=jobs[0].request.max_output_tokens,
            ),
            stopping_criteria=[all_abandoned],
        )
        beams = rows[:, 1:].reshape(len(jobs), num_beams, -1).tolist()  # less the decoder's start token
        return [self._reply(job, own) for job, own in zip(jobs, beams, strict=True)]

    def _reply(self, job: _Job, beams: list[list[int]]) -> FuseReply:
        end = self._network.config.eos_token_id
        lengths = [beam.index(end) + 1 if end in beam else len(beam) for beam in beams]
        usage = FuseUsage(input_tokens=len(job.ids), output_tokens=max(lengths), num_beams=len(beams))
        text = self._tokenizer.decode(beams[0][: lengths[0]]).strip()
        return FuseReply(text=text, finish_reason="stop" if end in beams[0] else "length", usage=usage)
