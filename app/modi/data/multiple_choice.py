"""Finds the options of multiple-choice questions, and which of them each reference means."""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from string import ascii_lowercase
from typing import Any

from modi.data.questions import MAX_OPTIONS, Question, QuestionFile, QuestionOptions, label
from modi.errors import InputError
from modi.tables import Table, as_text, column_key

LIST_COLUMNS = ("choices", "options", "endings", "answer_choices")
MIN_ROWS_TO_SHOW_ENDS = 30  # So many answers by index would include the first option or the last.

_PREFIXES = ("", "option_", "option", "choice_", "choice", "op", "answer_", "answer", "ending", "sol")


def _number(text: str, first: int) -> int | None:
    return int(text) - first if re.fullmatch(r"[0-9]{1,2}", text) else None


def _letter(text: str, options: QuestionOptions) -> int | None:
    match = re.fullmatch(r"(?:option[ _]?)?\(?([a-z])(?:[.):] ?(.*))?", text, re.I | re.S)
    at = ascii_lowercase.index(match[1].lower()) if match and match[1].isascii() else None
    return at if not match or not match[2] or at == _text(match[2], options) else None


def _text(text: str, options: QuestionOptions) -> int | None:
    for spell in (str.strip, lambda option: option.strip().casefold()):
        if spell(text) in (spelled := list(map(spell, options))):
            return spelled.index(spell(text))
    return None


ANSWER_FORMS: dict[str, Callable[[str, QuestionOptions], int | None]] = {
    "letter": _letter,
    "text": _text,
    "index": lambda text, _: _number(text, 0),
    "number": lambda text, _: _number(text, 1),
}


def add_options(file: QuestionFile, form: str | None) -> None:
    columns, is_certain = _option_columns(file.table)
    found = [(each, options) for each in file.questions if (options := _options(each, columns))]
    if not found:
        if columns and is_certain:
            raise file.table.ask("choices", f"has no list of options under {columns[0]}", ", or choices=none")
        return
    answered = [(each, options) for each, options in found if each.reference is not None]
    readings = {name: _read(name, answered) for name in ([form] if form else ANSWER_FORMS)}
    best = max(readings, key=lambda name: sum(at is not None for at in readings[name]))
    misfits = [each for (each, _), at in zip(answered, readings[best], strict=True) if at is None]
    is_mostly_unfit = 2 * len(misfits) > len(answered) and not form
    # Columns `a` and `b` may be the terms of a sum.
    may_be_terms = (
        len(columns[0]) == 1
        and not (best == "letter" and answered)
        and (len(columns) < 3 or all(option.lstrip("-")[:1].isdigit() for option in found[0][1]))
    )
    if len(columns) > 1 and not (is_certain or form) and (is_mostly_unfit or may_be_terms):
        return
    for question, options in found:
        question.options = options
        question.fields |= dict.fromkeys(columns if len(columns) == 1 else (), options)
    for question in file.questions:
        question.fields.setdefault("choices", question.options)
    if is_mostly_unfit:
        file.warnings.append(
            f"{misfits[0].place}: the reference names no option, so it is compared as it is."
        )
    elif misfits:
        raise InputError(
            f"{misfits[0].place}: the reference {misfits[0].reference!r} names none of the options"
        )
    elif answered:
        form = _settled(file, readings, answered)
        for (question, options), at in zip(answered, readings[form], strict=True):
            question.is_answered_by_text = form == "text"
            question.answer, question.reference = at, label(options.style, at or 0).strip("().:")


def _read(form: str, answered: list[tuple[Question, QuestionOptions]]) -> list[int | None]:
    places = [(ANSWER_FORMS[form](each.reference or "", options), options) for each, options in answered]
    return [at if at is not None and 0 <= at < len(options) else None for at, options in places]


def _settled(
    file: QuestionFile,
    readings: dict[str, list[int | None]],
    answered: list[tuple[Question, QuestionOptions]],
) -> str:
    """The form that fits every reference. Where several do and they disagree, the user must say."""
    forms = [name for name, places in readings.items() if None not in places]
    if all(readings[name] == readings[forms[0]] for name in forms):
        return forms[0]
    first = answered[0][0]
    if forms == ["index", "number"] and len(answered) < MIN_ROWS_TO_SHOW_ENDS:
        file.warnings.append(
            f"{first.place}: answers were read as indexes from 0, so that 1 is B; "
            "if 1 is A, add --answers number."
        )
        return "index"
    raise InputError(
        f"{first.place}: the reference {first.reference!r} may be an option's {' or its '.join(forms)} "
        "(an index counts from 0, a number from 1); say which with --answers"
    )


def _option_columns(table: Table) -> tuple[list[str], bool]:
    """One column of lists, or a column for each option; and whether the user named them."""
    given = table.layout.columns.get("choices", "")
    if "," in given and not table.find(given):
        if missing := [name for name in given.split(",") if not table.find(name)]:
            raise table.ask("choices", f"has no column {missing[0]!r}")
        return [column_key(name) for name in given.split(",")], True
    if (column := table.column_for("choices", *LIST_COLUMNS)) or given:
        return [column_key(column)] if column else [], bool(given)
    keys = set(map(column_key, table.columns))
    for prefix in _PREFIXES:
        for marks in (ascii_lowercase, *([range(MAX_OPTIONS), range(1, MAX_OPTIONS)] if prefix else [])):
            names = [f"{prefix}{mark}" for mark in marks]
            run = names[: next((at for at, name in enumerate(names) if name not in keys), len(names))]
            if len(run) > 1 and (not prefix.startswith("answer") or table.find("answer", "label", "correct")):
                return run, False
    return [], False


def _options(question: Question, columns: list[str]) -> QuestionOptions | None:
    if not columns:
        return None
    cells: Any = [question.fields.get(column) for column in columns]
    own = columns if len(columns) > 1 else []
    if not own:
        cells = _as_list(cells[0])
    while cells and cells[-1] is None:
        cells = cells[:-1]
    return QuestionOptions([as_text(cell) for cell in cells], own) if 1 < len(cells) <= MAX_OPTIONS else None


def _as_list(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):  # As a data frame saves it.
        with suppress(ValueError, SyntaxError, RecursionError, TypeError):
            cell = ast.literal_eval(cell.strip())
    if isinstance(cell, dict):
        is_lettered = [str(key).lower() for key in cell] == list(ascii_lowercase[: len(cell)])
        cell = list(cell.values()) if is_lettered else cell.get("text")
    if not isinstance(cell, list):
        return []
    return [item.get("text", item) if isinstance(item, dict) else item for item in cell]
