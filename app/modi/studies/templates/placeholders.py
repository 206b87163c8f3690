"""`{question}`, `{choices[0]}`, `{meta.topic}` and `{choices:(a)}`."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from modi.data.questions import LABEL_STYLE, Options, labelled
from modi.errors import InputError
from modi.tables import as_text, column_key

MAX_CHARACTERS = 2_000_000

# Braces around anything else, as in JSON, are left alone; so is LaTeX's \boxed{x}.
PLACEHOLDER = re.compile(
    r"\{\{ *(?P<double>[^\W\d]\w*) *\}\}"
    r"|(?P<command>\\[A-Za-z]{2,})?\{(?P<name>[^\W\d]\w*)(?P<path>(?:\[-?\w+\]|\.[^\W\d]\w*)*)"
    rf"(?::(?P<style>{LABEL_STYLE})(?:\|(?P<separator>[^{{}}]+))?)?\}}"
)


def used_fields(template: str, fields: Collection[str]) -> set[str]:
    """Raises for a placeholder that no field fills."""
    used = set()
    for match in PLACEHOLDER.finditer(template):
        if match["command"]:
            continue
        if (key := column_key(name := match["double"] or match["name"])) in fields:
            used.add(key)
        elif match["name"]:
            hint = "" if is_extended(match) else f"; to keep it as text, write {{{{{name}}}}}"
            raise InputError(
                f"has {match[0]}, but the questions offer only {listed(fields)} (never the reference){hint}"
            )
    return used


def is_extended(match: re.Match[str]) -> bool:
    return not match["command"] and bool(match["path"] or match["style"])


def listed(fields: Collection[str]) -> str:
    return ", ".join(f"{{{field}}}" for field in fields)


def fill(template: str, fields: Mapping[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        if match["command"]:
            return match[0]
        if (key := column_key(name := match["double"] or match["name"])) not in fields:
            return f"{{{name}}}"
        cell = fields[key]
        for step in re.findall(r"-?\w+", match["path"] or ""):
            try:
                cell = cell[int(step)] if isinstance(cell, list) else cell[step]
            except (LookupError, TypeError, ValueError):
                raise InputError(f"has {match[0]}, which the question lacks") from None
        if match["style"] and isinstance(cell, list):
            return labelled(map(as_text, cell), match["style"], match["separator"] or "\n")
        return shown(cell)

    length, longest = 0, 0

    def counted(match: re.Match[str]) -> str:
        nonlocal length, longest
        text = value(match)
        length, longest = length + len(text), max(longest, len(text))
        check_length(length - longest)  # One long document is the question's own size, not the template's.
        return text

    return PLACEHOLDER.sub(counted, template)


def check_length(num_characters: int) -> None:
    if num_characters > MAX_CHARACTERS:
        raise InputError(f"makes a prompt of over {MAX_CHARACTERS:,} characters")


def shown(cell: Any) -> str:
    if isinstance(cell, Options):
        return str(cell)
    return "\n".join(map(as_text, cell)) if isinstance(cell, list) else as_text(cell)
