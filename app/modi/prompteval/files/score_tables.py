"""Scores in a table: long, with a row for each cell, or wide, with a row for each prompt or question."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from modi.errors import InputError
from modi.prompteval.files.promptfoo import read_promptfoo_csv
from modi.prompteval.files.reading import Entry, Reading, Source, is_cut, natural_order
from modi.prompteval.requests import Id, Status
from modi.tables import Layout, Row, Table, as_number, as_text, as_verdict, column_key, to_id
from modi.tables.reading import Grid, Sheet, column_keys, find_header, table_from_sheet
from modi.tables.table import NO_COLUMN
from modi.tables.values import is_filled

PROMPT_COLUMNS = ("prompt_id", "template_id", "prompt", "template", "prompts", "templates")
QUESTION_COLUMNS = (
    *("question_id", "doc_id", "item_id", "example_id", "question", "item", "example", "questions"),
    *("qid", "sample_id", "instance_id", "problem_id"),
)
FIRST_ROW = "first-row"  # As a header, it says that the file has its own.
PLAN_COLUMNS = ("prompt", "question", "score")
HEADER_NAMES = (*PROMPT_COLUMNS, *QUESTION_COLUMNS, "score")
SCORE_NAMES = {
    "score",
    "accuracy",
    "acc",
    "correct",
    "is_correct",
    "match",
    "exact_match",
    "em",
    "f1",
    "rating",
}
TOTALS = {"total", "totals", "grand_total", "sum", "mean", "average", "avg", "overall"}
REPEAT_COLUMNS = {"repeat", "epoch", "seed", "run", "trial", "attempt", "sample", "turn"}

_OTHER_ROLES = {
    "model": ("model", "model_name", "model_id"),
    "provider": ("provider",),
    "filter": ("filter",),
    "metric": ("metric",),
    "subtask": ("subtask", "subject", "subset", "category", "task"),
    "text": ("prompt_text", "template_text"),
    "status": ("status",),
    "finish_reason": ("finish_reason", "stop_reason"),
}
_NOT_SCORES = {*PROMPT_COLUMNS, *QUESTION_COLUMNS, *REPEAT_COLUMNS, "id", "column_1"}
_COUNTER = re.compile(r"(?:^|_)(?:q?id|idx|index|no|num|number)$")
_STATUSES: dict[str, Status] = {"cut": "cut", "length": "cut", "truncated": "cut", "unparsed": "unparsed"}
_STATUSES |= {"failed": "failed", "error": "failed", "timeout": "failed"}

# They describe an answer, and never say what was asked or who answered.
_REMARKS = {
    *("response", "output", "answer", "prediction", "completion", "reference", "target", "gold", "label"),
    *("notes", "note", "comment", "remarks", "judge", "judge_model", "judgment", "reason", "error"),
}

_SUMMARY_WORDS = TOTALS | {"accuracy", "acc", "std", "stdev", "stderr", "sd", "median", "rank"}
_OTHER_WAYS = {
    "prompt": ", or prompt=none if all scores are of one prompt",
    "question": "; if it is a matrix, add --rows prompts or --rows questions",
    "score": "",
}


class Columns:
    """What the columns of a table of scores are, by their names and their cells."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.roles = {role: table.column_for(role, *names) for role, names in _OTHER_ROLES.items()}
        ignored = table.layout.columns.get("ignore", "")
        named = *filter(None, self.roles.values()), *table.layout.columns.values(), *ignored.split(",")
        self._taken = set(map(column_key, named))

    def unused(self) -> list[str]:
        """The columns that have no role, whether given or by their name."""
        return [each for each in self.table.columns if column_key(each) not in self._taken | _NOT_SCORES]

    def has_marks(self, column: str) -> bool:
        """Whether a column has marks. Words such as `yes` count if its name says so, or no other has any."""
        if _has_numbers(self.table, column):
            return True
        cells = [cell for row in self.table.rows if (cell := row.get(column)) is not None]
        is_worded = 2 * sum(as_verdict(cell) is not None for cell in cells) > len(cells)
        return is_worded and (column_key(column) in SCORE_NAMES or not self._has_any_numbers)

    @cached_property
    def _has_any_numbers(self) -> bool:
        return any(_has_numbers(self.table, each) for each in self.unused() if not _is_counter(each))

    def ask(self, role: str, problem: str = "") -> InputError:
        """Asks for a role's column, and offers those that could have it."""
        table, others = self.table, ("prompt", "question", "score")
        usual = {"prompt": PROMPT_COLUMNS, "question": QUESTION_COLUMNS, "score": ("score",)}
        taken = {table.column_for(other, *usual[other]) for other in others if other != role}
        free = [column for column in table.columns if column not in taken]
        marked = [column for column in free if self.has_marks(column)]
        if role == "score":
            choices = [each for each in free if any(_is_mark(row.get(each)) for row in table.rows)]
        else:  # An id is never missing, and one column must be left for the scores.
            kept = marked if len(marked) == 1 and not table.column_for("score", "score") else []
            rows = table.rows[:-1] or table.rows  # The last may hold totals.
            choices = [c for c in free if c not in kept and all(row.get(c) is not None for row in rows)]
        error = table.ask(role, problem or f"has no column {role}", _OTHER_WAYS[role])
        error.details |= {
            "choices": choices[:1000],
            "is_matrix": role == "question" and len(marked) >= len(free) - 1 > 0,
        }
        return error

    def text(self, row: Row, role: str) -> str:
        return row.text(self.roles[role]).strip()

    def facets(self, row: Row) -> tuple[str, str, str, str]:
        """An entry's model, provider, filter and subtask."""
        text = partial(self.text, row)
        return text("model"), text("provider"), text("filter"), text("subtask")

    def status(self, row: Row, is_scored: bool) -> Status | None:
        if is_cut(reason := self.text(row, "finish_reason")) and not _is_empty(reason):
            return "cut" if is_scored else "failed"
        status = _STATUSES.get(self.text(row, "status").lower())
        return None if status == "failed" and is_scored else status  # Then it was a test that failed.


