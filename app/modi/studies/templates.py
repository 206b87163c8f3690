"""Templates: placeholders such as `{choices[0]}` and `{choices:(a)}`, and Jinja where those end."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from modi.data.questions import LABEL_STYLE, Question, QuestionOptions, labelled
from modi.errors import InputError
from modi.studies.sandbox import check_length, render, shown, variables
from modi.tables import as_text, column_key

# Braces around anything else, as in JSON, are left alone; so is LaTeX's \boxed{x}.
PLACEHOLDER = re.compile(
    r"\{\{ *(?P<double>[^\W\d]\w*) *\}\}"
    r"|(?P<command>\\[A-Za-z]{2,})?\{(?P<name>[^\W\d]\w*)(?P<path>(?:\[-?\w+\]|\.[^\W\d]\w*)*)"
    rf"(?::(?P<style>{LABEL_STYLE})(?:\|(?P<separator>[^{{}}]+))?)?\}}"
)


def used_fields(template: str, fields: Collection[str]) -> set[str]:
    """The fields that a plain template uses. Raises for a placeholder that no field fills."""
    used = set()
    for match in PLACEHOLDER.finditer(template):
        if match["command"]:
            continue
        if (key := column_key(name := match["double"] or match["name"])) in fields:
            used.add(key)
        elif match["name"]:
            hint = "" if is_extended(match) else f"; to keep it as text, write {{{{{name}}}}}"
            raise InputError(f"has {match[0]}, {_offered(fields)}{hint}")
    return used


def is_extended(match: re.Match[str]) -> bool:
    return not match["command"] and bool(match["path"] or match["style"])


def _offered(fields: Collection[str]) -> str:
    return f"but the questions offer only {listed(fields)} (never the reference)"


def listed(fields: Collection[str]) -> str:
    return ", ".join(f"{{{field}}}" for field in fields)


def _fill_placeholders(template: str, fields: Mapping[str, Any]) -> str:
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


_FIRST_PLACEHOLDER = 0xE000  # Characters for private use, which no text has and no filter changes.
_LABEL = r"(?<![^\s(\[;,|*])([A-Za-z]|\d\d?|[IVX]+|[ivx]+)(?:[.):\]]|\s?[-=])\**\s*[\"']?"

STATEMENT = re.compile(r"\{%[-+]?\s*(?:for|if|set|raw|filter|macro|with)\b")
_EXPRESSION = re.compile(r"\{\{-?\s*([^\W\d]\w*)\s*(?:[.\[|(~+*-]| if | or )")
_TAGS = re.compile(r"\{%\s*raw\s*%\}.*?\{%\s*endraw\s*%\}|\{\{.*?\}\}|\{%.*?%\}", re.S)


class Template:
    """One template, plain or Jinja, checked against the questions' fields."""

    def __init__(self, name: int | str, text: str, fields: Collection[str]) -> None:
        self.name, self.text = name, text
        with self._named():
            self._jinja = _jinja_names(text, fields) if is_jinja(text, fields) else None
            self.used = (
                used_fields(text, fields) if self._jinja is None else set(map(column_key, self._jinja))
            )
            if not self.used:
                raise InputError(f"has no placeholder; add one of {listed(fields)}")
        self.is_plain = not self._jinja and not any(map(is_extended, PLACEHOLDER.finditer(text)))

    def fill(self, question: Question) -> str:
        with self._named(f"{question.place}: "):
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
        if not self._jinja:
            return _fill_placeholders(self.text, fields)
        cells = {name: fields[column_key(name)] for name in self._jinja}
        return render(self.text, {name: "" if cell is None else cell for name, cell in cells.items()})

    @contextmanager
    def _named(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{place}template {self.name!r} {error.message}") from None


def is_jinja(text: str, fields: Collection[str]) -> bool:
    """Whether a template is Jinja. `{{question}}` and `{{"answer": 4}}` occur in plain ones too."""
    return bool(STATEMENT.search(text)) or any(
        column_key(name) in fields for name in _EXPRESSION.findall(text)
    )


def _jinja_names(text: str, fields: Collection[str]) -> set[str]:
    """The variables of a Jinja template. Raises for one that no field fills."""
    names = variables(text)
    if unknown := sorted(set(map(column_key, names)) - set(fields)):
        raise InputError(f"has {unknown[0]}, {_offered(fields)}")
    for match in PLACEHOLDER.finditer(_TAGS.sub("", text)):
        if not match["command"] and column_key(match["name"] or "") in fields:
            raise InputError(f"is Jinja, which would send {match[0]} as it is; write {{{match[0]}}}")
    return names
