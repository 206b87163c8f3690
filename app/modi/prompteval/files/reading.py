"""What every reader of score files takes (the user's choices) and fills (a source, with its entries)."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from shlex import quote
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from modi.core.answer import WHOLE, standard_reason
from modi.errors import InputError, validating
from modi.prompteval.requests import MAX_QUESTIONS, Id, Status
from modi.tables import SUBTASK_MARK, Layout

Orientation = Literal["prompts", "questions"]
Scale = tuple[float, float]  # The lowest mark and the highest.
Role = Literal["prompt", "question", "score", "model", "subtask", "ignore"]

ROLES: tuple[str, ...] = get_args(Role)
UNIT: Scale = (0, 1)
PART_MARK = "#"  # Between a question and the number of one of several verdicts on it.


class ReadingChoices(BaseModel):
    """The choices that can be made for all files, or for one."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    metric: str | None = None
    """Which metric to read, if there are several. Likewise `filter` and `sheet`; `*` is every sheet."""
    filter: str | None = None
    sheet: str | None = None
    scale: Scale | None = None
    """The lowest mark and the highest."""
    rows: Orientation | None = None
    """What the rows of a matrix are, if its header does not say."""
    columns: dict[Role, str] = {}
    """The column for each role, where a table has its own names for them."""
    header: list[str] = Field(default=[], max_length=MAX_QUESTIONS + 1, fail_fast=True)
    """The columns' names, if a table has no header."""


class FileChoices(ReadingChoices):
    """How to read one file or sheet. These take the place of the choices for all files."""

    model: str | None = None
    """Whose scores these are. Files of one model are merged."""
    skip: bool = False
    """Leave it out."""


def parse_file_choices(given: Iterable[str], paths: Collection[Path]) -> dict[str, FileChoices]:
    """From the command line's `FILE:OPTION=VALUE`."""
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    for text in given:
        if not (match := re.fullmatch(r"(.+?):(?:columns\.(\w+)|(?!columns=)(\w+))=(.+)", text, re.S)):
            raise InputError(f"--for takes FILE:OPTION=VALUE, such as qwen.csv:scale=0,100, not {text!r}")
        name, role, option, value = match.groups()
        file, mark, sheet = name.partition(" [")
        same = [str(path) for path in paths if file in (path.name, f"./{path}", f"{path}/")]
        own = fields[f"{same[0]}{mark}{sheet}" if len(same) == 1 else name]
        if option == "scale" and value.count(",") != 1:
            raise InputError(f"--for: a scale is the lowest mark and the highest, such as 1,5, not {value!r}")
        if role:
            own.setdefault("columns", {})[role] = value
        else:
            own[option] = value.split(",") if option in ("scale", "header") else value
    check_file_names("--for", fields, list(map(str, paths)))
    with validating("--for"):
        return {name: FileChoices.model_validate(own) for name, own in fields.items()}


def check_file_names(option: str, given: Iterable[str], files: Collection[str]) -> None:
    for name in given:
        if not any(name == file or name.startswith(f"{file} [") for file in files):
            raise InputError(f"{option} names {name!r}, which is not among the files")


