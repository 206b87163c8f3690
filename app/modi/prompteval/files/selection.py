"""Chooses a source's filter, providers and metric, and puts its scores on the unit scale."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from modi.errors import InputError
from modi.prompteval.files.reading import PART_MARK, UNIT, Entry, Scale, Source
from modi.prompteval.requests import UNNAMED, Id
from modi.tables import as_number, as_text, as_verdict, checked_number, column_key

NO_VERDICT = -1  # What judges' logs have in place of a mark.
PLAIN_METRIC = "score"
MIN_MARKS_TO_SHOW_SCALE = 20
_USUAL_SCALES = ((-1, 1), (1, 5), (0, 5), (1, 10), (0, 10), (0, 100))


def read_parts(sources: list[Source]) -> list[Source]:
    """A part for each model in each source, with its scores from 0 to 1."""
    parts = []
    for source in sources:
        with source.reading.naming_file():
            parts += _parts_of(source)
    shared = [source.reading.metric for source in sources if not source.reading.must_fit("metric")]
    if len(sources) > 1 and shared and shared[0]:
        found = {column_key(name) for each in sources for entry in each.entries for name in entry.metrics}
        if column_key(shared[0]) not in found:
            raise InputError(f"no file has the metric {shared[0]!r}", option="metric", choices=sorted(found))
    # The numbers that need a scale, which is one for all the parts of a file.
    marks: dict[str, list[float]] = defaultdict(list)
    for part in parts:
        numbers = (as_number(entry.mark) for entry in part.entries if _needs_scale(entry.mark))
        marks[part.name] += [number for number in numbers if number is not None]
    wider = [each.reading.scale or UNIT for each in sources if max(marks[each.name], default=0) > 1]
    for part in parts:
        with part.reading.naming_file():
            scale = _scale(part, marks[part.name], wider if len(sources) > 1 else None)
            _put_on_unit_scale(part, scale, marks[part.name])
    return parts


def _parts_of(source: Source) -> list[Source]:
    entries, reading = source.entries, source.reading
    chosen_filter = _choose(source, "filter", (entry.filter for entry in entries), reading.filter)
    found = {entry.provider for entry in entries}
    asked = reading.providers or (sorted(found) if reading.all_providers else ()) or [""]
    providers = {_choose(source, "provider", found, each) for each in asked}
    parts: dict[str, Source] = {}
    for entry in entries:
        if column_key(entry.filter) == chosen_filter and column_key(entry.provider) in providers:
            model = entry.model or reading.model
            label = " ".join(filter(None, (entry.provider if len(providers) > 1 else "", model)))
            if (key := column_key(label)) not in parts:
                facts = {"model": model or source.model, "provider": entry.provider, "filter": entry.filter}
                parts[key] = replace(source, entries=[], label=label, facts=facts)
            parts[key].entries.append(entry)
    empty = replace(source, entries=[], facts={"model": source.model})
    return [_with_one_metric(part) for part in parts.values() or [empty]]


def _choose(
    source: Source, kind: str, found: Iterable[str], asked: str | None, extra: Collection[str] = ()
) -> str:
    """The `column_key` of the one value of its kind that the file has, or of the one that was asked for."""
    spellings = {column_key(name): name for name in sorted(set(found), reverse=True)}
    names, extra_keys = sorted(spellings.values()), set(map(column_key, extra))
    matches = [key for key in spellings if (key == column_key(asked) if asked else key not in extra_keys)]
    if len(matches) == 1 or not any(names):
        return matches[0] if matches else ""
    problem = f"has no {kind} {asked!r}; it has" if asked and not matches else f"mixes {kind}s:"
    hint = " (repeat it to compare them)" if kind == "provider" else ""
    message = f"{source.name} {problem} {', '.join(map(repr, names))}. Choose with --{kind}{hint}"
    raise InputError(message, option=kind, choices=names)


def _with_one_metric(part: Source) -> Source:
    """The part, with the cells of one metric as its marks. A list of verdicts is that many questions."""
    found, asked = {metric for entry in part.entries for metric in entry.metrics}, part.reading.metric
    keys = set(map(column_key, found))
    # A file that calls its scores `score`, as a filled plan does, goes with any metric of the others.
    if not part.reading.must_fit("metric") and column_key(asked or "") not in keys and PLAIN_METRIC in keys:
        asked = None
    metric = _choose(part, "metric", found, asked, part.extra_metrics)
    facts = part.facts | {"metric": "" if metric == PLAIN_METRIC else metric}
    part.facts = {kind: fact for kind, fact in facts.items() if fact}
    entries: list[Entry] = []
    documents: dict[Id, Id] = {}  # For each verdict of a list.
    for entry in part.entries:
        cell = next((cell for name, cell in entry.metrics.items() if column_key(name) == metric), None)
        if isinstance(cell, list) and all(isinstance(item, bool) for item in cell):
            for number, verdict in enumerate(cell, 1):
                documents[question := f"{entry.question}{PART_MARK}{number}"] = entry.question
                entries.append(replace(entry, question=question, mark=verdict))
        else:
            entry.mark = None if entry.status == "failed" else cell
            entries.append(entry)
    part.entries, part.warnings = entries, list(part.warnings)  # Each part gets its own from here on.
    if wholes := set(documents.values()):
        note = f"The {len(documents):,} verdicts on {len(wholes):,} documents each count as a question."
        part.warnings.append(note)
        part.subtasks = {each: part.subtasks[of] for each, of in documents.items() if of in part.subtasks}
        # Documents that were not evaluated are taken to have as many verdicts as the others.
        num_unnamed = round(len(set(part.questions) - wholes) * len(documents) / len(wholes))
        unnamed = [f"{UNNAMED} {number + 1}" for number in range(num_unnamed)]
        part.questions = [*documents, *unnamed] if part.questions else ()
    return part


def _needs_scale(cell: Any) -> bool:
    """Verdicts and percentages are scores as they stand."""
    return as_verdict(cell) is None and not (isinstance(cell, str) and cell.strip().endswith(("%", "％")))


def _scale(source: Source, marks: list[float], wider: list[Scale] | None) -> Scale:
    """The scale of one of several files, which may not be the scale that was given for all.

    `wider` has the scales of the files with marks over 1. It is None if the others are not known.
    """
    given = source.reading.scale or UNIT
    if not marks or source.reading.must_fit("scale"):
        return given
    is_given, are_many = given != UNIT, len(marks) >= MIN_MARKS_TO_SHOW_SCALE
    least, most = min(marks), max(marks)
    low, high = given if is_given or not wider else wider[0]
    may_be_unit = least >= 0 and most <= 1 < high and not most == low == 0
    if not may_be_unit or (wider == [] and least >= low):
        if is_given and are_many and (2 * most <= low + high or low < 0 <= least):
            source.warn(f"marks of only {least:g} to {most:g} were read on {low:g} to {high:g}")
        return given
    if least >= low and high < 100 and (is_given or not are_many or least == most):
        message = f"{source.name}: its marks may be on 0 to 1, or low ones on {low:g} to {high:g}"
        raise InputError(message, option="scale", choices=[UNIT, (low, high)])
    if is_given:
        source.warn("no mark is over 1, so it was read on 0 to 1")
    return UNIT


def _put_on_unit_scale(source: Source, scale: Scale, marks: list[float]) -> None:
    if not scale[0] < scale[1] < scale[0] + 1e12:
        raise InputError("--scale takes the lowest mark and then the highest, such as --scale 1 5")
    for entry in source.entries:
        place, entry.score = entry.place, as_verdict(entry.mark)
        if marks and entry.score == 0 and as_text(entry.mark).strip().lower() == "failed":
            raise InputError(f"{place}: among numbers, 'failed' may mean a failed call; write 0, or nothing")
        low, high = scale if _needs_scale(entry.mark) else UNIT
        if entry.score is not None or (mark := checked_number(entry.mark, place, at_most=high)) is None:
            continue
        if _is_no_verdict(mark, low, high):
            entry.status = "failed"
        elif low <= mark <= high:
            entry.score = (mark - low) / (high - low)
        elif not _needs_scale(entry.mark):
            raise InputError(f"{place}: the score {entry.mark} is outside 0% to 100%")
        else:
            problem = f"{place}: the score {mark:g} is outside {low:g} to {high:g}"
            message = f"{problem}; if the marks have another range, give it with --scale LOW HIGH"
            raise InputError(message, option="scale", choices=_scales_that_fit(set(marks)))


def _is_no_verdict(mark: float, low: float, high: float) -> bool:
    return mark == NO_VERDICT and low >= 0 and high > 1


def _scales_that_fit(marks: set[float]) -> list[Scale]:
    """The usual ones of about the right size, and the marks' own range."""
    least, most = math.floor(min(marks)), math.ceil(max(marks))
    usual = [
        (low, high)
        for low, high in _USUAL_SCALES
        if high <= 10 * max(most, 1) and all(low <= m <= high or _is_no_verdict(m, low, high) for m in marks)
    ]
    own = (1 if least == 1 < most else min(least, 0), max(most, 0))
    return list(dict.fromkeys([*usual, own]))
