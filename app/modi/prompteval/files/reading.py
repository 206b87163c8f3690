"""What every reader of score files takes (the user's choices) and returns (a source with its entries)."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from modi.errors import InputError
from modi.prompteval.requests import MAX_QUESTIONS, Id, Status, validated
from modi.tables import Layout

Orientation = Literal["prompts", "questions"]

Role = Literal["prompt", "question", "score", "model", "subtask", "ignore"]

ROLES: tuple[str, ...] = get_args(Role)


class FileChoices(BaseModel):
    """How to read one file or sheet. These take the place of the choices for all files."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    metric: str | None = None
    """Which metric to read, if there are several. Likewise `filter` and `sheet`; `*` is every sheet."""
    filter: str | None = None
    sheet: str | None = None
    scale: tuple[float, float] | None = None
    """The lowest mark and the highest."""
    rows: Orientation | None = None
    """What the rows of a matrix are, if its header does not say."""
    columns: dict[Role, str] = {}
    """The column for each role, where a table has its own names for them."""
    header: list[str] = Field(default=[], max_length=MAX_QUESTIONS + 1, fail_fast=True)
    """The columns' names, if a table has no header."""
    model: str | None = None
    """Whose scores these are. Files of one model are merged."""
    skip: bool = False
    """Leave it out."""


def parse_file_choices(given: Iterable[str], paths: Collection[Path]) -> dict[str, FileChoices]:
    """From the command line's `FILE:OPTION=VALUE`."""
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    for text in given:
        if not (match := re.fullmatch(r"(.+?):(\w+)(?:\.(\w+))?=(.+)", text, re.S)):
            raise InputError(f"--for takes FILE:OPTION=VALUE, such as qwen.csv:scale=0,100, not {text!r}")
        name, option, role, value = match.groups()
        if role:
            value = {**fields[name].get(option, {}), role: value}
        fields[name][option] = value.split(",") if option in ("scale", "header") and not role else value
    check_file_names("--for", fields, [name for path in paths for name in (str(path), path.name)])
    return {name: validated(FileChoices, own) for name, own in fields.items()}


def check_file_names(option: str, given: Iterable[str], files: Collection[str]) -> None:
    for name in given:
        if not any(name == file or name.startswith(f"{file} [") for file in files):
            raise InputError(f"{option} names {name!r}, which is not among the files")


@dataclass(frozen=True)
class Reading:
    """How to read score files where they leave it open."""

    metric: str | None = None
    filter: str | None = None
    providers: Sequence[str] = ()
    all_providers: bool = False
    models: Sequence[str] = ()
    scale: tuple[float, float] = (0, 1)
    rows: Orientation | None = None
    layout: Layout = field(default_factory=Layout)
    tasks: str | None = None  # How a harness's task names are made, such as `quiz_{prompt}_{subtask}`.
    merge: bool = False  # The files are parts of one evaluation, not a model each.
    repeats: bool = False  # Several scores for a cell are of one model, to be averaged.
    by_file: Mapping[str, FileChoices] = field(default_factory=dict)  # A sheet is `book.xlsx [title]`.
    prompts: int | Sequence[Id] | None = None  # All of them, evaluated or not.
    questions: int | Sequence[Id] | None = None
    texts: dict[Id, str] = field(default_factory=dict)
    factors: dict[Id, dict[str, str]] = field(default_factory=dict)
    subtasks: dict[Id, str] = field(default_factory=dict)


@dataclass(slots=True)
class Entry:
    place: str
    prompt: Id
    question: Id
    metrics: dict[str, Any]  # Cells as the file has them, by the name of what they measure.
    model: str = ""
    provider: str = ""
    filter: str = ""
    subtask: str = ""
    status: Status | None = None
    score: float | None = None  # Once a metric is chosen.
    part_of: Id | None = None  # The question, where this is one of several verdicts on it.


@dataclass
class Source:
    """The scores in one file, or in one set of a harness's logs."""

    name: str
    entries: list[Entry]
    model: str = ""  # Where the file says whose scores it has, apart from its entries.
    texts: dict[Id, str] = field(default_factory=dict)
    factors: dict[Id, dict[str, str]] = field(default_factory=dict)
    subtasks: dict[Id, str] = field(default_factory=dict)  # By question.
    tasks: dict[tuple[Id, str], str] = field(default_factory=dict)  # A harness's, by prompt and subtask.
    # All the prompts and questions, where the file lists them whether or not they are evaluated.
    prompts: list[Id] | None = None
    questions: list[Id] | None = None
    options: dict[str, Any] = field(default_factory=dict)  # Further fields of a request.
    extra_metrics: tuple[str, ...] = ()  # Read only when asked for.
    warnings: list[str] = field(default_factory=list)


def natural_order(name: Id) -> tuple[list[int | str], str]:
    """A sort key that puts q2 before q10."""
    parts = re.split(r"([0-9]{1,15})", str(name))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], str(name)
