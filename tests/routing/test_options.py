from modi.routing.options import cap_leaving_room
from tests.support.options import option

BEST, NEXT, CHEAP = option("best", 10, 0.8), option("next", 5, 0.6), option("cheap", 1, 0.4)


def left_over(budget, knows_lengths=True, others=(NEXT, CHEAP)):
    cap = cap_leaving_room(BEST, BEST.tokens_within(budget), others, budget, knows_lengths)
    return budget - BEST.price(cap)


def test_the_best_fallback_that_hardly_endangers_the_answer_gets_room():
    assert left_over(6000) > NEXT.fitting_price > left_over(2300) > CHEAP.fitting_price


def test_no_room_is_left_where_that_would_risk_the_answer():
    assert left_over(1400) < CHEAP.min_price
    assert left_over(1000, knows_lengths=False) < CHEAP.min_price < left_over(1400, knows_lengths=False)


def test_the_only_model_leaves_room_for_its_own_second_try_if_that_is_free():
    assert left_over(20_000, others=()) >= 10_000 and left_over(2000, others=()) < 10
