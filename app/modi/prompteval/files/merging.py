"""Which scores are of which model: names the models, joins the parts of each, and never those of two."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from modi.errors import InputError
from modi.prompteval.files.reading import Reading, Source
from modi.prompteval.files.score_tables import is_plan
from modi.prompteval.files.selection import Part
from modi.tables import column_key

_SAME_METRICS = {"acc": "accuracy", "correct": "accuracy", "em": "exact_match"}
_PLUS = " + "  # Between the names of the files that make up a model with no name of its own.


@dataclass
class Model:
    """One model's scores, from one file or several."""

    name: str
    parts: list[Part]
    is_apart: bool = False  # It is known to be a model of its own, though only its file names it.
    warnings: list[str] = field(default_factory=list)

    @property
    def is_named(self) -> bool:
        return self.is_apart or any(part.facts.keys() & {"model", "provider"} for part in self.parts)

    def answers_to(self, name: str) -> bool:
        names = [
            each
            for part in self.parts
            for each in (part.name, part.facts.get("model", ""), part.facts.get("provider", ""))
        ]
        return column_key(name) in map(column_key, (self.name, *names))

    def source(self) -> Source:
        sources = [part.source for part in self.parts]
        facts = {kind: fact for part in self.parts[::-1] for kind, fact in part.facts.items()}
        options = ({"settings": facts} if facts else {}) | sources[0].options
        joined = Source(sources[0].name, [], options=options, warnings=list(self.warnings))
        for source in sources:
            joined.entries += source.entries
            joined.warnings += source.warnings
            joined.texts |= source.texts
            joined.factors |= source.factors
            joined.subtasks |= source.subtasks
            joined.tasks |= source.tasks
        joined.prompts = [*dict.fromkeys(name for each in sources for name in each.prompts or ())] or None
        joined.questions = [*dict.fromkeys(name for each in sources for name in each.questions or ())] or None
        return joined


def models_of(parts: list[Part], reading: Reading, shown: Callable[[str], str]) -> list[Model]:
    """The models that the parts belong to, in the order of the files."""
    models = _chosen(_with_plans_joined(parts, reading, shown), reading)
    if reading.merge:
        models = _merged(models, reading, shown)
    order = {id(part): at for at, part in enumerate(parts)}
    for model in models:
        model.parts.sort(key=lambda part: order[id(part)])
    metrics = {model.name: metric for model in models if (metric := model.parts[0].facts.get("metric"))}
    if len({_SAME_METRICS.get(metric, metric) for metric in metrics.values()}) > 1:
        listed = ", ".join(f"{metric} for {name}" for name, metric in metrics.items())
        for model in models:
            model.warnings.append(f"The models are scored by different metrics: {listed}.")
    return sorted(models, key=lambda model: order[id(model.parts[0])])


def _with_plans_joined(parts: list[Part], reading: Reading, shown: Callable[[str], str]) -> list[Model]:
    """A model for each part, except that a filled plan goes back to the model that it names."""

    def names_its_model(part: Part) -> bool:
        return bool(part.name and (is_plan(part.source.columns) or part.source.reading.own.model))

    stems = Counter(stem[:1] for _, stem in {(part.source.name, part.source.stems) for part in parts})
    stated = Counter(part.facts.get("model") for part in parts if not names_its_model(part))
    models: list[Model] = []
    is_by_file = False  # A plan names its model after a file, which shows that each file is a model.
    for part in sorted(parts, key=names_its_model):
        source, file = part.source, shown(part.source.name)
        if not (names_its_model(part) and (owners := _owners(part, models))):
            stem = source.stems[0] if source.stems and stems[source.stems[:1]] == 1 else file
            name = part.name or (source.model if stated[source.model] == 1 else "") or stem
            models.append(Model(f"{file}: {name}" if any(name == m.name for m in models) else name, [part]))
            continue
        is_by_file |= not all(owner.is_named for owner in owners)
        joined = Model(owners[0].name if len(owners) == 1 else part.name, [], is_apart=True)
        for each in (*(each for owner in owners for each in owner.parts), part):
            _add(each, joined, reading, 0.5)
        joined.warnings = [text for owner in owners for text in owner.warnings]
        if not reading.merge:
            joined.warnings.append(f"{source.name} was merged into {joined.name}, the model that it names.")
        models = [*(model for model in models if all(model is not owner for owner in owners)), joined]
    for model in (model for model in models if is_by_file and not model.is_named):
        model.is_apart = True
        if reading.merge:
            model.warnings.append(
                f"{model.parts[0].source.name} was not merged: no file says that it is of the same model. "
                "If it is, give it a column model."
            )
    return models


