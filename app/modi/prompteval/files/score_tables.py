"""Scores in a table: long, with a row for each cell, or wide, with a row for each prompt or question."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from modi.errors import InputError
from modi.prompteval.files.promptfoo import read_promptfoo_csv
from modi.prompteval.files.reading import Entry, Reading, Source, natural_order
from modi.prompteval.requests import Id, Status
from modi.tables import Layout, Row, Table, as_number, column_key, to_id

PROMPT_COLUMNS = ("prompt_id", "template_id", "prompt", "template", "prompts", "templates")
QUESTION_COLUMNS = (
    *("question_id", "doc_id", "item_id", "example_id", "question", "item", "example", "questions"),
    *("qid", "sample_id", "instance_id", "problem_id"),
)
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
    "status": ("status", "finish_reason"),
}
_NOT_SCORES = {*PROMPT_COLUMNS, *QUESTION_COLUMNS, *REPEAT_COLUMNS, "id", "column_1"}
_COUNTER = re.compile(r"(?:^|_)(?:q?id|idx|index|no|num|number)$")
_STATUSES: dict[str, Status] = {"cut": "cut", "length": "cut", "unparsed": "unparsed", "failed": "failed"}

# They describe an answer, and never say what was asked or who answered.
_REMARKS = {
    *("response", "output", "answer", "prediction", "completion", "reference", "target", "gold", "label"),
    *("notes", "note", "comment", "remarks", "judge", "judge_model", "judgment", "reason", "error"),
}

_SUMMARY_WORDS = TOTALS | {"accuracy", "acc", "std", "stdev", "stderr", "sd", "median", "rank"}
_IF_A_MATRIX = "; if it is a matrix, add --rows prompts or --rows questions"


class Columns:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.roles = {role: table.column_for(role, *names) for role, names in _OTHER_ROLES.items()}
        ignored = table.layout.columns.get("ignore", "")
        self._taken = {
            column_key(name)
            for name in (
                *filter(None, self.roles.values()),
                *table.layout.columns.values(),
                *ignored.split(","),
            )
        }

    def unused(self) -> list[str]:
        """The columns that have no role, whether given or by their name."""
        return [each for each in self.table.columns if column_key(each) not in self._taken | _NOT_SCORES]

    def text(self, row: Row, role: str) -> str:
        return row.text(self.roles[role]).strip()

    def facets(self, row: Row) -> tuple[str, str, str, str]:
        """An entry's model, provider, filter and subtask."""
        return (
            self.text(row, "model"),
            self.text(row, "provider"),
            self.text(row, "filter"),
            self.text(row, "subtask"),
        )

    def status(self, row: Row, is_scored: bool) -> Status | None:
        status = _STATUSES.get(self.text(row, "status").lower())
        return None if status == "failed" and is_scored else status  # Then it was a test that failed.


def is_counter(column: str) -> bool:
    return bool(_COUNTER.search(column_key(column)))


def has_numbers(table: Table, column: str) -> bool:
    for row in table.rows:
        with suppress(InputError):
            if as_number(row.get(column), "", at_most=1) is not None:
                return True
    return False


def is_blank(table: Table, column: str) -> bool:
    try:
        return all(row.number(column) is None for row in table.rows)
    except InputError:
        return False


def is_total(row: Row, source: Source) -> bool:
    """Whether the row sums up the others. If so, the user is told that it is left out."""
    is_total = any(isinstance(cell, str) and column_key(cell) in TOTALS for cell in row.values.values())
    if is_total:
        source.warnings.append(f"{row.place}: a row of totals was left out.")
    return is_total


def id_in(row: Row, column: str) -> Id:
    if row.get(column) is None:
        raise InputError(f"{row.place}: the cell under {column} is empty")
    return to_id(row.get(column))


def read_tabular(table: Table, reading: Reading) -> Source:
    if reading.merge and set(map(column_key, table.columns)) - {"model"} == set(PLAN_COLUMNS):
        # A filled plan, beside a file whose columns the user named.
        named = {role: name for role, name in table.layout.columns.items() if table.find(name)}
        table = replace(table, layout=Layout(named))
    if not table.layout.columns and (source := read_promptfoo_csv(table)):
        return source
    columns = Columns(table)
    prompt = table.column_for("prompt", *PROMPT_COLUMNS)
    question = table.column_for("question", *QUESTION_COLUMNS)
    if (prompt and question) or "score" in table.layout.columns or (not reading.rows and _is_long(columns)):
        return read_long(columns, prompt, question, reading.repeats)
    return read_wide(columns, prompt or question, reading)


def _is_long(columns: Columns) -> bool:
    """Whether a column is named as a score, and is not the overall score of a matrix's rows."""
    table, unused = columns.table, columns.unused()
    named = [column for column in unused if column_key(column) in SCORE_NAMES]
    others = [column for column in unused if column not in named and has_numbers(table, column)]
    is_numbered = len(others) > 1 and all(column[-1].isdigit() for column in others)
    has_score = any(has_numbers(table, column) or is_blank(table, column) for column in named)
    return has_score and not (is_numbered or sums_up(table, named[0], others))


