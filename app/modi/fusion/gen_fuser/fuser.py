"""Fuser `gen-fuser`: one call to GEN-FUSER, fitted into the budget that is left."""

import logging
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Self

from modi.budget.cost import Cost, CostModel, Seq2SeqCostModel
from modi.config import DEFAULT_FUSER, FuserConfig, Prices
from modi.core.conversation import Conversation, typical_tokens
from modi.errors import ModiError
from modi.fusion.base import Fused, Fuser, FusionError, FusionJob
from modi.fusion.gen_fuser.client import FuserClient
from modi.fusion.gen_fuser.protocol import (
    FLAN_T5_XL,
    MAX_ANSWER_TOKENS,
    MAX_INPUT_TOKENS,
    NUM_BEAMS,
    FuseRequest,
    FuserSize,
)
from modi.providers.shape import read_config
from modi.runtime import threads
from modi.runtime.checkpoints import loading

if TYPE_CHECKING:
    from modi.fusion.gen_fuser.model import FuserModel

# The format's own tokens, and for each candidate its label and the dots after a cut.
_FRAME_TOKENS, _LABEL_TOKENS = 22, 12
# Text beyond this many characters could never be read, so it is not sent.
_MAX_CHARS = 16 * MAX_INPUT_TOKENS

logger = logging.getLogger(__name__)


class GenFuser(Fuser):
    """GEN-FUSER as the engine sees it: it reserves the call's cost, makes the call and settles the bill."""

    writes_text = True

    def __init__(self, config: FuserConfig, runner: "FuserClient | FuserModel", size: FuserSize) -> None:
        self._config, self._runner = config, runner
        # Fixed at start-up, so that fraction budgets do not move with the server's health.
        self._planned = self._cost_model(size)

    @classmethod
    async def open(cls, config: FuserConfig) -> Self:
        """Loads the model, or asks its server for its size. A server that is down may come up later."""
        runner = FuserClient(config.url) if config.url else await threads.load(_load, config.model)
        async with AsyncExitStack() as on_failure:
            on_failure.push_async_callback(runner.close)
            try:
                size = await runner.size()
            except FusionError as error:
                logger.warning("%s: %s. Budgets assume that it runs %s.", config.url, error, config.model)
                size = FuserSize.of_t5(
                    FLAN_T5_XL if config.model == DEFAULT_FUSER else read_config(config.model)
                )
            on_failure.pop_all()
        return cls(config, runner, size)

    async def close(self) -> None:
        await self._runner.close()

    def worst_case(self, conversation: Conversation, num_answers: int) -> Cost:
        answer_tokens = [MAX_ANSWER_TOKENS] * min(num_answers, self._config.top_k)
        input_tokens = _input_tokens(map(typical_tokens, _prompt_fields(conversation)), answer_tokens)
        return self._planned.of(input_tokens, MAX_ANSWER_TOKENS, NUM_BEAMS)

    def suits(self, job: FusionJob) -> bool:
        """Whether it can read and write these answers without losing any of their text."""
        answers = job.answers[: self._config.top_k]
        return answers[0].whole and survives_t5(job.conversation, [answer.text for answer in answers])

    async def fuse(self, job: FusionJob) -> Fused:
        job.require_time()
        size = await self._runner.size()
        cost = self._cost_model(size)
        request = self._affordable_request(job, size)
        worst_case = cost.of(request.max_input_tokens, request.max_output_tokens, request.num_beams)
        if (reservation := job.ledger.reserve("fuser", worst_case)) is None:
            raise FusionError("the budget left does not pay for GEN-FUSER")
        try:
            reply = await self._runner.fuse(request, job.request_id)
        except ModiError as error:
            reservation.release()
            raise FusionError(error.message) from error
        usage, whole = reply.usage, reply.finish_reason == "stop"
        reservation.settle(cost.of(usage.input_tokens, usage.output_tokens, usage.num_beams))
        if not reply.text.strip():
            raise FusionError("GEN-FUSER wrote nothing")
        if not whole and self.suits(job):
            raise FusionError(
                f"GEN-FUSER ran past {request.max_output_tokens} tokens on answers that are shorter"
            )
        reason = f"GEN-FUSER merged {len(request.candidates)} answers"
        if usage.num_beams < NUM_BEAMS:
            reason += f", with {usage.num_beams} of its {NUM_BEAMS} beams to stay in budget"
        return Fused(reply.text, "gen-fuser", f"{reason}.", whole)

    def _affordable_request(self, job: FusionJob, size: FuserSize) -> FuseRequest:
        """The most beams that leave room for a typical input, and as much input as is then paid for."""
        instruction, input_text = prompt = _prompt_fields(job.conversation)
        candidates = [answer.text[:_MAX_CHARS] for answer in job.answers[: self._config.top_k]]
        max_output_tokens = min(MAX_ANSWER_TOKENS, job.max_tokens or MAX_ANSWER_TOKENS)
        cost, ledger = self._cost_model(size), job.ledger

        def input_tokens(count: Callable[[str], int]) -> int:
            return _input_tokens(map(count, prompt), map(count, candidates))

        def max_input_tokens(num_beams: int) -> int:
            return bisect_right(
                range(1, input_tokens(lambda text: len(text.encode()) + 1) + 1),
                ledger.remaining,
                key=lambda num_tokens: ledger.limit.weigh(cost.of(num_tokens, max_output_tokens, num_beams)),
            )

        typical = input_tokens(typical_tokens)
        num_beams = next((n for n in range(NUM_BEAMS, 0, -1) if max_input_tokens(n) >= typical), None)
        if num_beams is None:
            raise FusionError("the budget left does not pay for GEN-FUSER")
        return FuseRequest(
            instruction=instruction,
            input=input_text,
            candidates=candidates,
            max_input_tokens=max_input_tokens(num_beams),
            max_output_tokens=max_output_tokens,
            num_beams=num_beams,
            expected_size=size,
        )

    def _cost_model(self, size: FuserSize) -> Seq2SeqCostModel:
        prices = self._config.usd_per_million or Prices(input=0)
        return Seq2SeqCostModel(
            CostModel(size.encoder_params, size.encoder_layers, size.hidden_size, prices.input, 0),
            CostModel(size.decoder_params, size.decoder_layers, size.hidden_size, 0, prices.output),
        )


