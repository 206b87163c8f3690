"""The ranker, a model that scores answers, and the fuser that runs it before another fuser."""

import asyncio
import logging
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from modi.config import RankerConfig
from modi.core.conversation import Conversation
from modi.core.cost import Cost, total
from modi.fusion.fusers import Fused, Fuser, FusionError, FusionJob
from modi.runtime.batching import Batcher
from modi.runtime.checkpoints import download_weights, loading

MIN_WINDOW = 64

logger = logging.getLogger(__name__)


class Ranker:
    """A loaded ranking network, run off the event loop on batches of concurrent requests."""

    def __init__(self, config: RankerConfig) -> None:
        """Blocks while the model downloads and loads."""
        download_weights(config.model)
        with loading(config.model):
            from modi.fusion.ranking_networks import load_network

            self._network = network = load_network(config.model, config.max_tokens)
        price = config.usd_per_million.input if config.usd_per_million else 0
        self._cost, self.window = replace(network.cost_model, usd_per_million_input=price), network.window
        # A tokenizer keeps its truncation as state, so one thread does all of the reading.
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="modi-ranker")
        self._batcher = Batcher(
            network.run, network.max_batch_size, lambda row: len(row["input_ids"]).bit_length()
        )

    def typical_cost(self, conversation: Conversation, num_answers: int, answer_tokens: int) -> Cost:
        """The expected cost, for planning before the answers exist."""
        per_pass = self._network.answers_per_pass
        num_tokens = min(self.window, conversation.typical_tokens + per_pass * answer_tokens)
        return Cost(*(math.perm(num_answers, per_pass) * each for each in self._cost.of(num_tokens)))

    async def score(self, job: FusionJob, room: float) -> tuple[list[float], int]:
        """Each answer's chance of being the best, and the window, which is halved until `room` pays."""
        texts, window = [answer.text for answer in job.answers], self.window
        while True:
            reading = self._reader.submit(self._network.rows, job.conversation, texts, window)
            rows = await asyncio.wrap_future(reading)
            cost = total(self._cost.of(len(row["input_ids"])) for row in rows)
            if job.ledger.limit.weigh(cost) <= max(room, 0) or window // 2 < MIN_WINDOW:
                break
            window //= 2
        if not job.ledger.reserve("predictor", cost):
            raise FusionError("the budget left does not pay for the ranker")
        logits = await asyncio.gather(*map(self._batcher.submit, rows))
        if not all(map(math.isfinite, logits)):
            raise FloatingPointError("it gave a score that is not a number")
        scores = self._network.scores(logits, len(texts))
        weights = [math.exp(score - max(scores)) for score in scores]
        return [weight / sum(weights) for weight in weights], window

    async def close(self) -> None:
        await self._batcher.close()
        self._reader.shutdown()


@dataclass
class Ranked(Fuser):
    """Has the ranker score the answers, and passes them to another fuser, best first."""

    ranker: Ranker
    fuser: Fuser
    nominal_tokens: int  # of an answer
    writes_text = True  # it writes none, but needs time and budget kept back as a writer does

    def worst_case(self, conversation: Conversation, num_answers: int) -> Cost:
        ranking = self.ranker.typical_cost(conversation, num_answers, self.nominal_tokens)
        return total([ranking, self.fuser.worst_case(conversation, num_answers)])

    async def fuse(self, job: FusionJob) -> Fused:
        job.require_time()
        for_the_fuser = job.ledger.limit.weigh(self.fuser.worst_case(job.conversation, len(job.answers)))
        try:
            scores, window = await self.ranker.score(job, job.ledger.remaining - for_the_fuser)
        except FusionError:
            raise
        except Exception as error:  # out of memory, or a chat template that refuses the conversation
            logger.exception("ranking failed", extra={"fields": {"request_id": job.request_id}})
            raise FusionError(f"the ranker failed: {str(error)[:200]}") from error
        for answer, score in zip(job.answers, scores, strict=True):
            answer.score = score
        best_first = sorted(job.answers, key=lambda answer: answer.rank, reverse=True)
        fused = await self.fuser.fuse(replace(job, answers=best_first))
        limited = f", reading the {window} tokens a pass that the budget paid for"
        note = f"The ranker scored the answers{limited if window < self.ranker.window else ''}."
        return replace(fused, reason=f"{note} {fused.reason}")
