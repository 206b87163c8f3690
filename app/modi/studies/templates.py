"""Templates: placeholders such as `{choices[0]}` and `{choices:(a)}`, and Jinja where those end."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from modi.data.questions import LABEL_STYLE, Question, QuestionOptions, labelled
from modi.errors import InputError, prefixed
from modi.studies.sandbox import check_length, render, shown, variables
from modi.tables import as_text, column_key

# Braces around anything else, as in JSON, are left alone; so is LaTeX's \boxed{x}.
PLACEHOLDER = re.compile(
    r"\{\{ *(?P<double>[^\W\d]\w*) *\}\}"
    r"|(?P<command>\\[A-Za-z]{2,})?\{(?P<name>[^\W\d]\w*)(?P<path>(?:\[-?\w+\]|\.[^\W\d]\w*)*)"
    rf"(?::(?P<style>{LABEL_STYLE})(?:\|(?P<separator>[^{{}}]+))?)?\}}"
)
_FIRST_PLACEHOLDER = 0xE000  # Characters for private use, which no text has and no filter changes.
_LABEL = r"(?<![^\s(\[;,|*])([A-Za-z]|\d\d?|[IVX]+|[ivx]+)(?:[.):\]]|\s?[-=])\**\s*[\"']?"

STATEMENT = re.compile(r"\{%[-+]?\s*(?:for|if|set|raw|filter|macro|with)\b")
_EXPRESSION = re.compile(r"\{\{-?\s*([^\W\d]\w*)\s*(?:[.\[|(~+*-]| if | or )")
_TAGS = re.compile(r"\{%\s*raw\s*%\}.*?\{%\s*endraw\s*%\}|\{\{.*?\}\}|\{%.*?%\}", re.S)
_OFFERED = "but the questions offer only {} (never the reference)"


class Template:
    """One template, plain or Jinja, checked against the questions' fields."""

    def __init__(self, name: int | str, text: str, fields: Collection[str]) -> None:
        self.name, self.text = name, text
        # `{{question}}` and `{{"answer": 4}}` occur in plain templates too.
        has_expression = any(column_key(each) in fields for each in _EXPRESSION.findall(text))
        self._is_jinja = has_expression or bool(STATEMENT.search(text))
        with prefixed(f"template {name!r} "):
            self._names = _jinja_names(text, fields) if self._is_jinja else _plain_names(text, fields)
            if not self._names:
                raise InputError(f"has no placeholder; add one of {_listed(fields)}")
        self.used = set(map(column_key, self._names))
        self.is_plain = not self._is_jinja and not any(map(_is_extended, _placeholders(text)))

    def fill(self, question: Question) -> str:
        with prefixed(f"{question.place}: template {self.name!r} "):
            return self._fill(question.fields)

    def labels(self, question: Question) -> list[str | None] | None:
        """What stands before each option in the prompt, such as `B` or `ii`. None if one is missing."""
        options = question.options
        if not options:
            return None
        marks = QuestionOptions([chr(_FIRST_PLACEHOLDER + at) for at in range(len(options))])
        marks.style = options.style
        fields = {key: marks if cell is options else cell for key, cell in question.fields.items()}
        fields |= dict(zip(options.columns, marks, strict=False))
        with suppress(InputError):
            prompt = self._fill(fields)
            if all(mark in prompt for mark in marks):
                return [match[1] if (match := re.search(_LABEL + mark, prompt)) else None for mark in marks]
        return None

    def _fill(self, fields: Mapping[str, Any]) -> str:
        if self._is_jinja:
            cells = {name: fields[column_key(name)] for name in self._names}
            return render(self.text, {name: "" if cell is None else cell for name, cell in cells.items()})
        length, longest = 0, 0

        def counted(match: re.Match[str]) -> str:
            nonlocal length, longest
            text = match[0] if match["command"] else _value(match, fields)
            length, longest = length + len(text), max(longest, len(text))
            check_length(length - longest)  # One long document is the question's size, not the template's.
            return text

        return PLACEHOLDER.sub(counted, self.text)


def _value(match: re.Match[str], fields: Mapping[str, Any]) -> str:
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


def _plain_names(text: str, fields: Collection[str]) -> set[str]:
    """The placeholders that are filled. Raises for one in single braces that no field fills."""
    names = set()
    for match in _placeholders(text):
        if column_key(name := match["double"] or match["name"]) in fields:
            names.add(name)
        elif match["name"]:
            hint = "" if _is_extended(match) else f"; to keep it as text, write {{{{{name}}}}}"
            raise InputError(f"has {match[0]}, {_OFFERED.format(_listed(fields))}{hint}")
    return names


def _jinja_names(text: str, fields: Collection[str]) -> set[str]:
    """The variables of a Jinja template. Raises for one that no field fills."""
    names = variables(text)
    if unknown := sorted(set(map(column_key, names)) - set(fields)):
        raise InputError(f"has {unknown[0]}, {_OFFERED.format(_listed(fields))}")
    for match in _placeholders(_TAGS.sub("", text)):
        if column_key(match["name"] or "") in fields:
            raise InputError(f"is Jinja, which would send {match[0]} as it is; write {{{match[0]}}}")
    return names


def _placeholders(text: str) -> list[re.Match[str]]:
    return [match for match in PLACEHOLDER.finditer(text) if not match["command"]]


def _is_extended(match: re.Match[str]) -> bool:
    return bool(match["path"] or match["style"])


def _listed(fields: Collection[str]) -> str:
    return ", ".join(f"{{{field}}}" for field in fields)