def _is_counter(column: str) -> bool:
    return bool(_COUNTER.search(column_key(column)))


def _has_numbers(table: Table, column: str) -> bool:
    for row in table.rows:
        with suppress(InputError):
            if as_number(row.get(column), "", at_most=1) is not None:
                return True
    return False


def _is_blank(table: Table, column: str) -> bool:
    return all(_is_empty(row.get(column)) for row in table.rows)


def _is_total(row: Row, source: Source) -> bool:
    """Whether the row sums up the others. If so, the user is told that it is left out."""
    is_total = any(isinstance(cell, str) and column_key(cell) in TOTALS for cell in row.values.values())
    if is_total:
        source.warnings.append(f"{row.place}: a row of totals was left out.")
    return is_total


def _id_in(row: Row, column: str) -> Id:
    if row.get(column) is None:
        raise InputError(f"{row.place}: the cell under {column} is empty")
    return to_id(row.get(column))


def is_plan(columns: Sequence[str]) -> bool:
    """Whether these are the columns of a filled plan, and no others."""
    return set(map(column_key, columns)) - {"model"} == set(PLAN_COLUMNS)


def may_hold_scores(grid: Grid) -> bool:
    """Whether a sheet has the shape of a table of scores, whatever its columns are called."""
    return sum(sum(map(is_filled, cells)) > 2 and any(map(_is_mark, cells)) for _, cells in grid[:100]) > 2


