import pytest

from modi.answers.ranking import rank_clusters
from modi.core.answer import Answer, Usage
from modi.fusion.fusers import FusionJob, Select, Vote
from tests.support.bills import generate

PROSE = "Blue light is scattered far more than red by the air, so it reaches the eye from all over the sky."


def job(*answers):
    return FusionJob(
        [],
        [
            Answer(name, f"{name} says", Usage(0, 9), quality=quality, **rest)
            for name, quality, rest in answers
        ],
        None,
        None,
    )


async def test_two_fair_models_outvote_a_good_one_and_two_poor_ones_do_not():
    two_fair = job(("b", 0.7, {"final": "1"}), ("c", 0.6, {"final": "2"}), ("d", 0.5, {"final": "2"}))
    assert (await Vote().fuse(two_fair)).text == "c says"
    two_poor = job(("a", 0.9, {"final": "1"}), ("b", 0.2, {"final": "2"}), ("c", 0.2, {"final": "2"}))
    assert (await Vote().fuse(two_poor)).text == "a says"


async def test_a_routers_scores_decide_a_vote_and_a_selection():
    weak = {"final": "2", "score": 0.3}
    answers = job(("a", 0.9, weak), ("b", 0.9, weak), ("c", 0.2, {"final": "1", "score": 0.6}))
    assert (await Vote().fuse(answers)).text == (await Select().fuse(answers)).text == "c says"


async def test_of_two_that_agree_the_better_models_text_is_returned():
    answers = job(
        ("small", 0.5, {"final": "1", "score": 0.99}),
        ("large", 0.9, {"final": "1", "score": 0.6}),
        ("other", 0.95, {"final": "2", "score": 0.8}),
    )
    assert (await Vote().fuse(answers)).text == "large says"
    assert rank_clusters(answers.answers)[0].chance == 0.99


@pytest.mark.parametrize(
    "scores", [({"score": 0.01}, {"score": 0.99}), ({}, {})], ids=["scored", "by priors"]
)
async def test_prose_is_a_cluster_of_its_own_for_the_planner_and_the_fuser(scores):
    answers = job(("short", 0.4, {"final": "maybe", **scores[0]}), ("prose", 0.7, scores[1]))
    best = rank_clusters(answers.answers)[0].answers[0]
    assert (await Vote().fuse(answers)).source is best is answers.answers[1]


@pytest.mark.parametrize("short", ["I don't know.", "Because of water."])
@pytest.mark.parametrize("fuser", ["auto", "vote"])
def test_a_weak_models_short_reply_does_not_outvote_prose(client, worker, short, fuser):
    worker.script = {"small": short, "large": PROSE}
    assert generate(client, policy="all", models=["small", "large"], fuser=fuser)["text"] == PROSE
