"""Fuser `gen-fuser`: one call to LLM-Blender's GEN-FUSER, on a server or in this process."""

import asyncio
import logging
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import aiohttp
from pydantic import BaseModel, ValidationError

from modi.config import DEFAULT_FUSER, FuserConfig, Prices
from modi.core.conversation import Conversation, typical_tokens
from modi.core.cost import Cost
from modi.errors import ModiError
from modi.fusion import gen_fuser_api as api
from modi.fusion.fusers import Fused, Fuser, FusionError, FusionJob
from modi.fusion.gen_fuser_api import MAX_ANSWER_TOKENS, MAX_INPUT_TOKENS, NUM_BEAMS
from modi.providers import transport
from modi.providers.shape import read_config
from modi.runtime import threads
from modi.runtime.checkpoints import loading

if TYPE_CHECKING:
    from modi.fusion.gen_fuser_model import FuserModel

Reply = TypeVar("Reply", bound=BaseModel)
INFO_TIMEOUT_S = 3.0
# The format's own tokens, and for each candidate its label and the dots after a cut.
_FRAME_TOKENS, _LABEL_TOKENS = 22, 12
# Text beyond this many characters could never be read, so it is not sent.
_MAX_CHARS = 16 * MAX_INPUT_TOKENS

logger = logging.getLogger(__name__)


class FuserClient:
    """A client of `modi-fuser`. It raises ModiError if the server did no work, and otherwise FusionError."""

    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self._url, self._session = url, session
        self._size: api.FuserSize | None = None

    async def size(self) -> api.FuserSize:
        if self._size is None:
            try:
                async with asyncio.timeout(INFO_TIMEOUT_S):
                    self._size = (await self._call("/info", api.FuserInfo)).size
            except (ModiError, TimeoutError) as error:
                raise FusionError(str(error) or "the fuser does not answer") from error
        return self._size

    async def fuse(self, request: api.FuseRequest, request_id: str = "") -> api.FuseReply:
        try:
            return await self._call("/fuse", api.FuseReply, request.model_dump(), request_id)
        except ModiError:
            self._size = None  # it may come back as another model
            raise

    async def _call(self, path: str, kind: type[Reply], body: Any = None, request_id: str = "") -> Reply:
        headers = transport.headers_for(None) | {"x-request-id": request_id}
        try:
            status, reply = await transport.fetch_json(self._session, self._url + path, headers, body)
        except transport.UNSENT_ERRORS as error:
            raise ModiError("the fuser cannot be reached") from error
        except transport.TRANSPORT_ERRORS as error:
            raise FusionError("the connection to the fuser broke") from error
        if status != 200:
            problem = reply.get("error")
            cause = f": {str(problem.get('message'))[:200]}" if isinstance(problem, dict) else ""
            did_no_work = status < 500 or status == 503
            raise (ModiError if did_no_work else FusionError)(f"the fuser answered HTTP {status}{cause}")
        try:
            return kind.model_validate(reply)
        except ValidationError as error:
            raise FusionError("the fuser's url does not lead to a modi-fuser server") from error