@dataclass(frozen=True)
class Reading(Layout):
    """How to read score files where they leave it open."""

    metric: str | None = None
    filter: str | None = None
    providers: Sequence[str] = ()
    all_providers: bool = False
    models: Sequence[str] = ()
    scale: Scale | None = None  # None is 0 to 1.
    rows: Orientation | None = None
    tasks: str | None = None  # How a harness's task names are made, such as `quiz_{prompt}_{subtask}`.
    merge: bool = False  # The files are parts of one evaluation, not a model each.
    repeats: bool = False  # Several scores for a cell are of one model, to be averaged.
    by_file: Mapping[str, FileChoices] = field(default_factory=dict)  # A sheet is `book.xlsx [title]`.
    prompts: int | Sequence[Id] | None = None  # All of them, evaluated or not.
    questions: int | Sequence[Id] | None = None
    texts: dict[Id, str] = field(default_factory=dict)
    factors: dict[Id, dict[str, str]] = field(default_factory=dict)
    subtasks: dict[Id, str] = field(default_factory=dict)
    shown: Callable[[str], str] = str  # From a path to the name by which the user knows the file.
    # The rest is set by `for_file`.
    file: str = ""  # As the user knows it.
    is_shared: bool = False  # These choices are for several files, and hold for each only where they fit.
    own: tuple[str, ...] = ()  # The options that were set for this file alone: `scale`, `columns.prompt`.
    model: str | None = None
    skip: bool = False

    def for_file(self, name: object, has_others: bool) -> "Reading":
        """With the choices that were made for this file. A sheet also has those of its workbook."""
        file = self.shown(str(name))
        given = self.by_file.get(file, FileChoices()).model_dump(exclude_defaults=True)
        columns = given.pop("columns", {})
        own = (*self.own, *given, *(f"columns.{role}" for role in columns))
        given |= {"columns": {**self.columns, **columns}, "is_shared": self.is_shared or has_others}
        return replace(self, file=file, own=own, **given)

    def must_fit(self, option: str) -> bool:
        """Whether the choice was made for this file in particular."""
        return not self.is_shared or option in self.own

    @contextmanager
    def naming_file(self) -> Iterator[None]:
        """Where there are several files, an error says which one it is about, and how to answer for it."""
        try:
            yield
        except InputError as error:
            if self.is_shared and "file" not in error.details:
                option = error.details.get("option", "")
                if option.partition(".")[0] in FileChoices.model_fields:
                    value = "LOW,HIGH" if option == "scale" else "..."
                    error.message += f" (for this file alone, --for {quote(f'{self.file}:{option}={value}')})"
                raise InputError(error.message, **error.details, file=self.file) from None
            raise


@dataclass(slots=True)
class Entry:
    """One score as its file has it."""

    place: str
    prompt: Id
    question: Id
    metrics: dict[str, Any]  # Cells as the file has them, by the name of what they measure.
    status: Status | None = None
    model: str = ""
    provider: str = ""
    filter: str = ""
    subtask: str = ""
    _: KW_ONLY
    mark: Any = None  # The cell of the chosen metric.
    score: float | None = None  # From 0 to 1, once the scale is known.


@dataclass(eq=False)
class Source:
    """The scores in one file or sheet, or in one set of a harness's logs; later, one model's part of them."""

    name: str
    reading: Reading  # With the choices made for this file.
    stems: tuple[str, ...] = ()  # What its model may be called: a sheet's title, then the file's bare name.
    entries: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    model: str = ""  # Where the file says whose scores it has, apart from its entries.
    texts: dict[Id, str] = field(default_factory=dict)
    factors: dict[Id, dict[str, str]] = field(default_factory=dict)
    subtasks: dict[Id, str] = field(default_factory=dict)  # By question.
    tasks: dict[tuple[Id, str], str] = field(default_factory=dict)  # A harness's, by prompt and subtask.
    prompts: Sequence[Id] = ()  # All of them, where the file lists them whether or not they are evaluated.
    questions: Sequence[Id] = ()
    options: dict[str, Any] = field(default_factory=dict)  # Further fields of a request.
    extra_metrics: set[str] = field(default_factory=set)  # Read only when asked for.
    columns: Sequence[str] = ()  # If it is a table.
    label: str = ""  # What tells a part from the file's other parts, or a `model` column's value.
    facts: dict[str, str] = field(default_factory=dict)  # A part's model, provider, filter and metric.

    def warn(self, text: str) -> None:
        self.warnings.append(f"{self.name}: {text}.")


def natural_order(name: Id) -> tuple[list[int | str], str]:
    """A sort key that puts q2 before q10."""
    parts = re.split(r"([0-9]{1,15})", str(name))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], str(name)


def qualified(subtask: str, question: Id) -> Id:
    return f"{subtask}{SUBTASK_MARK}{question}" if subtask else question


def is_cut(finish_reason: str | None) -> bool:
    """Whether a call gave a finish reason, and not one that is known to mean a whole answer."""
    return standard_reason(finish_reason or "stop") not in WHOLE
