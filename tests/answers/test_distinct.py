"""Answers that a reader could take for different never agree, however the reply frames them."""

import json

import pytest

from modi.answers.equivalence import agrees, equivalent, matches_reference
from modi.answers.final import final_answer, stated_answer
from modi.data.records import RecordedAnswer
from modi.data.scorers import agree

# One pair a line, with two spaces or more between its answers.
PAIRS = r"""
git branch -d        git branch -D
ls -r                ls -R
ls -l                ls-l
-v                   -V
--force              -force
rm -rf /tmp          rm -rf / tmp
rm -rf /a            rm -rf / a
git add .            git add
cd ..                cd .
cd Documents         cd documents
chmod +x run         chmod+x run
echo "$HOME"         echo '$HOME'
echo `date`          echo date
a > b.txt            a >> b.txt
:wq!                 :wq
println!             println
*/5 * * * *          * /5 * * * *
$HOME                HOME
$HOME/$USER          HOME/USER
$x                   x
$1                   1
$?                   ?
PATH                 path
**kwargs             kwargs
*args                args
__init__             init
_id                  id
...rest              rest
user_ID              user_id
User_id              user_id
getId                getID
Math.max             math.max
f(**a, **b)          f(a, b)
int* p               int *p
A*                   A
n                    N
d                    D
%M                   %m
%Y-%m-%d             %y-%m-%d
HH:mm                hh:mm
\d                   \D
\w+                  \W+
\bcat\b              \Bcat\B
^a+$                 ^a+
[a-z]                [A-Z]
[a-z ]               [a-z]
(ab)*c               (ab)c
\(a\)+               a+
a\;b                 a b
*.py                 .py
*test*               test
**/*.py              /*.py
README.md            readme.md
/Users/bob           /users/bob
~/bin                /bin
a~b                  a b
C:\Temp              C:\temp
3.10                 3.1
0.20                 0.2
Python 3.10          Python 3.1
3.10 or later        3.1 or later
~1.2                 1.2
^1.2.0               1.2.0
6/8                  3/4
+44                  44
100 200              100200
Co                   CO
No                   NO
Co2                  CO2
Hf                   HF
Mg                   mg
5 Mb                 5 MB
5 Mb                 5 mb
5 Cal                5 cal
5 Mbit               5 mbit
5k                   5K
$5                   €5
'5'                  5
- 5                  -5
v1.10                v1.1
a == b               a = b
A (positive)         A (negative)
\(foo\)              foo
5 mM                 5 mm
5 Mbps               5 MBps
US                   us
\Delta               \delta
Σ                    σ
'Hello'              'hello'
`String`             `string`
["it's a b"]         ["it's ab"]
['a', 1 2]           ['a', 12]
4 metres below sea level     4
4 metres below sea level     4 metres
4 metres below sea level     4 metres above sea level
5 degrees below zero         5
\boxed{5} more               \boxed{5} fewer
3 days ago                   3
at most 3                    3
3 or more                    3
about 3                      exactly 3
about 3                      3
5 dollars                    5 degrees
5 Mbit per second            5 mbit per second
Int                          int
Boolean                      boolean
20% increase                 20% decrease
Dockerfile                   dockerfile
Println                      println
Inf                          inf
-j 1                         -j
"""
# Equal where one side is known to be right, and never where both are models' answers.
AMBIGUOUS_PAIRS = r"""
$3                   3
$9                   9
True                 true
TRUE                 True
None                 none
False, True          false, true
2**3                 2^3
x ** 2 + 1           x^2 + 1
"3"                  3
'3.5'                3.5
'true'               true
"null"               null
'[1]'                [1]
5m                   5 metres
10L                  10 litres
a × b                a · b
u \times v           u \cdot v
x <- 1               x < -1
a - -b               a--b
a{2, 3}              a{2,3}
2*e3                 2e3
"""
SAME_VALUE = ("6/8", "+44", "$1", "- 5", "about 3", "5 dollars")  # for a scorer, which compares numbers
FRAMES = [
    "{}",
    "The answer is {}",
    "The answer is {}.",
    "**Answer:** {}",
    "**The answer is {}**",
    "Answer: `{}`",
    "The answer is:\n```\n{}\n```",
    "<answer>{}</answer>",
]


def pairs_in(table):
    return [tuple(part.strip() for part in line.split("  ", 1)) for line in table.strip().splitlines()]


