"""Templates with loops, conditions and filters, in Jinja's sandbox."""

import re
from collections.abc import Collection, Mapping
from string import ascii_uppercase
from typing import Any

from jinja2 import TemplateSyntaxError, meta

from modi.errors import InputError
from modi.questions.options import labelled
from modi.studies.templates.placeholders import PLACEHOLDER, listed
from modi.studies.templates.sandbox import Sandbox
from modi.tables import column_key

STATEMENT = re.compile(r"\{%[-+]?\s*(?:for|if|set|raw|filter|macro|with)\b")
_EXPRESSION = re.compile(r"\{\{-?\s*([^\W\d]\w*)\s*(?:[.\[|(~+*-]| if | or )")
_TAGS = re.compile(r"\{%\s*raw\s*%\}.*?\{%\s*endraw\s*%\}|\{\{.*?\}\}|\{%.*?%\}", re.S)


def is_jinja(text: str, fields: Collection[str]) -> bool:
    """`{{question}}` and `{{"answer": 4}}` are not: plain templates have those."""
    return bool(STATEMENT.search(text)) or any(
        column_key(name) in fields for name in _EXPRESSION.findall(text)
    )


class JinjaTemplate:
    def __init__(self, text: str, fields: Collection[str]) -> None:
        self._sandbox = Sandbox()
        self._sandbox.filters["labelled"] = labelled
        self._sandbox.globals["letters"] = ascii_uppercase
        try:
            tree = self._sandbox.parse(text)
            self._names = meta.find_undeclared_variables(tree)
            self._template = self._sandbox.bounded(tree)
        except TemplateSyntaxError as error:
            raise InputError(f"is not valid Jinja at line {error.lineno}: {error.message}") from None
        except (RecursionError, SyntaxError):  # Python compiles at most 20 blocks within each other.
            raise InputError("is nested too deeply") from None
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
        try:
            return self._sandbox.render(self._template, {k: "" if v is None else v for k, v in cells.items()})
        except Exception as error:  # A template's expressions can raise anything.
            raise InputError(f"cannot be filled: {error}") from None
