import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modi.core.cost import Cost, CostModel
from modi.core.ledger import Ledger, Limit
from modi.routing.options import ModelOption, prior_forecast

models = st.builds(
    CostModel,
    st.floats(1e6, 1e12),
    st.integers(0, 100),
    st.integers(0, 8192),
    st.floats(0, 5),
    st.floats(0, 20),
)
limits = st.one_of(
    st.builds(Limit, st.just("flops"), st.floats(1e9, 1e16), st.just(math.inf) | st.floats(1e-6, 1)),
    st.builds(Limit, st.just("usd"), st.floats(1e-6, 1), st.just(math.inf) | st.floats(1e9, 1e16)),
)


def test_flops_are_the_sum_over_tokens():
    by_token = sum(2 * 1000 + 2 * 3 * t * 64 for t in range(1, 31))
    assert CostModel(1000, 3, 64).of(10, 20).flops == by_token


def test_money_has_a_price_for_each_direction():
    assert CostModel(1, 0, 0, 2, 10).of(1000, 100).usd == pytest.approx(0.003)


@given(models, st.integers(1, 30000), limits, st.integers(0, 8))
def test_the_cap_that_a_budget_buys_is_the_longest_that_the_ledger_takes(model, prompt, limit, margin):
    option = ModelOption("m", model, prior_forecast(0.5, 100), prompt, prompt, 1, 10**6, margin, limit)
    cap = option.tokens_within(Ledger(limit).remaining)
    assert cap == 0 or Ledger(limit).reserve("models", model.of(prompt, cap + margin))
    assert cap == 10**6 or not Ledger(limit).reserve("models", model.of(prompt, cap + margin + 2))


step = st.tuples(
    st.sampled_from(["reserve", "reserve", "succeed", "refused", "cancel"]), st.floats(0, 1), st.floats(0, 1)
)


@given(limits, st.lists(step, max_size=40))
def test_no_order_of_successes_failures_and_cancellations_overspends(limit, steps):
    caps = (limit.amount, limit.other_amount)
    flops_cap, usd_cap = caps if limit.unit == "flops" else reversed(caps)
    ledger, in_flight, really_used = Ledger(limit), [], []
    for action, a, b in steps:
        if action == "reserve":
            in_flight += filter(
                None, [ledger.reserve("models", Cost(a * min(flops_cap, 1e20) / 2, b * min(usd_cap, 1) / 2))]
            )
        elif in_flight:
            reservation = in_flight.pop(int(a * (len(in_flight) - 1)))
            used = Cost(reservation.cost.flops * b, reservation.cost.usd * b)
            if action == "refused":
                reservation.release()
                continue
            really_used.append(used)
            if action == "succeed":
                reservation.settle(used)
        at_worst = really_used + [each.cost for each in in_flight]
        assert math.fsum(cost.flops for cost in at_worst) <= ledger.spent().flops <= flops_cap
        assert math.fsum(cost.usd for cost in at_worst) <= ledger.spent().usd <= usd_cap
        assert ledger.overshoot == 0


def test_what_a_call_did_not_use_can_be_reserved_again():
    ledger = Ledger(Limit("flops", 100))
    first = ledger.reserve("models", Cost(90))
    assert ledger.reserve("fuser", Cost(50)) is None
    first.settle(Cost(40))
    assert ledger.reserve("fuser", Cost(60))
    assert (ledger.spent("models").flops, ledger.spent("fuser").flops) == (40, 60)
