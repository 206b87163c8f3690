"""Fusers `select` and `vote`, which pick an answer for free, and `auto`, which finds the fuser that suits."""

from modi.answers.ranking import rank_clusters
from modi.budget.cost import Cost
from modi.core.conversation import Conversation
from modi.fusion.base import Fused, Fuser, FusionJob
from modi.fusion.gen_fuser.fuser import GenFuser


class Select(Fuser):
    """Returns the answer with the best score, or else from the model predicted to be best."""

    async def fuse(self, job: FusionJob) -> Fused:
        best = max(job.answers, key=lambda answer: answer.rank)
        basis = "predicted quality" if best.score is None else "score"
        reason = f"Of {len(job.answers)} answers, that of {best.model} has the highest {basis}."
        return Fused.picked(best, "select", reason)


class Vote(Fuser):
    """Returns the best answer of the group of agreeing answers that has the most weight."""

    async def fuse(self, job: FusionJob) -> Fused:
        winners = rank_clusters(job.answers)[0].answers
        if winners[0].final is None:
            return await Select().fuse(job)
        tally = f"{len(winners)} of {len(job.answers)}"
        reason = f"The final answer of {winners[0].model} won the weighted vote, with {tally}."
        return Fused.picked(winners[0], "vote", reason)


class AutoFuser(Fuser):
    """Votes on final answers. Other text goes to `synthesize`, to GEN-FUSER if it suits, or to `select`."""

    may_pick = True

    def __init__(self, gen_fuser: GenFuser | None, synthesize: Fuser | None, select: Fuser) -> None:
        self._gen_fuser, self._synthesize, self._select = gen_fuser, synthesize, select
        self.writes_text = bool(gen_fuser or synthesize or select.writes_text)

    def worst_case(self, conversation: Conversation, num_answers: int) -> Cost:
        return (self._synthesize or self._gen_fuser or self._select).worst_case(conversation, num_answers)

    async def fuse(self, job: FusionJob) -> Fused:
        return await self._suited_to(job).fuse(job)

    def _suited_to(self, job: FusionJob) -> Fuser:
        if job.answers[0].final is not None or not job.may_write:
            return Vote()
        if self._synthesize:
            return self._synthesize
        if self._gen_fuser and self._gen_fuser.suits(job):
            return self._gen_fuser
        return self._select
