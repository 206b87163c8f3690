"""Runs GEN-FUSER in this process, batching concurrent requests."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import (
    AutoConfig,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedTokenizerFast,
)

from modi.errors import InputError
from modi.fusion.base import FusionError
from modi.fusion.gen_fuser.prompt import encode
from modi.fusion.gen_fuser.protocol import FuseReply, FuseRequest, FuserSize, FuseUsage
from modi.runtime.batching import Batcher
from modi.runtime.checkpoints import best_device, download_weights, has_fast_bfloat16, loading

logger = logging.getLogger(__name__)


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
        loaded: Any = PreTrainedTokenizerFast.from_pretrained(model_id)
    except ValueError:  # there is no tokenizer.json, only a SentencePiece model
        loaded = AutoTokenizer.from_pretrained(model_id)
    tokenizer: Tokenizer = loaded.backend_tokenizer
    return tokenizer


class FuserModel:
    """The loaded model, with the methods of `FuserClient`."""

    def __init__(self, model_id: str, max_batch_size: int = 8) -> None:
        """Blocks while the model downloads and loads."""
        self.on_batch: Callable[[int], None] = lambda size: None
        with loading(model_id):
            config = AutoConfig.from_pretrained(model_id, trust_remote_code=False)
        self._size = FuserSize.of_t5(config.to_dict())
        download_weights(model_id)
        with loading(model_id):
            device = best_device()
            # T5 overflows in float16.
            dtype = torch.bfloat16 if device.type == "cuda" and has_fast_bfloat16(device) else torch.float32
            self._network: Any = AutoModelForSeq2SeqLM.from_pretrained(model_id, dtype=dtype).to(device)
            self._tokenizer = load_tokenizer(model_id)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._batcher = Batcher(
            self._fuse_batch,
            max_batch_size,
            lambda job: (job.request.num_beams, job.request.max_output_tokens),
        )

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
        width, pad = max(len(job.ids) for job in jobs), network.config.pad_token_id
        padded = [job.ids + [pad] * (width - len(job.ids)) for job in jobs]
        mask = [[int(at < len(job.ids)) for at in range(width)] for job in jobs]

        def all_abandoned(ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
            return torch.full((len(ids),), all(job.abandoned for job in jobs), device=ids.device)

        rows = network.generate(
            input_ids=torch.tensor(padded, device=network.device),
            attention_mask=torch.tensor(mask, device=network.device),
            generation_config=GenerationConfig(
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
        return FuseReply(
            text=self._tokenizer.decode(beams[0][: lengths[0]]).strip(),
            finish_reason="stop" if end in beams[0] else "length",
            usage=FuseUsage(input_tokens=len(job.ids), output_tokens=max(lengths), num_beams=len(beams)),
        )