def read_long(columns: Columns, prompt: str | None, question: str | None, are_repeats: bool) -> Source:
    table, source = columns.table, Source(columns.table.name, [])
    if question is None:
        raise table.ask("question", "has no column question", "; if it is a matrix, add --rows prompts")
    metrics = _metrics(columns, source)
    rows, last = [], table.rows[-1]
    for row in table.rows:
        is_apart = row is last and _has_own_label(table, row, prompt or question)
        if (is_apart or None in (row.get(prompt or question), row.get(question))) and is_total(row, source):
            continue
        cells = {column: row.get(column) for column in metrics}
        status = columns.status(row, is_scored=cells[metrics[0]] is not None)
        if name := columns.text(row, "metric"):
            cells[name] = cells.pop(metrics[0])
        name_of_prompt = id_in(row, prompt) if prompt else to_id(Path(table.name).stem)
        entry = Entry(row.place, name_of_prompt, id_in(row, question), cells, *columns.facets(row), status)
        source.entries.append(entry)
        rows.append(row)
        if text := row.text(columns.roles["text"]):
            source.texts[entry.prompt] = text
    suspects = [c for c in columns.unused() if c != metrics[0] and column_key(c) not in _REMARKS]
    if "prompt" not in table.layout.columns:
        _check_prompts(columns, prompt, source, [column for column in suspects if column not in metrics])
    if not are_repeats and not table.find(*REPEAT_COLUMNS):
        _check_repeats(columns, source, rows, suspects)
    return source


def _has_own_label(table: Table, row: Row, column: str) -> bool:
    label = row.text(column)
    return column_key(label) in TOTALS and [each.text(column) for each in table.rows].count(label) == 1


def _metrics(columns: Columns, source: Source) -> list[str]:
    """The columns of scores. Beside one that is named so, the rest are read only when asked for."""
    table = columns.table
    numeric = [each for each in columns.unused() if has_numbers(table, each) and not is_counter(each)]
    if (score := table.column_for("score", "score")) is None:
        if not numeric:
            raise table.ask("score", "has no column score")
        return numeric
    source.extra_metrics = tuple(column for column in numeric if column != score)
    return [score, *source.extra_metrics]


def _check_prompts(columns: Columns, prompt: str | None, source: Source, suspects: list[str]) -> None:
    table, entries = columns.table, source.entries
    other_way = ", or prompt=none if all scores are of one prompt"
    if prompt is None:
        has_repeats = len({(e.model, e.subtask, e.question, *e.metrics) for e in entries}) < len(entries)
        groups = any(1 < len({row.text(column) for row in table.rows}) < len(entries) for column in suspects)
        if groups or (has_repeats and not table.find(*REPEAT_COLUMNS)):
            raise table.ask("prompt", "has no column prompt", other_way)
        return
    pairs = {(entry.prompt, entry.question) for entry in entries}
    is_one_each = len(pairs) == len(dict(pairs)) == len({question for _, question in pairs}) > 2
    if is_one_each and all(str(name).count(" ") > 1 and "{" not in str(name) for name, _ in pairs):
        raise table.ask("prompt", f"has a text for each question under {prompt}, not a template", other_way)


def _check_repeats(columns: Columns, source: Source, rows: list[Row], suspects: list[str]) -> None:
    """Scores of one cell are averaged, unless another column says that they are of different things."""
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


def read_wide(columns: Columns, label: str | None, reading: Reading) -> Source:
    table, source = columns.table, Source(columns.table.name, [])
    named = {role for role in ("prompt", "question") if role in table.layout.columns}
    by_question = label is not None and label == table.column_for("question", *QUESTION_COLUMNS)
    by_question = reading.rows == "questions" if reading.rows else by_question
    label = label or table.find("id") or table.columns[0]
    if (
        label in columns.unused()
        and not column_key(label).startswith("column_")
        and has_numbers(table, label)
    ):
        raise table.ask("prompt", "has scores, but no column names the rows")
    if not (reading.rows or named) and column_key(label) not in (*PROMPT_COLUMNS, *QUESTION_COLUMNS):
        source.warnings.append(f"{table.name}: each row was read as a prompt; if not, add --rows questions.")
    scored, texts = _score_columns(columns, label, by_question, source)
    rows = [
        row for row in table.rows if not (column_key(row.text(label)) in TOTALS and is_total(row, source))
    ]
    if not reading.rows:
        labels = [(row.text(label), *columns.facets(row), columns.text(row, "metric")) for row in rows]
        has_repeats = len(set(labels)) < len(labels) and not (reading.repeats or table.find(*REPEAT_COLUMNS))
        _check_is_matrix(table, scored, texts, has_repeats, "prompt" if by_question else "question")
    ids = {column: to_id(column) for column in scored}
    for row in rows:
        name, metric, facets = id_in(row, label), columns.text(row, "metric") or "score", columns.facets(row)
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


def sums_up(table: Table, column: str, others: list[str]) -> bool:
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
        if not has_numbers(table, column) and not is_blank(table, column):
            texts.append(column)
        elif not is_summary or column_key(column) == "f1":
            scored.append(column)
            continue
        source.warnings.append(f"{table.name}: column {column!r} was left out, as it holds no cell's score.")
    return scored, texts


def _check_is_matrix(table: Table, scored: list[str], texts: list[str], has_repeats: bool, role: str) -> None:
    is_narrow = len(scored) < 2 and texts and (role == "question" or has_repeats)
    has_counter = any(map(is_counter, scored))
    if not scored or is_narrow or has_counter or (has_repeats and (texts or len(scored) < 3)):
        raise table.ask(role, f"has no column {role}", _IF_A_MATRIX)
    shapes = [re.sub(r"\d+", "0", column) for column in scored]
    usual, count = Counter(shapes).most_common(1)[0]
    odd = [column for column, shape in zip(scored, shapes, strict=True) if "0" not in shape]
    if role == "question" and "0" in usual and odd and count > max(len(odd), 1):
        raise table.ask(
            "ignore", f"has a column {odd[0]!r} unlike its questions", ", or keep all with --rows prompts"
        )
