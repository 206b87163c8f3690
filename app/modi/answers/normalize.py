"""One spelling for a short answer: `$1,000.00` and `**1000**` are `1000`, and `8 grams` is `8 g`.

Only what is known to be a number, ordinary words, a formula or a list is respelled. Anything else may be a
command, a path or a symbol, in which every character counts, and it stays as it was written.
"""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

MAX_FINAL_CHARS = 400

_PLAIN_CHARACTERS = str.maketrans("−⁄’‘“”«»「」０１２３４５６７８９", '-/\'\'""""""0123456789')
# Not the dot in `git add .`, nor the mark in `3!` or `println!`.
_FULL_STOP = re.compile(r"""(?<=[\w)\]}'"`$%°€£!+#])\.$|(?<=\w\*\*)\.$|。$|^([A-Z][a-z]{2,}[a-z ]*|No)!+$""")
_INTEGER = re.compile(r"(0|[1-9][0-9]*)\.?")  # the commonest answer, which needs none of the rest
_EMPHASIZED = re.compile(r"(\*|___) ?([A-Z\d(][^*]*?) ?\1\.?")
_QUOTED = re.compile(r"""(`+|'|")((?:(?!\1).|(?<=\w)'(?=\w))+)\1""", re.DOTALL)
_STRING = re.compile(r"""'([^']*)'|"([^"]*)"|\s*([,:\[\](){}])\s*""")
_NUMBER_PAIR = re.compile(r"(-?[\d./]+)(?:, |,? and )(-?[\d./]+)")

_WORD = r"(?:(?:[A-Z]\.)++(?: ?[A-Z]\.)*+[^\W_]*+|\d++(?:[.,]\d++)++|[^\W_]++(?:['-][^\W_]++)*+'?)"
_WORDS = re.compile(rf"{_WORD}(?:\)?(?:[,.:;]| &)? \(?{_WORD})*+\)?")
_SHORT_WORDS = re.compile(r"A[nst]?|B[ey]|D[aeiou]|El|Go|He|I[fnst]|L[ae]|M[ey]|No|O[fnr]|So|To|Up|We")

_LATEX = re.compile(
    r"\\(?:[dtc]?frac|sqrt|text|math|mbox|boxed|begin|left|[cl]?dots|cdot|times|div|circ|degree|approx|infty"
    r"|pi|pm|cup|[lgn]eq?|sin|cos|tan|log|ln|alpha|beta|theta|quad)|\\[{%,!]|\{,\}"
)
_FUNCTIONS = re.compile(r"sqrt|sin|cos|tan|log|exp")
_OPERATOR = re.compile(r"[-+*/^=<>≤≥(,√π×²³½⅓⅔¼¾]|\d ?[^\W\d]")
_NOT_A_FORMULA = re.compile(
    r"""[^\W\d_]{3} | ^(?!pi|ln)[a-z]{2}\ [^=]                         # a word, or a command such as `ls`
      | [$%&@\#?;"'`~\\] | ^[*^/.] | --|\+\+|//|\s\.|!\ =|\*\ \* | \[[^,\]]*\]  # signs that belong to code
      | [\w)]\ (?:[-+/^]|\*\*?+)\S | [\w)](?:[-+/^]|\*\*?+)\s           # a space on one side, as in `a -b`
    """,
    re.VERBOSE,
)
_SPACE_BY_SYMBOL = re.compile(r" (?=\W)|(?<=\W) ")
_IMPLIED_PRODUCT = re.compile(r"(?<=\d)[ *](?=[^\W\d])|(?<=\w)[ *](?=sqrt|pi\b)")
# What has one meaning in prose or mathematics, and another in code or science.
AMBIGUOUS = re.compile(
    r"""^(?: \$\d | \d+[mLl]                                    # a script's argument; minutes, or a long
           | (?:(?:True|False|None|TRUE|FALSE)(?:,\ |$))+        # Python's or R's, and not JSON's
           | ['"](?:[-+]?\d[\d.]*|(?i:true|false|null|none)|\[.*\])['"] )$  # a value, but as a string
      | [\w)]\ ?\*\*\ ?[\w(-]                                   # a power, where `^` may be an exclusive or
      | \b[A-Za-z]\}?\ ?(?:×|\\times)\ ?(?:\\\w+\{)?[A-Za-z]\b  # a cross product, and not a dot product
      | <-\  | -\ - | \+\ \+ | (?<![\\\w])\w\{\d+,\ | \d[*\ ][ex]\d  # would be other code with no space
    """,
    re.VERBOSE,
)


