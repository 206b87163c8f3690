"""Tables as people save them: CSV, TSV, xlsx, Parquet, JSON Lines and JSON lists of objects."""

import csv
import io
import json
import math
import mimetypes
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from modi.errors import InputError

ALL_SHEETS = "*"  # No sheet can have this title.
NO_COLUMN = "none"
SUBTASK_MARK = "/"  # Between a subtask and an id that other subtasks use too.
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

MAX_ROWS_ABOVE_HEADER = 30
MAX_LISTED_COLUMNS = 30
MAX_CELLS = 20_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384  # Those of a spreadsheet.

# A file's values, or its rows of cells, each with its place: `line 7`, `row 7` or `item 7`.
Items = list[tuple[str, Any]]
Grid = list[tuple[str, list[Any]]]

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_PASSES = {"true", "yes", "y", "pass", "passed", "correct", "right", "✓", "✔", "✅"}
_FAILS = {"false", "no", "n", "fail", "failed", "incorrect", "wrong", "✗", "✘", "❌"}
_VISIBLE = re.compile(r"\S")
# Where a spreadsheet could begin a formula: at a cell's start, or where it splits text, as many do at `;`.
_SIGN = r"[=+\-@＝＋－＠]"
_FORMULA = rf"""^(?='*[\t\r]|[\s"']*{_SIGN})"""
_INNER_FORMULA = rf"""(?<=[;\t\r\n])(?=(?:[^\S\t\r\n]|["'])*{_SIGN})"""


@lru_cache(maxsize=65_536)
def column_key(name: str) -> str:
    """What two spellings of one column share: `Prompt ID`, `prompt-id` and `prompt_id` are the same."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("-", " ").split())


def is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def as_text(value: Any) -> str:
    """A cell as text. A whole number has no point, whichever way the file stored it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def is_missing(cell: Any) -> bool:
    """Whether a cell is empty, or has a word for that, such as `n/a`."""
    return _folded(cell) in _MISSING


def _folded(cell: Any) -> str:
    return unicodedata.normalize("NFKC", as_text(cell)).strip().lower()


def as_number(cell: Any) -> float | None:
    """A cell as a finite number, or None if it is not one. Reads `0,5`, `50%` and `true` too."""
    if (text := _folded(cell)) in ("true", "false"):
        return float(text == "true")
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return None
    return number / (100 if text.endswith("%") else 1) if math.isfinite(number) else None


def checked_number(cell: Any, place: str, at_most: float = math.inf) -> float | None:
    """A cell that must be a number or missing. `1,000` is in doubt, unless `at_most` is below a thousand."""
    if at_most >= 1000 and re.fullmatch(r"[+\-0]*[1-9]\d*,\d{3}", text := _folded(cell)):
        doubt = f"the comma in {text!r} may mark decimals or thousands"
        raise InputError(f"{place}: {doubt}; write it with a point")
    if (number := as_number(cell)) is None and not is_missing(cell):
        raise InputError(f"{place}: {as_text(cell)[:40]!r} is not a number")
    return number


def as_verdict(cell: Any) -> float | None:
    """1 or 0 for a cell such as `PASS`, `no` or `true`. None for any other."""
    word = str(cell).strip().lower() if isinstance(cell, str | bool) else ""
    return float(word in _PASSES) if word in _PASSES or word in _FAILS else None


def to_id(cell: Any) -> int | str:
    """One spelling for each id. A template that serves as its own id keeps its spaces."""
    text = unicodedata.normalize("NFC", as_text(cell))
    text = unguarded(text if "{" in text or "\n" in text.strip() else text.strip())
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,14}", text) else text


