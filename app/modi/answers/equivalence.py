"""Compares answers for scorers, which see both at once and have time, and so accept more than the vote.

`8` may match `8 g` and `8 kg`, though those two differ. No spelling can say that, so the vote misses it.
`agrees` compares two models' answers. `equivalent` and `matches_reference` trust one side to be right.
"""

import re
import threading
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

from modi.answers.final import Stated, is_non_answer, spelling, stated_answer, without_code
from modi.answers.normalize import (
    AMBIGUOUS,
    MAX_FINAL_CHARS,
    QUALIFIER_AFTER,
    QUALIFIER_BEFORE,
    VERSION,
    Quantity,
    normalize,
    plain,
    qualified,
    quantity_in,
    unit_named,
    without_markup,
)

_COUNTED = re.compile(
    r"(?:[a-z]+ ){0,2}(?:[a-z]{2,}s|people|children|men|women|feet|fish|sheep)(?:[ /][a-z]+){0,3}"
)
_CHANGES_THE_NUMBER = re.compile(
    rf"\b(?:{QUALIFIER_BEFORE}|{QUALIFIER_AFTER}|or|and|to|than|plus|before|after|mars|halves"
    r"|(?:dozen|hundred|thousand|[mb]illion|lakh|crore|third|quarter|(?!mon)\w+th)s)\b",
    re.IGNORECASE,
)


def agrees(one: Stated, other: Stated) -> bool:
    """Whether two models' answers are equal. One that can be read in two ways must be spelled alike."""
    spellings = spelling(one, is_strict=True), spelling(other, is_strict=True)
    return spellings[0] == spellings[1] or (not any(map(_is_ambiguous, spellings)) and equivalent(one, other))


def _is_ambiguous(spelled: str) -> bool:
    """Also true of a number that is rough, or may be a dialling code, a bullet, or a date such as 6/8."""
    is_unreduced = re.fullmatch(r"\d{1,9}/[1-9]\d{0,8}", spelled) and str(Fraction(spelled)) != spelled
    return bool(AMBIGUOUS.search(spelled) or spelled.startswith(("≈", "+", "- ")) or is_unreduced)


def equivalent(answer: Stated, reference: Stated, may_be_version: bool = True) -> bool:
    spellings = spelling(answer), spelling(reference)
    if spellings[0] == spellings[1]:
        return True
    if answer.is_exact or reference.is_exact:
        return False
    if _is_its_letter(answer.text, spellings[1]) or _is_its_letter(reference.text, spellings[0]):
        return True
    one, other = map(_quantity, spellings)
    if one and other:
        has_dollars = "$" in without_markup(answer.text) + without_markup(reference.text)
        if has_dollars and {one.unit, other.unit} & {"€", "£", "¥"}:
            return False
        is_amount = has_dollars or unit_named(one.unit) or unit_named(other.unit)
        if may_be_version and not is_amount and any(map(VERSION.fullmatch, (one.number, other.number))):
            return False
        return _same_quantity(one, other) or _same_quantity(other, one)
    if (quantity := one or other) and not re.fullmatch(r"[^\W\d_]?", quantity.unit):
        return False  # a unit of one letter may be a variable
    texts = answer.text, reference.text
    unshared = set(spellings[0]) ^ set(spellings[1])
    if any(letter.isupper() and letter.lower() in unshared for letter in unshared):
        return False  # math-verify would ignore the case of a variable
    return all(map(is_mathematics, texts)) and same_value(*texts)


def _is_its_letter(text: str, spelled: str) -> bool:
    """Whether the text opens with that option's letter. Beside a lone `B`, `B. Paris` has no initial."""
    return len(spelled) == 1 and spelled.isalpha() and bool(re.match(rf"{spelled.upper()}\. \w\w", text))


def _quantity(spelled: str) -> Quantity | None:
    is_scientific = re.fullmatch(r"-?\d(\.\d+)?e[-+]?\d\d?", spelled)
    return Quantity(spelled, "") if is_scientific else quantity_in(spelled)


