import numpy as np
import pytest

from modi.routing.table import ONE_MODEL, CascadeTable, Curve, Margins, cheapest_blend
from modi.routing.targets import Single, best_mix

COST = np.array([0.1, 0.4, 0.8, 1.5])


def cost_within(allowed, losses, error):
    curve = Curve(np.zeros((4, 1)), COST, 0.8 - np.array(losses), np.full((4, 1), error))
    table = CascadeTable("usd", ["large"], False, 1.0, np.array([0.8]), np.ones(1), np.ones(1), None, {})
    return table.within_loss(curve, allowed, "large").of(COST, 1.0)


def test_the_cheapest_point_within_the_loss_lies_between_two_measured_ones():
    assert cost_within(0.01, [0.2, 0.02, 0.0, -0.01], error=0.003) == pytest.approx(0.6)


def test_a_point_that_loses_twice_too_much_serves_half_of_the_requests():
    assert cost_within(0.005, [0.2, 0.01, 0.01, 0.0], error=0.001) == pytest.approx(0.7)


def test_an_uncertain_point_serves_few_requests_unless_it_shows_a_gain():
    assert 0.75 < cost_within(0.005, [0.2, 0.01, 0.01, 0.01], error=0.03) < 0.95
    assert cost_within(0.0, [0.2, 0, 0, 0], error=0.03) == 1
    assert cost_within(0.005, [0.2, -0.1, -0.1, -0.1], error=0.03) < 0.4


def test_a_lucky_gain_is_not_spent_and_a_small_saving_gets_a_small_risk():
    def loss(costs, losses, error):
        blend = cheapest_blend(np.array(costs), np.array(losses), np.full(2, error), 1.0, 0.005, Margins())
        return blend.of(np.array(losses).clip(0), 0.0), blend.of(np.full(2, error), 0.0)

    assert loss([0.1, 0.3], [0.3, -0.1], 0.01)[0] <= 0.005
    assert loss([0.1, 0.9], [0.9, -0.007], 0.015)[1] < 0.01 < loss([0.1, 0.3], [0.9, -0.007], 0.015)[1]


@pytest.mark.parametrize("error", [0.003, 0.01, 0.03])
@pytest.mark.parametrize("worst", [0.01, 0.03, 0.1])
def test_the_promise_holds_whatever_the_truth_and_the_noise(error, worst):
    truth, chance = worst * np.array([1, 0.6, 0.3, 0.2]), np.random.default_rng(0)
    losses = [
        cheapest_blend(COST, truth + noise, np.full(4, error), 1.0, 0.005, Margins()).of(truth, 0.0)
        for noise in chance.normal(0, error, 500)
    ]
    assert np.mean(losses) <= 0.0053 and np.mean(np.array(losses) > 0.02) <= 0.06


@pytest.mark.parametrize(
    ("cascade", "one_model", "serving"),
    [
        pytest.param((0.2, 0.0), (0.21, 0.002), ONE_MODEL, id="as good"),
        pytest.param((0.2, 0.0), (0.3, 0.0), "auto", id="dearer"),
        pytest.param((0.3, 0.0), (0.2, 0.0), "auto", id="cheaper by luck"),
        pytest.param((0.2, 0.0), (0.2, 0.015), "auto", id="worse, though within the target"),
        pytest.param((0.7, 0.0), (0.7, 0.0), "auto", id="the baseline answers most"),
    ],
)
def test_one_model_replaces_a_cascade_only_where_it_is_cheap_and_as_good(cascade, one_model, serving):
    def curve(cost, loss):
        return {1: Curve(np.zeros((1, 1)), np.array([cost]), np.array([0.8 - loss]), np.full((1, 1), 0.001))}

    curves = {"auto": curve(*cascade), ONE_MODEL: curve(*one_model)}
    table = CascadeTable("usd", ["large"], False, 1.0, np.array([0.8]), np.ones(1), np.ones(1), None, curves)
    assert table.for_loss("auto", 4, 0.02, "large")[0] == serving


def test_the_mix_leaves_out_models_that_two_others_beat_together():
    singles = {"a": (1, 0.5), "b": (2, 0.52), "c": (3, 0.7), "d": (3, 0.6), "e": (9, 0.8), "f": (20, 0.75)}
    assert best_mix({name: Single(*each) for name, each in singles.items()}) == ["a", "c", "e"]
