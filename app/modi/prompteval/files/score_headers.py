"""Finds the header of a sheet of scores, or that it has none."""

from dataclasses import replace
from typing import Any

from modi import tables
from modi.errors import InputError
from modi.prompteval.files.reading import Reading
from modi.tables import Layout, Sheet, as_text, is_filled, is_missing, num_filled

PROMPT_COLUMNS = ("prompt_id", "template_id", "prompt", "template", "prompts", "templates")
QUESTION_COLUMNS = (
    *("question_id", "doc_id", "item_id", "example_id", "question", "item", "example", "questions"),
    *("qid", "sample_id", "instance_id", "problem_id"),
)
HEADER_NAMES = (*PROMPT_COLUMNS, *QUESTION_COLUMNS, "score")
FIRST_ROW = "first-row"  # As a header, it says that the file has its own.


def is_mark(cell: Any) -> bool:
    return tables.as_verdict(cell) is not None or tables.as_number(cell) is not None


def may_hold_scores(grid: tables.Grid) -> bool:
    """Whether a sheet has the shape of a table of scores, whatever its columns are called."""
    return sum(num_filled(cells) > 2 and any(map(is_mark, cells)) for _, cells in grid[:100]) > 2


def score_table(sheet: Sheet, reading: Reading) -> tables.Table:
    at, num_matches = tables.find_header(sheet.grid, reading.header_keys(HEADER_NAMES))
    layout: Layout = reading
    if list(reading.header) == [FIRST_ROW] or (num_matches and not reading.must_fit("header")):
        layout = replace(reading, header=())
    elif not num_matches and _is_data(*(cells for _, cells in sheet.grid[at : at + 1000])):
        start = next(at for at, (_, cells) in enumerate(sheet.grid) if num_filled(cells) > 1)
        titles = [f"{sheet.name}, {place} was left out, as a title." for place, _ in sheet.grid[:start]]
        sheet = replace(sheet, grid=sheet.grid[start:], warnings=sheet.warnings + titles)
        layout = reading if reading.header else Layout(header=_number_matrix(sheet, reading))
    return tables.table_from_sheet(sheet, HEADER_NAMES, layout)


def _is_data(header: list[Any], *below: list[Any]) -> bool:
    """Whether the row that would be taken for the header is like the rows below it."""
    (corner, *names), labels = header, [row[0] for row in below]
    if not (marks := [as_text(name).strip() for name in names if is_mark(name)]):
        return any(names) and is_filled(corner) and corner in labels
    if not all(map(str.isdecimal, marks)) or len(set(marks)) < len(marks):
        return True
    # Distinct whole numbers may be the questions' ids.
    if not is_filled(corner) and not is_mark(next(filter(is_filled, labels), "")):
        return False
    ids = [int(mark[:20]) for mark in marks]
    cells = (as_text(cell).strip() for row in below for cell in row[1:])
    highest = max((int(cell[:20]) for cell in cells if cell.isdecimal()), default=1)
    is_counting = len(ids) > 2 and ids == list(range(ids[0], ids[0] + len(ids)))
    are_no_marks = max(ids) > max(highest, 0 if len(ids) > 1 and ids == sorted(ids) else 100)
    return corner in labels or not (is_counting or are_no_marks)


def _number_matrix(sheet: Sheet, reading: Reading) -> list[str]:
    """A header for a matrix that has none; rows with no names get numbers. Asks if it may be no matrix."""
    rows = [cells for _, cells in sheet.grid]
    is_matrix = all(is_mark(cell) or is_missing(cell) for cells in rows[:100] for cell in cells[1:])
    if not (reading.rows and is_matrix):
        width = max(map(len, rows))
        headers = _likely_headers(width) if width < 5 or not is_matrix else []
        ways = [f"name its columns, as in --header {headers[0]}"] if headers else []
        ways += ["say what its rows are with --rows prompts or --rows questions"] if is_matrix else []
        message = (
            f"{sheet.name}: this file seems to have no header, as it begins "
            f"{', '.join(as_text(cell)[:20] for cell in rows[0][:4])!r}. To read it, {', or '.join(ways)}; "
            f"if that row is the header, give --header {FIRST_ROW}"
        )
        raise InputError(message, option="header", choices=headers, is_matrix=is_matrix)
    labels, numbers = [as_text(cells[0]).strip() for cells in rows], list(map(str, range(len(rows) + 1)))
    are_numbered = len(labels) > 2 and labels in (numbers[:-1], numbers[1:])
    if not are_numbered and all(is_mark(label) or is_missing(label) for label in labels):
        for number, cells in enumerate(rows):
            cells.insert(0, number)
    note = "this file seems to have no header, so its columns were numbered from 0"
    sheet.warnings.append(f"{sheet.name}: {note}.")
    return [reading.rows, *map(str, range(max(map(len, rows)) - 1))]


def _likely_headers(width: int) -> list[str]:
    if width == 2:
        return ["question,score"]
    rest = [f"column {number}" for number in range(4, width + 1)]
    headers = [["prompt,question,score", *rest], ["question,prompt,score", *rest]]
    headers += [["model,prompt,question,score", *rest[1:]]] if rest else []
    return list(map(",".join, headers))
