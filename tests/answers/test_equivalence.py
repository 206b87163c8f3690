import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from math_verify import parse, verify

from modi.answers.equivalence import equivalent
from modi.answers.final import final_answer, stated_answer


def matches(answer, reference):
    return equivalent(stated_answer(answer), stated_answer(reference))


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("8 g", "8"),
        ("30", "30°C"),
        ("The answer is 18 red apples.", "18"),
        ("€5", "5"),
        ("12 square feet", "12"),
        ("50%", "50"),
        ("50%", "0.5"),
        ("B. Paris", "B"),
        ("0.333333", "1/3"),
        ("y = 3", "3"),
        ("43 + 7 = 50", "50"),
        (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{\sqrt{2}}{2}"),
        ("2*sqrt(2)", r"\sqrt{8}"),
        ("(x+1)^2", "x^2 + 2x + 1"),
        ("2^10", "1024"),
        (r"1.5 \times 10^{3}", "1500"),
        (r"1.5 \times 10^{-7}", "0.00000015"),
        (r"\boxed{3} and \boxed{2}", "2, 3"),
    ],
)
def test_a_scorer_accepts_what_no_spelling_could(answer, reference):
    assert matches(answer, reference)


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("12 March", "12"),
        ("12 March", "12 May"),
        ("3 km", "3 miles"),
        ("3 m", "3 s"),
        ("3 pm", "3"),
        ("3 or more", "3"),
        ("3 dozen eggs", "3"),
        ("3!", "3"),
        ("2x", "2"),
        ("0.33", "1/3"),
        ("1-2", "2-3"),
        ("007", "7"),
        ("1, 2, 3", "3, 2, 1"),
        ("0,250", "250"),
        ("0.0000001", "0.0000002"),
        (r"1.5 \times 10^{-7}", r"2.5 \times 10^{-7}"),
        ("listen", "silent"),
        ("C. Dickens", "C. Darwin"),
        ("9^{9^{9^{9}}}", "1"),
        ("R - r", "r - R"),
    ],
)
def test_words_and_near_misses_are_not_taken_for_mathematics(answer, reference):
    assert not matches(answer, reference)


def test_formulas_are_compared_off_the_main_thread_too():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(matches, r"\sqrt{12}", r"2\sqrt{3}").result()


def formula(rng, depth):
    if not depth:
        return rng.choice(["1", "2", "3", "12", "x"])
    forms = [r"\frac{A}{B}", r"\dfrac{A}{B}", r"\sqrt{A}", "A+B", "A + B", r"A \cdot B", "x^{A}", "{A}!", "A"]
    forms += [r"2\frac{1}{3}", r"\frac{A}{2}x", r"\frac{A}{2x}", r"\left(A\right)", "-A", "A/B", "21/3"]
    one, other = (formula(rng, rng.randrange(depth)) for _ in "AB")
    return rng.choice(forms).replace("A", one).replace("B", other)


def is_confirmed(pair):
    return verify(*(parse(f"${text}$", parsing_timeout=120) for text in pair), timeout_seconds=120)


def test_math_verify_confirms_every_agreement_of_the_vote():
    rng, by_spelling = random.Random(0), defaultdict(set)
    for _ in range(4000):
        text = formula(rng, 2)
        by_spelling[final_answer(rf"\boxed{{{text}}}")].add(text)
    groups = [sorted(texts) for texts in by_spelling.values() if len({t.replace(" ", "") for t in texts}) > 1]
    pairs = [(group[0], other) for group in groups for other in group[1:]]
    assert len(pairs) > 100
    assert not [pair for pair in rng.sample(pairs, 60) if not is_confirmed(pair)]
