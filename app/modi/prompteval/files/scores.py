"""From score files to the fields of a request, for each model in them."""

import unicodedata
from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from modi.errors import InputError
from modi.prompteval import requests
from modi.prompteval.files.merging import Model, models_of
from modi.prompteval.files.reading import Reading, Source, natural_order, qualified
from modi.prompteval.files.selection import read_parts
from modi.prompteval.files.sources import read_sources
from modi.prompteval.requests import MAX_PROMPTS, MAX_QUESTIONS, UNNAMED, Id, Request, validated
from modi.tables import SUBTASK_MARK, first_spellings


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
        others = requests.PlanRequest.model_fields.keys() - model.model_fields.keys()
        return validated(model, {key: self.fields[key] for key in self.fields if key not in others} | options)


def read_scores(paths: Sequence[Path], reading: Reading | None = None) -> dict[str, ModelScores]:
    """Each model's scores in the files."""
    reading = reading or Reading()
    sources = read_sources(paths, reading) or [Source("", reading, ("",))]
    skipped = [f"{source.name} was left out, as asked." for source in sources if source.reading.skip]
    if not (sources := [source for source in sources if not source.reading.skip]):
        raise InputError("every file was left out")
    _qualify_ids(sources, reading.subtasks)
    models = models_of(read_parts(sources), reading)
    # Models are compared over the same questions.
    parts = [part for model in models for part in model.parts]
    questions = {entry.question for part in parts for entry in part.entries}
    subtasks = {name: each for part in parts for name, each in part.subtasks.items()} | reading.subtasks
    for model in models:
        model.warnings[:0] = skipped
    return {model.name: _scores_of(model, questions, subtasks, reading) for model in models}


def read_earlier(paths: Sequence[Path], reading: Reading) -> list[dict[str, Any]]:
    """The field `earlier`. Each file may have several models, and other prompts or questions."""
    whole = replace(reading, providers=(), all_providers=True, models=(), prompts=None, questions=None)
    whole = replace(whole, merge=False, is_shared=True)  # The choices were made for the scores themselves.
    return [
        {key: value for key, value in scores.fields.items() if key in requests.ObservedScores.model_fields}
        for path in paths
        for scores in read_scores([path], whole).values()
    ]


def _scores_of(
    model: Model, all_questions: set[Id], subtasks: dict[Id, str], reading: Reading
) -> ModelScores:
    parts = model.parts
    warnings = model.warnings + [text for part in parts for text in part.warnings]
    entries = [entry for part in parts for entry in part.entries]
    observations = [
        {"prompt": entry.prompt, "question": entry.question, "score": entry.score}
        | ({"status": entry.status} if entry.status else {})
        for entry in entries
        if entry.score is not None or entry.status
    ]
    places = {entry.prompt: entry.place for entry in reversed(entries)}
    listed = [name for part in parts for name in part.prompts]
    prompts = _axis("prompt", places, reading.prompts, listed, set())
    places = {entry.question: entry.place for entry in reversed(entries)}
    listed = [name for part in parts for name in part.questions]
    questions = _axis("question", places, reading.questions, listed, all_questions)
    if not (reading.questions or listed) and len(observations) < len(prompts) * len(questions):
        warnings.append(
            f"The {len(questions):,} questions named in the scores were taken to be all; "
            "if there are more, give --questions."
        )
    warnings += _lookalikes("prompts", prompts) + _lookalikes("questions", questions)
    facts = dict(ChainMap(*(part.facts for part in parts)))
    fields: dict[str, Any] = ({"settings": facts} if facts else {}) | parts[0].options
    fields |= {"prompts": prompts, "questions": questions, "observations": observations}
    # An id with a placeholder in it is the template itself.
    templates = {name: str(name) for name in prompts if "{" in str(name)}
    texts = ChainMap(reading.texts, *(part.texts for part in parts[::-1]), templates)
    factors = ChainMap(reading.factors, *(part.factors for part in parts[::-1]))
    for key, known in (("prompt_texts", texts), ("prompt_factors", factors)):
        if all(name in known for name in prompts):
            fields[key] = [known[name] for name in prompts]
    if found := _subtasks_of(questions, subtasks, warnings):
        fields["subtasks"] = found
    tasks = {cell: task for part in parts for cell, task in part.tasks.items()}
    files = [part.reading.file for part in parts]
    return ModelScores(fields, list(dict.fromkeys(warnings)), tasks, model.name, files)


def _qualify_ids(sources: list[Source], listed: Mapping[Id, str]) -> None:
    """Where ids restart in each subtask, put it in front of them, as plans and lists of questions have it."""
    entries = [entry for source in sources for entry in source.entries]
    spelled = first_spellings([*listed.values(), *(entry.subtask for entry in entries if entry.subtask)])
    pairs = {(spelled[entry.subtask], entry.question) for entry in entries if entry.subtask}
    prefixes = tuple({f"{subtask}{SUBTASK_MARK}" for subtask, _ in pairs})
    bare = {question for _, question in pairs}
    others = {*listed, *(entry.question for entry in entries if not entry.subtask)} - bare
    do_restart = len(bare) < len(pairs) or any(str(name).startswith(prefixes) for name in others)
    for source in sources:
        for entry in (entry for entry in source.entries if entry.subtask):
            if do_restart:
                entry.question, source.questions = qualified(spelled[entry.subtask], entry.question), ()
            source.subtasks[entry.question] = spelled[entry.subtask]


def _axis(
    kind: str, places: dict[Id, str], given: int | Sequence[Id] | None, listed: list[Id], others: set[Id]
) -> list[Id]:
    """All the prompts or questions, in an order that does not depend on the order of the rows."""
    if isinstance(given, Sequence):
        if unknown := sorted(places.keys() - set(given), key=natural_order):
            raise InputError(f"{places[unknown[0]]}: {kind} {unknown[0]!r} is not among --{kind}s")
        return list(given)
    # A run may have been meant for a part of its task.
    names = list(dict.fromkeys(listed)) if given is None or len(set(listed)) <= given else []
    names += sorted((places.keys() | others) - set(names), key=natural_order)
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
    names, found = set(known.values()), []
    for question in questions:
        prefix = str(question).rpartition(SUBTASK_MARK)[0]
        found.append(known.get(question) or (prefix if prefix in names else ""))
    if len(counts := Counter(filter(None, found))) < 2:
        return None
    if num_unknown := len(found) - counts.total():
        warnings.append(
            f"{num_unknown:,} questions have no known subtask, and were shared out like the rest; "
            "to settle it, give --questions a file that lists all."
        )
    pool = list(counts.elements())
    shares = (pool[(2 * at + 1) * len(pool) // (2 * num_unknown)] for at in range(num_unknown))
    return [subtask or next(shares) for subtask in found]


def _lookalikes(kind: str, names: list[Id]) -> list[str]:
    """A warning if two ids differ only in letter case or in what cannot be seen."""
    spellings: dict[str, Id] = {}
    for name in names:
        visible = "".join(each for each in str(name) if unicodedata.category(each) != "Cf")
        folded = "".join(unicodedata.normalize("NFKC", visible).casefold().split())
        # Templates are varied in case and spacing on purpose.
        key = visible.strip("\t\r\n") if "{" in visible else folded.removesuffix(".0").rstrip(".")
        if spellings.setdefault(key, name) != name:
            return [f"The {kind} {spellings[key]!r} and {name!r} were taken to be different."]
    return []
