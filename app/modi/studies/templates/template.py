"""One template, plain or Jinja, checked against the questions' fields."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from modi.data.questions import Options, Question
from modi.errors import InputError
from modi.studies.templates import placeholders, sandbox
from modi.studies.templates.placeholders import PLACEHOLDER, listed
from modi.tables import column_key

_FIRST_STAND_IN = 0xE000  # Characters for private use, which no text has and no filter changes.
_LABEL = r"(?<![^\s(\[;,|*])([A-Za-z]|\d\d?|[IVX]+|[ivx]+)(?:[.):\]]|\s?[-=])\**\s*[\"']?"

STATEMENT = re.compile(r"\{%[-+]?\s*(?:for|if|set|raw|filter|macro|with)\b")
_EXPRESSION = re.compile(r"\{\{-?\s*([^\W\d]\w*)\s*(?:[.\[|(~+*-]| if | or )")
_TAGS = re.compile(r"\{%\s*raw\s*%\}.*?\{%\s*endraw\s*%\}|\{\{.*?\}\}|\{%.*?%\}", re.S)


class Template:
    def __init__(self, name: int | str, text: str, fields: Collection[str]) -> None:
        self.name, self.text = name, text
        with self._named():
            self._jinja = JinjaTemplate(text, fields) if is_jinja(text, fields) else None
            self.used = self._jinja.used if self._jinja else placeholders.used_fields(text, fields)
            if not self.used:
                raise InputError(f"has no placeholder; add one of {listed(fields)}")
        self.is_plain = not self._jinja and not any(map(placeholders.is_extended, PLACEHOLDER.finditer(text)))

    def fill(self, question: Question) -> str:
        with self._named(f"{question.place}: "):
            return self._fill(question.fields)

    def labels(self, question: Question) -> list[str | None] | None:
        """What stands before each option in the prompt, such as `B` or `ii`. None if one is missing."""
        options = question.options
        if not options:
            return None
        marks = Options([chr(_FIRST_STAND_IN + at) for at in range(len(options))])
        marks.style = options.style
        fields = {key: marks if cell is options else cell for key, cell in question.fields.items()}
        fields |= dict(zip(options.columns, marks, strict=False))
        with suppress(InputError):
            prompt = self._fill(fields)
            if all(mark in prompt for mark in marks):
                return [match[1] if (match := re.search(_LABEL + mark, prompt)) else None for mark in marks]
        return None

    def _fill(self, fields: Mapping[str, Any]) -> str:
        return self._jinja.fill(fields) if self._jinja else placeholders.fill(self.text, fields)

    @contextmanager
    def _named(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{place}template {self.name!r} {error.message}") from None


def is_jinja(text: str, fields: Collection[str]) -> bool:
    """`{{question}}` and `{{"answer": 4}}` are not: plain templates have those."""
    return bool(STATEMENT.search(text)) or any(
        column_key(name) in fields for name in _EXPRESSION.findall(text)
    )


class JinjaTemplate:
    def __init__(self, text: str, fields: Collection[str]) -> None:
        self._text, self._names = text, sandbox.variables(text)
        self.used = set(map(column_key, self._names))
        if unknown := sorted(self.used - set(fields)):
            raise InputError(
                f"has {unknown[0]}, but the questions offer only {listed(fields)} (never the reference)"
            )
        for match in PLACEHOLDER.finditer(_TAGS.sub("", text)):
            if not match["command"] and column_key(match["name"] or "") in fields:
                raise InputError(f"is Jinja, which would send {match[0]} as it is; write {{{match[0]}}}")

    def fill(self, fields: Mapping[str, Any]) -> str:
        cells = {name: fields[column_key(name)] for name in self._names}
        return sandbox.render(
            self._text, {name: "" if cell is None else cell for name, cell in cells.items()}
        )
