"""A harness writes a log for each task. Here tasks become templates, or templates on subtasks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from pathlib import Path
from typing import Any

from modi.errors import InputError
from modi.prompteval.files.reading import Entry, Reading, Source, natural_order, qualified
from modi.prompteval.requests import MAX_QUESTIONS, UNNAMED, Id
from modi.tables import as_text, to_id

Split = dict[str, tuple[str, str]]  # A prompt and a subtask for each task.


@dataclass
class TaskLog:
    """One log of a harness."""

    path: Path
    task: str
    model: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)  # Their prompts are not known yet.
    documents: dict[Id, Any] = field(default_factory=dict)  # What shows that two logs' ids mean the same.
    all_ids: range = range(0)  # The ids of the task's questions, if its size is known and they are numbered.
    dataset: str = ""  # The same for tasks that draw on the same documents, where the harness tells.
    extra_metrics: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)


def sources_of(folder: Path, logs: list[TaskLog], reading: Reading) -> list[Source]:
    """A source for each model."""
    _name_by_arguments(logs)
    split = _by_pattern(logs, reading.tasks) if reading.tasks else _by_documents(folder, logs, reading)
    models = dict.fromkeys(log.model for log in logs)
    sources = [Source(str(folder), reading, (folder.name,), model=model) for model in models]
    for source in sources:
        _fill(source, [log for log in logs if log.model == source.model], split)
        if len(sources) > 1:
            for entry in source.entries:
                entry.model = source.model
    return sources


def _name_by_arguments(logs: list[TaskLog]) -> None:
    """Add to a task's name the arguments in which its logs differ, such as its template."""
    keys, seen = {key for log in logs for key in log.arguments}, defaultdict(set)
    for log, key in product(logs, keys):
        seen[log.task, key].add(as_text(log.arguments.get(key)))
    for log in logs:
        varied = [key for key in sorted(log.arguments) if len(seen[log.task, key]) > 1]
        log.task += "".join(f"_{as_text(log.arguments[key])}" for key in varied)


def _fill(source: Source, logs: list[TaskLog], split: Split) -> None:
    by_subtask = defaultdict(list)
    for log, prompt in zip(logs, map(to_id, _prompt_names(logs, split)), strict=True):
        _, subtask = split[log.task]
        by_subtask[subtask].append(log)
        for entry in log.entries:
            entry.prompt, entry.question = prompt, qualified(subtask, entry.question)
        source.tasks[prompt, subtask] = log.task
        source.entries += log.entries
        source.warnings += log.warnings
        source.extra_metrics |= log.extra_metrics
    questions = []
    for subtask, own in by_subtask.items():
        # `len` overflows on a damaged count.
        if (size := max(log.all_ids.stop - log.all_ids.start for log in own)) > MAX_QUESTIONS:
            raise InputError(f"{source.name}: a task has {size:,} questions; the limit is {MAX_QUESTIONS:,}")
        all_ids, ids = max((log.all_ids for log in own), key=len), {at for log in own for at in log.documents}
        known = all_ids if ids <= set(all_ids) else sorted(ids, key=natural_order)
        names = [qualified(subtask, each) for each in known]
        names += [f"{UNNAMED} {qualified(subtask, at + 1)}" for at in range(size - len(known))]
        source.subtasks |= dict.fromkeys(names if subtask else (), subtask)
        questions += names
    source.questions = questions if any(log.all_ids for log in logs) else ()
    if clash := _clash(logs, split):
        source.warnings.append(f"{clash}: another log has a different document under one of its ids.")


def _by_pattern(logs: list[TaskLog], pattern: str) -> Split:
    parts = re.split(r"\{(prompt|subtask)\}", pattern)
    if len(parts) == 1 or len(set(parts[1::2])) < len(parts[1::2]):
        example = "mmlu_{prompt}_{subtask}"
        raise InputError(f"--tasks takes a pattern with {{prompt}}, {{subtask}} or both, such as {example}")
    regex = "".join(f"(?P<{part}>.+?)" if i % 2 else re.escape(part) for i, part in enumerate(parts))
    split = {}
    for log in logs:
        if not (match := re.fullmatch(regex, log.task)):
            message = f"{log.path}: the task {log.task!r} does not fit --tasks {pattern}"
            raise InputError(message, option="tasks")
        split[log.task] = match.groupdict().get("prompt", "all"), match.groupdict().get("subtask", "")
    return split


