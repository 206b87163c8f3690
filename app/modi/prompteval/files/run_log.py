"""The file that a live evaluation writes: JSON Lines, each a description of the run or one call."""

import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from modi.errors import InputError, explain
from modi.prompteval.files.reading import Entry, Source, is_cut
from modi.prompteval.requests import Id, Observation, Share, Status

_OPENING = b'{"format":"modi-eval-run"'


class Description(BaseModel):
    """What a run asks. It opens the file, and comes again when templates or questions change."""

    format: Literal["modi-eval-run"] = "modi-eval-run"
    version: Literal[1, 2] = 2  # In version 1, options have no letters and templates only plain placeholders.
    settings: dict[str, Any]  # Whatever else decides an answer or its score.
    templates: list[tuple[Id, str]]
    questions: list[tuple[Id, str]]  # With a digest of each.
    factors: list[dict[str, str]] = []  # Each template's.
    subtasks: list[str] = []  # Each question's.


class LoggedAnswer(BaseModel):
    prompt: Id
    question: Id
    score: Share | None = None  # None until the scorer gives a verdict.
    answer: str
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    unparsed: bool = False  # No final answer was found in it.
    chose: bool = False  # It named an option, so that a cut after that cost it nothing.

    @property
    def status(self) -> Status | None:
        if self.score is None:
            return "failed"
        if is_cut(self.finish_reason) and not self.chose:
            return "cut"
        return "unparsed" if self.unparsed else None


class Failure(BaseModel):
    """A call that gave no answer."""

    prompt: Id
    question: Id
    error: str


_LINE: TypeAdapter[LoggedAnswer | Failure] = TypeAdapter(LoggedAnswer | Failure)


class RunLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None
        self._read()

    @property
    def version(self) -> Literal[1, 2]:
        """The log's format. It goes on as it began, so that all its prompts are made the same way."""
        return self.descriptions[-1].version if self.answers else 2

    @property
    def model(self) -> str:
        return str(self.descriptions[-1].settings.get("model", "")) if self.descriptions else ""

    def _read(self) -> None:
        self.descriptions: list[Description] = []
        self.answers: dict[tuple[Id, Id], LoggedAnswer] = {}
        self.failures: dict[tuple[Id, Id], Failure] = {}  # Until the cell has an answer.
        self._torn_line = b""  # The last one, if it was cut off while it was written.
        if not self.path.exists() or not self.path.stat().st_size:
            return
        if not is_run_log(self.path):
            raise InputError(f"{self.path} exists and is not the log of a run; choose another file")
        lines = self.path.read_bytes().split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                if line.startswith(_OPENING):
                    self.descriptions.append(Description.model_validate_json(line))
                elif line.strip():
                    self._note(_LINE.validate_json(line))
            except ValidationError as error:
                if number < len(lines):
                    raise InputError(f"{self.path}, line {number}: {explain(error)}") from None
                self._torn_line = line

    def check_continues(self, description: Description) -> None:
        """Refuse to mix the answers so far with answers to other texts, or under other settings."""
        if not self.answers:
            return
        fix = "restore it, or write to a new file"
        for key, value in description.settings.items():
            if (before := self.descriptions[-1].settings.get(key)) != value:
                raise InputError(f"{self.path} was run with {key} {before!r}, not {value!r}; {fix}")
        templates = dict(pair for old in self.descriptions for pair in old.templates)
        questions = dict(pair for old in self.descriptions for pair in old.questions)
        for kind, present, known, answered in (
            ("template", description.templates, templates, {template for template, _ in self.answers}),
            ("question", description.questions, questions, {question for _, question in self.answers}),
        ):
            for name, content in present:
                if name in answered and known.get(name) != content:
                    raise InputError(f"{kind} {name!r} was edited after {self.path} got answers to it; {fix}")

    @contextmanager
    def appending(self, description: Description) -> Iterator[None]:
        with self.path.open("a+b") as self._file:
            _lock(self._file, self.path)
            self._read()  # Another run may have ended since this one began.
            self.check_continues(description)
            intact = self.path.read_bytes().removesuffix(self._torn_line)
            self._file.truncate(len(intact))
            if intact and not intact.endswith(b"\n"):
                self._file.write(b"\n")
            if description not in self.descriptions[-1:]:
                self.descriptions.append(description)
                self._write(description)
            yield

    def add(self, line: LoggedAnswer | Failure) -> None:
        self._note(line)
        self._write(line)

    def observations(self, prompts: Container[Id], questions: Container[Id]) -> list[Observation]:
        lines = [(cell, answer.score, answer.status) for cell, answer in self.answers.items()]
        lines += [(cell, None, "failed") for cell in self.failures]
        return [
            Observation(prompt=prompt, question=question, score=score, status=status)
            for (prompt, question), score, status in lines
            if prompt in prompts and question in questions
        ]

    def _note(self, line: LoggedAnswer | Failure) -> None:
        cell = line.prompt, line.question
        if isinstance(line, LoggedAnswer):
            self.answers[cell] = line
            self.failures.pop(cell, None)
        else:
            self.failures[cell] = line

    def _write(self, line: BaseModel) -> None:
        assert self._file, "call `appending` first"
        self._file.write(line.model_dump_json().encode() + b"\n")
        self._file.flush()


def is_run_log(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING


def read_run_log(source: Source, path: Path) -> None:
    if not (log := RunLog(path)).descriptions:
        raise InputError(f"{path} has no rows of data")
    description = log.descriptions[-1]
    source.texts, questions = dict(description.templates), dict(description.questions)
    source.prompts, source.questions = list(source.texts), list(questions)
    source.factors = dict(zip(source.texts, description.factors, strict=False))
    source.subtasks = dict(zip(questions, description.subtasks, strict=False))
    source.model, source.options = log.model, {"settings": description.settings}
    source.entries = [
        Entry(str(path), seen["prompt"], seen["question"], {"score": seen["score"]}, seen["status"])
        for seen in log.observations(source.texts, questions)
    ]


def _lock(file: BinaryIO, path: Path) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {path}") from None
