import sys

import pytest

from modi.data.questions import Question, QuestionOptions
from modi.errors import InputError
from modi.prompteval.files.templates import read_templates
from modi.studies import sandbox
from modi.studies.marking import chosen_option
from modi.studies.templates import Template

OPTIONS = QuestionOptions(["yes", "no"])
FIELDS = {"question": "Is {choices} odd?", "choices": OPTIONS, "hints": ["x", "y"], "meta": {"topic": "sums"}}
QUESTION = Question("line 2", FIELDS, options=OPTIONS)


@pytest.fixture(autouse=True)
def ample_time(monkeypatch):
    """The sandbox's limit is on the clock, so a machine that stalls would meet it."""
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 120)


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ("{question}\n{Choices}\n{hints}", "Is {choices} odd?\nA. yes\nB. no\nx\ny"),
        ('{{ question }} Say {"a": {"b": 1}} or {}', 'Is {choices} odd? Say {"a": {"b": 1}} or {}'),
        ('{"q": "{question}"} {{"a": 1}} {%d} {# x', '{"q": "Is {choices} odd?"} {{"a": 1}} {%d} {# x'),
        (r"{hints[1]} End with \boxed{answer} or {{answer}}", r"y End with \boxed{answer} or {answer}"),
        ("{meta.topic}: {choices[0]}/{choices[-1]}", "sums: yes/no"),
        ("{choices:(i)|; }", "(i) yes; (ii) no"),
        ("{% for c in choices %}{{ letters[loop.index0] }}) {{ c }} {% endfor %}", "A) yes B) no "),
        ("{{ Question | upper }}\n{{ choices }}\n", "IS {CHOICES} ODD?\nA. yes\nB. no\n"),
        ("{{ choices | labelled('1.', ' ') }}", "1. yes 2. no"),
    ],
)
def test_placeholders_are_filled_once_and_other_braces_stay(template, prompt):
    assert Template(0, template, FIELDS).fill(QUESTION) == prompt


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{qestion}", "offer only {question}"),
        ("Hi", "no placeholder"),
        ("{question} {options[0]}", "offer only"),
        ("{choices[2]}", r"line 2: template 0 has {choices\[2\]}, which the question lacks"),
        ("{{ question | trim }} {{ answer }}", "never the reference"),
        ("{question} {{ choices[0] }}", "write {{question}}"),
        ("{% for c in choices %}", "not valid Jinja"),
        ("{{ question.__class__.__mro__ }}", "unsafe"),
        ("{{ choices.append(1) }}", "unsafe"),
        ("{% for i in range(99999) %}{{ question * 9 }}{% endfor %}", "over 2,000,000 characters"),
        pytest.param(
            f"{{choices:A.|{' ' * 99_999}}}" * 30, "over 2,000,000 characters", id="many placeholders"
        ),
        ("{{ question }}" + "{% for a in 'a' %}" * 25 + "{% endfor %}" * 25, "nested too deeply"),
        ("{{ question ~ " + "(" * 500 + "1" + ")" * 500 + " }}", "nested too deeply"),
    ],
)
def test_a_template_that_cannot_be_filled_is_refused(template, message):
    with pytest.raises(InputError, match=message):
        Template(0, template, FIELDS).fill(QUESTION)


@pytest.mark.parametrize(
    ("template", "labels"),
    [
        ("{choices}", ["A", "B"]),
        ("{choices:1)|; }", ["1", "2"]),
        ("(a) {choices[1]} (b) {choices[0]}", ["b", "a"]),
        ("{choices[0]} or {choices[1]}?", [None, None]),
        ("{question}", None),
    ],
)
def test_labels_are_read_from_the_prompt_as_the_model_sees_it(template, labels):
    assert Template(0, template, FIELDS).labels(QUESTION) == labels


