"""Numbers that describe prompts and questions: factors, formatting, wording, other models' scores."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats
from modi.prompteval.cells import Cells, Observed
from modi.prompteval.requests import MAX_FEATURES

MAX_COMPONENTS = 32
EMBEDDING_DIMENSIONS = 25  # As in the paper.

_WORD_STYLES = [re.compile(style) for style in (r"\b[A-Z]{2,}\b", r"\b[a-z]+\b", r"\b[A-Z][a-z]+\b", r"\w:")]
_MARKS = ("\n", " ", ":", "::", "-", "||", "<sep>", "(", ")", '"', "?", "{")
_TOKEN = re.compile(r"\w+|\s+|[^\w\s]")


def factor_columns(prompts: Sequence[Mapping[str, str]]) -> dict[tuple[str, str], list[bool]]:
    """For each choice of each factor that varies, such as the separator: which prompts made it."""
    for i, choices in enumerate(prompts):
        if choices.keys() != prompts[0].keys():
            raise InputError(f"prompt_factors[{i}]: it must name the same factors as the first")
    made = {name: dict.fromkeys(choices[name] for choices in prompts) for name in prompts[0]}
    columns = [(name, choice) for name in made if len(made[name]) > 1 for choice in made[name]]
    if len(columns) > MAX_FEATURES:
        raise InputError(f"prompt_factors: the limit is {MAX_FEATURES:,} choices in all")
    return {(name, choice): [choices[name] == choice for choices in prompts] for name, choice in columns}


def formatting_counts(texts: Sequence[str]) -> Floats:
    """How often each text uses each letter case, label, separator and bracket."""
    counts = [
        [len(style.findall(text)) for style in _WORD_STYLES] + [text.count(mark) for mark in _MARKS]
        for text in texts
    ]
    return np.array(counts, dtype=float)


def standardize(features: Floats) -> Floats:
    """Centre each column and give it unit variance. Constant columns are dropped."""
    varying = features[:, features.max(0) > features.min(0)]
    varying = varying / np.abs(varying).max(0)  # Squares of very large or small numbers would not fit.
    varying = varying[:, varying.std(0) > 1e-9]
    return np.asarray((varying - varying.mean(0)) / varying.std(0))


def principal_components(features: Floats, max_components: int) -> Floats:
    left, sizes, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
    return np.asarray((left * sizes)[:, sizes > 1e-6 * sizes.max(initial=0)][:, :max_components])


def similarity_basis(
    features: Floats | None,
    effects: Sequence[Floats],
    texts: Sequence[str] | None = None,
    embeddings: Floats | None = None,
) -> Floats | None:
    """Orthogonal columns in which similar items lie close, with a mean squared row length of 1.

    None if there is nothing to tell the items apart by. `effects` count double, since the rest only describe:
    they are the factors that templates were made to differ in, and what other models' scores measured.
    """
    blocks = [] if features is None else [_unit_size(standardize(features))]
    if texts is not None:
        blocks.append(_unit_size(_wording(texts)))
        blocks.append(0.7 * _unit_size(standardize(np.log1p(formatting_counts(texts)))))
    if embeddings is not None:
        blocks.append(_unit_size(principal_components(embeddings, MAX_COMPONENTS)))
    blocks += [2 * _unit_size(block - block.mean(0)) for block in effects if block.size]
    basis = principal_components(np.hstack(blocks), MAX_COMPONENTS) if blocks else None
    return _unit_size(basis) if basis is not None and basis.size else None


def _unit_size(block: Floats) -> Floats:
    return block / (float(np.sqrt(np.square(block).sum() / len(block))) or 1)


def _wording(texts: Sequence[str]) -> Floats:
    """Coordinates that keep the cosine distances between the texts' bags of tokens and of token pairs."""
    from scipy import sparse  # A service that never estimates does without SciPy.

    vocabulary: dict[object, int] = {}
    terms, counts, starts = [], [], [0]
    for text in texts:
        tokens = _TOKEN.findall(text)
        bag = Counter([None, *tokens, *zip(tokens, tokens[2:], strict=False)])  # None: no bag is empty.
        terms += [vocabulary.setdefault(term, len(vocabulary)) for term in bag]
        counts += list(bag.values())
        starts.append(len(terms))
    bags = sparse.csr_array((np.log1p(counts), terms, starts))
    products = (bags @ bags.T).toarray()
    cosines = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    sizes, axes = np.linalg.eigh(cosines - cosines.mean(0) - cosines.mean(1)[:, None] + cosines.mean())
    keep = np.flatnonzero(sizes > 1e-9)[-2 * MAX_COMPONENTS :]
    return np.asarray(axes[:, keep] * np.sqrt(sizes[keep]))


