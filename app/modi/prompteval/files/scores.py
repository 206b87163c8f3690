"""From score files to the fields of a request, for each model in them."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from modi.errors import InputError
from modi.prompteval.files.merging import models_of
from modi.prompteval.files.reading import Entry, Reading, Source, natural_order, qualified
from modi.prompteval.files.selection import read_parts
from modi.prompteval.files.sources import read_sources
from modi.prompteval.requests import (
    MAX_PROMPTS,
    MAX_QUESTIONS,
    UNNAMED,
    Id,
    Observation,
    ObservedScores,
    PlanRequest,
    Request,
    validated,
)
from modi.tables import SUBTASK_MARK, Spellings


@dataclass(frozen=True)
class ModelScores:
    """One model's scores, ready for a request."""

    fields: dict[str, Any]  # For an `EstimateRequest` or a `PlanRequest`.
    warnings: list[str]
    tasks: Mapping[tuple[Id, str], str]  # A harness's, by prompt and subtask.
    model: str  # What a plan must call the model, for its cells to be merged back.
    files: list[str]

    def request(self, model: type[Request], **options: Any) -> Request:
        """A request of that type. A file may be the body of a plan, whose own fields an estimate drops."""
        others = PlanRequest.model_fields.keys() - model.model_fields.keys()
        return validated(model, {key: self.fields[key] for key in self.fields if key not in others} | options)


def read_scores(
    paths: Sequence[Path], reading: Reading | None = None, shown: Callable[[str], str] = str
) -> dict[str, ModelScores]:
    """Each model's scores in the files. `shown` gives a file's name as the user knows it."""
    reading = reading or Reading()
    sources = read_sources(paths, reading, shown)
    skipped = [f"{source.name} was left out, as asked." for source in sources if source.reading.own.skip]
    sources = [source for source in sources if not source.reading.own.skip]
    if skipped and not sources:
        raise InputError("every file was left out")
    sources = sources or [Source("", [], reading=reading)]
    _qualify_ids(sources, reading.subtasks)
    models = models_of(read_parts(sources, shown), reading, shown)
    joined = [model.source() for model in models]
    # Models are compared over the same questions.
    questions = {entry.question for source in joined for entry in source.entries}
    subtasks = {name: each for source in joined for name, each in source.subtasks.items()}
    return {
        model.name: ModelScores(
            _fields(source, questions, subtasks, reading),
            list(dict.fromkeys([*skipped, *source.warnings])),
            source.tasks,
            model.name,
            [shown(part.source.name) for part in model.parts],
        )
        for model, source in zip(models, joined, strict=True)
    }


def read_earlier(paths: Sequence[Path], reading: Reading) -> list[dict[str, Any]]:
    """The field `earlier`. Each file may have several models, and other prompts or questions."""
    whole = replace(
        reading, providers=(), all_providers=True, models=(), merge=False, prompts=None, questions=None
    )
    whole = replace(whole, is_shared=True)  # The other choices were made for the scores themselves.
    return [
        {key: value for key, value in scores.fields.items() if key in ObservedScores.model_fields}
        for path in paths
        for scores in read_scores([path], whole).values()
    ]


def _fields(
    source: Source, all_questions: set[Id], subtasks: dict[Id, str], reading: Reading
) -> dict[str, Any]:
    """A request's fields for one model. It adds to the source's warnings."""
    entries, warnings = source.entries, source.warnings
    observations = [_observation(entry) for entry in entries if entry.score is not None or entry.status]
    prompts = _axis("prompt", entries, reading.prompts, source.prompts, set())
    questions = _axis("question", entries, reading.questions, source.questions, all_questions)
    if not (reading.questions or source.questions) and len(observations) < len(prompts) * len(questions):
        warnings.append(
            f"The {len(questions):,} questions named in the scores were taken to be all; "
            "if there are more, give --questions."
        )
    warnings += _lookalikes("prompts", prompts) + _lookalikes("questions", questions)
    fields: dict[str, Any] = {"prompts": prompts, "questions": questions, "observations": observations}
    # An id with a placeholder in it is the template itself.
    texts = {name: str(name) for name in prompts if "{" in str(name)} | source.texts | reading.texts
    for key, known in (("prompt_texts", texts), ("prompt_factors", source.factors | reading.factors)):
        if all(name in known for name in prompts):
            fields[key] = [known[name] for name in prompts]
    if found := _subtasks_of(questions, subtasks | reading.subtasks, warnings):
        fields["subtasks"] = found
    return source.options | fields


