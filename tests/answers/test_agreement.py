"""Which answers agree on the request path. Within a group all do; across groups none do."""

from itertools import combinations

import pytest

from modi.answers.final import final_answer

KINDS = {
    "whole statements": [
        ["The final answer is:\n\\[\nx^2 + 1\n\\]", "The answer is\n$$\nx^{2}+1\n$$", "x² + 1"],
        ["The final answer is:\n\\[\nx^2 + 2\n\\]"],
        ["The answer is Dr. Watson.", "Dr. Watson", "The answer is Dr. Watson. He narrates."],
        ["The answer is Dr. Jekyll."],
        ["The answer is St. Louis."],
        ["The answer is St. Paul."],
        ["The answer is vitamin C. It prevents scurvy.", "Vitamin C"],
        ["The answer is twice as fast."],
        ["The answer is twice as slow."],
        ["The answer is x - sin(x)."],
        ["The answer is x - cos(x)."],
        ["The answer is:\n- Paris\n- Rome", "The answers are:\n\n1. Paris\n2. Rome", "Paris, Rome"],
        ["The answer is:\n- Paris\n- Oslo"],
        ["The answer is:\n```\n[1, 2]\n```", "[1,2]"],
        ['So: {"answer": 3/4}', "0.75"],
        ['So: {"answer": 3/5}'],
        ["The answer is Jan. 5"],
        ["The answer is Jan. 6"],
        ["Die Antwort ist 4. Juni"],
        ["Die Antwort ist 4. Juli"],
        ["The answer is \\(\nx+1\n\\)", "x + 1"],
        ["The answer is [\n1,\n3]", "[1, 3]"],
        ["The answer is:\n\\[x=4\\]\n\\[y=2\\]"],
        ["The answer is:\n\\[x=4\\]\n\\[y=3\\]"],
        [
            "4",
            "**Final Answer**\n\n4",
            "Answer:\n4\nExplanation: two twos.",
            "The answer is 4. Cats have four.",
        ],
        ["The answer is 4\nor 6"],
        ["I don't think the answer is 4."],
    ],
    "initials": [
        ["C", "The answer is **C**. Dickens", "C) Dickens", "The answer is C. The others are wrong."],
        ["C. S. Lewis", "The answer is C. S. Lewis."],
        ["C. Dickens", "The answer is C. Dickens."],
        ["The answer is C. Darwin, who sailed."],
        ["C. Dickens wrote it."],
        ["C. Darwin wrote it."],
        ["E. coli", "The answer is E. coli."],
        ["E. faecalis"],
        ["E"],
        ["I, Claudius"],
        ["I, Robot"],
        ["O (n)"],
        ["O (n log n)"],
    ],
    "choices": [
        ["B, D", "The answer is B and D.", "The answers are (B) and (D).", r"\boxed{B} and \boxed{D}"],
        ["B, E", "Answer: (B) (E)"],
        ["Answer: B) Rome\nC) Oslo"],
        ["B or D"],
        [
            "B",
            "B - Paris",
            "B is correct.",
            "Option B",
            "B\n\nThe others are wrong.",
            "The answer is B, because D is wrong.",
            "[B]",
        ],
        ["(B) Paris and (E) Oslo"],
        ["D", r"\boxed{\textbf{(D)}\ 9}", r"\textbf{(D)}\ 9", "\\boxed{9}\nThe answer is (D).", "D. 9"],
        ["A", "A (Rome)", "The answer is A (Rome).", "(a)", r"The answer is $\mathrm{(A)}$"],
        ["(a) 5, (b) 7"],
        ["(a) 5, (b) 8"],
    ],
    "units": [
        ["3", "3.0", "Three", "$3.00", "x = 3", "The answer is 3. It is prime."],
        ["$3", "`$3`", "The answer is **$3**."],
        ["3 km", "3km", "3 kilometres", r"\boxed{3\,\text{km}}", r"It is \boxed{3} km away."],
        ["3 miles", '{"answer": 3, "unit": "miles"}', r"It is $\boxed{3}$ miles away."],
        ["3!", "The answer is 3!"],
        ["3%", r"\boxed{3\%}", "3 percent"],
        ["€3", "3 euros", "3 €"],
        ["£3"],
        ["3 mW"],
        ["3 MW"],
        ["3 million", "3,000,000", r"\boxed{3} million"],
        ["y = 3"],
        ["at least 3"],
        ["4 June", "4 june."],
        ["4 July", r"On $\boxed{4}$ July"],
        ["44 BC"],
        ["44 AD"],
        ["8 g", "8g", "8 grams", r"\boxed{8 \text{ g}}"],
        ["30°C", "30 °C", r"30^\circ\text{C}", "30 degrees Celsius", r"$30^{\circ} \mathrm{C}$"],
        ["30°F"],
        ["30"],
        ["30°", r"30^\circ", "30 degrees"],
    ],
    "numbers": [
        [r"1\frac{1}{4}", "1 1/4", "1¼", "1.25", r"\frac54"],
        ["11/4"],
        ["0,250", "0.25"],
        ["250"],
        ["12{,}500", "12,500", "12500", r"12\,500", r"\$12,\!500"],
        ["2.7"],
        ["about 2.7", r"\approx 2.7", "The answer is approximately 2.70."],
        ["2,5"],
        ["2, 5", r"\boxed{2} and \boxed{5}", r"\boxed{2, 5}", "2 and 5", "(a) \\boxed{2}\n(b) \\boxed{5}"],
        [r"\boxed{3} and \boxed{5}"],
        ["5", r"\boxed{5}, so \boxed{5}", r"\boxed{4}. Wait: \boxed{5}", r"\boxed{4}. No, the answer is 5."],
        ["2**3", "2 ** 3"],
        ["2^3", "2^{3}", "2³"],
        ["23"],
    ],
    "formulas": [
        ["y^{3}", "y^3", "y³"],
        ["x^{2n}"],
        ["x^2n"],
        [r"\frac{1}{2x}", "1/(2x)"],
        [r"\frac{1}{2}x"],
        [r"\frac{a+b}{2}"],
        ["a+b/2"],
        [r"6\sqrt{2}", "6 * sqrt(2)", "6√2", r"6 \cdot \sqrt2"],
        [r"\frac{\sqrt{3}}{2}", "sqrt(3)/2"],
        [r"\frac{3\pi}{2}", "3π/2"],
        ["R - r"],
        ["r - R"],
        ["n!"],
        ["n"],
    ],
    "strings": [["'abc'", "abc", "`abc`"], ["ABC"], ["aBc"], ["' abc'"]],
    "languages": [
        [
            "42",
            "Wir rechnen erst alles in Ruhe zusammen.\nDie Antwort ist 42.",
            "Also gilt:\nDie richtige Antwort lautet: **42**",
            "Sumamos todo.\nLa respuesta final es 42, porque sí.",
            "On additionne.\nLa réponse est 42.",
            "On additionne.\nRéponse : 42",
            "Сложим всё.\nОтвет: 42.",
            "計算します。\n答えは42です。",
        ],
        ["2.5", "Also:\nDie Antwort ist 2,5."],
        ["B", "Donc :\nLa bonne réponse est (B).", "考えます。\n正解はBです。"],
        ["1"],
        ["Also:\nDie Antwort ist 1.000."],
    ],
}