def read_score_sheet(sheet: Sheet, reading: Reading, stem: str) -> Source:
    layout, keys = reading.layout, column_keys(HEADER_NAMES, reading.layout)
    if list(layout.header) == [FIRST_ROW] or not sheet.grid:
        layout = replace(layout, header=())
    elif not _lacks_header(sheet.grid, keys):
        if not reading.must_fit("header") and find_header(sheet.grid, keys)[1]:
            layout = replace(layout, header=())
    else:
        start = next(at for at, (_, cells) in enumerate(sheet.grid) if sum(map(is_filled, cells)) > 1)
        titles = [
            f"{sheet.name}, {sheet.unit} {line} was left out, as a title." for line, _ in sheet.grid[:start]
        ]
        sheet = replace(sheet, grid=sheet.grid[start:], warnings=[*sheet.warnings, *titles])
        if not layout.header:
            sheet = _numbered(sheet, reading)
            layout = Layout(header=[reading.rows or "", *map(str, range(_width(sheet.grid) - 1))])
    return read_score_table(table_from_sheet(sheet, HEADER_NAMES, layout), reading, stem)


def _is_mark(cell: Any) -> bool:
    with suppress(InputError):
        return as_verdict(cell) is not None or as_number(cell, "", at_most=1) is not None
    return False


def _width(grid: Grid) -> int:
    return max(len(cells) for _, cells in grid)


def _lacks_header(grid: Grid, expected: set[str]) -> bool:
    """Whether the row that would be taken for the header is like the rows of data."""
    at, num_matches = find_header(grid, expected)
    (corner, *names), below = grid[at][1], [cells for _, cells in grid[at + 1 : at + 1000]]
    marks = [as_text(name).strip() for name in names if _is_mark(name)]
    if num_matches or not marks:
        return not num_matches and any(names) and is_filled(corner) and corner in (row[0] for row in below)
    if not all(map(str.isdecimal, marks)) or len(set(marks)) < len(marks):
        return True
    # Distinct whole numbers may be the questions' ids.
    if not is_filled(corner) and not _is_mark(next((row[0] for row in below if is_filled(row[0])), "")):
        return False
    ids = [int(mark[:20]) for mark in marks]
    cells = (as_text(cell).strip() for row in below for cell in row[1:])
    highest = max((int(cell[:20]) for cell in cells if cell.isdecimal()), default=1)
    is_counting = len(ids) > 2 and ids == list(range(ids[0], ids[0] + len(ids)))
    are_no_marks = max(ids) > max(highest, 0 if len(ids) > 1 and ids == sorted(ids) else 100)
    return corner in (row[0] for row in below) or not (is_counting or are_no_marks)


def _numbered(sheet: Sheet, reading: Reading) -> Sheet:
    """A matrix with no header, with its rows numbered if they have no names. Asks if it may be no matrix."""
    rows, width = [cells for _, cells in sheet.grid], _width(sheet.grid)
    labels = [as_text(cells[0]).strip() for cells in rows]
    are_numbered = len(labels) > 2 and labels in (
        [str(n + first) for n in range(len(labels))] for first in (0, 1)
    )
    has_labels = are_numbered or not all(_is_mark(label) or _is_empty(label) for label in labels)
    is_matrix = all(_is_mark(cell) or _is_empty(cell) for cells in rows[:100] for cell in cells[1:])
    if not (reading.rows and is_matrix):
        headers = _likely_headers(width) if width < 5 or not is_matrix else []
        ways = [f"name its columns, as in --header {headers[0]}"] if headers else []
        ways += ["say what its rows are with --rows prompts or --rows questions"] if is_matrix else []
        raise InputError(
            f"{sheet.name}: this file seems to have no header, as it begins "
            f"{', '.join(as_text(cell)[:20] for cell in rows[0][:4])!r}. To read it, {', or '.join(ways)}; "
            f"if that row is the header, give --header {FIRST_ROW}",
            option="header",
            choices=headers,
            is_matrix=is_matrix,
        )
    grid = sheet.grid if has_labels else [(line, [at, *cells]) for at, (line, cells) in enumerate(sheet.grid)]
    note = f"{sheet.name}: this file seems to have no header, so its columns were numbered from 0."
    return replace(sheet, grid=grid, warnings=[*sheet.warnings, note])