def normalize(answer: str, is_strict: bool = False) -> str:
    """If strict, an answer that can be read in two ways stays as it was written."""
    if integer := _INTEGER.fullmatch(answer):
        return integer[1]
    text = unicodedata.normalize("NFC", answer).translate(_PLAIN_CHARACTERS).strip()
    if len(text) > MAX_FINAL_CHARS:
        return text
    text = _without_full_stop(_BOLD.sub(r"\1", text))
    if emphasized := _EMPHASIZED.fullmatch(text):
        text = _without_full_stop(emphasized[2])
    bare = _without_full_stop(without_markup(text).strip())
    if is_strict and AMBIGUOUS.search(bare) and not text.startswith(("`", "[", "{")):
        return bare.replace(" ** ", "**")
    if text == '""':
        return "''"
    if quoted := _QUOTED.fullmatch(text):
        mark, inner = quoted.groups()
        if mark == '"' and (words := _ordinary_words(_without_full_stop(inner))):
            return words
        if mark[0] == "`":
            return _list_literal(inner) or inner
        if "$" in inner:  # in a shell, the kind of quotes counts
            return text
        return f"'{inner}'" if inner != inner.strip() or (mark == "'" and inner.isdigit()) else inner
    if literal := _list_literal(text):
        return literal
    if re.match(r"- \d", bare):  # a minus, or a bullet
        return bare
    text = _without_full_stop(" ".join(plain(text).split()))
    if pair := _NUMBER_PAIR.fullmatch(text):
        return f"{pair[1]}, {pair[2]}"  # the space sets it apart from a decimal comma
    if quantity := quantity_in(text):
        number = f"≈{quantity.number}" if quantity.is_rough else quantity.number
        # Only a month loses its capital: `Mbit` is not `mbit`.
        return f"{number} {re.sub(_MONTH, lambda month: month[0].lower(), quantity.unit)}".strip()
    is_formula = _OPERATOR.search(bare) and not _NOT_A_FORMULA.search(_FUNCTIONS.sub("f", bare))
    if is_formula or (_LATEX.search(bare) and not re.match(r"\w:\\", bare)):
        return _IMPLIED_PRODUCT.sub("", _SPACE_BY_SYMBOL.sub("", text))
    return _ordinary_words(" ".join(bare.split())) or bare or answer.strip()


def _without_full_stop(text: str) -> str:
    return _FULL_STOP.sub(r"\1", text)


def _list_literal(text: str) -> str | None:
    """A list, tuple or mapping with strings in it. What stands between quotes counts exactly."""
    if not (text.startswith(("[", "(", "{")) and re.search("['\"]", text)) or "$" in text:
        return None
    return _STRING.sub(lambda part: part[3] or repr(part[1] or part[2] or ""), text)


def _ordinary_words(text: str) -> str | None:
    """The words without the capitals that only open a name or a sentence. None if the text is not words.

    Capitals stay in `CO`, `Co`, `mRNA` and `cd Documents`.
    """
    if not _WORDS.fullmatch(text):
        return None
    text = re.sub(r"(?<=\b[A-Z]\.) ", "", re.sub(r"^[Tt]he ", "", text))
    if text in ("No", "YES", "TRUE", "FALSE"):
        return text.lower()
    if text[0].islower() or len(text) < 3:
        return text
    return re.sub(r"\w+", lambda word: _uncapitalized(word[0]), text)


def _uncapitalized(word: str) -> str:
    is_ordinary = word.isalpha() and word.istitle() and (len(word) > 2 or _SHORT_WORDS.fullmatch(word))
    return word.lower() if is_ordinary else word


# Markdown and LaTeX become plain text, with parentheses wherever braces did the grouping.

