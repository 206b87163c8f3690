import pytest

from modi.data.records import Record
from modi.tuning import choose_scorer

PROSE = "Rivers shape the land over many thousands of years, and people settle beside them."


def chosen(references, answer):
    candidates = [{"model": "large", "text": answer}]
    records = [Record(id="", prompt="?", reference=each, candidates=candidates) for each in references]
    return choose_scorer(records, "large", None)[0]


@pytest.mark.parametrize(
    ("references", "answer", "expected"),
    [
        ([None] * 10, "The answer is 4.", "pairwise:large"),
        (["4"] * 3 + [None] * 7, "The answer is 4.", "pairwise:large"),
        (["4"] * 9 + [None], "The answer is 4.", "final-answer"),
        ([PROSE] * 10, PROSE, "pairwise:large"),
        (["B"] * 10, "A, since b is wrong", "final-answer"),
        (["[1, 2]"] * 10, "[2, 1]", "final-answer"),
        (['{"city": "Paris"}'] * 10, "{}", "json-f1"),
        (["Paris"] * 10, "The capital of France is Paris.", "token-f1"),
    ],
)
def test_the_scorer_suits_the_references_and_the_baselines_answers(references, answer, expected):
    assert chosen(references, answer) == expected
