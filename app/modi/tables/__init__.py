"""The one reader of tabular files: CSV, TSV, xlsx, Parquet, JSON Lines and JSON lists of objects."""

from modi.tables.reading import JSON_SUFFIXES, read_json_values, read_table, read_text, table_from_json
from modi.tables.table import Layout, Row, Table
from modi.tables.values import (
    SUBTASK_MARK,
    Spellings,
    as_number,
    as_text,
    as_verdict,
    column_key,
    guarded,
    to_id,
    unguarded,
)

__all__ = [
    "JSON_SUFFIXES",
    "SUBTASK_MARK",
    "Layout",
    "Row",
    "Spellings",
    "Table",
    "as_number",
    "as_text",
    "as_verdict",
    "column_key",
    "guarded",
    "read_json_values",
    "read_table",
    "read_text",
    "table_from_json",
    "to_id",
    "unguarded",
]