def _owners(plan: Part, models: list[Model]) -> list[Model]:
    """The models so far that a plan's `model` means: one, or the several that were merged to make it."""
    others = [model for model in models if all(p.source.name != plan.source.name for p in model.parts)]

    def called(name: str) -> list[Model]:
        key = column_key(name)
        by_file = [m for m in others if any(key in map(column_key, p.source.stems) for p in m.parts)]
        found = [m for m in others if column_key(m.name) == key] or [m for m in others if m.answers_to(name)]
        return found or by_file

    each = [called(name) for name in plan.name.split(_PLUS)]
    owners = called(plan.name) or (
        list({id(m): m for found in each for m in found}.values()) if all(each) else []
    )
    if plan.source.reading.own.model or not any(model.is_named and not model.is_apart for model in owners):
        return owners
    # Two runs of a named model are compared, unless the user merges them. A plan has only new cells.
    cells = _scores(plan.source).keys()
    is_new = not any(cells & _scores(part.source).keys() for model in owners for part in model.parts)
    return owners if is_new and len(owners) == 1 else []


def _chosen(models: list[Model], reading: Reading) -> list[Model]:
    """The models that were asked for. In a merge, also files that name none, unless files are models."""
    if not reading.models:
        return models
    for asked in reading.models:
        if not any(model.answers_to(asked) for model in models):
            names = [model.name for model in models]
            raise InputError(
                f"the files have no model {asked!r}, but {', '.join(map(repr, names))}. Choose with --model",
                option="model",
                choices=names,
            )
    chosen = [model for model in models if any(map(model.answers_to, reading.models))]
    unnamed = [
        m for m in models if reading.merge and not m.is_named and not any(map(m.answers_to, reading.models))
    ]
    if all(model.is_named for model in chosen):
        return chosen + unnamed
    for model in chosen:
        model.is_apart = True
        model.warnings += [f"{each.parts[0].source.name} was left out, as another model." for each in unnamed]
    return chosen


def _merged(models: list[Model], reading: Reading, shown: Callable[[str], str]) -> list[Model]:
    """The models, with files of the same one joined. A file that names no model joins the only one."""
    groups: list[Model] = []
    # Three files that name no model may be two models and a plan, and then few cells show it.
    max_overlap = 0 if sum(not model.is_named for model in models) > 2 else 0.5
    for model in sorted(models, key=lambda model: -len(_identity(model))):
        own = _identity(model)
        fitting = [g for g in groups if all(own.get(kind, key) == key for kind, key in _identity(g).items())]
        if len(fitting) > 1:
            names, source = [group.name for group in fitting], model.parts[0].source
            with source.reading.asking_about(shown(source.name)):
                raise InputError(
                    f"{source.name} does not say which of {', '.join(map(repr, names))} its scores are of. "
                    "Choose with --model, or give it a column model",
                    option="model",
                    choices=names,
                )
        if not fitting:
            groups.append(model)
            continue
        [group] = fitting
        if not group.is_named:
            group.name += _PLUS + model.name
        elif "model" in own and not group.is_apart:
            group.name = group.parts[0].name or group.parts[0].facts["model"]
        for part in model.parts:
            _add(part, group, reading, max_overlap)
        group.warnings += model.warnings
    return groups


def _identity(model: Model) -> dict[str, str]:
    """Its model and provider, as far as they are known. A plan repeats the name of the part that it joins."""
    facts = model.parts[0].facts
    known: dict[str, str] = {kind: column_key(facts[kind]) for kind in ("model", "provider") if kind in facts}
    return known or ({"model": column_key(model.name)} if model.is_apart else {})


def _add(part: Part, model: Model, reading: Reading, max_overlap: float) -> None:
    for other in model.parts:
        for kind in part.facts.keys() & other.facts.keys() & {"filter", "metric"}:
            keys = (column_key(each.facts[kind]) for each in (part, other))
            if len({_SAME_METRICS.get(key, key) for key in keys}) > 1:
                raise InputError(
                    f"the files cannot be parts of one evaluation: {other.source.name} has the {kind} "
                    f"{other.facts[kind]!r}, and {part.source.name} has {part.facts[kind]!r}"
                )
        if not reading.repeats and not ("model" in part.facts and ("model" in other.facts or model.is_apart)):
            _check_overlap(other.source, part.source, max_overlap)
    model.parts.append(part)


def _scores(source: Source) -> dict[object, float]:
    return {
        (entry.prompt, entry.question): entry.score for entry in source.entries if entry.score is not None
    }


def _check_overlap(first: Source, second: Source, max_share: float) -> None:
    """Refuse parts that share cells and differ on them, since they may be of two models."""
    ours, theirs = _scores(first), _scores(second)
    shared = ours.keys() & theirs.keys()
    if len(shared) > max_share * min(len(ours), len(theirs)) and any(
        ours[cell] != theirs[cell] for cell in shared
    ):
        raise InputError(
            f"{first.name} and {second.name} score {len(shared):,} of the same cells, and differ. If they "
            "are of two models, leave out --merge, and name a filled plan's model in a column model; "
            "if of one run twice, add --repeats",
            option="repeats",
        )
