from tests.support.databases import bearer
from tests.support.service import MODELS


def billed(worker, unit):
    """By the worker's own count."""
    amount = 0
    for call in worker.calls:
        model, num_tokens = MODELS[call.model], call.prompt_tokens + call.completion_tokens
        attention = model["layers"] * model["hidden_size"] * num_tokens * (num_tokens + 1)
        amount += {
            "usd": model["params"] * (call.prompt_tokens / 1e17 + call.completion_tokens / 2e16),
            "flops": 2 * model["params"] * num_tokens + attention,
            "tokens": num_tokens,
        }[unit]
    return amount


def quota_of(client, name="search"):
    return client.get("/quotas", headers=bearer(name)).json()["quotas"][0]