def first_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the spelling that it first had, so that `Birds` and `birds.` are one subtask."""
    first: dict[str, str] = {}
    return {
        label: first.setdefault(column_key(label).rstrip("."), unicodedata.normalize("NFC", label.strip()))
        for label in labels
    }


def guarded(text: str, throughout: bool = False) -> str:
    """The text with a `'` where a spreadsheet could take what follows for a formula.

    `throughout` is for a stranger's text. It would spoil a prompt's bullets for any other reader.
    """
    return re.sub(f"{_FORMULA}|{_INNER_FORMULA}" if throughout else _FORMULA, "'", text)


def unguarded(text: str) -> str:
    return re.sub(f"{_FORMULA}'", "", text) if text.startswith("'") else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


@dataclass(frozen=True)
class Layout:
    """How to read a table where it leaves that open."""

    columns: Mapping[str, str] = field(default_factory=dict)  # By role. `none` says that no column has it.
    header: Sequence[str] = ()  # The names of the columns, for a file that has no header.
    sheet: str | None = None

    @classmethod
    def parse(
        cls, columns: Sequence[str] | None, roles: Collection[str], header: str | None, sheet: str | None
    ) -> "Layout":
        """From the command line's `ROLE=NAME` and `NAME,NAME`."""
        named: dict[str, str] = {}
        for given in columns or ():
            role, _, name = given.partition("=")
            if column_key(role) not in roles or not name.strip():
                raise InputError(f"--column takes ROLE=NAME, not {given!r}; the roles are {', '.join(roles)}")
            if named.setdefault(column_key(role), name) != name:
                raise InputError(f"--column names two columns for {role}")
        return cls(named, header.split(",") if header else (), sheet)

    def only(self, *roles: str) -> "Layout":
        return replace(self, columns={role: name for role, name in self.columns.items() if role in roles})

    def header_keys(self, expected: Collection[str]) -> set[str]:
        """The keys by which to know the header: the expected names, and those that the user gave."""
        return {column_key(name) for name in (*expected, *self.columns.values())}


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # For messages: "scores.csv, line 7".
    values: dict[str, Any]  # By `column_key`. Empty cells are left out; JSON values keep their types.

    def get(self, column: str | None) -> Any:
        return None if column is None else self.values.get(column_key(column))

    def text(self, column: str | None) -> str:
        return as_text(self.get(column))

    def required(self, column: str) -> Any:
        if (cell := self.get(column)) is None:
            raise InputError(f"{self.place}: the cell under {column} is empty")
        return cell


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]  # As written; or "column 3" for no name, and "x (1)" and "x (2)" for the same.
    rows: list[Row]
    layout: Layout
    warnings: Sequence[str] = ()  # About the sheets and rows that were left out.

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {column_key(column): column for column in self.columns}

    def find(self, *names: str) -> str | None:
        """The column that has the first of these names, if there is one."""
        for key in map(column_key, names):
            if key in self._by_key:
                return self._by_key[key]
            if twin := self._by_key.get(f"{key}_(2)"):
                raise InputError(
                    f"{self.name}: two columns are named {key!r}; rename one, or name one as {twin!r}"
                )
        return None

    def column_for(self, role: str, *names: str) -> str | None:
        """The column that the user gave this role, or else the first of these that has no other."""
        if (given := self.layout.columns.get(role)) is None:
            taken = self.layout.header_keys(())
            return self.find(*(name for name in names if column_key(name) not in taken))
        if (column := self.find(given)) is None and column_key(given) != NO_COLUMN:
            raise self.ask(role, f"has no column {given!r}")
        return column

    def ask(self, role: str, problem: str, other_ways: str = "", **details: Any) -> InputError:
        """The error that lists the columns, and says how to name the one for this role."""
        listed = ", ".join(column[:60] for column in self.columns[:MAX_LISTED_COLUMNS])
        more = ", ..." if len(self.columns) > MAX_LISTED_COLUMNS else ""
        how = f"Name one with --column {role}=NAME{other_ways}"
        details = {"option": f"columns.{role}", "choices": self.columns[:1000]} | details
        return InputError(f"{self.name} {problem}; its columns are: {listed}{more}. {how}", **details)


@dataclass
class Sheet:
    """The cells of a delimited file, or of one sheet of a workbook."""

    name: str  # For messages: `scores.csv`, or `book.xlsx [round 1]` where several sheets are read.
    grid: Grid
    title: str = ""  # Where several sheets are read.
    warnings: list[str] = field(default_factory=list)


def read_table(path: Path, expected: Collection[str] = (), layout: Layout | None = None) -> Table:
    """Read a table that has at least one row. `expected` column names help to find its header."""
    layout, suffix = layout or Layout(), path.suffix.lower()
    if suffix in (*JSON_SUFFIXES, ".parquet"):
        items = _read_parquet(path) if suffix == ".parquet" else read_json(path)
        return table_from_objects(str(path), items, expected, layout)
    sheets = read_sheets(path, expected, layout)
    if len(titles := [sheet.title for sheet in sheets]) > 1:
        message = f"{path} has several sheets of data ({', '.join(titles)}); name one with --sheet"
        raise InputError(message, option="sheet", choices=titles)
    return table_from_sheet(sheets[0], expected, layout)