@pytest.mark.parametrize(
    "texts", [group for kind in KINDS.values() for group in kind], ids=lambda g: g[0][-24:]
)
def test_equal_answers_agree(texts):
    spelled = final_answer(texts[0])
    assert spelled and {text: final_answer(text) for text in texts} == dict.fromkeys(texts, spelled)


@pytest.mark.parametrize("kind", KINDS)
def test_different_answers_do_not(kind):
    pairs = combinations([group[0] for group in KINDS[kind]], 2)
    assert not [(one, other) for one, other in pairs if final_answer(one) == final_answer(other)]


def test_answers_to_several_questions_are_not_read_as_the_last():
    assert final_answer("1. Answer: A\n2. Answer: B") is None


def test_a_letter_among_listed_options_is_no_initial():
    assert final_answer("A. Rome is in Italy.\nB. Paris is in France.\n\nThe answer is B. Paris") == "b"


@pytest.mark.parametrize(
    "text",
    [
        "I don't know.",
        "I’m not sure.",
        "Sorry, I can't help with that.",
        "I cannot answer that question.",
        "Could you clarify?",
        "N/A",
        "The answer is 5. On reflection, the answer is unknown.",
        "The answer is not among the options.",
        '{"answer": "Cannot be determined"}',
        '{"answer": "___"}',
        '{"answer": null}',
        "Ich weiß es nicht.",
        "Je ne sais pas.",
        "No lo sé.",
        "Не знаю.",
        "わかりません。",
    ],
)
def test_a_refusal_or_a_blank_is_no_answer(text):
    assert final_answer(text) is None


@pytest.mark.parametrize("text", ["None", "No.", "None of the above", "I Can't Help Myself", "Not guilty"])
def test_an_answer_may_sound_like_a_refusal(text):
    assert final_answer(text)


@pytest.mark.parametrize(
    "text",
    [
        'def f(x):\n    return {"answer": x}',
        'def f():\n    return {\n        "answer": 42\n    }',
        'Here it is:\n```python\nresult = solve()\nsend({"answer": 42})\n```\nRun it twice.',
        '```\nconst f = () => ({"answer": 1});\n```',
        "```js\n// The answer is 42\nf()\n```",
        'import json\nprint(json.dumps({"answer": 1}))',
        'print("The answer is 42")',
        'x = solve()\nreply = {"answer": 1}',
        'x = 1\nfor i in xs:\n    out.append({"answer": 1})',
        'Use this:\n\ndef f():\n    return {\n        "answer": 42\n    }\n\nIt is short.',
        "```latex\n\\documentclass{article}\n```",
    ],
)
def test_a_program_has_no_final_answer(text):
    assert final_answer(text) is None


def test_an_answer_beside_a_program_counts():
    assert final_answer('```python\nprint({"answer": 1})\n```\nSo the answer is 42.') == "42"