@pytest.mark.parametrize(
    ("text", "labels", "chosen"),
    [
        *(
            (text, "ABCD", 1)
            for text in ("B", "(b)", "**B.** Oslo", "The answer is B.", r"So $\boxed{\text{B}}$")
        ),
        *((text, "ABCD", 1) for text in ("oslo", "B Oslo", "A city in Norway is Oslo, as all of us know.")),
        ("B\n\nA. Rome is in Italy.", "ABCD", 1),
        ("C. Dickens", "ABCD", 2),
        ("Answer: 2. Oslo", "1234", 1),
        ("II", ["I", "II", "III", "IV"], 1),
        ("The answer is 2.", "ABCD", 3),
        ("4. 2", "1234", 3),
        *(
            (text, "ABCD", None)
            for text in ("", "E", "B or C", "A, C", "A. Rome\nB. Oslo", "It is not Rome.")
        ),
        *((text, "1234", None) for text in ("2", "1. Rome; 2. Oslo; 3.", "1) Rome 2) Oslo", "1. Oslo")),
    ],
)
def test_an_option_is_chosen_by_label_or_text_and_never_by_a_guess(text, labels, chosen):
    assert chosen_option(text, ["Rome", "Oslo", "Dickens", "2"], labels, False, None) == chosen


def test_templates_come_from_a_table_a_list_or_a_folder(tmp_path):
    (tmp_path / "t").mkdir()
    files = {
        "t.csv": "template\n{q} \nQ: {q}\n",
        "t.json": '["{q} ", "Q: {q}"]',
        "t/0.txt": "{q} \n",
        "t/1.md": "Q: {q}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for name in ("t.csv", "t.json", "t"):
        assert read_templates(tmp_path / name).texts == {0: "{q} ", 1: "Q: {q}"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
@pytest.mark.parametrize(
    "text",
    [
        "{{ question * 10**12 }}",
        "{{ 'x' | center(10**10) }}",
        "{{ question | center(10**10) | length }}",
        "{{ 'a\\nb' | indent(10**10) }}",
        "{{ '%9999999999s' % question }}",
        "{{ '{:>9999999999}'.format(question) }}",
        "{{ question.ljust(10**10) }}",
        "{{ '\\t'.expandtabs(2**31 - 1) }}",
        "{{ range(99999) | join(question * 9999) }}",
        "{{ (question * 9999) | replace('', question * 9999) }}",
        "{{ (question * 999) | wordwrap(1, wrapstring=question * 99999) }}",
        "{{ [question] | batch(10**10, question) | list }}",
        "{{ [[question]] | tojson(indent=10**10) }}",
        "{% set s = namespace(v=question) %}{% for _ in range(99) %}{% set s.v = s.v ~ s.v %}{% endfor %}",
        "{% macro m(s) %}{{ m(s + s) }}{% endmacro %}{{ m(question) }}",
        "{% set s %}{% for _ in range(9999) %}{{ question * 99999 }}{% endfor %}{% endset %}",
    ],
)
def test_a_template_that_builds_a_huge_value_is_refused_and_leaves_room_for_the_next(text):
    with pytest.raises(InputError, match="template 0 builds a value that is too large"):
        Template(0, "{{ question | trim }}" + text, FIELDS).fill(QUESTION)
    long = Question("line 2", {"question": "x" * 1_900_000})
    assert len(Template(0, "{{ question | trim }}", FIELDS).fill(long)) == 1_900_000


@pytest.mark.parametrize(
    "text",
    [
        "{% if 9 ** (9 ** 99) %}{% endif %}",
        "{% for a in letters %}" * 9 + "{% endfor %}" * 9,
        "{% macro m(n) %}{% if n %}{{ m(n - 1) + m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
    ],
)
def test_a_template_that_never_ends_is_refused_and_the_next_is_filled(text, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"takes over 0\.2 s"):
        patch.setattr(sandbox, "MAX_SECONDS", 0.2)
        Template(0, "{{ question | trim }}" + text, FIELDS).fill(QUESTION)
    assert Template(0, "{{ hints | join }}", FIELDS).fill(QUESTION) == "xy"


def test_one_long_document_fits_a_plain_template():
    question = Question("line 2", {"question": "x" * 3_000_000})
    assert len(Template(0, "Q: {question}", question.fields).fill(question)) == 3_000_003
