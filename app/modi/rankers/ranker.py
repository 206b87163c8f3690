"""A ranking model in service: what its work costs, and the work itself, off the event loop."""

import asyncio
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from modi.budget.cost import Cost, total
from modi.config import RankerConfig
from modi.core.conversation import Conversation
from modi.router.base import Work
from modi.runtime.batching import Batcher
from modi.runtime.checkpoints import download_weights, loading

if TYPE_CHECKING:
    from modi.rankers.network import RankingNetwork, Row


class Ranker:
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
        """Before the answers exist."""
        per_pass = self._network.answers_per_pass
        num_tokens = min(self.window, conversation.typical_tokens + per_pass * answer_tokens)
        return Cost(*(math.perm(num_answers, per_pass) * each for each in self._cost_model.of(num_tokens)))

    async def score(
        self, conversation: Conversation, answers: Sequence[str], window: int
    ) -> Work[list[float]]:
        """The work gives each answer's chance of being the best one, reading `window` tokens a pass."""
        loop = asyncio.get_running_loop()
        rows = await loop.run_in_executor(self._reader, self._network.rows, conversation, answers, window)
        cost = total(self._cost_model.of(len(row["input_ids"])) for row in rows)
        return Work(cost, lambda: self._chances(rows, len(answers)))

    async def close(self) -> None:
        await self._batcher.close()
        self._reader.shutdown()

    async def _chances(self, rows: list["Row"], num_answers: int) -> list[float]:
        logits = await asyncio.gather(*map(self._batcher.submit, rows))
        if not all(map(math.isfinite, logits)):
            raise FloatingPointError("it gave a score that is not a number")
        scores = self._network.scores(logits, num_answers)
        weights = [math.exp(score - max(scores)) for score in scores]
        return [weight / sum(weights) for weight in weights]


def _load(config: RankerConfig) -> "RankingNetwork":
    download_weights(config.model)
    with loading(config.model):
        from transformers import AutoConfig

        from modi.rankers.pairwise import Pairwise
        from modi.rankers.pointwise import Pointwise

        kind = (
            Pairwise
            if Pairwise.suits(AutoConfig.from_pretrained(config.model, trust_remote_code=False))
            else Pointwise
        )
        network = kind(config.model, config.max_tokens)
        # A trial finds a model that loads but cannot run, and spares the first request the warming up.
        network.run(network.rows(Conversation.of_prompt("Why?"), ["Because.", "No."], network.window)[:1])
        return network
