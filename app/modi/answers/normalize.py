"""One spelling for a short answer: `$1,000.00` and `**1000**` are `1000`, and `8 grams` is `8 g`."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

MAX_FINAL_CHARS = 400

_REPLACEMENTS = str.maketrans(
    {"−": "-", "⁄": "/", "’": "'", "‘": "'", "“": "'", "”": "'", '"': "'", "«": "'", "»": "'"}
    | {"「": "'", "」": "'", **{wide: str(digit) for digit, wide in enumerate("０１２３４５６７８９")}}
)
# An exclamation mark after a number or a variable is a factorial.
_FULL_STOP = re.compile(r"(?:(?<!\.)\.|。|(?<=[^\W\d]{2})!{1,3})$")
_ENCLOSED = re.compile(r"('|\*|___) ?(.+?) ?\1")
_SPACED_LITERAL = re.compile(r"'(?:\s.*|.*\s|.*(?:\s\s|[\t\n]).*)'", re.DOTALL)  # where spaces are the point
_INCHES = re.compile(r'^([\d.]{1,20})"(?=\.?$)')
_LETTERS = re.compile(r"[^\W\d_]+")
_FUNCTIONS = {"sqrt", "sin", "cos", "tan", "log", "exp"}
_SPACE_BY_SYMBOL = re.compile(r" (?=\W)|(?<=\W) ")
_IMPLIED_PRODUCT = re.compile(r"(?<=[\d)])[ *](?=[^\W\d])|(?<=\w)[ *](?=sqrt|pi\b)")
_NUMBER_PAIR = re.compile(r"(-?[\d./]+)(?:, |,? and )(-?[\d./]+)")


def normalize(answer: str) -> str:
    text = _INCHES.sub(r"\1 inch", unicodedata.normalize("NFC", answer)).translate(_REPLACEMENTS).strip()
    if len(text) > MAX_FINAL_CHARS:
        return " ".join(text.casefold().split())
    if text.startswith(("[", "(", "{")) and "'" in text:
        # In a literal such as ['a b', 'C'], what stands between quotes counts exactly.
        parts = text.rstrip(".").split("'")
        parts[::2] = ["".join(part.split()) for part in parts[::2]]
        return "'".join(parts)
    if _SPACED_LITERAL.fullmatch(text):
        return text
    text = _trimmed(" ".join(plain(text).split()))
    if pair := _NUMBER_PAIR.fullmatch(text):
        return f"{pair[1]}, {pair[2]}"  # the space sets it apart from a decimal comma
    if quantity := quantity_in(text):
        number, unit = quantity
        return f"{number} {unit if unit_named(unit) else _words(unit)}".strip()
    if _is_formula(text):
        return _IMPLIED_PRODUCT.sub("", _SPACE_BY_SYMBOL.sub("", text))
    return _words(text).removeprefix("the ") or answer.strip(" .*\n")


def _trimmed(text: str) -> str:
    text = _FULL_STOP.sub("", text).rstrip()
    enclosed = _ENCLOSED.fullmatch(text)
    return _FULL_STOP.sub("", enclosed[2]) if enclosed else text


def _is_formula(text: str) -> bool:
    """In a formula the case of a letter counts: `R - r` is not `r - R`."""
    has_words = any(len(word) > 2 and word not in _FUNCTIONS for word in _LETTERS.findall(text))
    return not has_words and bool(re.search(r"[-+*/^=<>≤≥(]|\d ?[^\W\d]", text))


def _words(text: str) -> str:
    return _SPACE_BY_SYMBOL.sub("", _LETTERS.sub(_folded, text))


def _folded(match: re.Match[str]) -> str:
    """Mixed case, as in `mRNA` or `aBc`, is deliberate."""
    word = match[0]
    return word.casefold() if word.isupper() or word[1:] == word[1:].lower() else word


# Markdown and LaTeX become plain text, with parentheses wherever braces did the grouping.

_MAX_DEPTH = 6
_GROUP = r"\{([^{}]{0,400})\}"
_WRAPPER = re.compile(rf"\\(?:text(?:bf|it|rm)?|math(?:rm|bf|it)|operatorname|mbox|boxed)\s?{_GROUP}")
_SPACING = re.compile(r"\\[,;: ]|\\q?quad\b|(?<=\w)~")
_MARKUP = re.compile(
    r"(?<!\\)\\[!()\[\]]|\\(?:left|right|displaystyle)(?![a-z])|\\?\$|`"
    r"|(?<![\w)\s])\*\*|^\*\*|(?<=\s)\*\*(?!\s)|(?<!\s)\*\*(?![\w(-])"  # bold, but not the power in `2**3`
)
_FRACTION = re.compile(rf"\\[dtc]?frac\s?(?:{_GROUP}|(\w))\s?(?:{_GROUP}|(\w))")
_ROOT = re.compile(rf"(?:\\sqrt|√)\s?(?:{_GROUP}|\(([^()]{{1,80}})\)|((?<=√)[\d.]*\d|\w))")
_SCRIPT = re.compile(rf"([\^_])\s?(?:{_GROUP}|\((-?\w)\))")
_SUPERSCRIPT = re.compile("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_RAISED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_ATOM = re.compile(r"\d+(?:\.\d+)?|[^\W\d]|pi|sqrt\([^()]*\)")
_DEGREES = re.compile(r"\^\s?(?:\{\\circ\}|\\circ)|\\degree")
_SYMBOLS = {
    **{r"\pi": " pi ", "π": " pi ", r"\infty": "∞", r"\pm": "±", r"\approx": "≈", r"\%": "%", "{,}": ","},
    **{r"\times": "*", r"\cdot": "*", "×": "*", "·": "*", "⋅": "*", "**": "^", r"\div": "÷"},
    **{r"\leq": "≤", r"\le": "≤", "<=": "≤", r"\geq": "≥", r"\ge": "≥", ">=": "≥", r"\neq": "≠"},
    **{"½": " 1/2", "⅓": " 1/3", "⅔": " 2/3", "¼": " 1/4", "¾": " 3/4", r"\{": "{", r"\}": "}"},
}
_SYMBOL = re.compile(
    "|".join(re.escape(name) + "(?![a-zA-Z])" * name[1:].isalpha() for name in _SYMBOLS if name != "**")
    + r"|(?<=[\w)]) ?\*\* ?(?=[\w(-])"
)


def without_markup(text: str) -> str:
    """The text without what only changes its looks: bold, fonts, spacing and maths delimiters."""
    if "\\" in text:
        text = _SPACING.sub(" ", _WRAPPER.sub(r"\1", _WRAPPER.sub(r"\1", text)))
    return _MARKUP.sub("", text)


def plain(text: str) -> str:
    text = _DEGREES.sub("°", without_markup(text))
    text = _SYMBOL.sub(lambda symbol: _SYMBOLS[symbol[0].strip()], text)
    text = _SUPERSCRIPT.sub(lambda raised: f"^{{{raised[0].translate(_RAISED)}}}", text)
    for _ in range(_MAX_DEPTH):  # from the innermost braces outwards
        before = text
        text = _ROOT.sub(lambda root: f" sqrt({(root[1] or root[2] or root[3] or '').strip()})", text)
        text = _WRAPPER.sub(r"\1", _FRACTION.sub(_fraction, _SCRIPT.sub(_script, text)))
        if text == before:
            break
    return text


def _script(match: re.Match[str]) -> str:
    value = (match[2] or match[3] or "").strip()
    return f"{match[1]}{value} " if _ATOM.fullmatch(value.removeprefix("-")) else f"{match[1]}({value})"


def _fraction(match: re.Match[str]) -> str:
    above, below = (match[1] or match[2] or "").strip(), (match[3] or match[4] or "").strip()
    if re.search(r".[-+/]|[±\\]", above):
        above = f"({above})"
    if not _ATOM.fullmatch(below):
        below = f"({below})"
    before, after = match.string[: match.start()].rstrip()[-1:], match.string[match.end() :].lstrip()[:1]
    binds_tighter = before in ("^", "_", "/", "÷") or after in ("^", "!")
    # The spaces keep `1\frac{1}{4}` from becoming 11/4.
    return f"({above}/{below})" if binds_tighter else f" {above}/{below} "


# Numbers are spelled by value, with whatever they count or measure.

_COUNTING = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty"""
_WORDS = _COUNTING.split()
_QUANTITY = re.compile(
    r"""(?:x\ ?=\ ?)?(?:(?i:about|approximately|approx\.?|roughly|around|exactly
        |etwa|ungefähr|aproximadamente|environ|примерно|около)\ |[≈~約约]\ ?)?
    (?P<sign>[-+]?)\ ?(?P<currency>[€£¥]?)\ ?
    (?: (?:(?P<whole>[1-9]\d{0,29})\ )?(?P<fraction>(?:0|[1-9]\d{0,29})\ ?/\ ?[1-9]\d{0,29})
      | 0,(?P<tenths>\d{3,30})
      | (?P<decimal>(?:[1-9]\d{0,2}(?:(?:,\d{3}){1,9}|(?:\ \d{3}){1,9})|0|[1-9]\d{0,29})
                   (?:\.\d{1,30})?|\.\d{1,30}) )
    (?:\ (?P<scale>thousand|[mb]illion|trillion)\b)?
    (?P<gap>\ ?)(?P<unit>(?:[%°℃℉€£¥¢]|[^\W\d_]).{0,60})?""",
    re.VERBOSE,
)