def _same_quantity(bare: Quantity, other: Quantity) -> bool:
    if bare.unit and bare.unit != other.unit:
        return False
    value, other_value = Fraction(bare.number), Fraction(other.number)
    if not bare.unit and other.unit == "%" and value * 100 == other_value:
        return True
    # A fraction with no exact decimal matches one that is right to six figures.
    is_rounded = ("/" in bare.number) != ("/" in other.number) and "." in bare.number + other.number
    tolerance = abs(value) * Fraction(2, 10**6) if is_rounded else 0
    if abs(value - other_value) > tolerance:
        return False
    return bare.unit == other.unit or _is_a_unit(other.unit)


def _is_a_unit(words: str) -> bool:
    """Whether the words are a unit: true of `km` and `red apples`, not of `June`, `pm` or `or more`."""
    if _CHANGES_THE_NUMBER.search(words):
        return False
    first = re.split(r"[ /^]", re.sub(r"^(?:square|sq|cubic) ", "", words))[0]
    return unit_named(first) is not None or bool(_COUNTED.fullmatch(words))


# Against a reference, the answer may stand in a closing sentence, and be written in more ways.

_ABOUT_VERSIONS = re.compile(r"\b(?:versions?|releases?|section|chapter|python)\b", re.IGNORECASE)
_NAMED = re.compile(r"(?:\\angle ?)?[A-Za-z]{1,3}(?:_\w)? ?(?:=|\\in\b)\s*+(?=[^=]+$)")
_COUNTER = re.compile(
    r"(?<=\d) ?(?![十百千万萬亿億兆半多余成折倍月]|以[上下]|分之)[\u3040-\u9fff\uac00-\ud7af]{1,3}$"
)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|(?<=。)|(?<=[^:\s$\[\\])\s*\n\s*(?=[A-Z*#])")
_NUMBER = r"\\?[$€£]?(?:\d+(?:[.,]\d+| \d{3}\b)*|\.\d+)"
# A sign or a function beside a number is part of its value: `3√2`, `4π` and `ln 2` are not 3, 4 and 2.
_OPENING_SIGN = r"[±√∛∜] ?|\b(?:sqrt|log|ln|sin|cos|tan|exp) ?"
_CLOSING_SIGN = r"[√∛∜]\d+|π|pi\b|[¼-¾⅐-⅞‰]|⁻?[⁰¹²³⁴-⁹]+"
_TERM = rf"(?>(?:{_OPENING_SIGN})(?:{_NUMBER}|\({_NUMBER}\))|{_NUMBER})(?: ?(?:{_CLOSING_SIGN}))*+"
_VALUE = re.compile(
    r"\$\$[^$]+\$\$|\$(?:\\\$|[^$\n])+\$(?!\d)|\\\[.+?\\\]|\\\(.+?\\\)|\\begin\{.+\\end\{\w+\}"
    r"|-?\\[dt]?frac\{\w+\}\{\w+\}"
    rf"|(?<![\w.,/:^\\{{-])[-–−]?{_TERM}(?: ?[-+*/×=^:] ?-?{_TERM})*+(?![A-Za-z\d!^(√]|-\w)"
    r"|(?<=[\u3040-\u9fff])-?\d+(?:[./]\d+)?(?:[\u3040-\u9fff]{1,3}(?=。|$))?",
    re.DOTALL,
)
# Beside a box, as in "at least \boxed{3}" for "At least how many?", these words are no part of the answer.
_ECHOES_THE_QUESTION = re.compile(r"^at (?:least|most) | (?:ago|(?:in|de)crease|loss|north|south|east|west)$")
_COPULA = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals?|get|gives)(?: about| approximately| exactly)?:?|[=≈:是为])[\s*]*$"
)
_RESULT = re.compile(rf"\d[^=,;]{{0,30}} [-+*/x×÷] [^=,;]{{1,40}}= ?(-?{_NUMBER})$")  # of arithmetic
_IS_A_SENTENCE = re.compile(r"(?i:answer|\bis\b)|\b[a-z]+ +[a-z]+\b|[是为]|^(?:So|Thus|Hence|Therefore|We)\b")
_LABEL = re.compile(r"^(?:final )?ans(?:wer)?\.? ?[:=] ?", re.IGNORECASE)
_PLANS = re.compile(r"\b(?:add|subtract|multiply|divide|calculate|find)\b", re.IGNORECASE)
_IN_DOUBT = re.compile(
    r"\b(?:not|no|never|cannot|neither|or|if|unless|between|maybe|perhaps|might|but|wrong|incorrect|except"
    r"|suppose|assume|let|step|half|twice|root of)\b|n['’]t|[?？不或]",
    re.IGNORECASE,
)


