"""Reads a file of any of the formats as text, JSON values or a table, with errors that name the place."""

import csv
import io
import json
import mimetypes
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from modi.errors import InputError
from modi.tables.table import Layout, Row, Table
from modi.tables.values import as_text, column_key, is_filled

ALL_SHEETS = "*"  # No sheet can have this title.
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

MAX_ROWS_ABOVE_HEADER = 30
MAX_CELLS = 20_000_000
MAX_UNPACKED_BYTES = 1_000_000_000

# Rows of cells, each with the number of the line on which it starts.
Grid = list[tuple[int, list[Any]]]

# Those of a spreadsheet.
MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384


@dataclass(frozen=True)
class Sheet:
    """The cells of a delimited file, or of one sheet of a workbook."""

    name: str  # For messages: `scores.csv`, or `book.xlsx [round 1]` where several sheets are read.
    unit: str  # What a row is called there.
    grid: Grid
    title: str = ""  # Where several sheets are read.
    warnings: Sequence[str] = ()


def read_table(path: Path, expected: Collection[str] = (), layout: Layout | None = None) -> Table:
    """Read a table that has at least one row. `expected` column names help to find its header."""
    layout, suffix = layout or Layout(), path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return table_from_json(str(path), read_json_values(path), expected, layout)
    if suffix == ".parquet":
        return _from_records(str(path), _read_parquet(path), layout)
    first, *others = sheets = read_sheets(path, expected, layout)
    if others:
        titles = [sheet.title for sheet in sheets]
        raise InputError(
            f"{path} has several sheets of data ({', '.join(titles)}); name one with --sheet",
            option="sheet",
            choices=titles,
        )
    return table_from_sheet(first, expected, layout)


def read_sheets(
    path: Path, expected: Collection[str], layout: Layout, is_data: Callable[[Grid], bool] = lambda _: False
) -> list[Sheet]:
    """The sheet that `layout` names. Or else the likeliest, those like it, and those that pass `is_data`."""
    keys, suffix = column_keys(expected, layout), path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: {suffix} files cannot be read; save it as .xlsx or .csv")
    if suffix not in (".xlsx", ".xlsm"):
        return [Sheet(str(path), "line", _read_delimited(path, keys))]
    if not (grids := _read_workbook(path)):
        raise InputError(f"{path} has no rows of data")
    if layout.sheet not in (None, ALL_SHEETS):
        titles = [title for title in grids if title.casefold() == layout.sheet.casefold()]
        if not titles:
            raise InputError(
                f"{path} has no sheet {layout.sheet!r} with data; it has: {', '.join(grids)}",
                option="sheet",
                choices=list(grids),
            )
        return [Sheet(str(path), "row", grids[titles[0]])]
    headers = {title: grid[find_header(grid, keys)[0]][1] for title, grid in grids.items()}
    names = {title: {column_key(as_text(cell)) for cell in row} - {""} for title, row in headers.items()}
    best = max(grids, key=lambda title: (len(names[title] & keys), len(names[title]) * len(grids[title])))
    titles = [
        title
        for title, grid in grids.items()
        if len(names[title] & names[best]) >= min(2, len(names[best]))
        or len(names[title] & keys) == len(names[best] & keys) > 0
        or is_data(grid)
    ]
    titles = [title for title in titles if len(grids[title]) > 1 or title == best]
    warnings = [
        f"{path}: the sheet {title!r} was left out, as it is unlike {best!r}; --sheet reads it."
        for title in grids
        if title not in titles
    ]
    if len(titles) == 1:
        return [Sheet(str(path), "row", grids[best], "", warnings)]
    return [Sheet(f"{path} [{title}]", "row", grids[title], title, warnings) for title in titles]


def table_from_json(
    name: str, values: list[tuple[int, Any]], expected: Collection[str], layout: Layout
) -> Table:
    whole = _unwrapped(values[0][1], column_keys(expected, layout)) if len(values) == 1 else None
    if isinstance(whole, list):
        return _from_records(name, [(f"item {number}", item) for number, item in enumerate(whole, 1)], layout)
    return _from_records(name, [(f"line {line}", value) for line, value in values], layout)