def read_sheets(
    path: Path, expected: Collection[str], layout: Layout, is_data: Callable[[Grid], bool] = lambda _: False
) -> list[Sheet]:
    """The sheet that `layout` names. Or else the likeliest, those like it, and those that pass `is_data`."""
    keys, suffix = layout.header_keys(expected), path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: {suffix} files cannot be read; save it as .xlsx or .csv")
    is_workbook = suffix in (".xlsx", ".xlsm")
    grids = _read_workbook(path) if is_workbook else {"": _read_delimited(path, keys)}
    if not any(grids.values()):
        raise InputError(f"{path} has no rows of data")
    if is_workbook and layout.sheet not in (None, ALL_SHEETS):
        if not (asked := [grids[title] for title in grids if title.casefold() == layout.sheet.casefold()]):
            message = f"{path} has no sheet {layout.sheet!r} with data; it has: {', '.join(grids)}"
            raise InputError(message, option="sheet", choices=list(grids))
        return [Sheet(str(path), asked[0])]
    headers = {title: grid[find_header(grid, keys)[0]][1] for title, grid in grids.items()}
    names = {title: {column_key(as_text(cell)) for cell in row} - {""} for title, row in headers.items()}
    best = max(grids, key=lambda title: (len(names[title] & keys), len(names[title]) * len(grids[title])))
    sheets, warnings = [], list[str]()
    for title, grid in grids.items():
        shares_names = len(names[title] & names[best]) >= min(2, len(names[best]))
        is_as_likely = len(names[title] & keys) == len(names[best] & keys) > 0
        if title == best or (len(grid) > 1 and (shares_names or is_as_likely or is_data(grid))):
            sheets.append(Sheet(f"{path} [{title}]", grid, title, warnings))
        else:
            reason = f"as it is unlike {best!r}; --sheet reads it."
            warnings.append(f"{path}: the sheet {title!r} was left out, {reason}")
    return sheets if len(sheets) > 1 else [Sheet(str(path), grids[best], "", warnings)]


def table_from_objects(name: str, items: Items, expected: Collection[str], layout: Layout) -> Table:
    """A row for each object. One that is not itself a row may wrap them: `{"note": "", "rows": [...]}`."""
    wrapper = sole_object(items)
    lists = [each for each in wrapper.values() if isinstance(each, list) and each and type(each[0]) is dict]
    if len(lists) == 1 and layout.header_keys(expected).isdisjoint(map(column_key, wrapper)):
        items = numbered(lists[0])
    columns: dict[str, str] = {}
    rows = []
    for place, item in items:
        if not isinstance(item, dict):
            raise InputError(f"{name}, {place}: expected an object with named fields")
        own = _distinct([key.strip() for key in item])
        columns |= {column_key(column): column for column in own if column_key(column) not in columns}
        rows.append(_row(f"{name}, {place}", own, item.values()))
    if not columns:
        raise InputError(f"{name} has no rows of data")
    return Table(name, list(columns.values()), rows, layout)


def table_from_sheet(sheet: Sheet, expected: Collection[str], layout: Layout) -> Table:
    name, body, warnings = sheet.name, sheet.grid, list(sheet.warnings)
    header, origin = list(layout.header), "--header"
    if not header:
        at, _ = find_header(sheet.grid, layout.header_keys(expected))
        (place, header), *body = sheet.grid[at:]
        origin = f"the header on {place}"
        if not body:
            raise InputError(f"{name} has no rows of data")
        # A title is passed over. A row with as many cells as a row of data may be one.
        fewest = max(min(num_filled(cells) for _, cells in body), 2)
        if above := [place for place, cells in sheet.grid[:at] if num_filled(cells) >= fewest]:
            warnings.append(f"{name}: {len(above)} rows above the header, from {above[0]}, were left out.")
    for place, cells in body:
        if place.startswith("line") and num_filled(cells[len(header) :]):
            raise InputError(
                f"{name}, {place}: {len(cells)} cells, but {origin} has {len(header)}; "
                "put quotes around a cell that holds the separator"
            )
    names = {i: as_text(cell).strip() for i, cell in enumerate(header) if is_filled(cell)}
    used = sorted({*names, *(i for _, cells in body for i, cell in enumerate(cells) if is_filled(cell))})
    check_size(name, len(used) * len(body))
    columns = _distinct([names.get(i, f"column {i + 1}") for i in used])
    rows = [_row(f"{name}, {at}", columns, [cells[i] for i in used if i < len(cells)]) for at, cells in body]
    return Table(name, columns, rows, layout, warnings)


def _row(place: str, columns: list[str], cells: Iterable[Any]) -> Row:
    pairs = zip(map(column_key, columns), cells, strict=False)
    return Row(place, {key: cell for key, cell in pairs if is_filled(cell)})


def _distinct(names: list[str]) -> list[str]:
    """The names, with repeated ones numbered. That is an error only for a reader that looks for one."""
    totals, seen, distinct = Counter(map(column_key, names)), Counter[str](), []
    for name in names:
        seen[key := column_key(name)] += 1
        distinct.append(name if totals[key] == 1 else f"{name} ({seen[key]})")
    return distinct


def num_filled(cells: Iterable[Any]) -> int:
    return sum(map(is_filled, cells))


