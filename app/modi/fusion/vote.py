"""Fuser `vote`: the full text of the best model among those whose final answer is likeliest to be right."""

from modi.answers.ranking import rank_clusters
from modi.fusion.base import Fused, Fuser, FusionJob
from modi.fusion.select import Select


class Vote(Fuser):
    async def fuse(self, job: FusionJob) -> Fused:
        winners = rank_clusters(job.answers)[0].answers
        if winners[0].final is None:
            return await Select().fuse(job)
        tally = f"{len(winners)} of {len(job.answers)}"
        reason = f"The final answer of {winners[0].model} won the weighted vote, with {tally}."
        return Fused.picked(winners[0], "vote", reason)