class Quantity(NamedTuple):
    number: str  # a decimal where that is exact, or else a fraction in lowest terms
    unit: str  # a unit's one name, or whatever else follows the number


def quantity_in(text: str) -> Quantity | None:
    """The quantity that is the whole of this plain text."""
    if text.lower() in _WORDS:
        return Quantity(str(_WORDS.index(text.lower())), "")
    if not (match := _QUANTITY.fullmatch(text)):
        return None
    written = match["unit"] or ""
    unit = unit_named(written)
    if unit is None and not (match["gap"] and re.match(r"(?!pi\b|sqrt\b)[^\W\d]{2}", written)):
        return None  # a formula such as `2x`, or a name such as `3M`
    if match["whole"] and Fraction(match["fraction"].replace(" ", "")) >= 1:
        return None
    digits = match["fraction"] or match["decimal"] or f"0.{match['tenths']}"
    value = int(match["whole"] or 0) + Fraction(re.sub("[, ]", "", digits))
    value *= SCALES.get(match["scale"], 1) * (-1 if match["sign"] == "-" else 1)
    unit = written if unit is None else unit
    return Quantity(_spelled(value), " ".join(dict.fromkeys(filter(None, (match["currency"], unit)))))


def _spelled(value: Fraction) -> str:
    if value.denominator > 1 and Fraction(decimal := repr(float(value))) == value:
        return decimal
    return str(value)


