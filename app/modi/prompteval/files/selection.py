"""Chooses a source's filter, providers and metric, and puts its scores on the unit scale."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from modi.errors import InputError
from modi.prompteval.files.reading import PART_MARK, UNIT, Entry, Scale, Source
from modi.prompteval.requests import UNNAMED, Id
from modi.tables import as_number, as_text, as_verdict, column_key

NO_VERDICT = -1  # What judges' logs have in place of a mark.
PLAIN_METRIC = "score"
MIN_MARKS_TO_SHOW_SCALE = 20
_USUAL_SCALES = ((-1, 1), (1, 5), (0, 5), (1, 10), (0, 10), (0, 100))


@dataclass
class Part:
    """One model's scores in one source."""

    source: Source
    name: str  # What tells it from the source's other parts; or a `model` column's value; or nothing.
    facts: dict[str, str]  # Its model, provider, filter and metric, as far as the source names them.


def read_parts(sources: Sequence[Source], shown: Callable[[str], str]) -> list[Part]:
    """A part for each model in each source, with its scores from 0 to 1."""
    parts = []
    for source in sources:
        with source.reading.asking_about(shown(source.name)):
            parts += _parts_of(source)
    readings = [source.reading for source in sources]
    if len(sources) > 1 and (asked := next((r.metric for r in readings if not r.must_fit("metric")), None)):
        found = {column_key(name) for each in sources for entry in each.entries for name in entry.metrics}
        if column_key(asked) not in found:
            raise InputError(f"no file has the metric {asked!r}", option="metric", choices=sorted(found))
    marks: dict[str, list[float]] = defaultdict(list)  # The parts of one file are on one scale.
    for part in parts:
        marks[part.source.name] += _marks(part.source)
    wider = [each.reading.scale for each in sources if max(marks[each.name], default=0) > 1]
    for source in (part.source for part in parts):
        with source.reading.asking_about(shown(source.name)):
            scale = _scale(source, marks[source.name], wider if len(sources) > 1 else None)
            _put_on_unit_scale(source, scale, marks[source.name])
    return parts


def _parts_of(source: Source) -> list[Part]:
    entries, reading = source.entries, source.reading
    chosen_filter = _choose(source, "filter", (entry.filter for entry in entries), reading.filter)
    found = {entry.provider for entry in entries}
    asked = reading.providers or (sorted(found) if reading.all_providers else ()) or [""]
    providers = {_choose(source, "provider", found, each) for each in asked}
    models: dict[str, list[Entry]] = {}
    spellings: dict[str, str] = {}
    for entry in entries:
        if column_key(entry.filter) == chosen_filter and column_key(entry.provider) in providers:
            entry.model = entry.model or reading.own.model or ""
            name = " ".join(filter(None, (entry.provider if len(providers) > 1 else "", entry.model)))
            models.setdefault(spellings.setdefault(column_key(name), name), []).append(entry)
    return [_part(replace(source, entries=own), name) for name, own in (models or {"": []}).items()]


def _part(source: Source, name: str) -> Part:
    """One model's part of a source, in which each entry keeps one metric."""
    found, asked = {metric for entry in source.entries for metric in entry.metrics}, source.reading.metric
    keys = set(map(column_key, found))
    # A file that calls its scores `score`, as a filled plan does, goes with any metric of the others.
    if not source.reading.must_fit("metric") and column_key(asked or "") not in keys and PLAIN_METRIC in keys:
        asked = None
    metric = _choose(source, "metric", found, asked, source.extra_metrics)
    source.warnings, first = list(source.warnings), next(iter(source.entries), Entry("", "", "", {}))
    source.entries = [each for entry in source.entries for each in _with_metric(entry, metric)]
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


def _with_metric(entry: Entry, metric: str) -> Iterator[Entry]:
    """The entry with that metric's cell. A list of verdicts becomes that many questions."""
    cell = next((cell for name, cell in entry.metrics.items() if column_key(name) == metric), None)
    if isinstance(cell, list) and all(isinstance(item, bool) for item in cell):
        for number, verdict in enumerate(cell, 1):
            question = f"{entry.question}{PART_MARK}{number}"
            yield replace(entry, question=question, score=float(verdict), part_of=entry.question)
        return
    entry.mark = None if entry.status == "failed" else cell
    yield entry


