"""Numbers that describe prompts and questions: factors, formatting marks, wording, given features."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats
from modi.prompteval.requests import MAX_FEATURES

MAX_COMPONENTS = 32
EMBEDDING_DIMENSIONS = 25  # As in the paper.

_WORD_STYLES = [re.compile(style) for style in (r"\b[A-Z]{2,}\b", r"\b[a-z]+\b", r"\b[A-Z][a-z]+\b", r"\w:")]
_MARKS = ("\n", " ", ":", "::", "-", "||", "<sep>", "(", ")", '"', "?", "{")
_TOKEN = re.compile(r"\w+|\s+|[^\w\s]")


@dataclass(frozen=True)
class Factors:
    """The ways in which templates differ, such as the separator."""

    choices: dict[str, list[str]]  # By factor, each prompt's choice.

    @classmethod
    def of(cls, prompts: Sequence[Mapping[str, str]]) -> "Factors | None":
        """None if no factor varies."""
        for i, choices in enumerate(prompts):
            if choices.keys() != prompts[0].keys():
                raise InputError(f"prompt_factors[{i}]: it must name the same factors as the first")
        columns = {name: [choices[name] for choices in prompts] for name in (prompts[0] if prompts else ())}
        varying = {name: column for name, column in columns.items() if len(set(column)) > 1}
        if sum(len(set(column)) for column in varying.values()) > MAX_FEATURES:
            raise InputError(f"prompt_factors: the limit is {MAX_FEATURES:,} choices in all")
        return cls(varying) if varying else None

    @cached_property
    def columns(self) -> list[tuple[str, str]]:
        return [(name, choice) for name, column in self.choices.items() for choice in dict.fromkeys(column)]

    @cached_property
    def indicators(self) -> Floats:
        return np.array([[c == choice for c in self.choices[name]] for name, choice in self.columns], float).T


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
    texts: Sequence[str] | None = None,
    embeddings: Floats | None = None,
    factors: Floats | None = None,
    earlier: Floats | None = None,
) -> Floats | None:
    """Orthogonal columns in which similar items lie close, with a mean squared row length of 1.

    None if there is nothing to tell the items apart by.
    """
    blocks = [] if features is None else [_unit_size(standardize(features))]
    if texts is not None:
        blocks += [
            _unit_size(_wording(texts)),
            0.7 * _unit_size(standardize(np.log1p(formatting_counts(texts)))),
        ]
    if embeddings is not None:
        blocks.append(_unit_size(principal_components(embeddings, MAX_COMPONENTS)))
    if factors is not None:  # They are what the templates were made to differ in.
        blocks.append(2 * _unit_size(factors - factors.mean(0)))
    if earlier is not None:  # They are measured effects, where the rest only describe.
        blocks.append(2 * _unit_size(earlier - earlier.mean(0)))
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
