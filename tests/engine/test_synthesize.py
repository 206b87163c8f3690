import pytest

from tests.support.service import AMPLE
from tests.support.worker import Say

ASK = {"prompt": "Why is the sky blue?", "policy": "all", "budget": AMPLE}


def essay(call):
    return f"Sunlight scatters in the air, and blue light scatters most of all, writes {call.model}. " * 3


def script(merged):
    return lambda call: merged if "Draft 1:" in call.prompt else essay(call)


def test_auto_merges_prose_only_if_the_pool_file_asks(serve, worker):
    worker.script = script("Merged.")
    assert serve().post("/generate", json=ASK).json()["fuser"] == "select"
    reply = serve(synthesizer="medium").post("/generate", json=ASK).json()
    merge = reply["candidates"][-1]
    assert (reply["text"], reply["fuser"], reply["model"]) == ("Merged.", "synthesize", None)
    assert (merge["model"], merge["purpose"], merge["cost"]) == ("medium", "fusion", reply["cost"]["fuser"])
    assert all(f"writes {name}" in worker.calls[-1].prompt for name in ("small", "medium", "large"))


@pytest.mark.parametrize(
    "merged", [Say(status=500), Say(wait=60), Say("word " * 500)], ids=["fails", "hangs", "is cut"]
)
def test_if_fusion_fails_the_best_candidate_is_returned_with_a_warning(client, worker, merged):
    worker.script = script(merged)
    reply = client.post(
        "/generate", json={**ASK, "fuser": "synthesize", "timeout_s": 3, "max_tokens": 200}
    ).json()
    assert (reply["model"], reply["fuser"]) == ("large", "select")
    assert any("Fusion failed" in warning for warning in reply["warnings"])


def test_a_straggler_is_cut_off_in_time_for_fusion(client, worker):
    worker.script = lambda call: Say(wait=60) if call.model == "small" else script("Merged.")(call)
    reply = client.post(
        "/generate", json={**ASK, "fuser": "synthesize", "timeout_s": 6, "max_tokens": 200}
    ).json()
    assert reply["text"] == "Merged."


def test_the_budget_keeps_room_for_the_merge(client, worker):
    worker.script = script("Merged.")
    body = {**ASK, "policy": "knapsack", "fuser": "synthesize", "budget": {"flops": 2.7e13}}
    reply = client.post("/generate", json=body).json()
    assert (reply["text"], len(reply["candidates"])) == ("Merged.", 3)
    assert reply["budget"]["spent"] <= 2.7e13
