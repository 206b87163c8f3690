"""Joins the parts of one evaluation, and never those of two."""

from modi.errors import InputError
from modi.prompteval.files.reading import Reading, Source
from modi.prompteval.files.selection import Part
from modi.tables import column_key

_SAME_METRICS = {"acc": "accuracy", "correct": "accuracy", "em": "exact_match"}


def merged(parts: list[Part], reading: Reading) -> list[Part]:
    """A part for each model. One that names no model, such as a filled plan, joins the only one."""
    groups: list[list[Part]] = []
    for part in sorted(parts, key=lambda part: -len(part.facts.keys() & {"model", "provider"})):
        fitting = [group for group in groups if not _difference(part, group, "model", "provider")]
        if len(fitting) > 1:
            names = [_name(group[0]) for group in fitting]
            raise InputError(
                f"{part.source.name} does not say which of {', '.join(map(repr, names))} its scores are of. "
                "Choose with --model, or give it a column model",
                option="model",
                choices=names,
            )
        if not fitting:
            groups.append([part])
            continue
        if problem := _difference(part, fitting[0], "filter", "metric"):
            raise InputError(f"the files cannot be parts of one evaluation: {problem}")
        if not reading.repeats:
            _check_overlap(part, fitting[0])
        fitting[0].append(part)
    order = {id(part): at for at, part in enumerate(parts)}
    return [
        Part(
            _joined([part.source for part in sorted(group, key=lambda part: order[id(part)])]),
            _name(group[0]) if len(groups) > 1 else group[0].name,
            group[0].facts,
        )
        for group in groups
    ]


def _name(part: Part) -> str:
    return part.name or part.facts.get("model") or part.facts.get("provider", "")


def _difference(part: Part, group: list[Part], *kinds: str) -> str | None:
    for other in group:
        for kind in part.facts.keys() & other.facts.keys() & set(kinds):
            keys = (column_key(each.facts[kind]) for each in (part, other))
            if len({_SAME_METRICS.get(key, key) for key in keys}) > 1:
                return (
                    f"{other.source.name} has the {kind} {other.facts[kind]!r}, "
                    f"and {part.source.name} has {part.facts[kind]!r}"
                )
    return None


def _check_overlap(part: Part, group: list[Part]) -> None:
    """Parts of one evaluation cover different cells. Files that mostly share theirs may be of two models."""

    def scores(source: Source) -> dict[object, float]:
        return {(e.prompt, e.subtask, e.question): e.score for e in source.entries if e.score is not None}

    own = scores(part.source)
    for other in (other for other in group if not ("model" in part.facts and "model" in other.facts)):
        theirs = scores(other.source)
        shared = own.keys() & theirs.keys()
        if 2 * len(shared) > min(len(own), len(theirs)) and any(own[cell] != theirs[cell] for cell in shared):
            raise InputError(
                f"{other.source.name} and {part.source.name} score {len(shared):,} of the same cells, and "
                "differ. If they are of two models, leave out --merge; if of one run twice, add --repeats",
                option="repeats",
            )


def _joined(sources: list[Source]) -> Source:
    joined = Source(sources[0].name, [], options=sources[0].options)
    for source in sources:
        joined.entries += source.entries
        joined.warnings += source.warnings
        joined.texts |= source.texts
        joined.factors |= source.factors
        joined.subtasks |= source.subtasks
        joined.tasks |= source.tasks
    joined.prompts = [*dict.fromkeys(name for source in sources for name in source.prompts or ())] or None
    joined.questions = [*dict.fromkeys(name for source in sources for name in source.questions or ())] or None
    return joined