# An effect counts by half after this many cells. Prompts differ far less than questions do.
PROMPT_PRIOR_CELLS, QUESTION_PRIOR_CELLS = 20, 1
NUM_ROUNDS = 10
MIN_SHARED_PROMPTS = 0.5


class TrainingExample(NamedTuple):
    """How far a template moved one earlier model's score."""

    text: str
    model: int
    effect: float


def earlier_effects(own: Observed, earlier: Sequence[Observed], must_match: bool) -> tuple[Floats, Floats]:
    """What other models' scores say about these prompts, and these questions: a column for each model.

    Questions are matched by id; prompts by text if both have it, else by id.
    """
    prompts, questions = np.empty((len(own.prompt_ids), 0)), np.empty((len(own.question_ids), 0))
    for number, other in enumerate(earlier):
        names = (own.prompt_ids, other.prompt_ids)
        if own.prompt_texts and other.prompt_texts:
            names = (own.prompt_texts, other.prompt_texts)
        prompt_effects, question_effects = _effects(other.cells)
        by_prompt = _matched(*names, prompt_effects)
        by_question = _matched(own.question_ids, other.question_ids, question_effects)
        if shares_prompts := np.isfinite(by_prompt).mean() >= MIN_SHARED_PROMPTS:
            prompts = np.column_stack([prompts, by_prompt])
        if np.isfinite(by_question).any():
            questions = np.column_stack([questions, by_question])
        elif must_match and not shares_prompts:
            raise InputError(
                f"earlier[{number}]: it has scores for none of these questions, "
                "and for too few of these prompts; give both the same ids"
            )
    return np.nan_to_num(prompts), np.nan_to_num(questions)


def training_examples(own: Observed, earlier: Sequence[Observed]) -> tuple[TrainingExample, ...]:
    """Examples to fine-tune on. A result without texts has those of the prompts with the same ids."""
    texts_by_id = dict(zip(map(str, own.prompt_ids), own.prompt_texts or (), strict=False))
    examples = []
    for model, other in enumerate(earlier):
        texts = other.prompt_texts or [texts_by_id.get(str(name), "") for name in other.prompt_ids]
        pairs = zip(texts, _effects(other.cells)[0].tolist(), strict=True)
        examples += [TrainingExample(text, model, effect) for text, effect in pairs]
    return tuple(each for each in examples if each.text and np.isfinite(each.effect))


def _effects(cells: Cells) -> tuple[Floats, Floats]:
    """An additive fit, so that a prompt is not blamed for its hard questions. NaN where there is no cell."""
    centred, prompts = cells.scores - cells.scores.mean(), np.zeros(cells.num_prompts)
    for _ in range(NUM_ROUNDS):
        totals = np.bincount(cells.questions, centred - prompts[cells.prompts], cells.num_questions)
        questions = totals / (cells.per_question + QUESTION_PRIOR_CELLS)
        totals = np.bincount(cells.prompts, centred - questions[cells.questions], cells.num_prompts)
        prompts = totals / (cells.per_prompt + PROMPT_PRIOR_CELLS)
    return np.where(cells.per_prompt, prompts, np.nan), np.where(cells.per_question, questions, np.nan)


def _matched(names: Sequence[object], other_names: Sequence[object], effects: Floats) -> Floats:
    by_name = dict(zip(map(str, other_names), effects.tolist(), strict=True))
    return np.array([by_name.get(str(name), np.nan) for name in names])
