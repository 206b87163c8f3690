"""Chooses variants so that each choice, and each pair of choices, comes up about equally often."""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from modi.errors import InputError
from modi.prompteval.files.templates import Templates
from modi.prompteval.ids import ORIGINAL
from modi.studies.templates.template import STATEMENT
from modi.studies.vary.factors import AS_WRITTEN, choices_for, varied
from modi.studies.vary.parts import parse

WORDING = "wording"


def check_template(template: str) -> None:
    if STATEMENT.search(template):
        raise InputError("a template with {% ... %} cannot be varied; write {choices} in place of a loop")
    if not template.strip() or all(part.is_prose or not part.body for part in parse(template)[0]):
        raise InputError(
            f"{template[:60]!r} is no file, and no template: it has no placeholder such as {{question}}"
        )


def make_variants(
    template: str, count: int, seed: int, paraphrases: Sequence[str] = (), kept: Collection[str] = ()
) -> Templates:
    """At most `count`, of which the first is the template itself. Factors in `kept` do not vary."""
    wordings = {AS_WRITTEN: template} | {f"paraphrase {n}": text for n, text in enumerate(paraphrases, 1)}
    factors = {name: choices for name, choices in choices_for(template).items() if name not in kept}
    factors |= {WORDING: list(wordings)} if paraphrases else {}
    if not factors:
        raise InputError("this template has no labels, options or parts to vary; ask for --paraphrases")
    sizes = [len(choices) for choices in factors.values()]
    rows = np.indices(sizes).reshape(len(sizes), -1).T
    # What it costs to take each row next: the uses so far of its choices, and less so of their pairs.
    costs = np.random.default_rng(seed).random(len(rows)) / 2
    costs[0] = -1
    variants = Templates({})
    while len(variants.texts) < count and np.isfinite(costs.min()):
        row = rows[at := costs.argmin()]
        costs[at] = np.inf
        choices = {
            name: options[choice] for (name, options), choice in zip(factors.items(), row, strict=True)
        }
        if (text := varied(wordings[choices.get(WORDING, AS_WRITTEN)], choices)) in variants.texts.values():
            continue
        name = f"v{len(variants.texts):0{len(str(count - 1))}}" if variants.texts else ORIGINAL
        variants.texts[name], variants.factors[name] = text, choices
        shared = rows == row
        costs += 1000 * shared @ sizes
        for a, b in combinations(range(len(sizes)), 2):
            costs += (shared[:, a] & shared[:, b]) * sizes[a] * sizes[b]
    return variants
