import json
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modi.errors import InputError, NoAnswerError
from modi.prompteval.files.templates import read_templates
from modi.studies.variants import FIELD, choices_for, make_variants, varied
from tests.support.service import pool_of

QUIZ = "Pick the best option.\nQuestion: {question}\n{choices}\nAnswer:"
PIECES = [
    "Be brief.",
    "Q: {question}",
    "Text:",
    "{passage}",
    "A. {a}",
    "B. {b}",
    "{choices}",
    "Answer:",
    '{"a": 1}',
]


def test_variants_are_seeded_distinct_and_balanced_and_the_first_is_the_prompt():
    variants = make_variants(QUIZ, 30, seed=1)
    assert variants == make_variants(QUIZ, 30, seed=1) != make_variants(QUIZ, 30, seed=2)
    assert next(iter(variants.texts.items())) == ("original", QUIZ)
    assert len(set(variants.texts.values())) == 30
    for factor, choices in choices_for(QUIZ).items():
        counts = Counter(each[factor] for each in variants.factors.values())
        assert counts.keys() == set(choices)
        assert max(counts.values()) - min(counts.values()) <= 1
    assert len(choices_for(QUIZ)) == 6


@pytest.mark.parametrize(
    ("template", "choices", "expected"),
    [
        (
            QUIZ,
            {"separator": "dash", "case": "upper"},
            "Pick the best option.\nQUESTION - {question}\n{choices}\nANSWER -",
        ),
        (
            QUIZ,
            {"order": "instruction moved", "spacing": "space"},
            "Question: {question} {choices} Pick the best option. Answer:",
        ),
        ("Q: {q} A:", {"spacing": "new line", "case": "lower"}, "q: {q}\na:"),
        ("Text:\n{text}\nLabel:", {"separator": "colon"}, "Text: {text}\nLabel:"),
        (
            "{q}\nA. {a}\nB. {b}\nC. {c}",
            {"option_labels": "I.", "option_separator": "semicolon"},
            "{q}\nI. {a}; II. {b}; III. {c}",
        ),
        ("{q} A) {a} B) {b}", {"option_labels": "1."}, "{q} 1. {a} 2. {b}"),
        ("{q}\n{options}", {"option_labels": "(A)"}, "{q}\n{options:(A)}"),
    ],
)
def test_a_choice_changes_only_its_own_part(template, choices, expected):
    assert varied(template, choices) == expected


def test_what_the_prompt_refers_to_does_not_change():
    assert choices_for("Reply with a letter.\n{question}\n{choices}")["option_labels"] == [
        "as written",
        "(A)",
        "a)",
    ]
    assert choices_for("Reply A, B or C.\n{question}\n{choices}")["option_labels"] == ["as written", "(A)"]
    assert "order" not in choices_for("Answer the following.\nQ: {question}\nA:")
    assert "order" not in choices_for("{premise}\n{hypothesis}")
    assert "case" not in choices_for('Reply "Yes" or "No".\n{question}')


@given(
    st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(["\n", "\n\n", " "])), min_size=1, max_size=6)
)
def test_a_template_survives_parsing_and_every_variant_keeps_its_fields(pieces):
    template = "".join(map("".join, pieces))

    def fields(text):
        return sorted(re.match(r"\W+(\w+)", each)[1] for each in re.findall(FIELD, text))

    assert varied(template, {}) == template
    last_choices = {factor: choices[-1] for factor, choices in choices_for(template).items()}
    assert fields(varied(template, last_choices)) == fields(template)


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.jsonl"])
def test_the_file_reads_back_with_its_factors_and_is_never_overwritten(modi_eval, name):
    Path("p.txt").write_text(f"=== {QUIZ} \n")
    modi_eval(f"vary p.txt --count 12 --keep order --out {name}")
    assert read_templates(Path(name)) == make_variants(f"=== {QUIZ} ", 12, 0, kept=["order"])
    assert not re.search(r'[,"]===', Path(name).read_text()) or name != "t.csv"
    with pytest.raises(InputError, match="exists"):
        modi_eval(f"vary p.txt --out {name}")


def test_a_paraphrase_counts_only_with_the_same_placeholders(modi_eval, worker):
    Path("pool.json").write_text(json.dumps(pool_of(worker.url)))
    replies = iter(
        [
            "Solve it.",
            "Do {question} {x}",
            "solve {question}",
            "Sure! <template>Work out {question}</template>",
        ]
    )
    worker.script = lambda seen: next(replies, "No.")
    kept = "--keep case --keep spacing --keep order"
    command = rf"vary Solve\n{{question}} --paraphrases 1 --model small -c pool.json {kept}"
    rows = list(map(json.loads, modi_eval(command).stdout.splitlines()))
    assert [(row["template"], row["factor_wording"]) for row in rows] == [
        ("Solve\n{question}", "as written"),
        ("Work out {question}", "paraphrase 1"),
    ]
    with pytest.raises(NoAnswerError, match="no usable paraphrase"):
        modi_eval(command)


@pytest.mark.parametrize(
    ("prompt", "message"), [("missing.txt", "is no file"), ("{question}", "--paraphrases")]
)
def test_a_prompt_that_cannot_vary_says_why(modi_eval, prompt, message):
    with pytest.raises(InputError, match=message):
        modi_eval(f"vary {prompt}")