_MAX_DEPTH = 6
_GROUP = r"\{([^{}]{0,400})\}"
_WRAPPER = re.compile(rf"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|operatorname|mbox|boxed)\s?{_GROUP}")
_SPACING = re.compile(r"(?<!\\)\\[,;: ]|\\q?quad\b|(?<=\w)~")
_THIN_THOUSANDS = re.compile(r"(?<=\d)(?:\\,|,\\! ?|[\u00a0\u2009\u202f])(?=\d{3}\b)")
# Marks count as markup only in pairs, which leaves `**kwargs`, `2**3`, `$HOME` and `\(` alone.
_BOLD = re.compile(r"(?<![\w)/*])\*\*(?![\s/*])(.{1,400}?)(?<![\s/(])\*\*(?![\w(/])")
_MATH_MODE = re.compile(
    r"(?<![\w\\$])(\$\$?)(?![$?!@#])((?:\\.|[^$\\]){1,400})\1(?![\w{(?!@#$])"
    r"|(?<![^\s(])\\[(\[](?![a-z]{3,20}\\[)\]]|\\\w\b)(.{1,400}?)\\[)\]](?![^\s.,;)])",
    re.DOTALL,
)
_SIZING = re.compile(r"\\!|\\(?:left|right|displaystyle)(?![a-z])")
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
    is_latex = _LATEX.search(text)
    text = _MATH_MODE.sub(lambda math: (math[2] or math[3]).strip(), _BOLD.sub(r"\1", text))
    text = _THIN_THOUSANDS.sub(",", text)
    if is_latex:
        text = _SIZING.sub("", _SPACING.sub(" ", _WRAPPER.sub(r"\1", _WRAPPER.sub(r"\1", text))))
    return re.sub(r"\\\$(?= ?[\d.\\])", "$", text)


def plain(text: str) -> str:
    """The text with its LaTeX and mathematical signs written as one would type them."""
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
_NUMBER_WORDS = _COUNTING.split()
_QUANTITY = re.compile(
    r"""(?:x\ ?=\ ?)?(?P<about>(?:(?i:about|approximately|approx\.?|roughly|around
        |etwa|ungefähr|aproximadamente|environ|примерно|около)\ |[≈约約]\ ?)?)
    (?P<sign>[-–+]?)\ ?(?P<currency>[$€£¥]?)\ ?
    (?: (?:(?P<whole>[1-9]\d{0,29})\ )?(?P<fraction>(?:0|[1-9]\d{0,29})\ ?/\ ?[1-9]\d{0,29})
      | 0,(?P<tenths>\d{3,30})
      | (?P<decimal>(?:[1-9]\d{0,2}(?:,\d{3}){1,9}|0|[1-9]\d{0,29})(?:\.\d{1,30})?|\.\d{1,30}) )
    (?:\ (?P<scale>thousand|[mb]illion|trillion)\b)?
    (?P<gap>\ ?)(?P<unit>(?:[%°℃℉$€£¥¢"]|[^\W\d_]).{0,60})?""",
    re.VERBOSE,
)
VERSION = re.compile(r"\d+\.\d*[1-9]0+")  # as an amount it would have no last zero


class Quantity(NamedTuple):
    number: str  # a decimal where that is exact, or else a fraction
    unit: str  # a unit's one name, or whatever else follows the number
    is_rough: bool = False  # as in `about 3`


def quantity_in(text: str) -> Quantity | None:
    """The quantity that is the whole of this plain text."""
    if text.lower() in _NUMBER_WORDS:
        return Quantity(str(_NUMBER_WORDS.index(text.lower())), "")
    if not (match := _QUANTITY.fullmatch(text)):
        return None
    written = match["unit"] or ""
    unit = unit_named(written)
    if unit is None and not (match["gap"] and re.match(r"(?!pi\b|sqrt\b)[^\W\d]{2}", written)):
        return None  # a formula such as `2x`, or a name such as `3M`
    if match["whole"] and Fraction(match["fraction"].replace(" ", "")) >= 1:
        return None
    digits = (match["fraction"] or match["decimal"] or f"0.{match['tenths']}").replace(" ", "")
    value = (int(match["whole"] or 0) + Fraction(digits.replace(",", ""))) * _SCALES.get(match["scale"], 1)
    has_unit = written and unit is not None
    is_amount = has_unit or any(match.group("about", "currency", "whole", "tenths", "scale"))
    # The version 3.10 is not 3.1, and the date or time signature 6/8 is not 3/4.
    is_name = not is_amount and (VERSION.fullmatch(digits) or (match["fraction"] and digits != str(value)))
    units = filter(None, (match["currency"].strip("$"), written if unit is None else unit))
    number = match["sign"].replace("–", "-") + (digits if is_name else _spelled(value))
    return Quantity(number, " ".join(dict.fromkeys(units)), bool(match["about"]))


