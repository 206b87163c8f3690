"""The whole engine, over workers that fail at random, under random budgets."""

import asyncio
import random

import pytest

from modi.config import PoolConfig
from modi.engine.listener import Listener
from modi.ensemble import Ensemble
from modi.errors import BudgetTooSmallError, NoAnswerError
from modi.pool import open_pool
from modi.request import GenerateRequest
from tests.support.bills import workers_bill
from tests.support.service import MODELS, pool_of
from tests.support.worker import Say, Worker

# A worker is known to run away only once it has, so the limit can hold only with a margin for that.
IMPATIENT = {"first_token_timeout_s": 0.2, "idle_timeout_s": 1.5, "token_margin": 20}
NUM_CASES, NUM_AT_ONCE = 160, 40


def behaviour(rng):
    text = "word" * rng.choice([3, 20, 60])
    faults = {
        "hang": Say(wait=600),
        "stall": Say(text, pace=0.001, end="stall"),
        "drop": Say(text, pace=0.001, end="cut"),
        "error": Say(text, pace=0.001, end="error"),
        "late 5xx": Say(status=rng.choice([500, 502, 524]), worked=True, wait=0.05),
        "runaway": Say("word" * 500, extra_tokens=500, pace=0.002),
    }
    healthy = ("healthy", Say(text, pace=rng.choice([0.001, 0.002]), logprob=rng.choice([-0.01, -1])))
    return healthy if rng.random() < 0.4 else rng.choice(list(faults.items()))


class Client(Listener):
    bill, streamed = None, False

    def on_text(self, piece):
        self.streamed = True

    def on_bill(self, bill):
        self.bill = bill


async def run_case(seed, router):
    rng = random.Random(seed)
    kinds = {name: behaviour(rng) for name in MODELS}
    named = [
        {"flops": 10 ** rng.uniform(11.5, 13.5)},
        {"usd": 10 ** rng.uniform(-5, -3.5)},
        {"fraction": rng.choice([1, 2])},
    ]
    request = GenerateRequest(
        prompt="why " * rng.choice([2, 100]),
        budget=rng.choice([None, None, *named]),
        policy=rng.choice(["auto", "auto", "single", "knapsack", "all", "random"]),
        stream=rng.random() < 0.3,
        max_tokens=80,
        seed=seed,
    )
    # Where nothing is healthy or the budget is short, a hanging call would hold the test to its deadline.
    must_answer = request.budget is None and any(kind == "healthy" for kind, _ in kinds.values())
    hang_up_s = rng.uniform(0, 0.1) if rng.random() < 0.2 else 60 if must_answer else 2
    worker = Worker({name: say for name, (_, say) in kinds.items()}, counts_as=rng.choice(["vllm", None]))
    client, error = Client(), None
    async with worker.serving():
        config = PoolConfig.model_validate(
            pool_of(worker.url, dict.fromkeys(MODELS, IMPATIENT), router=router)
        )
        async with open_pool(config) as pool:
            try:
                await asyncio.wait_for(Ensemble(pool).generate(request, listener=client), hang_up_s)
            except (TimeoutError, BudgetTooSmallError, NoAnswerError) as raised:
                error = raised
        while any(call.open for call in worker.calls):  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    if must_answer and hang_up_s == 60 and not client.streamed:
        assert error is None, seed
    if client.bill is None:
        assert not worker.calls, seed
        return 0
    budget = client.bill.budget
    assert workers_bill(worker.calls, budget.unit) <= budget.spent * (1 + 1e-9), seed
    assert budget.used <= budget.spent <= budget.limit, seed
    for name, (kind, _) in kinds.items():
        written = sum(call.completion_tokens for call in worker.calls if call.model == name)
        counted = sum(each.completion_tokens for each in client.bill.candidates if each.model == name)
        assert kind == "late 5xx" or counted == pytest.approx(written, rel=0.1, abs=20), seed
    return error is None


async def run_cases(router):
    answered = []
    for start in range(0, NUM_CASES, NUM_AT_ONCE):
        answered += await asyncio.gather(
            *(run_case(seed, router) for seed in range(start, start + NUM_AT_ONCE))
        )
    return answered


@pytest.mark.slow
@pytest.mark.parametrize("routed", [False, True])
def test_the_limit_holds_the_estimate_is_close_and_a_healthy_model_is_reached(
    routed, quiz_router, steady_loop
):
    assert sum(steady_loop.call(run_cases, quiz_router if routed else None)) > NUM_CASES / 3