def _is_empty(cell: Any) -> bool:
    with suppress(InputError):
        return as_number(cell, "") is None
    return False


def _likely_headers(width: int) -> list[str]:
    if width == 2:
        return ["question,score"]
    rest = [f"column {number}" for number in range(4, width + 1)]
    headers = [["prompt", "question", "score", *rest], ["question", "prompt", "score", *rest]]
    return [*map(",".join, headers), *([",".join(["model", *PLAN_COLUMNS, *rest[1:]])] if rest else [])]


def read_score_table(table: Table, reading: Reading, stem: str) -> Source:
    """The scores in a table, long or wide. `stem` names the prompt of a table that has only one."""
    if reading.is_shared:  # Names that were given for all files may be another file's.
        named = {
            role: name
            for role, name in table.layout.columns.items()
            if role in reading.own.columns
            or role == "ignore"
            or (not is_plan(table.columns) if column_key(name) == NO_COLUMN else table.find(name))
        }
        table = replace(table, layout=Layout(named))
    source = None if table.layout.columns else read_promptfoo_csv(table)
    if source is None:
        columns = Columns(table)
        prompt = table.column_for("prompt", *PROMPT_COLUMNS)
        question = table.column_for("question", *QUESTION_COLUMNS)
        is_one_prompt = prompt is None and "prompt" in table.layout.columns
        is_named_long = (question and (prompt or is_one_prompt)) or "score" in table.layout.columns
        is_named_wide = reading.rows and (reading.must_fit("rows") or not question)
        if is_named_long or (not is_named_wide and _is_long(columns)):
            source = _read_long(columns, prompt, question, reading, stem)
        else:
            source = _read_wide(columns, prompt or question, reading)
    source.warnings[:0], source.columns = table.warnings, table.columns
    return source


def _is_long(columns: Columns) -> bool:
    """Whether a column is named as a score, and is not the overall score of a matrix's rows."""
    table, unused = columns.table, columns.unused()
    named = [column for column in unused if column_key(column) in SCORE_NAMES]
    others = [column for column in unused if column not in named and _has_numbers(table, column)]
    is_numbered = len(others) > 1 and all(column[-1].isdigit() for column in others)
    has_score = any(columns.has_marks(column) or _is_blank(table, column) for column in named)
    return has_score and not (is_numbered or _sums_up(table, named[0], others))


def _read_long(
    columns: Columns, prompt: str | None, question: str | None, reading: Reading, stem: str
) -> Source:
    """A row for each score. Where its columns leave the meaning open, the user is asked."""
    table, source = columns.table, Source(columns.table.name, [])
    if question is None:
        raise columns.ask("question")
    metrics = _metrics(columns, source)
    rows, last = [], table.rows[-1]
    for row in table.rows:
        is_apart = row is last and _has_own_label(table, row, prompt or question)
        if (is_apart or None in (row.get(prompt or question), row.get(question))) and _is_total(row, source):
            continue
        cells = {column: row.get(column) for column in metrics}
        status = columns.status(row, is_scored=not _is_empty(cells[metrics[0]]))
        if name := columns.text(row, "metric"):
            cells[name] = cells.pop(metrics[0])
        name_of_prompt = _id_in(row, prompt) if prompt else to_id(stem)
        entry = Entry(row.place, name_of_prompt, _id_in(row, question), cells, *columns.facets(row), status)
        source.entries.append(entry)
        rows.append(row)
        if text := row.text(columns.roles["text"]):
            source.texts[entry.prompt] = text
    suspects = [c for c in columns.unused() if c != metrics[0] and column_key(c) not in _REMARKS]
    if "prompt" not in table.layout.columns:
        _check_prompts(columns, prompt, source, [column for column in suspects if column not in metrics])
    if not reading.repeats and not table.find(*REPEAT_COLUMNS):
        _check_repeats(columns, source, rows, suspects)
    return source