def column_keys(expected: Collection[str], layout: Layout) -> set[str]:
    return {column_key(name) for name in (*expected, *layout.columns.values())}


def _unwrapped(value: Any, expected: set[str]) -> Any:
    """The rows of `{"note": ..., "examples": [row, ...]}`, unless the object is itself a row."""
    if not isinstance(value, dict) or expected & set(map(column_key, value)):
        return value
    lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    return lists[0] if len(lists) == 1 else value


def _read_parquet(path: Path) -> list[tuple[str, Any]]:
    import pyarrow.parquet  # type: ignore[import-untyped]

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            sizes = file.metadata
            num_bytes = sum(sizes.row_group(group).total_byte_size for group in range(sizes.num_row_groups))
            check_size(path, sizes.num_rows * max(sizes.num_columns, 1), num_bytes)
            rows = file.read(use_threads=False).to_pylist()
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None
    return [(f"row {number}", row) for number, row in enumerate(rows, 1)]


def _from_records(name: str, records: list[tuple[str, Any]], layout: Layout) -> Table:
    columns: dict[str, str] = {}
    rows = []
    for place, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{name}, {place}: expected an object with named fields")
        names = _distinct([key.strip() for key in record])
        keys = [column_key(column) for column in names]
        columns |= {key: column for key, column in zip(keys, names, strict=True) if key not in columns}
        rows.append(_row(f"{name}, {place}", keys, list(record.values())))
    return _table(name, list(columns.values()), rows, layout)


def table_from_sheet(sheet: Sheet, expected: Collection[str], layout: Layout) -> Table:
    name, unit, grid, warnings = sheet.name, sheet.unit, sheet.grid, list(sheet.warnings)
    if not grid:
        return _table(name, [], [], layout)
    header: Sequence[Any] = layout.header
    source, body = "--header", grid
    if not header:
        at, _ = find_header(grid, column_keys(expected, layout))
        (header_line, header), *body = grid[at:]
        source = f"the header on line {header_line}"
        # A title is passed over. A row with as many cells as a row of data may be one.
        fewest = min((sum(map(is_filled, cells)) for _, cells in body), default=0)
        if above := [line for line, cells in grid[:at] if sum(map(is_filled, cells)) >= max(fewest, 2)]:
            warnings.append(
                f"{name}: {len(above)} rows above the header, from {unit} {above[0]}, were left out."
            )
    for line, cells in body:
        if unit == "line" and any(map(is_filled, cells[len(header) :])):
            raise InputError(
                f"{name}, line {line}: {len(cells)} cells, but {source} has {len(header)}; "
                "put quotes around a cell that holds the separator"
            )
    names = {i: as_text(cell).strip() for i, cell in enumerate(header) if is_filled(cell)}
    used = sorted({*names, *(i for _, cells in body for i, cell in enumerate(cells) if is_filled(cell))})
    check_size(name, len(used) * len(body))
    columns = _distinct([names.get(i, f"column {i + 1}") for i in used])
    keys = [column_key(column) for column in columns]
    rows = [
        _row(f"{name}, {unit} {n}", keys, [cells[i] for i in used if i < len(cells)]) for n, cells in body
    ]
    return replace(_table(name, columns, rows, layout), warnings=warnings)


def _table(name: str, columns: list[str], rows: list[Row], layout: Layout) -> Table:
    if not (rows and columns):
        raise InputError(f"{name} has no rows of data")
    return Table(name, columns, rows, layout)


def _row(place: str, keys: list[str], cells: list[Any]) -> Row:
    return Row(place, {key: cell for key, cell in zip(keys, cells, strict=False) if is_filled(cell)})


def _distinct(names: list[str]) -> list[str]:
    """The names, with repeated ones numbered. That is an error only for a reader that looks for one."""
    keys = [column_key(name) for name in names]
    if len(set(keys)) == len(keys):
        return names
    totals, seen, distinct = Counter(keys), Counter[str](), []
    for name, key in zip(names, keys, strict=True):
        seen[key] += 1
        distinct.append(name if totals[key] == 1 else f"{name} ({seen[key]})")
    return distinct


