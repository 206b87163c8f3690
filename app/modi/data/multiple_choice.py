"""Finds the options of multiple-choice questions, and which of them each reference means."""

import re
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from modi.data.conversations import decoded
from modi.data.questions import MAX_OPTIONS, Question, QuestionFile, QuestionOptions, label
from modi.errors import InputError
from modi.tables import Table, as_text, column_key

ANSWER_FORMS = ("letter", "text", "index", "number")
LIST_COLUMNS = ("choices", "options", "endings", "answer_choices")
MIN_ROWS_TO_SHOW_ENDS = 30  # So many answers by index would include the first option or the last.

_PREFIXES = ("", "option_", "option", "choice_", "choice", "op", "answer_", "answer", "ending", "sol")


def _letter(text: str, options: QuestionOptions) -> int | None:
    match = re.fullmatch(r"(?:option[ _]?)?\(?([a-z])(?:[.):] ?(.*))?", text, re.I | re.S)
    at = ascii_lowercase.index(match[1].lower()) if match and match[1].isascii() else None
    return at if not match or not match[2] or at == _text(match[2], options) else None


def _text(text: str, options: QuestionOptions) -> int | None:
    for spell in (str.strip, lambda option: option.strip().casefold()):
        if spell(text) in (spelled := list(map(spell, options))):
            return spelled.index(spell(text))
    return None


def _position(form: str, reference: str, options: QuestionOptions) -> int | None:
    """The option that a reference of this form names, if it names one."""
    if form in ("letter", "text"):
        at = _letter(reference, options) if form == "letter" else _text(reference, options)
    else:
        at = int(reference) - int(form == "number") if re.fullmatch(r"[0-9]{1,2}", reference) else None
    return at if at in range(len(options)) else None


def add_options(file: QuestionFile, form: str | None) -> None:
    """Give each question its options, and make its reference the right one's label."""
    columns, is_certain = _option_columns(file.table)
    found = {each: options for each in file.questions if columns and (options := _options(each, columns))}
    if not found:
        if columns and is_certain:
            raise file.table.ask("choices", f"has no list of options under {columns[0]}", ", or choices=none")
        return
    answered = {each: each.reference for each in found if each.reference is not None}
    readings = {
        name: [_position(name, reference, found[each]) for each, reference in answered.items()]
        for name in ([form] if form else ANSWER_FORMS)
    }
    best = min(readings, key=lambda name: readings[name].count(None))
    misfits = [each for each, at in zip(answered, readings[best], strict=True) if at is None]
    is_mostly_unfit = 2 * len(misfits) > len(answered) and not form
    # Columns `a` and `b` may be the terms of a sum.
    are_numbers = all(option.lstrip("-")[:1].isdigit() for option in next(iter(found.values())))
    is_by_letter = best == "letter" and answered
    may_be_terms = len(columns[0]) == 1 and not is_by_letter and (len(columns) < 3 or are_numbers)
    if len(columns) > 1 and not (is_certain or form) and (is_mostly_unfit or may_be_terms):
        return
    for question in file.questions:
        question.options = found.get(question)
        if question.options and len(columns) == 1:
            question.fields[columns[0]] = question.options
        question.fields.setdefault("choices", question.options)
    if misfits:
        place, reference = misfits[0].place, misfits[0].reference
        if not is_mostly_unfit:
            raise InputError(f"{place}: the reference {reference!r} names none of the options")
        file.warnings.append(f"{place}: the reference names no option, so it is compared as it is.")
        return
    # Several forms may fit every reference. If they disagree, the user must say.
    forms = [name for name in readings if None not in readings[name]]
    if any(readings[name] != readings[best] for name in forms):
        first = next(iter(answered))
        if forms != ["index", "number"] or len(answered) >= MIN_ROWS_TO_SHOW_ENDS:
            raise InputError(
                f"{first.place}: the reference {first.reference!r} may be an option's "
                + " or its ".join(forms)
                + " (an index counts from 0, a number from 1); say which with --answers"
            )
        advice = "if 1 is A, add --answers number"
        file.warnings.append(f"{first.place}: answers were read as indexes from 0, so that 1 is B; {advice}.")
    for question, at in zip(answered, readings[best], strict=True):
        question.is_answered_by_text = best == "text"
        question.answer, question.reference = at, label(found[question].style, at or 0).strip("().:")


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
            run = list(takewhile(lambda name: name in keys, (f"{prefix}{mark}" for mark in marks)))
            if len(run) > 1 and (not prefix.startswith("answer") or table.find("answer", "label", "correct")):
                return run, False
    return [], False


def _options(question: Question, columns: list[str]) -> QuestionOptions | None:
    cells = [question.fields.get(column) for column in columns]
    cells, own = (cells, columns) if len(columns) > 1 else (_as_list(decoded(cells[0])), [])
    while cells and cells[-1] is None:
        cells.pop()
    return QuestionOptions([as_text(cell) for cell in cells], own) if 1 < len(cells) <= MAX_OPTIONS else None


def _as_list(cell: Any) -> list[Any]:
    if isinstance(cell, dict):
        is_lettered = [str(key).lower() for key in cell] == list(ascii_lowercase[: len(cell)])
        cell = list(cell.values()) if is_lettered else cell.get("text")
    items = cell if isinstance(cell, list) else []
    return [item.get("text", item) if isinstance(item, dict) else item for item in items]