def _marks(source: Source) -> list[float]:
    """The numbers that need a scale. Verdicts and percentages are scores as they stand."""
    marks = []
    for entry in (entry for entry in source.entries if as_verdict(entry.mark) is None):
        with suppress(InputError):  # It is refused once the scale is known.
            if not _is_percentage(entry.mark) and (mark := as_number(entry.mark, "", at_most=1)) is not None:
                marks.append(mark)
    return marks


def _is_percentage(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip().endswith(("%", "％"))


def _scale(source: Source, marks: list[float], wider: list[Scale] | None) -> Scale:
    """The scale of one of several files, which may not be the scale that was given for all.

    `wider` has the scales of the files with marks over 1. It is None if the others are not known.
    """
    reading = source.reading
    if not marks or reading.must_fit("scale"):
        return reading.scale
    is_given, are_many = reading.scale != UNIT, len(marks) >= MIN_MARKS_TO_SHOW_SCALE
    least, most = min(marks), max(marks)
    low, high = reading.scale if is_given or not wider else wider[0]
    may_be_unit = least >= 0 and most <= 1 < high and not most == low == 0
    if not may_be_unit or (wider == [] and least >= low):
        if is_given and are_many and (2 * most <= low + high or low < 0 <= least):
            span = f"{least:g} to {most:g}"
            source.warnings.append(f"{source.name}: marks of only {span} were read on {low:g} to {high:g}.")
        return reading.scale
    if least >= low and high < 100 and (is_given or not are_many or least == most):
        raise InputError(
            f"{source.name}: its marks may be on 0 to 1, or low ones on {low:g} to {high:g}",
            option="scale",
            choices=[UNIT, (low, high)],
        )
    if is_given:
        source.warnings.append(f"{source.name}: no mark is over 1, so it was read on 0 to 1.")
    return UNIT


def _put_on_unit_scale(source: Source, scale: Scale, marks: list[float]) -> None:
    if not scale[0] < scale[1] < scale[0] + 1e12:
        raise InputError("--scale takes the lowest mark and then the highest, such as --scale 1 5")
    for entry in source.entries:
        if (verdict := as_verdict(entry.mark)) is not None:
            if marks and as_text(entry.mark).strip().lower() == "failed":
                raise InputError(
                    f"{entry.place}: among numbers, 'failed' may mean a failed call; write 0, or nothing"
                )
            entry.score = verdict
            continue
        low, high = UNIT if _is_percentage(entry.mark) else scale
        if entry.mark is None or (mark := as_number(entry.mark, entry.place, at_most=high)) is None:
            continue
        if _is_no_verdict(mark, (low, high)):
            entry.status = "failed"
        elif low <= mark <= high:
            entry.score = (mark - low) / (high - low)
        elif _is_percentage(entry.mark):
            raise InputError(f"{entry.place}: the score {entry.mark} is outside 0% to 100%")
        else:
            raise InputError(
                f"{entry.place}: the score {mark:g} is outside {low:g} to {high:g}; "
                "if the marks have another range, give it with --scale LOW HIGH",
                option="scale",
                choices=_scales_that_fit({*marks, mark}),
            )


def _is_no_verdict(mark: float, scale: Scale) -> bool:
    return mark == NO_VERDICT and scale[0] >= 0 and scale[1] > 1


def _scales_that_fit(marks: set[float]) -> list[Scale]:
    """The usual ones of about the right size, and the marks' own range."""
    least, most = math.floor(min(marks)), math.ceil(max(marks))
    usual = [
        (low, high)
        for low, high in _USUAL_SCALES
        if high <= 10 * max(most, 1)
        and all(low <= m <= high or _is_no_verdict(m, (low, high)) for m in marks)
    ]
    own = (1 if least == 1 < most else min(least, 0), max(most, 0))
    return list(dict.fromkeys([*usual, own]))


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
