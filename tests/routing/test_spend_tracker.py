import random

import pytest

from modi.routing.targets import MAX_TRACKERS, SpendTracker, SpendTrackers


def mean_spent(tracker, hardness, count=2000, target=0.3):
    """Each request goes on to a model that costs 1, with a chance that follows the operating point."""
    chance, total = random.Random(0), 0.0
    for _ in range(count):
        used = float(chance.random() < hardness * target * tracker.correction)
        tracker.record(used, target)
        total += used
    return total / count


@pytest.mark.parametrize("hardness", [0.6, 1, 2, 3])
def test_the_mean_cost_stays_on_target(hardness):
    assert mean_spent(SpendTracker(), hardness) == pytest.approx(0.3, rel=0.07)


def test_a_long_easy_spell_is_not_spent_afterwards():
    tracker = SpendTracker()
    mean_spent(tracker, hardness=0, count=20_000)
    assert mean_spent(tracker, hardness=2) < 0.33


def test_clients_cannot_make_trackers_without_end():
    trackers = SpendTrackers()
    busy, idle = trackers.of("busy"), trackers.of("idle")
    for number in range(MAX_TRACKERS):
        trackers.of(number)
        assert trackers.of("busy") is busy
    assert trackers.of("idle") is not idle