def _has_own_label(table: Table, row: Row, column: str) -> bool:
    label = row.text(column)
    return column_key(label) in TOTALS and [each.text(column) for each in table.rows].count(label) == 1


def _metrics(columns: Columns, source: Source) -> list[str]:
    """The columns of scores. Beside one that is named so, the rest are read only when asked for."""
    table = columns.table
    numeric = [each for each in columns.unused() if columns.has_marks(each) and not _is_counter(each)]
    if (score := table.column_for("score", "score")) is None:
        if not numeric:
            raise columns.ask("score")
        return numeric
    source.extra_metrics = tuple(column for column in numeric if column != score)
    return [score, *source.extra_metrics]


def _check_prompts(columns: Columns, prompt: str | None, source: Source, suspects: list[str]) -> None:
    table, entries = columns.table, source.entries
    if prompt is None:
        has_repeats = len({(e.model, e.subtask, e.question, *e.metrics) for e in entries}) < len(entries)
        groups = any(1 < len({row.text(column) for row in table.rows}) < len(entries) for column in suspects)
        if groups or (has_repeats and not table.find(*REPEAT_COLUMNS)):
            raise columns.ask("prompt")
        return
    pairs = {(entry.prompt, entry.question) for entry in entries}
    is_one_each = len(pairs) == len(dict(pairs)) == len({question for _, question in pairs}) > 2
    if is_one_each and all(str(name).count(" ") > 1 and "{" not in str(name) for name, _ in pairs):
        raise columns.ask("prompt", f"has a text for each question under {prompt}, not a template")


