"""Scores in a table: long, with a row for each cell, or wide, with a row for each prompt or question."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from modi.errors import InputError
from modi.prompteval.files.promptfoo import read_promptfoo_csv
from modi.prompteval.files.reading import Entry, Source, is_cut, natural_order
from modi.prompteval.files.score_headers import PROMPT_COLUMNS, QUESTION_COLUMNS, is_mark
from modi.prompteval.requests import Status
from modi.tables import NO_COLUMN, Layout, Row, Table, as_number, as_verdict, column_key, is_missing, to_id

PLAN_COLUMNS = ("prompt", "question", "score")

_ID_COLUMNS = {*PROMPT_COLUMNS, *QUESTION_COLUMNS}
_METRICS = {"score", "accuracy", "acc", "correct", "is_correct", "match", "exact_match", "em", "f1", "rating"}
_TOTALS = {"total", "totals", "grand_total", "sum", "mean", "average", "avg", "overall"}
_SUMMARY_WORDS = _TOTALS | {"accuracy", "acc", "std", "stdev", "stderr", "sd", "median", "rank"}
_REPEAT_COLUMNS = {"repeat", "epoch", "seed", "run", "trial", "attempt", "sample", "turn"}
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
# They describe an answer, and never say what was asked or who answered.
_REMARKS = {
    *("response", "output", "answer", "prediction", "completion", "reference", "target", "gold", "label"),
    *("notes", "note", "comment", "remarks", "judge", "judge_model", "judgment", "reason", "error"),
}
_STATUSES: dict[str, Status] = {"cut": "cut", "length": "cut", "truncated": "cut", "unparsed": "unparsed"}
_STATUSES |= {"failed": "failed", "error": "failed", "timeout": "failed"}
_OTHER_WAYS = {
    "prompt": ", or prompt=none if all scores are of one prompt",
    "question": "; if it is a matrix, add --rows prompts or --rows questions",
}


def is_plan(columns: Sequence[str]) -> bool:
    """Whether these are the columns of a filled plan, and no others."""
    return set(map(column_key, columns)) - {"model"} == set(PLAN_COLUMNS)


def read_score_table(source: Source, table: Table) -> None:
    """Read the scores in a table. Where its columns leave the meaning open, the user is asked."""
    reading = source.reading
    source.warnings, source.columns = list(table.warnings), table.columns
    named = {  # Names that were given for all files may be another file's.
        role: name
        for role, name in table.layout.columns.items()
        if reading.must_fit(f"columns.{role}")
        or role == "ignore"
        or (not is_plan(table.columns) if column_key(name) == NO_COLUMN else table.find(name))
    }
    if named or not read_promptfoo_csv(source, table):
        _ScoreTable(source, replace(table, layout=Layout(named))).read()


def _is_counter(column: str) -> bool:
    return bool(re.search(r"(?:^|_)(?:q?id|idx|index|no|nr|num|number)$", column_key(column)))


def _says_total(cell: object) -> bool:
    return isinstance(cell, str) and column_key(cell) in _TOTALS


class _ScoreTable:
    """Reads a table into a source, knowing its columns by their names and their cells."""

    def __init__(self, source: Source, table: Table) -> None:
        self.source, self.reading, self.table, self.rows = source, source.reading, table, table.rows
        self.named = table.layout.columns  # By the user.
        self.roles = {role: table.column_for(role, *names) for role, names in _OTHER_ROLES.items()}
        self.prompt = table.column_for("prompt", *PROMPT_COLUMNS)
        self.question = table.column_for("question", *QUESTION_COLUMNS)
        self.score = table.column_for("score", "score")
        taken = {*_ID_COLUMNS, *_REPEAT_COLUMNS, "id", "column_1", *filter(None, self.roles.values())}
        taken = table.layout.header_keys([*taken, *self.named.get("ignore", "").split(",")])
        self.unused = [column for column in table.columns if column_key(column) not in taken]  # With no role.

    def read(self) -> None:
        is_named_long = (self.question and (self.prompt or "prompt" in self.named)) or "score" in self.named
        is_named_wide = self.reading.rows and (self.reading.must_fit("rows") or not self.question)
        if is_named_long or (not is_named_wide and self._has_score_column()):
            self._read_long()
        else:
            self._read_wide()

    def _has_numbers(self, column: str) -> bool:
        return any(as_number(row.get(column)) is not None for row in self.rows)

    @cached_property
    def _has_any_numbers(self) -> bool:
        return any(self._has_numbers(column) for column in self.unused if not _is_counter(column))

    def _has_marks(self, column: str) -> bool:
        """Whether a column has marks. Words such as `yes` count if its name says so, or no other has any."""
        if self._has_numbers(column):
            return True
        cells = [cell for row in self.rows if (cell := row.get(column)) is not None]
        is_worded = 2 * sum(as_verdict(cell) is not None for cell in cells) > len(cells)
        return is_worded and (column_key(column) in _METRICS or not self._has_any_numbers)

    def _may_be_scores(self, column: str) -> bool:
        return self._has_marks(column) or all(is_missing(row.get(column)) for row in self.rows)

    def _has_score_column(self) -> bool:
        """Whether a column is named as a score, and is not the overall score of a matrix's rows."""
        named = [column for column in self.unused if column_key(column) in _METRICS]
        if not any(map(self._may_be_scores, named)):
            return False
        others = [column for column in self.unused if column not in named and self._has_numbers(column)]
        if len(others) < 2:
            return True
        is_summary = all(_sums_up(row, named[0], others) for row in self.rows)
        return not is_summary and not all(column[-1].isdigit() for column in others)

    def _expects_repeats(self) -> bool:
        return self.reading.repeats or bool(self.table.find(*_REPEAT_COLUMNS))

    def _text(self, row: Row, role: str) -> str:
        return row.text(self.roles[role]).strip()

    def _facets(self, row: Row) -> tuple[str, ...]:
        """The row's metric; and its model, provider, filter and subtask, in an entry's order."""
        return tuple(self._text(row, role) for role in ("metric", "model", "provider", "filter", "subtask"))

    def _is_total(self, row: Row) -> bool:
        """Whether the row sums up the others. If so, the user is told that it is left out."""
        if is_total := any(map(_says_total, row.values.values())):
            self.source.warnings.append(f"{row.place}: a row of totals was left out.")
        return is_total

    def _ask(self, role: str, problem: str = "") -> InputError:
        """Asks for a role's column, and offers those that could have it."""
        found = {"prompt": self.prompt, "question": self.question, "score": self.score}
        taken = {found[other] for other in found if other != role}
        free = [column for column in self.table.columns if column not in taken]
        marked = list(filter(self._has_marks, free))
        if role == "score":
            choices = [each for each in free if any(is_mark(row.get(each)) for row in self.rows)]
        else:  # An id is never missing, and one column must be left for the scores.
            kept = marked if len(marked) == 1 and not self.score else []
            rows = self.rows[:-1] or self.rows  # The last may hold totals.
            choices = [c for c in free if c not in kept and all(row.get(c) is not None for row in rows)]
        is_matrix = role == "question" and len(marked) >= len(free) - 1 > 0
        problem, other_ways = problem or f"has no column {role}", _OTHER_WAYS.get(role, "")
        return self.table.ask(role, problem, other_ways, choices=choices[:1000], is_matrix=is_matrix)

    def _read_long(self) -> None:
        """A row for each score. With no column of prompts, the one prompt is named after the file."""
        source, prompt, question = self.source, self.prompt, self.question
        if question is None:
            raise self._ask("question")
        metrics = [each for each in self.unused if self._has_marks(each) and not _is_counter(each)]
        if self.score:  # Beside it, the rest are read only when asked for.
            source.extra_metrics = set(metrics) - {self.score}
            metrics = [self.score, *source.extra_metrics]
        elif not metrics:
            raise self._ask("score")
        labels = [row.text(prompt or question) for row in self.rows]
        ends_in_total = _says_total(labels[-1]) and labels.count(labels[-1]) == 1
        rows = []
        for row in self.rows:
            lacks_id = None in (row.get(prompt or question), row.get(question))
            if (lacks_id or (ends_in_total and row is self.rows[-1])) and self._is_total(row):
                continue
            rows.append(row)
            cells = {column: row.get(column) for column in metrics}
            metric, *facets = self._facets(row)
            status = self._status(row, is_scored=not is_missing(cells[metrics[0]]))
            if metric:
                cells[metric] = cells.pop(metrics[0])
            name = to_id(row.required(prompt) if prompt else source.stems[0])
            source.entries.append(
                Entry(row.place, name, to_id(row.required(question)), cells, status, *facets)
            )
            if text := row.text(self.roles["text"]):
                source.texts[name] = text
        suspects = [each for each in self.unused if each != metrics[0] and column_key(each) not in _REMARKS]
        if "prompt" not in self.named:
            self._check_prompts([column for column in suspects if column not in metrics])
        if not self._expects_repeats():
            self._check_repeats(rows, suspects)

    def _status(self, row: Row, is_scored: bool) -> Status | None:
        if is_cut(reason := self._text(row, "finish_reason")) and not is_missing(reason):
            return "cut" if is_scored else "failed"
        status = _STATUSES.get(self._text(row, "status").lower())
        return None if status == "failed" and is_scored else status  # Then it was a test that failed.

    def _check_prompts(self, suspects: list[str]) -> None:
        entries = self.source.entries
        if self.prompt is None:
            has_repeats = len({(e.model, e.subtask, e.question, *e.metrics) for e in entries}) < len(entries)
            has_groups = any(1 < _num_values(self.rows, column) < len(entries) for column in suspects)
            if has_groups or (has_repeats and not self.table.find(*_REPEAT_COLUMNS)):
                raise self._ask("prompt")
            return
        pairs = {(entry.prompt, entry.question) for entry in entries}
        is_one_each = len(pairs) == len(dict(pairs)) == len({question for _, question in pairs}) > 2
        if is_one_each and all(str(name).count(" ") > 1 and "{" not in str(name) for name, _ in pairs):
            raise self._ask("prompt", f"has a text for each question under {self.prompt}, not a template")

    def _check_repeats(self, rows: list[Row], suspects: list[str]) -> None:
        """Refuse repeated scores of one cell that another column shows to be of different things."""
        cells = defaultdict(list)
        for entry, row in zip(self.source.entries, rows, strict=True):
            cells[entry.prompt, entry.question, self._facets(row)].append(row)
        repeated = [group for group in cells.values() if len(group) > 1]
        has_models = self.roles["model"] or "model" in self.named
        for column in suspects:
            is_label = 1 < _num_values(rows, column) <= max(len(rows) // 2, 2)
            separates = repeated and all(_num_values(group, column) > 1 for group in repeated)
            if is_label and (separates or (not has_models and "model" in column_key(column).split("_"))):
                message = (
                    f"{self.table.name}: its scores differ in {column}, which may be the model or a subtask. "
                    f"Say which with --column model={column} or --column subtask={column}; or, to average "
                    "over it, add --repeats"
                )
                raise InputError(message, option="columns.model", choices=[column])

    def _read_wide(self) -> None:
        """A matrix: a row for each prompt and a column for each question, or the other way round."""
        source, table, label = self.source, self.table, self.prompt or self.question
        # A header that says what its rows are outweighs a choice that was made for several files.
        given = None if label and not self.reading.must_fit("rows") else self.reading.rows
        by_question = given == "questions" if given else label is not None and label == self.question
        label = label or table.find("id") or table.columns[0]
        if label in self.unused and not column_key(label).startswith("column_") and self._has_numbers(label):
            problem = "has scores, but no column names the rows"
            raise InputError(f"{table.name} {problem}; add one") if given else self._ask("prompt", problem)
        if not (given or self.named.keys() & {"prompt", "question"} or column_key(label) in _ID_COLUMNS):
            source.warn("each row was read as a prompt; if not, add --rows questions")
        scored, texts = self._score_columns(label, by_question)
        rows = [row for row in self.rows if not (_says_total(row.text(label)) and self._is_total(row))]
        if not given:
            self._check_wide(rows, label, scored, texts, "prompt" if by_question else "question")
        ids = {column: to_id(column) for column in scored}
        for row in rows:
            name, (metric, *facets) = to_id(row.required(label)), self._facets(row)
            for column, other in ids.items():
                # One entry, even an empty one, is enough to name a row or a column.
                if row.get(column) is not None or row is rows[0] or column == scored[0]:
                    cell = (other, name) if by_question else (name, other)
                    place, metrics = f"{row.place}, column {column}", {metric or "score": row.get(column)}
                    source.entries.append(Entry(place, *cell, metrics, None, *facets))
            if not by_question and (text := row.text(self.roles["text"])):
                source.texts[name] = text
        source.questions = sorted({entry.question for entry in source.entries}, key=natural_order)

    def _score_columns(self, label: str, by_question: bool) -> tuple[list[str], list[str]]:
        """The columns of the matrix, and those that hold text."""
        scored, texts = [], []
        for column in (column for column in self.unused if column != label):
            self.table.find(column.removesuffix(" (2)"))  # Two columns of one name are an error here.
            words = set(re.split(r"[\W_]+", column_key(column)))
            is_summary = words <= _SUMMARY_WORDS | _METRICS and column_key(column) != "f1"
            # A prompt may well be named `rank_first`; a question hardly is.
            is_summary |= bool(words & _SUMMARY_WORDS) and not (by_question or any(map(str.isdigit, column)))
            if not self._may_be_scores(column):
                texts.append(column)
            elif not is_summary:
                scored.append(column)
                continue
            self.source.warn(f"column {column!r} was left out, as it holds no cell's score")
        return scored, texts

    def _check_wide(
        self, rows: list[Row], label: str, scored: list[str], texts: list[str], role: str
    ) -> None:
        table = self.table
        if not scored and not any(map(self._has_marks, table.columns)):
            listed = ", ".join(table.columns[:30])
            raise InputError(f"{table.name} holds no scores; its columns are: {listed}")
        has_repeats = len({(row.text(label), self._facets(row)) for row in rows}) < len(rows)
        num_marked = sum(map(self._has_marks, scored))  # An empty column of notes makes no matrix.
        looks_long = has_repeats and not self._expects_repeats() and (texts or num_marked < 3)
        may_hold_ids = any(role == "question" or column_key(column) not in _REMARKS for column in texts)
        is_narrow = len(scored) < 2 and (may_hold_ids or column_key(label) not in _ID_COLUMNS)
        if not scored or is_narrow or looks_long or any(map(_is_counter, scored)):
            raise self._ask(role)
        usual, count = Counter(re.sub(r"\d+", "0", column) for column in scored).most_common(1)[0]
        odd = [column for column in scored if not re.search(r"\d", column)]
        if role == "question" and "0" in usual and odd and count > max(len(odd), 1):
            problem = f"has a column {odd[0]!r} unlike its questions"
            raise table.ask("ignore", problem, ", or keep all with --rows prompts", choices=[",".join(odd)])


def _num_values(rows: list[Row], column: str) -> int:
    return len({row.text(column) for row in rows})


def _sums_up(row: Row, column: str, others: list[str]) -> bool:
    """Whether the cell in that column is the mean of the others, as a share or in percent, or their sum."""
    cells = {each: as_number(row.get(each)) for each in (column, *others) if not is_missing(row.get(each))}
    if None in cells.values():
        return False
    given, marks = cells.pop(column, None), [mark for mark in cells.values() if mark is not None]
    if given is None or not marks:
        return True
    mean = sum(marks) / len(marks)
    return min(abs(given - mean), abs(given / 100 - mean), abs(given - sum(marks))) <= 0.0051
