import math

from hypothesis import given, settings
from hypothesis import strategies as st

from modi.core.answer import Answer, Usage
from modi.routing.auto import plan_auto
from modi.routing.options import Prediction
from modi.routing.plan import PolicyInput
from tests.support.options import option


def answer(name, quality, final="4", **rest):
    return Answer(name, "", Usage(0, 100), quality=quality, final=final, **rest)


def plan(options, budget, answers=(), stages=4, router=True, min_gain=0.005, **rest):
    return plan_auto(
        PolicyInput(Prediction({}, router), options, budget, answers, stages, min_gain=min_gain, **rest)
    ).caps


def names(caps):
    return [each.model for each in caps]


def test_one_strong_model_beats_many_weak_ones():
    options = [option("strong", 10, 0.8), *(option(f"weak{n}", 1, 0.3) for n in range(10))]
    assert names(plan(options, 1600)) == names(plan(options, 1600, router=False)) == ["strong"]


def test_equals_answer_together_when_there_is_one_stage():
    assert len(plan([option(f"m{n}", 1, 0.6) for n in range(4)], 2000, stages=1)) == 4


def test_an_answer_that_will_not_fit_is_not_begun():
    assert names(plan([option("wordy", 1, 0.8, tokens=900), option("brief", 1, 0.6)], 300)) == ["brief"]


def test_the_dear_model_is_asked_only_to_settle_a_dispute():
    dear = option("dear", 30, 0.85)
    assert plan([dear], 1e5, [answer("a", 0.7, score=0.96), answer("b", 0.7, score=0.96)]) == {}
    disputed = [answer("a", 0.7, score=0.45), answer("b", 0.7, "5", score=0.4)]
    assert names(plan([dear], 1e5, disputed)) == ["dear"]


def test_a_higher_min_gain_stops_sooner():
    options, answers = [option("other", 1, 0.7)], [answer("first", 0.7, score=0.7)]
    assert names(plan(options, 1e4, answers)) == ["other"]
    assert plan(options, 1e4, answers, min_gain=0.2) == {}


def test_without_a_router_only_final_answers_get_a_second_opinion():
    options = [option("b", 1, 0.6), option("c", 1, 0.6)]
    assert plan(options, 1e4, [answer("a", 0.6)], router=False)
    assert plan(options, 1e4, [answer("a", 0.6, None)], router=False) == {}
    assert plan(options, 1e4, [answer(name, 0.6) for name in "xyz"], router=False) == {}


def test_a_lone_answer_may_use_the_share_kept_for_fusion():
    caps = plan([option("a", 1, 0.7), option("b", 1, 0.6)], 300, fusion_price=lambda n: 250 * (n > 1))
    assert (names(caps), list(caps.values())) == (["a"], [290])


OPTIONS = st.tuples(
    st.sampled_from([0, 0.1, 1, 7, 70]),
    st.floats(0, 1),
    st.floats(1, 5000),
    st.integers(1, 9000),
    st.floats(0.1, 2),
)


@settings(max_examples=300)
@given(
    st.lists(OPTIONS, min_size=1, max_size=8),
    st.floats(0, 1e6),
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from([None, "1", "2"]), st.booleans()), max_size=3),
    st.integers(1, 5),
    st.booleans(),
    st.sampled_from([0, 0.005, 1]),
)
def test_caps_fit_the_budget_and_someone_is_asked_if_anyone_can_be(specs, budget, seen, stages, router, gain):
    options = [option(str(index), *spec) for index, spec in enumerate(specs)]
    answers = [
        answer("x", quality, final, status="ok" if whole else "truncated") for quality, final, whole in seen
    ]
    caps = plan(options, budget, answers, stages, router, gain)
    assert math.fsum(each.price(cap) for each, cap in caps.items()) <= budget
    assert all(each.min_tokens <= cap <= each.max_tokens for each, cap in caps.items())
    assert len(set(names(caps))) == len(caps)
    assert caps or answers or all(each.min_price > budget for each in options)