def _check_repeats(columns: Columns, source: Source, rows: list[Row], suspects: list[str]) -> None:
    """Refuse repeated scores of one cell that another column shows to be of different things."""
    cells = defaultdict(list)
    for entry, row in zip(source.entries, rows, strict=True):
        cells[entry.prompt, entry.question, *columns.facets(row), columns.text(row, "metric")].append(row)
    repeated = [group for group in cells.values() if len(group) > 1]
    has_models = columns.roles["model"] or "model" in columns.table.layout.columns
    for column in suspects:
        is_label = 1 < len({row.text(column) for row in rows}) <= max(len(rows) // 2, 2)
        separates = repeated and all(len({row.text(column) for row in group}) > 1 for group in repeated)
        if is_label and (separates or (not has_models and "model" in column_key(column).split("_"))):
            raise InputError(
                f"{source.name}: its scores differ in {column}, which may be the model or a subtask. Say "
                f"which with --column model={column} or --column subtask={column}; or, to average over it, "
                "add --repeats",
                option="columns.model",
                choices=[column],
            )


def _read_wide(columns: Columns, label: str | None, reading: Reading) -> Source:
    """A matrix: a row for each prompt and a column for each question, or the other way round."""
    if label and not reading.must_fit("rows"):  # Its header says what its rows are.
        reading = replace(reading, rows=None)
    table, source = columns.table, Source(columns.table.name, [])
    named = {role for role in ("prompt", "question") if role in table.layout.columns}
    by_question = label is not None and label == table.column_for("question", *QUESTION_COLUMNS)
    by_question = reading.rows == "questions" if reading.rows else by_question
    label = label or table.find("id") or table.columns[0]
    if (
        label in columns.unused()
        and not column_key(label).startswith("column_")
        and _has_numbers(table, label)
    ):
        if not reading.rows:
            raise columns.ask("prompt", "has scores, but no column names the rows")
        raise InputError(f"{table.name} has scores, but no column names the rows; add one")
    if not (reading.rows or named) and column_key(label) not in (*PROMPT_COLUMNS, *QUESTION_COLUMNS):
        source.warnings.append(f"{table.name}: each row was read as a prompt; if not, add --rows questions.")
    scored, texts = _score_columns(columns, label, by_question, source)
    rows = [
        row for row in table.rows if not (column_key(row.text(label)) in TOTALS and _is_total(row, source))
    ]
    if not reading.rows:
        labels = [(row.text(label), *columns.facets(row), columns.text(row, "metric")) for row in rows]
        has_repeats = len(set(labels)) < len(labels) and not (reading.repeats or table.find(*REPEAT_COLUMNS))
        _check_is_matrix(columns, label, scored, texts, has_repeats, "prompt" if by_question else "question")
    ids = {column: to_id(column) for column in scored}
    for row in rows:
        name, metric, facets = _id_in(row, label), columns.text(row, "metric") or "score", columns.facets(row)
        for column, other in ids.items():
            # One entry, even an empty one, is enough to name a row or a column.
            if row.get(column) is not None or row is rows[0] or column == scored[0]:
                prompt, question = (other, name) if by_question else (name, other)
                place = f"{row.place}, column {column}"
                source.entries.append(Entry(place, prompt, question, {metric: row.get(column)}, *facets))
        if not by_question and (text := row.text(columns.roles["text"])):
            source.texts[name] = text
    source.questions = sorted({entry.question for entry in source.entries}, key=natural_order)
    return source


def _sums_up(table: Table, column: str, others: list[str]) -> bool:
    """Whether the column holds each row's mean of the others, as a share or in percent, or their sum."""
    with suppress(InputError):
        for row in table.rows if len(others) > 1 else ():
            given, *cells = (as_number(row.get(each), "", at_most=1) for each in (column, *others))
            if (marks := [cell for cell in cells if cell is not None]) and given is not None:
                mean = sum(marks) / len(marks)
                if min(abs(given - mean), abs(given / 100 - mean), abs(given - sum(marks))) > 0.0051:
                    return False
        return len(others) > 1
    return False


def _score_columns(
    columns: Columns, label: str, by_question: bool, source: Source
) -> tuple[list[str], list[str]]:
    """The columns of the matrix, and those that hold text."""
    table, scored, texts = columns.table, [], []
    for column in (column for column in columns.unused() if column != label):
        table.find(column.removesuffix(" (2)"))  # Two columns of one name are an error here.
        words = set(re.split(r"[\W_]+", column_key(column)))
        # A prompt may well be named `rank_first`; a question hardly is.
        is_summary = words <= _SUMMARY_WORDS | SCORE_NAMES or (
            words & _SUMMARY_WORDS and not by_question and not any(map(str.isdigit, column))
        )
        if not columns.has_marks(column) and not _is_blank(table, column):
            texts.append(column)
        elif not is_summary or column_key(column) == "f1":
            scored.append(column)
            continue
        source.warnings.append(f"{table.name}: column {column!r} was left out, as it holds no cell's score.")
    return scored, texts


def _check_is_matrix(
    columns: Columns, label: str, scored: list[str], texts: list[str], has_repeats: bool, role: str
) -> None:
    table, is_known = columns.table, column_key(label) in (*PROMPT_COLUMNS, *QUESTION_COLUMNS)
    is_labelled = any(column_key(column) not in _REMARKS for column in texts)
    is_narrow = len(scored) < 2 and (
        not is_known or (texts and (role == "question" or has_repeats or is_labelled))
    )
    has_counter = any(map(_is_counter, scored))
    if not any(map(columns.has_marks, table.columns)) and not scored:
        raise InputError(f"{table.name} holds no scores; its columns are: {', '.join(table.columns[:30])}")
    if not scored or is_narrow or has_counter or (has_repeats and (texts or len(scored) < 3)):
        raise columns.ask(role)
    shapes = [re.sub(r"\d+", "0", column) for column in scored]
    usual, count = Counter(shapes).most_common(1)[0]
    odd = [column for column, shape in zip(scored, shapes, strict=True) if "0" not in shape]
    if role == "question" and "0" in usual and odd and count > max(len(odd), 1):
        raise table.ask(
            "ignore",
            f"has a column {odd[0]!r} unlike its questions",
            ", or keep all with --rows prompts",
            [",".join(odd)],
        )
