"""Ranks answers by weighted vote, for the planner and the fusers alike."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from modi.core.answer import Answer

# How many wrong answers a question is taken to have. The more, the more it means that two models agree.
NUM_WRONG_ANSWERS = 10


class AnswerCluster(NamedTuple):
    """Answers that agree, the best model's first. Prose agrees with nothing, so each is a cluster of one."""

    chance: float  # of being right
    answers: list[Answer]


def log_odds(quality: float) -> float:
    quality = min(max(quality, 1e-3), 1 - 1e-3)
    return math.log(quality / (1 - quality))


def vote_weight(quality: float) -> float:
    """The log odds that a model's answer adds to its cluster, if models err independently."""
    return math.log1p(NUM_WRONG_ANSWERS * math.exp(log_odds(quality)))


def rank_clusters(answers: Sequence[Answer]) -> list[AnswerCluster]:
    """The likeliest cluster first. Answers that are not whole count only if none is."""
    answers = [answer for answer in answers if answer.whole] or answers
    groups: dict[object, list[Answer]] = {}
    # A score says how likely the final answer is, and nothing of the text around it. So the model decides.
    for answer in sorted(answers, key=lambda answer: (answer.quality, answer.rank), reverse=True):
        groups.setdefault(answer if answer.final is None else answer.final, []).append(answer)
    if all(answer.score is not None for answer in answers):
        # A scorer has read all of the answers, so agreement is counted already.
        chances = [max(each.score or 0.0 for each in group) for group in groups.values()]
    else:
        weights = [min(sum(vote_weight(each.quality) for each in group), 50.0) for group in groups.values()]
        odds = [math.expm1(weight) for weight in weights]
        chances = [each / (sum(odds) + NUM_WRONG_ANSWERS) for each in odds]
    return sorted(map(AnswerCluster, chances, groups.values()), key=lambda cluster: -cluster.chance)
