"""Whether an answer matches a reference, for scorers: all that the vote accepts, and what needs both in view.

`8` may match `8 g` and `8 kg`, though those two differ. No spelling can say that, so the vote misses it.
"""

import re
import threading
from fractions import Fraction
from functools import lru_cache
from typing import Any

from modi.answers.final import Stated, spelling
from modi.answers.normalize import Quantity, plain, quantity_in, unit_named, without_markup

_COUNTED = re.compile(
    r"(?:[a-z]+ ){0,2}(?:[a-z]{2,}s|people|children|men|women|feet|fish|sheep)(?:[ /][a-z]+){0,3}"
)
_CHANGES_THE_NUMBER = re.compile(
    r"\b(?:or|and|not|to|than|plus|minus|ago|mars|(?:dozen|hundred|thousand|[mb]illion|third|quarter|\w+th)s"
    r"|dozen|hundred|halves)\b"
)


def equivalent(answer: Stated, reference: Stated) -> bool:
    spellings = spelling(answer), spelling(reference)
    if spellings[0] == spellings[1]:
        return True
    if answer.is_exact or reference.is_exact:
        return False
    if _is_its_letter(answer.text, spellings[1]) or _is_its_letter(reference.text, spellings[0]):
        return True
    one, other = map(_quantity, spellings)
    if one and other:
        return _same_quantity(one, other) or _same_quantity(other, one)
    if any(quantity and quantity.unit and not _may_be_a_variable(quantity) for quantity in (one, other)):
        return False
    texts = answer.text, reference.text
    return all(map(is_mathematics, texts)) and same_value(*texts)


def _is_its_letter(text: str, spelled: str) -> bool:
    """Beside a lone `B`, the `B.` in `B. Paris` is no initial."""
    return (
        len(spelled) == 1
        and spelled.isalpha()
        and bool(re.match(rf"{re.escape(spelled.upper())}\. \w\w", text))
    )


def _quantity(spelled: str) -> Quantity | None:
    return Quantity(spelled, "") if re.fullmatch(r"-?[\d.]+e-\d{2}", spelled) else quantity_in(spelled)


def _may_be_a_variable(quantity: Quantity) -> bool:
    return len(quantity.unit) == 1 and quantity.unit.isalpha()


def _same_quantity(bare: Quantity, other: Quantity) -> bool:
    if bare.unit and bare.unit != other.unit:
        return False
    value, other_value = Fraction(bare.number), Fraction(other.number)
    if not bare.unit and other.unit == "%" and value * 100 == other_value:
        return True
    # A fraction with no exact decimal matches one that is right to six figures.
    is_rounded = ("/" in bare.number) != ("/" in other.number) and "." in bare.number + other.number
    if abs(value - other_value) > is_rounded * abs(value) * Fraction(2, 10**6):
        return False
    return bare.unit == other.unit or _is_a_unit(other.unit)


def _is_a_unit(words: str) -> bool:
    """True of `km` and `red apples`, and not of `June`, `pm` or `or more`."""
    if _CHANGES_THE_NUMBER.search(words):
        return False
    first = re.split(r"[ /^]", re.sub(r"^(?:square|sq|cubic) ", "", words))[0]
    return unit_named(first) is not None or bool(_COUNTED.fullmatch(words))


# Formulas are compared by math-verify. A pair can take 250 ms, so this is never used on the request path.

TIMEOUT_S = 5
_MAX_CHARS = 200

_NAMES = re.compile(r"\\begin\{\w+\}|\\end\{\w+\}|\\[a-zA-Z]+|sqrt|sin|cos|tan|log|ln|exp|pi")
_WORD = re.compile(r"[^\W\d_]{3}|(?<![\w)}])[^\W\d_]{2}(?![\w(^])|\d ?(?:st|nd|rd|th)\b|['\"]")
# math-verify would work out a range, a score, a date, a time or a code, and ignore the order of a ranking.
_NOT_ARITHMETIC = re.compile(r"\d+(?:[-–:]\d+)+|\d+(?:[./]\d+){2,}|0\d+|\d+(?:, ?\d+){2,}|\d+,\d+|\[.*\]")
_EXPLOSIVE = re.compile(r"\^\(?-?\d{5}|\^\([^()]*[!^]|\^\w+ ?[!^]|\d{4}\)?!|!\)?[!^]|\)\^.*\)\^.*\)\^")
_PLAIN_ROOT = re.compile(r"(?<!\\)sqrt\(([^()]*)\)")


def is_mathematics(answer: str) -> bool:
    """False for anything with words in it: math-verify reads `12 March` as 12."""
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
    """math-verify times out by a signal, which only the main thread may set."""
    return TIMEOUT_S if threading.current_thread() is threading.main_thread() else None
