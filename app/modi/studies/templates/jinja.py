"""Templates with loops, conditions and filters, in Jinja's sandbox."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from modi.errors import InputError
from modi.studies.templates import sandbox
from modi.studies.templates.placeholders import PLACEHOLDER, listed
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
