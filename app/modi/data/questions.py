"""A question and its options, however its file had them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from modi.core.chat_format import Message
from modi.errors import InputError
from modi.tables import SUBTASK_MARK, Table, to_id

LABEL_STYLE = r"[(\[]?[Aa1Ii][.):\]]"  # The first label, as in `A.`, `(a)`, `1)` or `I.`.
MAX_OPTIONS = len(ascii_uppercase)

_UNITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_OWN_LABEL = re.compile(r"\s*\(?([A-Za-z]|\d\d?)(?:\)\s*|[.:]\s+)(?=\S)")


def label(style: str, position: int) -> str:
    """`label("(a)", 2)` is `(c)`."""
    roman = "X" * ((position + 1) // 10) + _UNITS[(position + 1) % 10]
    letter = ascii_uppercase[position % MAX_OPTIONS]
    marks = {"A": letter, "a": letter.lower(), "1": str(position + 1), "I": roman, "i": roman.lower()}
    return re.sub(r"[Aa1Ii]", lambda match: marks[match[0]], style, count=1)


def labelled(options: Iterable[object], style: str = "A.", separator: str = "\n") -> str:
    return separator.join(f"{label(style, at)} {option}" for at, option in enumerate(options))


class QuestionOptions(list[str]):
    """Each option's text. Labels that the file put in front are taken off, and kept in `style`."""

    def __init__(self, texts: Sequence[str], columns: Sequence[str] = ()) -> None:
        self.columns = columns  # Where each option has its own.
        matches = [match for text in texts if (match := _OWN_LABEL.match(text))]
        marks = [match[1] for match in matches]
        has_labels = any(marks == [label(first, at) for at in range(len(texts))] for first in "Aa1")
        self.style = matches[0][0].strip() if has_labels else "A."
        super().__init__([match.string[match.end() :] for match in matches] if has_labels else texts)

    def __str__(self) -> str:
        return labelled(self, self.style)


@dataclass(eq=False)
class Question:
    place: str
    fields: dict[str, Any]  # Every column but the reference, which no template may show to the model.
    reference: str | None = None  # For multiple choice, the right option's letter.
    text: str = ""  # Without the options.
    messages: Any = None
    subtask: str = ""
    options: QuestionOptions | None = None
    answer: int | None = None  # The right option.
    is_answered_by_text: bool = False
    system: str = ""  # Only from a column that the user named.
    earlier_turns: list[Message] = field(default_factory=list)  # Those before `text`.

    @property
    def history(self) -> list[Message]:
        """The turns before the last, if it is a conversation."""
        return self.messages[:-1] if isinstance(self.messages, list) and not self.text else self.earlier_turns


@dataclass
class QuestionFile:
    table: Table
    columns: dict[str, str]  # By role, the key of each column that has one.
    questions: list[Question]
    warnings: list[str]
    blank: list[Question] = field(default_factory=list)  # Rows that ask nothing.

    def by_id(self) -> dict[int | str, Question]:
        """The questions by id, or else by position. Ids that restart in each subtask get it in front."""
        blank, column = set(self.blank), self.columns.get("id")
        kept = [(at, each) for at, each in enumerate(self.questions) if each not in blank]
        names = {each: to_id(each.fields[column]) if column else at for at, each in kept}
        do_restart = len(set(names.values())) < len({(name, each.subtask) for each, name in names.items()})
        found: dict[int | str, Question] = {}
        for question, name in names.items():
            if name == "":
                raise InputError(f"{question.place}: the cell under {column} is empty")
            name = f"{question.subtask}{SUBTASK_MARK}{name}" if do_restart else name
            if found.setdefault(name, question) is not question:
                raise InputError(f"{question.place}: the id {name!r} is already used at {found[name].place}")
        return found
