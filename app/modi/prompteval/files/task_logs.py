"""A harness writes a log for each task. Here tasks become templates, or templates on subtasks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from modi.errors import InputError
from modi.prompteval.files.reading import Entry, Reading, Source, natural_order, qualified
from modi.prompteval.requests import MAX_QUESTIONS, UNNAMED, Id
from modi.tables import to_id

Split = dict[str, tuple[str, str]]  # A prompt and a subtask for each task.


@dataclass
class TaskLog:
    """One log of a harness."""

    path: Path
    task: str
    entries: list[Entry]  # Their prompts are not known yet.
    documents: dict[Id, Any]  # What shows that two logs mean the same question by an id.
    model: str = ""
    all_ids: range = range(0)  # The ids of the task's questions, if its size is known and they are numbered.
    dataset: str = ""  # The same for tasks that draw on the same documents, where the harness tells.
    extra_metrics: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)


def joined(name: str, logs: Sequence[TaskLog], reading: Reading) -> list[Source]:
    """A source for each model."""
    split = _by_pattern(logs, reading.tasks) if reading.tasks else _by_documents(name, logs, reading)
    models = defaultdict(list)
    for log in logs:
        models[log.model].append(log)
    return [_source(name, model, own, split, len(models) > 1) for model, own in models.items()]


def _source(name: str, model: str, logs: list[TaskLog], split: Split, is_one_of_several: bool) -> Source:
    source = Source(
        name, [], model, warnings=list(dict.fromkeys(text for log in logs for text in log.warnings))
    )
    source.extra_metrics = tuple({metric for log in logs for metric in log.extra_metrics})
    named: dict[str, set[Id]] = defaultdict(set)
    for log, prompt in zip(logs, map(to_id, _prompt_names(logs, split)), strict=True):
        subtask = split[log.task][1]
        source.tasks[prompt, subtask] = log.task
        named[subtask] |= log.documents.keys()
        for entry in log.entries:
            entry.prompt, entry.question = prompt, qualified(subtask, entry.question)
            entry.model = model if is_one_of_several else ""
        source.entries += log.entries
    questions = []
    for subtask, ids in named.items():
        all_ids = max((log.all_ids for log in logs if split[log.task][1] == subtask), key=_size)
        if (size := _size(all_ids)) > MAX_QUESTIONS:
            raise InputError(f"{name}: a task has {size:,} questions; the limit is {MAX_QUESTIONS:,}")
        own: list[Id] = list(all_ids) if ids <= set(all_ids) else sorted(ids, key=natural_order)
        own = [qualified(subtask, each) for each in own]
        own += [f"{UNNAMED} {qualified(subtask, at + 1)}" for at in range(len(all_ids) - len(own))]
        source.subtasks |= dict.fromkeys(own if subtask else (), subtask)
        questions += own
    source.questions = questions if any(log.all_ids for log in logs) else None
    if clash := _clash(logs, split):
        source.warnings.append(f"{clash}: another log has a different document under one of its ids.")
    return source


def _size(ids: range) -> int:
    return ids.stop - ids.start  # `len` overflows on a damaged count.


def _by_pattern(logs: Sequence[TaskLog], pattern: str) -> Split:
    parts = re.split(r"\{(prompt|subtask)\}", pattern)
    if len(parts) == 1 or len(set(parts[1::2])) < len(parts[1::2]):
        raise InputError(
            "--tasks takes a pattern with {prompt}, {subtask} or both, such as mmlu_{prompt}_{subtask}"
        )
    regex = "".join(f"(?P<{part}>.+?)" if i % 2 else re.escape(part) for i, part in enumerate(parts))
    split = {}
    for log in logs:
        if not (match := re.fullmatch(regex, log.task)):
            raise InputError(
                f"{log.path}: the task {log.task!r} does not fit --tasks {pattern}", option="tasks"
            )
        split[log.task] = match.groupdict().get("prompt", "all"), match.groupdict().get("subtask", "")
    return split


def _by_documents(name: str, logs: Sequence[TaskLog], reading: Reading) -> Split:
    """Tasks are templates if they are on the same documents. If not, the names must show the subtasks."""
    tasks = list(dict.fromkeys(log.task for log in logs))
    templates: Split = {task: (task, "") for task in tasks}
    are_listed = isinstance(reading.prompts, Sequence) and set(tasks) <= set(map(str, reading.prompts))
    groups, has_clash = _linked_tasks(logs), _clash(logs, templates)
    if len(tasks) == 1 or (not has_clash and (are_listed or len(groups) == 1)):
        return templates
    for split in sorted(_splits(tasks), key=_counts):
        subtasks = [{split[task][1] for task in group} for group in groups]
        fits_groups = has_clash or _counts(split)[0] == len(groups) == sum(map(len, subtasks))
        if _counts(split)[0] < len(tasks) and fits_groups and not _clash(logs, split):
            return split
    first, second = tasks[:2] if has_clash else (min(groups[0]), min(groups[1]))
    problem = "have different documents" if has_clash else "share no document"
    raise InputError(
        f"{name}: tasks such as {first!r} and {second!r} {problem}. Say how their names "
        "are made with --tasks: {prompt} if each is a template, {subtask} if each is a subtask, or a pattern "
        "such as mmlu_{prompt}_{subtask}",
        option="tasks",
        choices=["{prompt}", "{subtask}"],
    )


def _linked_tasks(logs: Sequence[TaskLog]) -> list[set[str]]:
    """Groups of tasks that are linked by a dataset or by documents in common."""
    from scipy.cluster.hierarchy import DisjointSet

    holders = defaultdict(set)
    for log in logs:
        holders["dataset", log.dataset or log.task].add(log.task)
        for question, document in log.documents.items():
            holders[str(question), str(document)].add(log.task)
    groups = DisjointSet(log.task for log in logs)
    for first, *others in holders.values():
        for other in others:
            groups.merge(first, other)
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


def _clash(logs: Sequence[TaskLog], split: Split) -> Path | None:
    known: dict[tuple[str, Id], Any] = {}
    for log in logs:
        for question, document in log.documents.items():
            if (
                document is not None
                and known.setdefault((split[log.task][1], question), document) != document
            ):
                return log.path
    return None


def _prompt_names(logs: Sequence[TaskLog], split: Split) -> list[str]:
    """The name in the task; with the folder, or else the file name, where that does not tell logs apart.

    Logs of one task in one folder that share no document are rounds of the same template.
    """
    num_folders = Counter(task for task, _ in {(log.task, log.path.parent) for log in logs})
    names = [
        split[log.task][0]
        if num_folders[log.task] == 1
        else f"{log.path.parent.as_posix()}/{split[log.task][0]}"
        for log in logs
    ]
    rounds = defaultdict(list)
    for log, name in zip(logs, names, strict=True):
        rounds[name, log.task].append(log.documents.keys())
    clashing = {key for key, sets in rounds.items() if any(a & b for a, b in combinations(sets, 2))}
    return [
        log.path.with_suffix("").as_posix() if (name, log.task) in clashing else name
        for log, name in zip(logs, names, strict=True)
    ]