def matches_reference(
    text: str, reference: str, pattern: re.Pattern[str] | None = None, prompt: str = ""
) -> bool:
    """Whether a reply's final answer is the reference's. The prompt tells a version from an amount."""
    if normalize(text) == normalize(reference):
        return True
    may_be_version = bool(_ABOUT_VERSIONS.search(prompt))
    wanted = list(_readings(reference, pattern))
    return any(
        equivalent(one, other, may_be_version) or _loosely_equivalent(one, other, may_be_version)
        for one in _readings(text, pattern)
        for other in wanted
    )


def label_key(text: str) -> str:
    """The spelling of a label or a name, in which words in capitals are words like any other."""
    if re.fullmatch(r"(?=.*[A-Z]{4})[A-Z][A-Za-z ,'-]*\.?|NO\.?", text := without_markup(text).strip()):
        text = text.title()
    return normalize(text)


def _readings(text: str, pattern: re.Pattern[str] | None) -> Iterator[Stated]:
    """The stated answer, and then the value that it, or else the closing sentence, arrives at."""
    text = text.strip()
    if stated := stated_answer(text, pattern):
        yield stated
        sentence = stated.text
        if "\\boxed" in text and (boxed := _ECHOES_THE_QUESTION.sub("", sentence)) != sentence:
            yield Stated(boxed)
        if stated.is_exact or is_non_answer(sentence) or quantity_in(spelling(stated)):
            return
        words = re.fullmatch(r"The [\w' ]+ is (\D+)", sentence)
        if words and sentence != text and not _IN_DOUBT.search(sentence):
            yield Stated(words[1])
    elif len(text) <= MAX_FINAL_CHARS and is_mathematics(text):
        yield Stated(text)
        return
    else:
        closing = _SENTENCE_BREAK.split(without_code(text)[-2 * MAX_FINAL_CHARS :].strip())[-2:]
        is_farewell = re.match(r"I hope|Hope |Let me know", closing[-1])
        sentence = closing[0 if is_farewell else -1]
    if value := _value_in(sentence):
        yield Stated(value, may_be_choice=False)


def _value_in(sentence: str) -> str | None:
    """The value that a sentence asserts: a closing result, its only value, or the only one after `is`."""
    sentence = _LABEL.sub("Answer is ", sentence)
    values, words = list(_VALUE.finditer(sentence)), _VALUE.sub(" ", sentence)
    if not values or _IN_DOUBT.search(words):
        return None
    last = values[-1]
    if result := _RESULT.search(sentence[: last.end()]):
        return qualified(result[1], "", sentence[last.end() :]) if "," not in sentence[last.end() :] else None
    if re.search(r"[\\{}\[\]_<>=+]|/(?![hs]\b)", words) or not _IS_A_SENTENCE.search(words):
        return None  # a formula, or a name such as `Apollo 11`
    if len(values) > 1 or _PLANS.search(words):
        values = [value for value in values if _COPULA.search(sentence, 0, value.start())]
    if len(values) != 1:
        return None
    before, after = sentence[: values[0].start()], sentence[values[0].end() :]
    is_in_a_list = re.match(r"\W*(?:,|and|to|times|in|out of) +[-$\\\d]", after)
    is_in_a_name = re.search(r"[a-z] [A-Z]\w+ $", before)
    return None if is_in_a_list or is_in_a_name else qualified(values[0][0], before, after)


