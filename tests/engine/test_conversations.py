import pytest

from tests.support.worker import Say, Worker

OPENING = [{"role": "user", "content": "Read this. " * 2000}]
NEXT_TURN = [*OPENING, {"role": "assistant", "content": "Done."}, {"role": "user", "content": "And?"}]


def answerer(client, messages, **fields):
    return client.post("/generate", json={"messages": messages, **fields}).json()["model"]


@pytest.mark.parametrize(("quality", "expected"), [(0.68, "medium"), (0.55, "large")])
def test_a_conversation_changes_model_only_for_a_gain_worth_its_cache(serve, quality, expected):
    client, best = (
        serve({"medium": {"quality": quality}}, baseline_model="small"),
        {"min_gain": 0.002, "max_stages": 1},
    )
    assert answerer(client, OPENING, models=["medium"]) == "medium"
    assert answerer(client, NEXT_TURN, **best) == expected
    other = [{"role": "user", "content": "Other. " * 2000}, *NEXT_TURN[1:]]
    assert answerer(client, other, **best) == "large"


def test_a_conversation_leaves_a_model_that_fails(serve, worker):
    client = serve({"medium": {"quality": 0.68}})
    answerer(client, OPENING, models=["medium"])
    worker.script = {"medium": Say(status=503)}
    assert answerer(client, NEXT_TURN) == "large"


def test_a_conversation_keeps_its_replica_while_new_ones_take_turns(serve, stack, worker):
    other = stack.enter_context(Worker().running())
    client, messages = serve({"large": {"url": [worker.url, other.url]}}), list(OPENING)
    for _ in range(4):
        answerer(client, messages, models=["large"])
        messages += NEXT_TURN[1:]
    assert (len(worker.calls), len(other.calls)) == (4, 0)
    for number in range(4):
        answerer(client, [{"role": "user", "content": f"Question {number}"}], models=["large"])
    assert (len(worker.calls), len(other.calls)) == (6, 2)