def _by_documents(folder: Path, logs: list[TaskLog], reading: Reading) -> Split:
    """Tasks are templates if they are on the same documents. If not, the names must show the subtasks."""
    templates = {log.task: (log.task, "") for log in logs}
    tasks, groups, has_clash = list(templates), _linked_tasks(logs), _clash(logs, templates)
    are_listed = isinstance(reading.prompts, Sequence) and set(tasks) <= set(map(str, reading.prompts))
    if len(tasks) == 1 or (not has_clash and (are_listed or len(groups) == 1)):
        return templates
    for split in sorted(_splits(tasks), key=_counts):
        num_subtasks = _counts(split)[0]
        num_in_groups = sum(len({split[task][1] for task in group}) for group in groups)
        fits_groups = has_clash or num_subtasks == len(groups) == num_in_groups
        if num_subtasks < len(tasks) and fits_groups and not _clash(logs, split):
            return split
    first, second = tasks[:2] if has_clash else (min(groups[0]), min(groups[1]))
    problem = "have different documents" if has_clash else "share no document"
    raise InputError(
        f"{folder}: tasks such as {first!r} and {second!r} {problem}. Say how their names "
        "are made with --tasks: {prompt} if each is a template, {subtask} if each is a subtask, or a pattern "
        "such as mmlu_{prompt}_{subtask}",
        option="tasks",
        choices=["{prompt}", "{subtask}"],
    )


def _linked_tasks(logs: list[TaskLog]) -> list[set[str]]:
    """Groups of tasks that are linked by a dataset or by documents in common."""
    from scipy.cluster.hierarchy import DisjointSet

    groups, first_holders = DisjointSet(log.task for log in logs), dict[object, str]()
    for log in logs:
        documents = [(question, str(document)) for question, document in log.documents.items()]
        for link in (log.dataset or log.task, *documents):
            groups.merge(first_holders.setdefault(link, log.task), log.task)
    return list(groups.subsets())


def _counts(split: Split) -> tuple[int, int]:
    """Of subtasks and of prompts."""
    prompts, subtasks = zip(*split.values(), strict=True)
    return len(set(subtasks)), len(set(prompts))


def _splits(tasks: list[str]) -> Iterator[Split]:
    """Every way to cut all the names after or before the same number of words."""
    words = {task: task.split("_") for task in tasks}
    for count in range(1, min(map(len, words.values()))):
        for cut in (count, -count):
            halves = {task: ("_".join(parts[:cut]), "_".join(parts[cut:])) for task, parts in words.items()}
            yield halves
            yield {task: (second, first) for task, (first, second) in halves.items()}


def _clash(logs: list[TaskLog], split: Split) -> Path | None:
    """A log that has another document under an id than an earlier log of its subtask."""
    known: dict[tuple[str, Id], Any] = {}
    for log in logs:
        _, subtask = split[log.task]
        for question, document in log.documents.items():
            if document is not None and known.setdefault((subtask, question), document) != document:
                return log.path
    return None


def _prompt_names(logs: list[TaskLog], split: Split) -> Iterator[str]:
    """The name in the task; with the folder, or else the file name, where that does not tell logs apart.

    Logs of one task in one folder that share no document are rounds of the same template.
    """
    rounds = defaultdict(list)
    for log in logs:
        rounds[log.task, log.path.parent].append(log.documents.keys())
    num_folders = Counter(task for task, _ in rounds)
    clashing = {key for key, ids in rounds.items() if any(a & b for a, b in combinations(ids, 2))}
    for log in logs:
        folder = f"{log.path.parent.as_posix()}/" if num_folders[log.task] > 1 else ""
        is_clashing = (log.task, log.path.parent) in clashing
        yield log.path.with_suffix("").as_posix() if is_clashing else folder + split[log.task][0]