def _loosely_equivalent(answer: Stated, reference: Stated, may_be_version: bool) -> bool:
    # JSON is compared exactly, but `[1, 4]` may also be an interval.
    if any(each.is_exact and not re.fullmatch(r"\[[-\d.,]+\]", each.text) for each in (answer, reference)):
        return False
    one, other = (without_markup(each.text).strip().rstrip(".。") for each in (answer, reference))
    if re.fullmatch("[a-j]", letter := spelling(reference).strip("'")):
        return bool(re.match(rf"\(?{letter}(?:\.?$|[).:] (?!.*\b[a-j][).] ))", one, re.IGNORECASE))
    if answer.text.strip("'\"`") == reference.text.strip("'\"`") or label_key(one) == label_key(other):
        return True
    if len(re.findall(r"=|\\in\b", f"{one} {other}")) == 1:  # `PQ = 7` is 7, but `y = 7` is not `x = 7`
        one, other = (each[name.end() :] if (name := _NAMED.match(each)) else each for each in (one, other))
    one, other = (re.sub(r"(?<=\d) (?=\d{3}\b)", ",", each) for each in (one, other))
    if bool(_COUNTER.search(one)) != bool(_COUNTER.search(other)):
        one, other = _COUNTER.sub("", one), _COUNTER.sub("", other)
    if "." in one + other:
        one, other = (re.sub(r"^([-–]?\d+),(\d\d?|\d{4,})\b(?!,)", r"\1.\2", each) for each in (one, other))
    return equivalent(Stated(one, may_be_choice=False), Stated(other, may_be_choice=False), may_be_version)


# Formulas are compared by math-verify. A pair can take 250 ms, so this is never used on the request path.

TIMEOUT_S = 5
_MAX_CHARS = 200

_NAMES = re.compile(
    r"\\begin\{\w+\}(?:\{[lcr]+\})?|\\end\{\w+\}|\\\\|\\[a-zA-Z]{2,}|sqrt|sin|cos|tan|log|ln|exp|pi"
)
_WORD = re.compile(
    r"[^\W\d_]{3}|(?<![\w)}])[^\W\d_]{2}(?![\w(^])|\d ?(?:st|nd|rd|th)\b"
    r"|['\"`]|\$\D|\\\w\b|==|\bv\d|^-[A-Za-z] ?\d"  # code
)
# math-verify would work out a range, a score, a date, a time or a code, and ignore the order of a ranking.
_NOT_ARITHMETIC = re.compile(
    r"\d+(?:[-–:]\d+)+|\d+(?:[./]\d+){2,}|0\d[\d/]*|\d+(?:, ?\d+){2,}|\d+,\d+|\[.*\]"
)
_EXPLOSIVE = re.compile(r"\^\(?-?\d{5}|\^\([^()]*[!^]|\^\w+ ?[!^]|\d{4}\)?!|!\)?[!^]|\)\^.*\)\^.*\)\^")
_PLAIN_ROOT = re.compile(r"(?<!\\)sqrt\(([^()]*)\)")


def is_mathematics(answer: str) -> bool:
    """Whether math-verify may read it. Anything with words may not: it reads `12 March` as 12."""
    if len(answer) > _MAX_CHARS:
        return False
    text = " ".join(plain(answer).split()).rstrip(".")
    has_notation = bool(re.search(r"[\d\\+/^=∞]|\bpi\b", text))
    is_worded = bool(_WORD.search(_NAMES.sub("1", text)) or re.search(r"\\(?:text|mbox|mathrm)", answer))
    return has_notation and not (is_worded or _NOT_ARITHMETIC.fullmatch(text) or _EXPLOSIVE.search(text))


def same_value(answer: str, reference: str) -> bool:
    from math_verify import verify

    # It rounds decimals before it compares them, which would make all tiny numbers equal.
    is_tiny = re.search(r"\.000|(?:10\^[{(]?|\d[eE])-", f"{answer} {reference}")
    places = 60 if is_tiny else 6
    return bool(verify(_parsed(reference), _parsed(answer), places, timeout_seconds=_timeout_s()))


@lru_cache(maxsize=4096)
def _parsed(answer: str) -> Any:
    from math_verify import LatexExtractionConfig, parse

    text = without_markup(answer).strip().rstrip(".") if "\\" in answer else plain(answer).rstrip(".")
    text = re.sub(r"(?<![\\a-z])pi\b", r"\\pi ", _PLAIN_ROOT.sub(r"\\sqrt{\1}", text))
    text = re.sub(r"\^(?:\(([^()]*)\)|(-?\d+))", r"^{\1\2}", text)
    latex = " ".join(text.split())
    return parse(f"${latex}$", [LatexExtractionConfig()], "no_fallback", parsing_timeout=_timeout_s())


def _timeout_s() -> int | None:
    """math-verify's time limit. It works by a signal, which only the main thread may set."""
    return TIMEOUT_S if threading.current_thread() is threading.main_thread() else None
