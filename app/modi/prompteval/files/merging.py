"""Which scores are of which model: names the models, joins the parts of each, and never those of two."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain

from modi.errors import InputError
from modi.prompteval.files.reading import Reading, Source
from modi.prompteval.files.score_tables import is_plan
from modi.tables import column_key

_SAME_METRICS = {"acc": "accuracy", "correct": "accuracy", "em": "exact_match"}
_PLUS = " + "  # Between the names of the files that make up a model with no name of its own.


@dataclass(eq=False)
class Model:
    """One model's scores, from one file or several."""

    name: str
    parts: list[Source]
    is_apart: bool = False  # It is known to be a model of its own, though only its file names it.
    warnings: list[str] = field(default_factory=list)

    @property
    def is_named(self) -> bool:
        return self.is_apart or any(map(_identity, self.parts))

    @property
    def identity(self) -> dict[str, str]:
        """Its model and provider, as far as they are known. A plan repeats the name of the part it joins."""
        return ({"model": column_key(self.name)} if self.is_apart else {}) | _identity(self.parts[0])

    def answers_to(self, name: str) -> bool:
        keys = [key for part in self.parts for key in (column_key(part.label), *_identity(part).values())]
        return column_key(name) in (column_key(self.name), *keys)

    def add(self, part: Source, max_overlap: float = 0.5) -> None:
        """Take a part, unless it is scored in another way, or differs on shared cells as two models would."""
        for other in self.parts:
            for kind in part.facts.keys() & other.facts.keys() & {"filter", "metric"}:
                if _are_different([column_key(part.facts[kind]), column_key(other.facts[kind])]):
                    raise InputError(
                        f"the files cannot be parts of one evaluation: {other.name} has the {kind} "
                        f"{other.facts[kind]!r}, and {part.name} has {part.facts[kind]!r}"
                    )
            if part.reading.repeats or ("model" in part.facts and ("model" in other.facts or self.is_apart)):
                continue
            ours, theirs = _scores(other), _scores(part)
            shared = ours.keys() & theirs.keys()
            overlaps = len(shared) > max_overlap * min(len(ours), len(theirs))
            if overlaps and any(ours[cell] != theirs[cell] for cell in shared):
                raise InputError(
                    f"{other.name} and {part.name} score {len(shared):,} of the same cells, and differ. "
                    "If they are of two models, leave out --merge, and name a filled plan's model in a "
                    "column model; if of one run twice, add --repeats",
                    option="repeats",
                )
        self.parts.append(part)


def _identity(part: Source) -> dict[str, str]:
    return {kind: column_key(part.facts[kind]) for kind in ("model", "provider") if kind in part.facts}


def _are_different(metrics: list[str]) -> bool:
    return len({_SAME_METRICS.get(metric, metric) for metric in metrics}) > 1


def _scores(part: Source) -> dict[object, float]:
    return {(entry.prompt, entry.question): entry.score for entry in part.entries if entry.score is not None}


def models_of(parts: list[Source], reading: Reading) -> list[Model]:
    """The models that the parts belong to, in the order of the files."""
    models = _with_plans_joined(parts, reading)
    models = _chosen(models, reading) if reading.models else models
    models = _merged(models) if reading.merge else models
    for model in models:
        model.parts.sort(key=parts.index)
    metrics = {model.name: metric for model in models if (metric := model.parts[0].facts.get("metric"))}
    if _are_different(list(metrics.values())):
        listed = ", ".join(f"{metric} for {name}" for name, metric in metrics.items())
        for model in models:
            model.warnings.append(f"The models are scored by different metrics: {listed}.")
    return sorted(models, key=lambda model: parts.index(model.parts[0]))


def _names_its_model(part: Source) -> bool:
    return bool(part.label and (is_plan(part.columns) or part.reading.model))


