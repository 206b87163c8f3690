"""The ranker, a model that scores answers, and the fuser that runs it before another fuser."""

import asyncio
import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from modi.budget.cost import Cost, total
from modi.config import RankerConfig
from modi.core.conversation import Conversation
from modi.fusion.base import Fused, Fuser, FusionError, FusionJob
from modi.runtime.batching import Batcher
from modi.runtime.checkpoints import download_weights, loading

if TYPE_CHECKING:
    from modi.fusion.ranking_networks import RankingNetwork, Row

MIN_WINDOW = 64

logger = logging.getLogger(__name__)


class Ranker:
    """A loaded ranking network, run off the event loop on batches of concurrent requests."""

    def __init__(self, config: RankerConfig) -> None:
        """Blocks while the model downloads and loads."""
        self._network = network = _load(config)
        price = config.usd_per_million.input if config.usd_per_million else 0
        self._cost_model = replace(network.cost_model, usd_per_million_input=price)
        self.window = network.window
        # A tokenizer keeps its truncation as state, so one thread does all of the reading.
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="modi-ranker")
        self._batcher = Batcher(
            network.run, network.max_batch_size, lambda row: len(row["input_ids"]).bit_length()
        )

    def typical_cost(self, conversation: Conversation, num_answers: int, answer_tokens: int) -> Cost:
        """The expected cost, for planning before the answers exist."""
        per_pass = self._network.answers_per_pass
        num_tokens = min(self.window, conversation.typical_tokens + per_pass * answer_tokens)
        return Cost(*(math.perm(num_answers, per_pass) * each for each in self._cost_model.of(num_tokens)))

    async def tokenize(self, conversation: Conversation, answers: Sequence[str], window: int) -> list["Row"]:
        """The passes that would score these answers, each of at most `window` tokens."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._reader, self._network.rows, conversation, answers, window)

    def cost_of(self, rows: Sequence["Row"]) -> Cost:
        return total(self._cost_model.of(len(row["input_ids"])) for row in rows)

    async def score(self, rows: Sequence["Row"], num_answers: int) -> list[float]:
        """Each answer's chance of being the best: the softmax of the network's scores."""
        logits = await asyncio.gather(*map(self._batcher.submit, rows))
        if not all(map(math.isfinite, logits)):
            raise FloatingPointError("it gave a score that is not a number")
        scores = self._network.scores(logits, num_answers)
        weights = [math.exp(score - max(scores)) for score in scores]
        return [weight / sum(weights) for weight in weights]

    async def close(self) -> None:
        await self._batcher.close()
        self._reader.shutdown()


def _load(config: RankerConfig) -> "RankingNetwork":
    download_weights(config.model)
    with loading(config.model):
        from transformers import AutoConfig

        from modi.fusion.ranking_networks import Pairwise, Pointwise

        is_pairwise = Pairwise.suits(AutoConfig.from_pretrained(config.model, trust_remote_code=False))
        network = (Pairwise if is_pairwise else Pointwise)(config.model, config.max_tokens)
        # A trial finds a model that loads but cannot run, and spares the first request the warming up.
        network.run(network.rows(Conversation.of_prompt("Why?"), ["Because.", "No."], network.window)[:1])
        return network


class Ranked(Fuser):
    """Has the ranker score the answers, and passes them to another fuser, best first."""

    writes_text = True  # it writes none, but needs time and budget kept back as a writer does

    def __init__(self, ranker: Ranker, fuser: Fuser, nominal_answer_tokens: int) -> None:
        self._ranker, self._fuser, self._answer_tokens = ranker, fuser, nominal_answer_tokens

    def worst_case(self, conversation: Conversation, num_answers: int) -> Cost:
        ranking = self._ranker.typical_cost(conversation, num_answers, self._answer_tokens)
        return total([ranking, self._fuser.worst_case(conversation, num_answers)])

    async def fuse(self, job: FusionJob) -> Fused:
        job.require_time()
        try:
            scores, window = await self._score(job)
        except FusionError:
            raise
        except Exception as error:  # out of memory, or a chat template that refuses the conversation
            logger.exception("ranking failed", extra={"fields": {"request_id": job.request_id}})
            raise FusionError(f"the ranker failed: {str(error)[:200]}") from error
        scored = [replace(answer, score=score) for answer, score in zip(job.answers, scores, strict=True)]
        job.note_scores({answer.model: score for answer, score in zip(job.answers, scores, strict=True)})
        best_first = sorted(scored, key=lambda answer: answer.rank, reverse=True)
        fused = await self._fuser.fuse(replace(job, answers=best_first))
        limited = f", reading the {window} tokens a pass that the budget paid for"
        note = f"The ranker scored the answers{limited if window < self._ranker.window else ''}."
        return replace(fused, reason=f"{note} {fused.reason}")

    async def _score(self, job: FusionJob) -> tuple[list[float], int]:
        """Halves the window until the budget pays for both the ranker and the fuser that follows it."""
        ledger, ranker, window = job.ledger, self._ranker, self._ranker.window
        texts = [answer.text for answer in job.answers]
        room = ledger.remaining - ledger.limit.weigh(self._fuser.worst_case(job.conversation, len(texts)))
        rows = await ranker.tokenize(job.conversation, texts, window)
        while ledger.limit.weigh(ranker.cost_of(rows)) > max(room, 0) and window // 2 >= MIN_WINDOW:
            window //= 2
            rows = await ranker.tokenize(job.conversation, texts, window)
        if not ledger.reserve("predictor", ranker.cost_of(rows)):
            raise FusionError("the budget left does not pay for the ranker")
        return await ranker.score(rows, len(texts)), window
