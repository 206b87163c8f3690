"""Column names and cells, however a file spells them."""

import json
import math
import re
import unicodedata
from functools import lru_cache
from typing import Any

from modi.errors import InputError

SUBTASK_MARK = "/"  # Between a subtask and an id that other subtasks use too.

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_VERDICTS = {
    **dict.fromkeys(("true", "yes", "y", "pass", "passed", "correct", "right", "✓", "✔", "✅"), 1.0),
    **dict.fromkeys(("false", "no", "n", "fail", "failed", "incorrect", "wrong", "✗", "✘", "❌"), 0.0),
}
_FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")


@lru_cache(maxsize=65_536)
def column_key(name: str) -> str:
    """What two spellings of one column share: `Prompt ID`, `prompt-id` and `prompt_id` are the same."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("-", " ").split())


def as_text(value: Any) -> str:
    """A cell as text. A whole number has no point, whichever way the file stored it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def as_number(value: Any, place: str, at_most: float = math.inf) -> float | None:
    """A cell as a number, or None if it is empty. Reads `0,5`, `50%` and `true` too.

    `1,000` is in doubt, unless numbers are `at_most` less than a thousand.
    """
    text = unicodedata.normalize("NFKC", as_text(value)).strip().lower()
    if text in _MISSING:
        return None
    if text in ("true", "false"):
        return float(text == "true")
    whole, _, fraction = text.partition(",")
    if len(fraction) == 3 and fraction.isdigit() and whole.strip("+-0") and at_most >= 1000:
        raise InputError(
            f"{place}: the comma in {text!r} may mark decimals or thousands; write it with a point"
        )
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{place}: {as_text(value)[:40]!r} is not a number")
    return number / 100 if text.endswith("%") else number


def as_verdict(value: Any) -> float | None:
    """1 or 0 for a cell such as `PASS`, `no` or `true`. None for any other."""
    return _VERDICTS.get(as_text(value).strip().lower()) if isinstance(value, str | bool) else None


def to_id(cell: Any) -> int | str:
    """One spelling for each id. A template that serves as its own id keeps its spaces."""
    text = unicodedata.normalize("NFC", as_text(cell))
    text = unguarded(text if "{" in text or "\n" in text.strip() else text.strip())
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,14}", text) else text


class Spellings:
    """Gives a label the spelling that it first had, so that `Birds` and `birds.` are one subtask."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def __call__(self, label: str) -> str:
        return self._first.setdefault(
            column_key(label).rstrip("."), unicodedata.normalize("NFC", label.strip())
        )


def guarded(text: str) -> str:
    """The text as a cell that no spreadsheet takes for a formula."""
    return f"'{text}" if _FORMULA_START.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text[:1] == "'" and _FORMULA_START.match(text, 1) else text


def is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None
