"""Has the pool's ranker score the answers before a fuser sees them."""

import logging
from dataclasses import replace

from modi.budget.cost import Cost, total
from modi.core.conversation import Conversation
from modi.fusion.base import Fused, Fuser, FusionError, FusionJob
from modi.rankers.ranker import Ranker

MIN_WINDOW = 64

logger = logging.getLogger(__name__)


class Ranked(Fuser):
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
        ledger, window = job.ledger, self._ranker.window
        room = ledger.remaining - ledger.limit.weigh(
            self._fuser.worst_case(job.conversation, len(job.answers))
        )
        while True:
            work = await self._ranker.score(job.conversation, [answer.text for answer in job.answers], window)
            if ledger.limit.weigh(work.cost) <= max(room, 0) or window // 2 < MIN_WINDOW:
                break
            window //= 2
        if not ledger.reserve("predictor", work.cost):
            raise FusionError("the budget left does not pay for the ranker")
        return await work.run(), window