def find_header(grid: Grid, expected: set[str]) -> tuple[int, int]:
    """The first row with the most expected names, or else the first of the fullest; and how many it has."""
    top = [cells for _, cells in grid[:MAX_ROWS_ABOVE_HEADER]]
    matches = [len(expected.intersection(column_key(as_text(cell)[:80]) for cell in cells)) for cells in top]
    filled = [[i for i, cell in enumerate(cells) if is_filled(cell)] for cells in top]
    # The corner above a column of row labels is often left empty, so that column does not count.
    corner = min(columns[0] for columns in filled)
    fullness = [len(columns) - (corner in columns) for columns in filled]
    best = max(range(len(top)), key=lambda i: (matches[i], 0 if matches[i] else fullness[i]))
    return best, matches[best]


def _read_delimited(path: Path, expected: set[str]) -> Grid:
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    def rows(delimiter: str, strict: bool = False, spaced: bool = False) -> Iterator[tuple[int, list[Any]]]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=spaced)
        line = 1
        try:
            for cells in reader:
                if any(map(is_filled, cells)) and not (cells[0].startswith("```") and "\n" not in cells[0]):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: a quote is not closed properly ({error})") from None

    def fit(delimiter: str) -> tuple[int, bool, float, int, bool]:
        if not (top := list(islice(rows(delimiter), 2 * MAX_ROWS_ABOVE_HEADER))):
            return 0, False, 0, 0, False
        at, num_matches = find_header(top, expected)
        header = top[at][1]
        share_as_wide = sum(len(cells) == len(header) for _, cells in top[at:]) / len(top)
        spaced = len(header) > 1 and header[1].startswith(" ")
        return num_matches, len(header) > 1, share_as_wide, len(header), spaced

    fits = {delimiter: fit(delimiter) for delimiter in "\t;,"}
    delimiter = max(fits, key=fits.__getitem__)
    return list(rows(delimiter, strict=True, spaced=fits[delimiter][-1]))


def check_size(name: object, num_cells: int, num_bytes: int = 0) -> None:
    """Refuse a table that is too large, before it is read: a small file can declare a vast one."""
    if num_cells > MAX_CELLS:
        raise InputError(f"{name} has over {MAX_CELLS:,} cells, counting empty ones")
    if num_bytes > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to over {MAX_UNPACKED_BYTES:,} bytes")


def _read_workbook(path: Path) -> dict[str, Grid]:
    """The sheets that are not empty, by their titles."""
    try:
        return _read_grids(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook raises zip, XML, key and value errors alike.
        raise InputError(f"cannot read {path} as a workbook: {error}") from None


def _read_grids(path: Path) -> dict[str, Grid]:
    import openpyxl

    grids: dict[str, Grid] = {}
    num_cells = 0
    with path.open("rb") as file:
        check_size(path, 0, sum(part.file_size for part in ZipFile(file).infolist()))
        for page in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            page.reset_dimensions()  # Some writers state a wrong size.
            for number, cells in enumerate(page.iter_rows(values_only=True), 1):
                if number > MAX_ROWS or len(cells) > MAX_COLUMNS:
                    raise InputError(
                        f"{path}: sheet {page.title!r} goes past row {MAX_ROWS:,} or column {MAX_COLUMNS:,}"
                    )
                check_size(path, num_cells := num_cells + (len(cells) or 1))
                if cells.count(None) < len(cells) and any(map(is_filled, cells)):
                    grids.setdefault(page.title, []).append((number, list(cells)))
    return grids


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        if not (kind := mimetypes.guess_type(path)[0] or "text").startswith("text") and "json" not in kind:
            what = "a picture" if kind.startswith("image") else f"a {path.suffix} file"
            raise InputError(f"{path} is {what}, not a table; give CSV, xlsx, Parquet or JSON") from None
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_json_values(path: Path) -> list[tuple[int, Any]]:
    """Each top-level value of a JSON or JSON Lines file, with the line on which it starts."""
    text, decoder = read_text(path), json.JSONDecoder()
    values: list[tuple[int, Any]] = []
    start, end, line = 0, 0, 1
    while True:
        while end < len(text) and text[end].isspace():
            end += 1
        if end == len(text):
            return values
        start, line = end, line + text.count("\n", start, end)
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: not valid JSON ({error})") from None
        values.append((line, value))