# Each common unit has one name. Units are never converted, and symbols keep their case: mW is not MW.

_NAMES = {
    "": "dollar|usd|us dollar|°|degree|deg",  # written or not at will, so they are no part of the spelling
    "%": "percent|per cent",
    "°C": "° C|℃|degree celsius|degree C|degrees C|celsius",
    "°F": "° F|℉|degree fahrenheit|degree F|degrees F|fahrenheit",
    "€": "euro|eur|EUR",
    "£": "gbp|GBP",
    "¥": "yen",
    "cent": "¢",
    "mm": "millimeter|millimetre",
    "cm": "centimeter|centimetre",
    "m": "meter|metre",
    "km": "kilometer|kilometre",
    "inch": "inches",
    "ft": "foot|feet",
    "yd": "yard",
    "mile": "mi",
    "mg": "milligram",
    "g": "gram",
    "kg": "kilogram|kilo",
    "oz": "ounce",
    "lb": "lbs",
    "pound": "pound",
    "ton": "ton",
    "mL": "ml|milliliter|millilitre",
    "L": "l|liter|litre",
    "gallon": "gal",
    "ms": "millisecond",
    "s": "sec|second",
    "min": "minute",
    "h": "hr|hrs|hour",
    "day": "day",
    "week": "week",
    "month": "month",
    "year": "yr|yrs",
    "mph": "miles per hour|mi/h",
    "km/h": "kph|kilometers per hour|kilometres per hour",
    "m/s": "meters per second|metres per second",
    "K": "kelvin",
    "N": "newton",
    "J": "joule",
    "W": "watt",
    "V": "volt",
    "Hz": "hertz",
    "Ω": "ohm|ohms|\\Omega",
    "mol": "mole",
    "rad": "radian",
}
_UNITS = {name: unit for unit, names in _NAMES.items() for name in [unit, *names.split("|")]} | {"USD": ""}
_PREFIXED = re.compile(r"[nµμmkMGT](?:m|g|s|W|Wh|J|V|A|N|Pa|Hz|eV|B|b)|Pa|eV|atm|k?cal")
_DATE = re.compile(r"(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber|BC|AD")
SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}


def unit_named(name: str) -> str | None:
    """`g` for `grams`; None for a word that is not a unit."""
    if len(name) > 3 and name not in _UNITS:
        name = re.sub(r"^degrees\b", "degree", name.lower())
        name = name if name in _UNITS else name.removesuffix("s")
    return name if _PREFIXED.fullmatch(name) else _UNITS.get(name)


def is_measure(word: str) -> bool:
    """Whether the word changes what the number before it means."""
    return word in SCALES or bool(_DATE.fullmatch(word) or unit_named(word.removeprefix("\\")))
