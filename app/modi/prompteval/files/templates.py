"""Files of templates."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from modi import tables
from modi.errors import InputError
from modi.prompteval.files.reading import natural_order
from modi.prompteval.requests import Id
from modi.tables import Layout, column_key, guarded, read_text, to_id, unguarded

ROLES = ("template", "template_id")
FACTOR_PREFIX = "factor_"
_TEXT_COLUMNS = ("template", "prompt", "text", "prompt_text")


@dataclass(frozen=True)
class Templates:
    texts: dict[Id, str]
    factors: dict[Id, dict[str, str]] = field(default_factory=dict)

    def file_text(self, suffix: str) -> str:
        """As CSV, as a JSON list, or else as JSON Lines."""
        rows = [{"id": str(name), "template": text} for name, text in self.texts.items()]
        for row, name in zip(rows, self.texts, strict=True):
            row |= {FACTOR_PREFIX + factor: choice for factor, choice in self.factors[name].items()}
        if suffix.lower() == ".csv":
            return tables.csv_text([rows[0], *(map(guarded, row.values()) for row in rows)])
        if suffix.lower() == ".json":
            return json.dumps(rows, ensure_ascii=False, indent=1) + "\n"
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def read_templates(path: Path, layout: Layout | None = None) -> Templates:
    """From a table, a JSON list of strings, or a folder with a text file for each."""
    if path.is_dir():
        files = [file for file in path.iterdir() if file.is_file() and not file.name.startswith(".")]
        texts = {to_id(file.stem): read_text(file).removesuffix("\n") for file in sorted(files)}
        if len(texts) < len(files) or not files:
            raise InputError(f"{path} must hold a text file for each template, no two of the same name")
        return Templates({name: texts[name] for name in sorted(texts, key=natural_order)})
    items = tables.read_json(path) if path.suffix.lower() in tables.JSON_SUFFIXES else []
    if items and all(isinstance(item, str) for _, item in items):
        return Templates({position: text for position, (_, text) in enumerate(items)})
    # The rest of a layout is about the other file of a command.
    table = tables.read_table(path, _TEXT_COLUMNS, Layout(layout.only(*ROLES).columns if layout else {}))
    if (column := table.column_for("template", *_TEXT_COLUMNS)) is None:
        raise table.ask("template", "has no column template")
    ids = table.column_for("template_id", "id", "template_id", "prompt_id", "name")
    factors = [key for key in map(column_key, table.columns) if key.startswith(FACTOR_PREFIX)]
    found = Templates({})
    for position, row in enumerate(table.rows):
        text = tables.as_text(row.required(column))
        if (name := to_id(row.required(ids)) if ids else position) in found.texts:
            raise InputError(f"{row.place}: the id {name!r} is already used")
        found.texts[name] = unguarded(text) if factors and path.suffix.lower() == ".csv" else text
        if factors:
            found.factors[name] = {key.removeprefix(FACTOR_PREFIX): row.text(key).strip() for key in factors}
    return found