@pytest.mark.parametrize(("one", "other"), pairs_in(PAIRS) + pairs_in(AMBIGUOUS_PAIRS))
def test_case_signs_and_spaces_count_outside_ordinary_words(one, other):
    framed = [(frame.format(one), frame.format(other)) for frame in FRAMES]
    framed += [(json.dumps({key: one}), json.dumps({key: other})) for key in ("answer", "command")]
    assert not [pair for pair in framed if final_answer(pair[0]) == final_answer(pair[1]) is not None]
    stated = stated_answer(one), stated_answer(other)
    assert not (all(stated) and agrees(*stated)) or one == "5 dollars"
    if one not in SAME_VALUE and (one, other) not in pairs_in(AMBIGUOUS_PAIRS):
        assert not (all(stated) and equivalent(*stated))


@pytest.mark.parametrize(("text", "reference"), [("$3", "3"), ("True", "true"), ("2**3", "2^3"), ("5m", "5")])
def test_a_reference_settles_what_an_ambiguous_answer_means(text, reference):
    assert matches_reference(text, reference)


@pytest.mark.parametrize(("one", "other"), [("8 apples", "8"), ("$18", "18"), ("(x+1)^2", "x^2 + 2x + 1")])
def test_agreement_still_accepts_more_than_a_vote(one, other):
    assert agrees(stated_answer(one), stated_answer(other))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (r"It lies \boxed{4} metres below sea level.", r"It lies \boxed{4} metres above sea level."),
        (r"It is $\boxed{5}$ degrees below zero.", "5"),
        (r"It takes at least $\boxed{3}$ moves.", r"It takes at most $\boxed{3}$ moves."),
        (r"So $x > \boxed{3}$.", r"So $x < \boxed{3}$."),
        (r"It is $-\boxed{3}$.", "3"),
        (r"It is \boxed{5} degrees Celsius.", r"It is \boxed{5} degrees Fahrenheit."),
        (r"It costs €\boxed{5}.", r"It costs £\boxed{5}."),
        (r"$\boxed{3} \times 10^8$", r"$\boxed{3} \times 10^{5}$"),
        (r"$\boxed{2}\pi$", "2"),
        (r"At \boxed{3} pm.", r"At \boxed{3} am."),
        ('{"x": 0.10000000000000000001}', '{"x": 0.1}'),
        ("The answer is **E. coli**.", "The answer is **E. faecalis**."),
        ("The answer is git add . Then commit.", "git add"),
    ],
)
def test_what_stands_around_a_value_counts(one, other):
    assert final_answer(one) != final_answer(other)


@pytest.mark.parametrize(
    "texts",
    [
        ["git branch -d", "`git branch -d`", "The answer is `git branch -d`.", "**git branch -d**"],
        ["$HOME", "The answer is $HOME.", "**Answer: `$HOME`**"],
        [
            "42",
            "**The answer is 42.**",
            "**Answer: 42**",
            "The answer is **42.** It is even.",
            "`42`",
            "$42$",
        ],
        ["2.5", "$2.50", "2.50 dollars"],
        ["yes", "Yes.", "YES", "Yes!"],
        ["No", "no.", "No!"],
        ["True", "True.", "**True**", "`True`", r"\boxed{\text{True}}"],
        ["None of the above", "none of the above."],
        ["The Lord of the Rings", "*The Lord Of The Rings*", '"Lord of the Rings."', "the lord of the rings"],
        ["J.K. Rowling", "J. K. Rowling."],
        ["-8", "−8", "–8"],
    ],
    ids=lambda texts: texts[0],
)
def test_mere_dress_does_not_count(texts):
    assert {final_answer(text) for text in texts} == {final_answer(texts[0])} != {None}


@pytest.mark.parametrize("values", [("-d", "-D"), ("3.10", "3.1"), ("1", 1), (10**23, 10**23 + 1)])
def test_every_character_of_a_tools_argument_counts(values):
    calls = [{"id": "1", "function": {"name": "f", "arguments": json.dumps({"x": each})}} for each in values]
    assert len({RecordedAnswer(model="m", text="", tool_calls=[call]).content for call in calls}) == 2


async def test_labels_by_agreement_are_as_strict_and_count_a_programs_layout():
    loop = "for x in xs:\n    add(x)\n    save()"
    assert await agree(loop, loop.replace("\n", " \r\n\n") + "\n", None)
    for pair in [
        (loop, loop.replace("    save", "save")),
        ("cd a\nls", "cd a ls"),
        ("$3", "3"),
        ("True", "true"),
    ]:
        assert not await agree(*pair, None)
