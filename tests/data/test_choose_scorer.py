import pytest

from modi.data.records import Record
from modi.data.score import choose_scorer
from modi.errors import InputError

PROSE = "Rivers shape the land over many thousands of years, and people settle beside them."


def chosen(references, answer):
    candidates = [{"model": "large", "text": answer}]
    records = [Record(id="", prompt="?", reference=each, candidates=candidates) for each in references]
    return choose_scorer(records, "large", None).name


@pytest.mark.parametrize(
    ("references", "answer", "expected"),
    [
        ([None] * 10, "The answer is 4.", "agreement:large"),
        (["4"] * 3 + [None] * 7, "The answer is 4.", "agreement:large"),
        (["4"] * 9 + [None], "The answer is 4.", "final-answer"),
        (["B"] * 10, "A, since b is wrong", "final-answer"),
        (["[1, 2]"] * 10, "[2, 1]", "final-answer"),
        (['{"city": "Paris"}'] * 10, "{}", "json-f1"),
        (["Paris"] * 10, "The capital of France is Paris.", "token-f1"),
    ],
)
def test_the_scorer_suits_the_references_and_the_baselines_answers(references, answer, expected):
    assert chosen(references, answer) == expected


@pytest.mark.parametrize("reference", [None, PROSE])
def test_prose_needs_a_judge(reference):
    with pytest.raises(InputError, match="--judge"):
        chosen([reference] * 10, PROSE)