class GenFuser(Fuser):
    """GEN-FUSER as the engine sees it: it reserves the call's cost, makes the call and settles the bill."""

    writes_text = True

    def __init__(self, config: FuserConfig, runner: "FuserClient | FuserModel", size: api.FuserSize) -> None:
        self._top_k, self._prices = config.top_k, config.usd_per_million or Prices(input=0)
        # The size is fixed at start-up, so that fraction budgets do not move with the server's health.
        self._runner, self._planned_size = runner, size

    @classmethod
    async def open(cls, config: FuserConfig, session: aiohttp.ClientSession) -> Self:
        """Loads the model, or asks its server for its size. A server that is down may come up later."""
        runner = FuserClient(config.url, session) if config.url else await threads.load(_load, config.model)
        try:
            return cls(config, runner, await runner.size())
        except FusionError as error:
            logger.warning("%s: %s. Budgets assume that it runs %s.", config.url, error, config.model)
            shape = api.FLAN_T5_XL if config.model == DEFAULT_FUSER else read_config(config.model)
            return cls(config, runner, api.FuserSize.of_t5(shape))

    async def close(self) -> None:
        if not isinstance(self._runner, FuserClient):
            await self._runner.close()

    def worst_case(self, conversation: Conversation, num_answers: int) -> Cost:
        answer_tokens = [MAX_ANSWER_TOKENS] * min(num_answers, self._top_k)
        input_tokens = _input_tokens(map(typical_tokens, _prompt_fields(conversation)), answer_tokens)
        return self._planned_size.cost(self._prices, input_tokens, MAX_ANSWER_TOKENS, NUM_BEAMS)

    def suits(self, job: FusionJob) -> bool:
        texts = [answer.text for answer in job.answers[: self._top_k]]
        return job.answers[0].whole and survives_t5(job.conversation, texts)

    async def fuse(self, job: FusionJob) -> Fused:
        job.require_time()
        size = await self._runner.size()
        cost, ledger = partial(size.cost, self._prices), job.ledger
        prompt = _prompt_fields(job.conversation)
        candidates = [answer.text[:_MAX_CHARS] for answer in job.answers[: self._top_k]]
        max_output = min(MAX_ANSWER_TOKENS, job.max_tokens or MAX_ANSWER_TOKENS)
        typical = _input_tokens(map(typical_tokens, prompt), map(typical_tokens, candidates))
        most = _input_tokens(map(_max_tokens, prompt), map(_max_tokens, candidates))

        def price(num_beams: int, input_tokens: int) -> float:
            return ledger.limit.weigh(cost(input_tokens, max_output, num_beams))

        # The most beams that leave room for a typical input, and as much input as is then paid for.
        for num_beams in range(NUM_BEAMS, 0, -1):
            max_input = bisect_right(range(1, most + 1), ledger.remaining, key=partial(price, num_beams))
            if max_input >= typical:
                break
        worst_case = cost(max_input, max_output, num_beams)
        if max_input < typical or not (reservation := ledger.reserve("fuser", worst_case)):
            raise FusionError("the budget left does not pay for GEN-FUSER")
        request = api.FuseRequest(
            instruction=prompt[0],
            input=prompt[1],
            candidates=candidates,
            max_input_tokens=max_input,
            max_output_tokens=max_output,
            num_beams=num_beams,
            expected_size=size,
        )
        try:
            reply = await self._runner.fuse(request, job.request_id)
        except ModiError as error:
            reservation.release()
            raise FusionError(error.message) from error
        usage, whole = reply.usage, reply.finish_reason == "stop"
        reservation.settle(cost(usage.input_tokens, usage.output_tokens, usage.num_beams))
        if not reply.text.strip():
            raise FusionError("GEN-FUSER wrote nothing")
        if not whole and self.suits(job):
            raise FusionError(f"GEN-FUSER ran past {max_output} tokens on answers that are shorter")
        reason = f"GEN-FUSER merged {len(candidates)} answers"
        if usage.num_beams < NUM_BEAMS:
            reason += f", with {usage.num_beams} of its {NUM_BEAMS} beams to stay in budget"
        return Fused(reply.text, "gen-fuser", f"{reason}.", whole)


def _load(model_id: str) -> "FuserModel":
    with loading(model_id):
        from modi.fusion.gen_fuser_model import FuserModel
    return FuserModel(model_id)


def _prompt_fields(conversation: Conversation) -> list[str]:
    """LLM-Blender's instruction and input. A long one loses its middle."""
    texts, half = (conversation.instructions, conversation.without_instructions.text), _MAX_CHARS // 2
    return [text if len(text) <= _MAX_CHARS else f"{text[:half]} {text[-half:]}" for text in texts]


def _max_tokens(text: str) -> int:
    return len(text.encode()) + 1


def _input_tokens(prompt_tokens: Iterable[int], answer_tokens: Iterable[int]) -> int:
    answers = sum(_LABEL_TOKENS + min(count, MAX_ANSWER_TOKENS) for count in answer_tokens)
    return min(MAX_INPUT_TOKENS, _FRAME_TOKENS + sum(prompt_tokens) + answers)


# In typical tokens. T5 needs about a tenth more, reads 128 an answer, and shares 1024 with the prompt.
_MAX_TYPICAL_ANSWER = 108
_MAX_TYPICAL_PROMPT = 512
T5_NON_ASCII = "£«®°»ÉÎÜßàáâäçèéêîóôöùûüăşţșț–—‘’“”„€"
_DROPPED = re.compile(rf"[^ -~\t\r\n\xa0…{T5_NON_ASCII}]|[<{{}}\\^~`]")
_PARAGRAPH_BREAK = re.compile(r"""(?<=[.!?"”]) ?\r?\n\r?\n(?=[A-Z"“])(?![A-Z][.)])""")
_LAYOUT_OR_CODE = re.compile(
    r"[\t\r\n]|   |[\[\]|=_*#>@]|\w\(|;$|(?:^| )(?:--?|\.{0,2}/)[A-Za-z]|://"
    r"|\b(?:SELECT|INSERT INTO|UPDATE|DELETE FROM|CREATE TABLE)\b"
)


def survives_t5(conversation: Conversation, answers: Sequence[str]) -> bool:
    """True for short prose in T5's alphabet, in reply to a prompt that T5 can read whole.

    Its vocabulary has no line breaks, braces or most non-Latin letters.
    """
    if typical_tokens(conversation.text) > _MAX_TYPICAL_PROMPT or _DROPPED.search(conversation.text):
        return False
    if any(typical_tokens(answer) > _MAX_TYPICAL_ANSWER for answer in answers):
        return False
    texts = [_PARAGRAPH_BREAK.sub(" ", answer.strip()) for answer in answers]
    return not any(_DROPPED.search(text) or _LAYOUT_OR_CODE.search(text) for text in texts)