def _load(model_id: str) -> "FuserModel":
    with loading(model_id):
        from modi.fusion.gen_fuser.model import FuserModel
    return FuserModel(model_id)


def _prompt_fields(conversation: Conversation) -> tuple[str, str]:
    """LLM-Blender's instruction and input."""
    return _without_middle(conversation.instructions), _without_middle(conversation.without_instructions.text)


def _without_middle(text: str) -> str:
    return text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS // 2]} {text[-_MAX_CHARS // 2 :]}"


def _input_tokens(prompt_tokens: Iterable[int], answer_tokens: Iterable[int]) -> int:
    answers = sum(_LABEL_TOKENS + min(count, MAX_ANSWER_TOKENS) for count in answer_tokens)
    return min(MAX_INPUT_TOKENS, _FRAME_TOKENS + sum(prompt_tokens) + answers)


# In typical tokens. T5 needs about a tenth more, reads 128 an answer, and shares 1024 with the prompt.
_MAX_TYPICAL_ANSWER = 108
_MAX_TYPICAL_PROMPT = 512
T5_NON_ASCII = "£«®°»ÉÎÜßàáâäçèéêîóôöùûüăşţșț–—‘’“”„€"
_DROPPED = re.compile(rf"[^ -~\t\r\n\xa0…{T5_NON_ASCII}]|[<{{}}\\^~`]")
_PARAGRAPH_BREAK = re.compile(r"""(?<=[.!?"”]) ?\r?\n\r?\n(?=[A-Z"“])(?![A-Z][.)])""")
_LAYOUT_OR_CODE = re.compile(r"[\t\r\n]|   |[\[\]|=_*#>@]|\w\(|;$|(?:^| )(?:--?|\.{0,2}/)[A-Za-z]|://")
_SQL = re.compile(r"\b(?:SELECT|INSERT INTO|UPDATE|DELETE FROM|CREATE TABLE)\b")


def survives_t5(conversation: Conversation, answers: Sequence[str]) -> bool:
    """True for short prose in T5's alphabet, in reply to a prompt that T5 can read whole.

    Its vocabulary has no line breaks, braces or most non-Latin letters.
    """
    prompt = conversation.text
    if typical_tokens(prompt) > _MAX_TYPICAL_PROMPT or _DROPPED.search(prompt):
        return False
    return all(typical_tokens(answer) <= _MAX_TYPICAL_ANSWER and _is_prose(answer) for answer in answers)


def _is_prose(answer: str) -> bool:
    text = _PARAGRAPH_BREAK.sub(" ", answer.strip())
    return not any(pattern.search(text) for pattern in (_DROPPED, _LAYOUT_OR_CODE, _SQL))
