import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modi.answers.final import final_answer

SAME = [
    ["1000", "So the answer is $1,000.00.", r"We get \boxed{1000}", "**Answer:** 1000 dollars", "#### 1,000"],
    ["1000", '{"why": "x", "answer": 1000}', '```json\n{"Answer": "1000"}\n```', "<answer>1000</answer>"],
    [
        "1000",
        'Steps first.\n{"why": "a "quote" breaks it", "answer": "1000"}',
        "The final answer is: x = 1000",
    ],
    [
        "B",
        "The answer is (B).",
        "B) Paris",
        "Answer: **B**. Paris is the capital.",
        "The correct option is B",
    ],
    ["0.5", r"\boxed{\dfrac{1}{2}}", "The answer is 1/2, because half are red.", r"The answer is $\frac12$."],
    ["Paris", "paris.", "The answer is Paris, which lies on the Seine.", '"Paris"', r"\boxed{\text{Paris}}"],
    ['{"a": 1, "b": [2, 3]}', '```json\n{\n "b": [2,3],\n "a": 1.0\n}\n```'],
    ["7", "The answer is 5. No, wait: the answer is 7."],
    ["42", "所以答案是42。"],
]


@pytest.mark.parametrize("texts", SAME, ids=lambda texts: texts[1][:20])
def test_equal_answers_are_spelled_alike(texts):
    assert {final_answer(text) for text in texts} == {final_answer(texts[0])} != {None}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("5", "-5"),
        ("5", "5 million"),
        ("1.5", "15"),
        ("007", "7"),
        ("12345678901234567890", "12345678901234567891"),
        ("[1, 2]", "[2, 1]"),
        ("['a b']", "['ab']"),
        ('{"name": "A"}', '{"name": "a"}'),
        ("The answer is A cat.", "The answer is A dog."),
        ("The answer is U.S. Steel", "The answer is U.K. Steel"),
        ("C++", "C"),
    ],
)
def test_different_answers_stay_different(one, other):
    assert final_answer(one) != final_answer(other)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Rivers shape the land over many thousands of years, and people settle beside them.",
        "The answer is that nobody can really know what will happen in the years to come.",
        "A. First, plan the trip.\nB. Then, pack.",
        "def f(x):\n    answer = x + 1\n    return answer",
        "def f(answer):\n    if answer:\n        return 1",
        "河流在数千年间塑造了大地，人们也在河边定居下来并且世世代代生活在那里。",
    ],
)
def test_prose_and_code_have_no_final_answer(text):
    assert final_answer(text) is None


def test_a_pattern_comes_before_the_usual_forms():
    pattern = re.compile(r"VERDICT=(\w+)")
    assert final_answer("The answer is no.\nVERDICT=Yes", pattern) == "yes"
    assert final_answer("The answer is no.", pattern) == "no"


@pytest.mark.parametrize(
    "piece", ["[", "{", "\\boxed{", "answer is ", '"answer":', " ", "9", "1,", "\\frac{"]
)
def test_a_model_that_repeats_itself_for_a_megabyte_is_read(piece):
    assert len(final_answer(piece * (10**6 // len(piece))) or "") <= 400


@given(
    st.lists(st.sampled_from([*"{}[]\"':,.1e9/0 \n$", "answer", " is ", "\\boxed{", "\ud800"])).map("".join)
)
def test_any_text_gives_an_answer_or_none(text):
    assert final_answer(text) != ""


def test_half_a_surrogate_pair_is_spelled_out():
    assert final_answer(r'{"answer": "x \ud83d"}').encode() == rb"x \ud83d"
