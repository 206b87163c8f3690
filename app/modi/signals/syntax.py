"""Signal `parses`: whether the Python and the JSON in an answer are well formed. Nothing is ever run."""

import ast
import json
import re
import textwrap
import warnings

from modi.core.answer import Answer

NAME = "parses"
MAX_CHARS = 20_000  # parsing holds the event loop, so a longer answer has no signal
_FENCED = re.compile(r"^ {0,8}```(python|py|json)[ \t]*\r?\n(.*?)(?:^ {0,8}```|\Z)", re.M | re.S | re.I)
_BARE_PYTHON = re.compile(r"(?:def \w+\(|class \w+[(:]|import \w[\w., ]*$|from [\w.]+ import )", re.M)


def read(answer: Answer) -> dict[str, float]:
    """Empty where the answer holds neither."""
    text = answer.text.strip() if len(answer.text) <= MAX_CHARS else ""
    blocks = _FENCED.findall(text) or ([("python", text)] if _BARE_PYTHON.match(text) else [])
    return {NAME: float(all(_parses(*block) for block in blocks))} if blocks else {}


def _parses(language: str, source: str) -> bool:
    try:
        # A warning would copy a line of the answer into the log.
        with warnings.catch_warnings(action="ignore"):
            json.loads(source) if language.lower() == "json" else ast.parse(textwrap.dedent(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
