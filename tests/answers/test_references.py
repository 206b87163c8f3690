"""Scorer `final-answer` finds a right answer wherever a reader would, and marks no wrong one right."""

import pytest

from modi.core.conversation import Conversation
from modi.data.scorers import AnswerToScore, FinalAnswerMatch, JsonFieldF1

MATRIX = r"\begin{pmatrix} 2 & 0 \\ 1 & 5 \end{pmatrix}"
WORKING = "Each of the 7 rows holds 8 plants, so we multiply 7 by 8.\n"


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("Final Answer: The area of the field is 56.", "56"),
        ("Final Answer: The area of the 7 by 8 field that we were given is 56 square metres.", "56"),
        (WORKING + "The garden holds 56 plants.", "56"),
        (WORKING + "Therefore the total is 7 * 8 = 56. I hope this helps!", "56"),
        (WORKING + "She pays $1,056.00 in all.", "1056"),
        ("56", WORKING + "The garden holds 56 plants."),
        ("So the chance of two heads is 3/8.", r"$\frac{3}{8}$"),
        ("Hence $y >= 2$ solves it.", r"$y \geq 2$"),
        ("Answer $6$", "6"),
        ("Answer \\[\n6\n\\]", "6"),
        (f"The inverse that we were looking for is ${MATRIX}$.", f"${MATRIX}$"),
        (r"\boxed{7}", "$PQ=7$"),
        (r"She needs at least $\boxed{3}$ moves.", "3"),
        (r"$x \in [1, 4]$", "[1, 4]"),
        (WORKING + "In all there are 7 rows * 8 plants = 56 plants.", "56"),
        ("7,25", "7.25"),
        ("7.25", "7,25"),
        ("12 500", "12500"),
        ("–8", "-8"),
        ("c) Rome", "C"),
        ("The answer is c.", "C"),
        ("答案是9本。", "9"),
        ("2.50", "2.5"),
        ("6/8", "0.75"),
        ("POSITIVE", "positive"),
        ("Final answer: The capital of Italy is Rome.", "Rome"),
        ("So the area of the circle is 4π.", r"4\pi"),
        ("So the area of the circle is 25 pi.", r"25\pi"),
        ("So the length of the side is 3√2.", r"3\sqrt{2}"),
        ("So the length of the side is √3.", r"\sqrt{3}"),
        ("So the total of the parts is 2½.", "2.5"),
        ("So the number of the cells is 10⁶.", "1000000"),
        ("So the area of the room is 12 m².", "12"),
        ("Ans: 17", "17"),
        (WORKING + "Answer = 56", "56"),
    ],
)
def test_a_right_answer_scores_one(text, reference):
    assert FinalAnswerMatch().match(text, reference) == 1


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("Final Answer: The area of the 7 by 8 field is 54.", "8"),
        (WORKING + "The garden holds 54 plants.", "8"),
        (WORKING + "That makes it hard to say.", "8"),
        ("The area of the field is not 56.", "56"),
        ("The area of the field is 54 or 56.", "56"),
        ("The area of the field is at least 56.", "56"),
        ("The area of the field is 56 million.", "56"),
        ("The area of the field is -56.", "56"),
        ("The two roots of the equation are 56 and 3.", "56"),
        ("Could the area of the field be 56?", "56"),
        ("The village is 4 metres below sea level.", "4"),
        ("The first of them to land was Apollo 11.", "11"),
        ("It was signed on 4 July.", "4"),
        ("So the derivative that we want is 2x.", "2"),
        ("So the derivative that we want is x^2.", "2"),
        ("So the derivative that we want is 3.5x.", "3"),
        ("So the number of the users is 1,200k.", "1"),
        ("So the area of the circle is 4π.", "4"),
        ("So the area of the circle is about 25 pi.", "25"),
        ("So the length of the side is 3√2.", "3"),
        ("So the length of the side is 3 ∛2.", "3"),
        ("So the length of the side is √3.", "3"),
        ("So the length of the side is sqrt(3).", "3"),
        ("So the value of the root is ±3.", "3"),
        ("So the value of the integral is ln 2.", "2"),
        ("So the value of the ratio is sin 30.", "30"),
        ("So the total of the parts is 2½.", "2"),
        ("So the total of the parts is 2⅛.", "2"),
        ("So the number of the cells is 10⁶.", "10"),
        ("So the number of the orders is 5 factorial.", "5"),
        ("So the rate of the births is 5‰.", "5"),
        ("So the price of the car is 2 lakh.", "2"),
        ("3 crores", "3"),
        ("Hence $y > 2$ solves it.", r"$y \geq 2$"),
        (f"The inverse that we were looking for is ${MATRIX.replace('5', '6')}$.", f"${MATRIX}$"),
        (WORKING + "Next we divide the plants by 8.", "8"),
        ("5", ".5"),
        ("y = 7", "x = 7"),
        ("7", "$2a + b = 7$"),
        ("7,250", "7.25"),
        ("b) Rome", "C"),
        ("c) Rome, d) Oslo", "C"),
        ("答案是9万。", "9"),
        ("git branch -D", "git branch -d"),
        ("Co", "CO"),
        ("N", "n"),
        ("'HELLO'", "'hello'"),
        ("def area():\n    return 56", "56"),
    ],
)
def test_a_wrong_or_hedged_answer_scores_zero(text, reference):
    assert FinalAnswerMatch().match(text, reference) == 0


async def test_the_prompt_tells_a_version_from_an_amount():
    prompts = "Which version added it?", "What does it cost?"
    assert await FinalAnswerMatch().score(
        [AnswerToScore(Conversation.of_prompt(each), "3.1", "3.10") for each in prompts]
    ) == [0, 1]


def test_a_fields_case_counts_only_outside_words():
    assert JsonFieldF1().match('{"firm": "ACME", "flag": "-D"}', '{"firm": "Acme", "flag": "-d"}') == 0.5