def _spelled(value: Fraction) -> str:
    if value.denominator > 1 and Fraction(decimal := repr(float(value))) == value:
        return decimal
    return str(value)


# A common unit is spelled by its first name. None is converted, and symbols keep their case: mW is not MW.
# A dollar is written or not at will, so its name is empty.
_NAMES = r"""
    |$|dollar|usd|USD|us dollar; €|euro|eur|EUR; £|gbp|GBP; ¥|yen; cent|¢; %|percent|per cent
    °|degree|deg; rad|radian; K|kelvin; °C|° C|℃|degree celsius|degree C|degrees C|celsius
    °F|° F|℉|degree fahrenheit|degree F|degrees F|fahrenheit
    mm|millimeter|millimetre; cm|centimeter|centimetre; m|meter|metre; km|kilometer|kilometre
    inch|inches|"; ft|foot|feet; yd|yard; mile|mi
    mg|milligram; g|gram; kg|kilogram|kilo; oz|ounce; lb|lbs; pound; ton
    mL|ml|milliliter|millilitre; L|l|liter|litre; gallon|gal
    ms|millisecond; s|sec|second; min|minute; h|hr|hrs|hour; day; week; month; year|yr|yrs
    mph|miles per hour|mi/h; km/h|kph|kilometers per hour|kilometres per hour
    m/s|meters per second|metres per second
    N|newton; J|joule; W|watt; V|volt; Hz|hertz; Ω|ohm|ohms|\Omega; mol|mole"""
_SYNONYMS = [names.split("|") for names in re.split(r"; |\n +", _NAMES.strip())]
_UNITS = {name: names[0] for names in _SYNONYMS for name in names}
_PREFIXED = re.compile(r"[nµμmkMGT](?:m|g|s|W|Wh|J|V|A|N|Pa|Hz|eV|B|b)|Pa|eV|atm|k?cal")
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}


def unit_named(name: str) -> str | None:
    """`g` for `grams`; None for a word that is not a unit."""
    if len(name) > 3 and name not in _UNITS:
        name = re.sub(r"^degrees\b", "degree", name.lower())
        name = name if name in _UNITS else name.removesuffix("s")
    return name if _PREFIXED.fullmatch(name) else _UNITS.get(name)


_MONTH = r"(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber"
# Words beside a number that change what it says.
QUALIFIER_BEFORE = (
    r"at (?:least|most)|(?:more|less|fewer|greater|smaller) than|up to|not|minus|negative"
    r"|below|above|over|under"
)
QUALIFIER_AFTER = (
    r"below|above|under(?:ground|water)|or (?:more|less|\w+er)|at (?:least|most)|ago|[ap]\.?m|BCE?|AD"
    r"|(?:north|south|east|west)\w*|(?:in|de)crease|loss|squared|cubed|factorial"
    r"|more|fewer|less|higher|lower|earlier|later|dozen|hundred|thousand|(?:m|b|tr)illion|lakh|crore"
    rf"|{_MONTH}"
)
_GAP = r"(?:[ $*}]|\\[(),; ]|\\text\{){0,6}"
_BEFORE = re.compile(rf"(?:\b(?i:{QUALIFIER_BEFORE})|(?<=[$(])-|(?<=\S )-(?! )|[<>≤≥€£¥])(?={_GAP}$)")
_UNIT_AFTER = re.compile(rf"{_GAP}(\\?%|°[CF]|[^\W\d]{{1,20}}(?:/\w{{1,8}})?)")
_AFTER = re.compile(rf"{_GAP}((?:{QUALIFIER_AFTER}|Celsius|Fahrenheit|\\pi)\b|\\times ?10\^{{?-?\d+}}?)")


def qualified(value: str, before: str, after: str) -> str:
    """A value in a sentence, with the unit and the qualifiers from the text on either side of it."""
    if lead := _BEFORE.search(before[-30:]):
        value = f"{lead[0]} {value}"
    if (unit := _UNIT_AFTER.match(after)) and (name := unit_named(unit[1].removeprefix("\\"))) is not None:
        value, after = f"{value} {unit[1]}" if name else value, after[unit.end() :]
    return f"{value} {tail[1]}" if (tail := _AFTER.match(after)) else value