def _with_plans_joined(parts: list[Source], reading: Reading) -> list[Model]:
    """A model for each part, except that a filled plan goes back to the model that it names."""
    stems = Counter({part.name: part.stems[0] for part in parts}.values())
    stated = Counter(part.facts.get("model") for part in parts if not _names_its_model(part))
    models: list[Model] = []
    is_by_file = False  # A plan names its model after a file, which shows that each file is a model.
    for part in sorted(parts, key=_names_its_model):
        owners = _owners(part, models) if _names_its_model(part) else []
        if not owners:
            stem = part.stems[0] if stems[part.stems[0]] == 1 else part.reading.file
            name = part.label or (part.model if stated[part.model] == 1 else "") or stem
            is_taken = any(name == model.name for model in models)
            models.append(Model(f"{part.reading.file}: {name}" if is_taken else name, [part]))
            continue
        is_by_file |= not all(owner.is_named for owner in owners)
        joined = Model(owners[0].name if len(owners) == 1 else part.label, [], is_apart=True)
        for each in (*(each for owner in owners for each in owner.parts), part):
            joined.add(each)
        joined.warnings = [text for owner in owners for text in owner.warnings]
        if not reading.merge:
            joined.warnings.append(f"{part.name} was merged into {joined.name}, the model that it names.")
        models = [*(model for model in models if model not in owners), joined]
    if not is_by_file:
        return models
    for model in [model for model in models if not model.is_named]:
        model.is_apart = True
        if reading.merge:
            reason = "no file says that it is of the same model. If it is, give it a column model"
            model.warnings.append(f"{model.parts[0].name} was not merged: {reason}.")
    return models


def _owners(plan: Source, models: list[Model]) -> list[Model]:
    """The models so far that a plan's `model` means: one, or the several that were merged to make it."""
    others = [model for model in models if all(part.name != plan.name for part in model.parts)]

    def called(name: str) -> list[Model]:
        key = column_key(name)
        by_file = [m for m in others if any(key in map(column_key, part.stems) for part in m.parts)]
        found = [m for m in others if column_key(m.name) == key] or [m for m in others if m.answers_to(name)]
        return found or by_file

    each = [called(name) for name in plan.label.split(_PLUS)]
    meanings = [called(plan.label)] if called(plan.label) else each
    owners = list(dict.fromkeys(chain(*meanings))) if all(meanings) else []
    if plan.reading.model:
        return owners
    if not any(model.is_named and not model.is_apart for model in owners):
        if owners and not plan.reading.merge and len(namesakes := max(meanings, key=len)) > 1:
            names = " or ".join(repr(model.name) for model in namesakes)
            raise InputError(
                f"{plan.name} names the model {plan.label!r}, which may be {names}; "
                "write one of those as its model, or add --merge if they are the same"
            )
        return owners
    # Two runs of a named model are compared, unless the user merges them. A plan has only new cells.
    is_new = len(owners) == 1 and all(_scores(plan).keys().isdisjoint(_scores(p)) for p in owners[0].parts)
    return owners if is_new else []


def _chosen(models: list[Model], reading: Reading) -> list[Model]:
    """The models that were asked for. In a merge, also files that name none, unless files are models."""
    for asked in reading.models:
        if not any(model.answers_to(asked) for model in models):
            names = [model.name for model in models]
            message = f"the files have no model {asked!r}, but {', '.join(map(repr, names))}"
            raise InputError(f"{message}. Choose with --model", option="model", choices=names)
    chosen = [model for model in models if any(map(model.answers_to, reading.models))]
    unnamed = [model for model in models if reading.merge and not model.is_named and model not in chosen]
    if all(model.is_named for model in chosen):
        return chosen + unnamed
    for model in chosen:
        model.is_apart = True
        model.warnings += [f"{each.parts[0].name} was left out, as another model." for each in unnamed]
    return chosen


def _merged(models: list[Model]) -> list[Model]:
    """The models, with files of the same one joined. A file that names no model joins the only one."""
    groups: list[Model] = []
    # Three files that name no model may be two models and a plan, and then few cells show it.
    max_overlap = 0 if sum(not model.is_named for model in models) > 2 else 0.5
    # A file that names only a provider fits any model, and the reverse. The rarer kind comes last, and is
    # asked about if it fits several.
    first = max("model", "provider", key=lambda kind: len({model.identity.get(kind) for model in models}))
    for model in sorted(models, key=lambda model: (-len(model.identity), first not in model.identity)):
        own, part = model.identity, model.parts[0]
        fitting = [g for g in groups if all(own.get(kind, key) == key for kind, key in g.identity.items())]
        if len(names := [group.name for group in fitting]) > 1:
            problem = f"{part.name} does not say which of {', '.join(map(repr, names))} its scores are of"
            message = f"{problem}. Choose with --model, or give it a column model"
            with part.reading.naming_file():
                raise InputError(message, option="model", choices=names)
        if not fitting:
            groups.append(model)
            continue
        [group] = fitting
        if not group.is_named:
            group.name += _PLUS + model.name
        elif "model" in own and not group.is_apart:
            group.name = group.parts[0].label or group.parts[0].facts.get("model", model.name)
        for part in model.parts:
            group.add(part, max_overlap)
        group.warnings += model.warnings
    return groups
