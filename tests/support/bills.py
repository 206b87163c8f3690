from modi.core.cost import CostModel
from tests.support.service import MODELS


def workers_bill(calls, unit="flops"):
    """What the scripted worker's calls cost, by its own counts."""
    costs = {
        name: CostModel(m["params"], m["layers"], m["hidden_size"], m["params"] / 1e11, m["params"] / 2e10)
        for name, m in MODELS.items()
    }
    return sum(
        getattr(costs[each.model].of(each.prompt_tokens, each.completion_tokens), unit) for each in calls
    )


def generate(client, **fields):
    return client.post("/generate", json={"prompt": "What is 2 + 2?", **fields}).json()


def codes(reply):
    return [notice["code"] for notice in reply["notices"]]