def _observation(entry: Entry) -> Observation:
    seen = Observation(prompt=entry.prompt, question=entry.question, score=entry.score)
    if entry.status:
        seen["status"] = entry.status
    return seen


def _qualify_ids(sources: Sequence[Source], listed: Mapping[Id, str]) -> None:
    """Where ids restart in each subtask, put it in front of them, as plans and lists of questions have it."""
    entries = [entry for source in sources for entry in source.entries]
    spelled = Spellings()
    for subtask in listed.values():
        spelled(subtask)
    for entry in (entry for entry in entries if entry.subtask):
        entry.subtask = spelled(entry.subtask)
    pairs = {(entry.subtask, entry.question) for entry in entries if entry.subtask}
    prefixes = tuple({f"{subtask}{SUBTASK_MARK}" for subtask, _ in pairs})
    bare = {question for _, question in pairs}
    others = {*listed, *(entry.question for entry in entries if not entry.subtask)} - bare
    do_restart = len(bare) < len(pairs) or any(str(name).startswith(prefixes) for name in others)
    for source in sources:
        for entry in (entry for entry in source.entries if entry.subtask):
            if do_restart:
                entry.question, source.questions = qualified(entry.subtask, entry.question), None
            source.subtasks[entry.question] = entry.subtask


def _axis(
    kind: str,
    entries: list[Entry],
    given: int | Sequence[Id] | None,
    listed: list[Id] | None,
    others: set[Id],
) -> list[Id]:
    """All the prompts or questions, in an order that does not depend on the order of the rows."""
    places = {getattr(entry, kind): entry.place for entry in reversed(entries)}
    if given is not None and not isinstance(given, int):
        if unknown := sorted(places.keys() - set(given), key=natural_order):
            raise InputError(f"{places[unknown[0]]}: {kind} {unknown[0]!r} is not among --{kind}s")
        return list(given)
    if given is not None and len(listed or ()) > given:  # A run may have been meant for a part of its task.
        listed = None
    names = [*(listed or ()), *sorted((places.keys() | others) - set(listed or ()), key=natural_order)]
    if given is None:
        if not names:
            raise InputError(f"no {kind}s are known; give a score file, or --prompts and --questions")
        return names
    if not 1 <= given <= (limit := MAX_PROMPTS if kind == "prompt" else MAX_QUESTIONS):
        raise InputError(f"--{kind}s must be from 1 to {limit:,}")
    if len(names) > given:
        raise InputError(f"--{kind}s is {given:,}, but the scores name {len(names):,}")
    for first in (0, 1):
        if all(isinstance(name, int) and first <= name < first + given for name in names):
            return list(range(first, first + given))
    num_unnamed = sum(str(name).startswith(UNNAMED) for name in names)
    return names + [f"{UNNAMED} {num_unnamed + number + 1}" for number in range(given - len(names))]


def _subtasks_of(questions: list[Id], known: Mapping[Id, str], warnings: list[str]) -> list[str] | None:
    """Each question's subtask, if there are several. Those with none are shared out like the rest."""
    names = set(known.values())
    prefixes = [str(name).rpartition(SUBTASK_MARK)[0] for name in questions]
    found = [
        known.get(name) or (prefix if prefix in names else "")
        for name, prefix in zip(questions, prefixes, strict=True)
    ]
    counts = Counter(filter(None, found))
    if len(counts) < 2:
        return None
    if num_unknown := len(found) - counts.total():
        warnings.append(
            f"{num_unknown:,} questions have no known subtask, and were shared out like the rest; "
            "to settle it, give --questions a file that lists all."
        )
        pool = list(counts.elements())
        shares = (pool[(2 * at + 1) * len(pool) // (2 * num_unknown)] for at in range(num_unknown))
        return [subtask or next(shares) for subtask in found]
    return found


def _lookalikes(kind: str, names: list[Id]) -> list[str]:
    """A warning if two ids differ only in letter case or in what cannot be seen."""
    spellings: dict[str, Id] = {}
    for name in names:
        key = "".join(each for each in str(name) if unicodedata.category(each) != "Cf")
        if "{" in key:  # Templates are varied in case and spacing on purpose.
            key = key.strip("\t\r\n")
        else:
            key = (
                "".join(unicodedata.normalize("NFKC", key).casefold().split()).removesuffix(".0").rstrip(".")
            )
        if spellings.setdefault(key, name) != name:
            return [f"The {kind} {spellings[key]!r} and {name!r} were taken to be different."]
    return []
