"""Chooses a source's filter, providers and metric, and puts its scores on the unit scale."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from modi.errors import InputError
from modi.prompteval.files.reading import Entry, Reading, Source
from modi.prompteval.ids import PART_MARK, UNNAMED
from modi.prompteval.requests import Id
from modi.tables import as_number, column_key

NO_VERDICT = -1  # What judges' logs have in place of a mark.
PLAIN_METRIC = "score"


@dataclass
class Part:
    """One model's scores in one source."""

    source: Source
    name: str  # What tells it from the source's other parts; or a `model` column's value; or nothing.
    facts: dict[str, str]  # Its model, provider, filter and metric, as far as the source names them.


def parts_of(source: Source, reading: Reading) -> list[Part]:
    entries = source.entries
    chosen_filter = _choose(source, "filter", (entry.filter for entry in entries), reading.filter)
    found = {entry.provider for entry in entries}
    asked = reading.providers or (sorted(found) if reading.all_providers else ()) or [""]
    providers = {_choose(source, "provider", found, each) for each in asked}
    models: dict[str, list[Entry]] = {}
    spellings: dict[str, str] = {}
    for entry in entries:
        if column_key(entry.filter) == chosen_filter and column_key(entry.provider) in providers:
            name = " ".join(filter(None, (entry.provider if len(providers) > 1 else "", entry.model)))
            models.setdefault(spellings.setdefault(column_key(name), name), []).append(entry)
    return [_part(replace(source, entries=own), name, reading) for name, own in (models or {"": []}).items()]


def _part(source: Source, name: str, reading: Reading) -> Part:
    found = {metric for entry in source.entries for metric in entry.metrics}
    # A filled plan calls its scores `score`, whatever the files beside it do.
    is_plain = reading.merge and set(map(column_key, found)) == {PLAIN_METRIC}
    metric = _choose(source, "metric", found, None if is_plain else reading.metric, source.extra_metrics)
    source.warnings, first = list(source.warnings), next(iter(source.entries), Entry("", "", "", {}))
    source.entries = [scored for entry in source.entries for scored in _scored(entry, metric, reading.scale)]
    _count_parts(source)
    facts = {
        "model": first.model or source.model,
        "provider": first.provider,
        "filter": first.filter,
        "metric": "" if metric == PLAIN_METRIC else metric,
    }
    return Part(source, name, {kind: value for kind, value in facts.items() if value})


def _choose(
    source: Source, kind: str, found: Iterable[str], asked: str | None, extra: Sequence[str] = ()
) -> str:
    """The `column_key` of the one value of its kind that the file has, or of the one that was asked for."""
    spellings = {column_key(name): name for name in sorted(set(found), reverse=True)}
    names, extra_keys = sorted(spellings.values()), set(map(column_key, extra))
    matches = [key for key in spellings if (key == column_key(asked) if asked else key not in extra_keys)]
    if len(matches) == 1 or not any(names):
        return matches[0] if matches else ""
    problem = f"has no {kind} {asked!r}; it has" if asked and not matches else f"mixes {kind}s:"
    hint = " (repeat it to compare them)" if kind == "provider" else ""
    raise InputError(
        f"{source.name} {problem} {', '.join(map(repr, names))}. Choose with --{kind}{hint}",
        option=kind,
        choices=names,
    )


def _scored(entry: Entry, metric: str, scale: tuple[float, float]) -> Iterator[Entry]:
    """A list of verdicts, such as one for each of a prompt's instructions, is that many questions."""
    cell = next((cell for name, cell in entry.metrics.items() if column_key(name) == metric), None)
    if isinstance(cell, list) and all(isinstance(item, bool) for item in cell):
        for number, verdict in enumerate(cell, 1):
            yield replace(
                entry,
                question=f"{entry.question}{PART_MARK}{number}",
                score=float(verdict),
                part_of=entry.question,
            )
    else:
        yield _with_score(entry, None if entry.status == "failed" else cell, scale)


def _with_score(entry: Entry, cell: Any, scale: tuple[float, float]) -> Entry:
    low, high = scale
    mark = as_number(cell, entry.place, at_most=high)
    if mark == NO_VERDICT and low >= 0 and high > 1:
        entry.status = "failed"
    elif mark is not None:
        if not low <= mark <= high:
            raise InputError(
                f"{entry.place}: the score {mark:g} is outside {low:g} to {high:g}; "
                "if the marks have another range, give it with --scale LOW HIGH",
                option="scale",
            )
        entry.score = (mark - low) / (high - low)
    return entry


def _count_parts(source: Source) -> None:
    """Where questions came apart, those not evaluated are taken to have as many parts as the others."""
    parts = {entry.question: entry.part_of for entry in source.entries if entry.part_of is not None}
    if not parts:
        return
    wholes = set(parts.values())
    source.warnings.append(
        f"The {len(parts):,} verdicts on {len(wholes):,} documents each count as a question."
    )
    source.subtasks = {
        part: source.subtasks[whole] for part, whole in parts.items() if whole in source.subtasks
    }
    if source.questions:
        num_unnamed = round(len(set(source.questions) - wholes) * len(parts) / len(wholes))
        unnamed: list[Id] = [f"{UNNAMED} {number + 1}" for number in range(num_unnamed)]
        source.questions = [*parts, *unnamed]
