"""Files of templates."""

import csv
import io
import json
from dataclasses import dataclass, field
from pathlib import Path

from modi.errors import InputError
from modi.prompteval.files.reading import natural_order
from modi.prompteval.requests import Id
from modi.tables import (
    JSON_SUFFIXES,
    Layout,
    Table,
    column_key,
    guarded,
    read_json_values,
    read_table,
    read_text,
    to_id,
    unguarded,
)

ROLES = ("template", "template_id")
FACTOR_PREFIX = "factor_"
_TEXT_COLUMNS = ("template", "prompt", "text", "prompt_text")


@dataclass(frozen=True)
class Templates:
    texts: dict[Id, str]
    factors: dict[Id, dict[str, str]] = field(default_factory=dict)

    def file_text(self, suffix: str) -> str:
        """As CSV, as a JSON list, or else as JSON Lines."""
        rows = [
            {"id": str(name), "template": text}
            | {FACTOR_PREFIX + k: v for k, v in self.factors[name].items()}
            for name, text in self.texts.items()
        ]
        if suffix.lower() == ".json":
            return json.dumps(rows, ensure_ascii=False, indent=1) + "\n"
        if suffix.lower() != ".csv":
            return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [rows[0], *(map(guarded, row.values()) for row in rows)]
        )
        return text.getvalue()


def read_templates(path: Path, layout: Layout | None = None) -> Templates:
    """From a table, a JSON list of strings, or a folder with a text file for each."""
    if path.is_dir():
        files = [file for file in path.iterdir() if file.is_file() and not file.name.startswith(".")]
        texts = {to_id(file.stem): read_text(file).removesuffix("\n") for file in sorted(files)}
        if len(texts) < len(files) or not files:
            raise InputError(f"{path} must hold a text file for each template, no two of the same name")
        return Templates({name: texts[name] for name in sorted(texts, key=natural_order)})
    if path.suffix.lower() in JSON_SUFFIXES:
        values = [value for _, value in read_json_values(path)]
        items = values[0] if len(values) == 1 and isinstance(values[0], list) else values
        if items and all(isinstance(item, str) for item in items):
            return Templates(dict(enumerate(items)))
    # The rest of a layout is about the other file of a command.
    named = layout.only(*ROLES).columns if layout else {}
    return _from_table(read_table(path, _TEXT_COLUMNS, Layout(named)), is_csv=path.suffix.lower() == ".csv")


def _from_table(table: Table, is_csv: bool) -> Templates:
    if (column := table.column_for("template", *_TEXT_COLUMNS)) is None:
        raise table.ask("template", "has no column template")
    ids = table.column_for("template_id", "id", "template_id", "prompt_id", "name")
    factors = [key for key in map(column_key, table.columns) if key.startswith(FACTOR_PREFIX)]
    templates = Templates({})
    for position, row in enumerate(table.rows):
        if empty := [each for each in (column, ids) if each and row.get(each) is None]:
            raise InputError(f"{row.place}: the cell under {empty[0]} is empty")
        if (name := to_id(row.get(ids)) if ids else position) in templates.texts:
            raise InputError(f"{row.place}: the id {name!r} is already used")
        templates.texts[name] = unguarded(row.text(column)) if factors and is_csv else row.text(column)
        if factors:
            templates.factors[name] = {
                key.removeprefix(FACTOR_PREFIX): row.text(key).strip() for key in factors
            }
    return templates
