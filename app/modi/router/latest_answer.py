"""FrugalGPT's scoring: each answer is judged on its own text, and the latest one stands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from modi.core.answer import Answer
from modi.core.conversation import Conversation
from modi.policies.forecast import Prediction
from modi.router.base import Scorer, Scores, Work


@dataclass
class LatestAnswerScorer:
    scorer: Scorer
    reads_confidence: bool = False

    def score(
        self, conversation: Conversation, prediction: Prediction, answers: Sequence[Answer]
    ) -> Work[Scores] | None:
        latest = [replace(answer, signals={}) for answer in answers if answer.whole][-1:]
        work = self.scorer.score(conversation, prediction, latest) if latest else None
        if work is None:
            return None

        async def run() -> Scores:
            return Scores({answer.model: 0.0 for answer in answers} | dict((await work.run()).of_answers))

        return Work(work.cost, run)
