import math

import pytest

from modi.core.answer import Answer
from modi.providers.transcript import Transcript
from modi.signals import logprobs
from modi.signals.self_check import chance_of_yes


def test_thinking_is_left_out_and_the_final_answer_is_summarized_apart():
    transcript = Transcript()
    for piece, logprob in [
        ("<think>", -9),
        ("Hm", -9),
        ("</think>", -9),
        ("The answer is", -0.1),
        (" 42", -2),
        (".", -0.3),
    ]:
        transcript.add_text(piece, [logprob])
    text = transcript.thinking_and_text(thinks_first=False)[1]
    assert logprobs.read(Answer("", text, logprobs=transcript.logprobs_of(text))) == pytest.approx(
        {"mean_logprob": -0.8, "min_logprob": -2, "final_logprob": -2}
    )


def test_prose_has_no_final_tokens_and_a_silent_worker_no_confidence():
    prose = "It depends on a great many things, none of which you have told me about so far."
    assert logprobs.read(Answer("", prose, logprobs=[(len(prose), -1.0)])) == {
        "mean_logprob": -1,
        "min_logprob": -1,
    }
    assert logprobs.read(Answer("", prose)) == {}


@pytest.mark.parametrize(
    ("chances", "expected"),
    [
        ({"Yes": 0.3, " yes": 0.3, "No": 0.2, "I": 0.2}, 0.75),
        ({"Yes": 0.9}, 0.9),
        ({"No": 0.9}, 0.1),
        ({"I": 1}, None),
    ],
)
def test_a_self_check_weighs_yes_against_no(chances, expected):
    assert chance_of_yes({token: math.log(each) for token, each in chances.items()}) == pytest.approx(
        expected
    )