def find_header(grid: Grid, expected: set[str]) -> tuple[int, int]:
    """The first row with the most expected names, or else the first of the fullest; and how many it has."""
    top = [cells for _, cells in grid[:MAX_ROWS_ABOVE_HEADER]]
    matches = [len(expected.intersection(column_key(as_text(cell)[:80]) for cell in cells)) for cells in top]
    # The corner above a column of row labels is often left empty, so that column does not count.
    corner = min(i for cells in top for i, cell in enumerate(cells) if is_filled(cell))
    ranks = matches if any(matches) else [num_filled(cells[corner + 1 :]) for cells in top]
    return ranks.index(max(ranks)), max(matches)


def _read_delimited(path: Path, expected: set[str]) -> Grid:
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    def rows(delimiter: str, **dialect: Any) -> Iterator[tuple[str, list[Any]]]:
        reader, place = csv.reader(io.StringIO(text), delimiter=delimiter, **dialect), "line 1"
        try:
            for cells in reader:
                if any(map(is_filled, cells)) and not (cells[0].startswith("```") and "\n" not in cells[0]):
                    yield place, cells
                place = f"line {reader.line_num + 1}"
        except csv.Error as error:
            raise InputError(f"{path}, {place}: a quote is not closed properly ({error})") from None

    def fit(delimiter: str) -> tuple[int, bool, float, int, bool]:
        if not (top := list(islice(rows(delimiter), 2 * MAX_ROWS_ABOVE_HEADER))):
            return 0, False, 0, 0, False
        at, num_matches = find_header(top, expected)
        header = top[at][1]
        share_as_wide = sum(len(cells) == len(header) for _, cells in top[at:]) / len(top)
        is_spaced = len(header) > 1 and header[1].startswith(" ")
        return num_matches, len(header) > 1, share_as_wide, len(header), is_spaced

    delimiter = max("\t;,", key=fit)
    return list(rows(delimiter, strict=True, skipinitialspace=fit(delimiter)[-1]))


def check_size(name: object, num_cells: int, num_bytes: int = 0) -> None:
    """Refuse a table that is too large, before it is read: a small file can declare a vast one."""
    if num_cells > MAX_CELLS:
        raise InputError(f"{name} has over {MAX_CELLS:,} cells, counting empty ones")
    if num_bytes > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to over {MAX_UNPACKED_BYTES:,} bytes")


@contextmanager
def unpacking(path: Path, kind: str) -> Iterator[None]:
    """Report a damaged binary file, which raises zip, codec, XML, key and value errors alike."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cannot read {path} as {kind}: {error}") from None


def _read_parquet(path: Path) -> Items:
    import pyarrow.parquet  # type: ignore[import-untyped]

    with unpacking(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
        sizes = file.metadata
        num_bytes = sum(sizes.row_group(group).total_byte_size for group in range(sizes.num_row_groups))
        check_size(path, sizes.num_rows * max(sizes.num_columns, 1), num_bytes)
        return numbered(file.read(use_threads=False).to_pylist(), "row")


def _read_workbook(path: Path) -> dict[str, Grid]:
    """The sheets that are not empty, by their titles."""
    import openpyxl

    grids: dict[str, Grid] = {}
    num_cells = 0
    with unpacking(path, "a workbook"), path.open("rb") as file:
        check_size(path, 0, sum(part.file_size for part in ZipFile(file).infolist()))
        for page in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            page.reset_dimensions()  # Some writers state a wrong size.
            for number, cells in enumerate(page.iter_rows(values_only=True), 1):
                if number > MAX_ROWS or len(cells) > MAX_COLUMNS:
                    limits = f"row {MAX_ROWS:,} or column {MAX_COLUMNS:,}"
                    raise InputError(f"{path}: sheet {page.title!r} goes past {limits}")
                check_size(path, num_cells := num_cells + (len(cells) or 1))
                if cells.count(None) < len(cells) and any(map(is_filled, cells)):
                    grids.setdefault(page.title, []).append((f"row {number}", list(cells)))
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


def read_json(path: Path) -> Items:
    """The top-level values of a JSON or JSON Lines file; or, if it is one list, its items."""
    text, decoder, items = read_text(path), json.JSONDecoder(), []
    start, end, line = 0, 0, 1
    while found := _VISIBLE.search(text, end):
        start, line = found.start(), line + text.count("\n", start, found.start())
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: not valid JSON ({error})") from None
        items.append((f"line {line}", value))
    return numbered(value) if len(items) == 1 and isinstance(value, list) else items


def numbered(values: Iterable[Any], unit: str = "item") -> Items:
    return [(f"{unit} {number}", value) for number, value in enumerate(values, 1)]


def sole_object(items: Items) -> dict[str, Any]:
    """The object that is all of a JSON file; or else an empty one."""
    return items[0][1] if len(items) == 1 and isinstance(items[0][1], dict) else {}
