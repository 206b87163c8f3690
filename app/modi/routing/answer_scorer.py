"""The answer scorer: how good is each answer so far, and what do they say of the models not yet asked?

Three parts revise the predictor's forecast in turn. The reader judges an answer's words, the calibration
weighs its signals, and a small network weighs both against who agrees with whom.
Stored routers depend on every number here: a change needs a new router format.
"""

import math
import operator
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from modi.routing.encoders import NUMBER, ends, layout_stats

NUM_WORD_BUCKETS = 2**15
NUM_ANSWER_STATS = 20
NO_CLUSTER = -1
MIN_DOUBT = 1e-7
_TAIL_CHARS = 240
_WORD = re.compile(r"[^\W\d]{1,24}|\d[\d.,]{0,24}|[^\w\s]{1,3}|\n")


class TextFeatures(NamedTuple):
    """One answer's text, reduced to numbers."""

    stats: list[float]
    words: np.ndarray  # the distinct buckets of its words and word pairs
    content: int  # a bit for each of its longer words and numbers that the prompt lacks


class TextReader:
    """Finds the features of the answers to one prompt."""

    def __init__(self, prompt: str) -> None:
        text = _plain(prompt)
        distinct = " ".join(set(text.split())) + "\n" * ("\n" in text)  # far shorter to search
        self._words, self._numbers = set(_WORD.findall(distinct)), set(NUMBER.findall(distinct))

    def __call__(self, model: str, answer: str, final: str | None) -> TextFeatures:
        text, given = _plain(answer).strip(), self._numbers
        words, tail, numbers = _WORD.findall(text), _WORD.findall(text[-_TAIL_CHARS:]), NUMBER.findall(text)
        distinct, data = set(words), text.encode()
        novel = distinct - self._words
        stats = [
            float(final is not None),
            math.log1p(len(final or "")),
            math.log1p(text.count(final)) if final and len(final) > 1 else 0.0,
            math.log1p(len(answer)) - 6,
            len(zlib.compress(data, 1)) / (len(data) + 16),  # low where a model repeats itself
            len(novel) / (len(distinct) + 1),
            math.log1p(len(numbers)),
            len(given.intersection(numbers)) / (len(given) + 1),
            *(0.0 if len(numbers) < back else 1.0 if numbers[-back] in given else -1.0 for back in (1, 2)),
            *layout_stats(text),
        ]
        terms = [*distinct, *map(" ".join, pairwise(tail)), *("$" + word for word in tail)]
        terms += [*("^" + word for word in words[:4]), f"={final}", f"{model}={final}"]
        buckets = {zlib.crc32(term.encode(errors="replace")) % NUM_WORD_BUCKETS for term in terms}
        bits = {zlib.crc32(word.encode()) % 2048 for word in novel if len(word) > 4 or word[0].isdigit()}
        return TextFeatures(stats, np.fromiter(buckets, np.int32), sum(1 << bit for bit in bits))


def _plain(text: str) -> str:
    """Its ends, in lower case and without half surrogate pairs."""
    return ends(text).lower().encode(errors="replace").decode()


def overlap(one: TextFeatures, other: TextFeatures) -> float:
    """How much of their content two answers share, from 0 to 1."""
    return (one.content & other.content).bit_count() / ((one.content | other.content).bit_count() + 1)


def reader_inputs(stats: np.ndarray, length_z: np.ndarray, identity: np.ndarray) -> np.ndarray:
    """The reader's inputs beside the words; `identity` says which model wrote each answer."""
    half_z = clip(length_z, 4)[:, None] / 2
    return np.concatenate([stats, half_z, np.abs(half_z), identity, identity * half_z / 4], axis=1)


def word_value(num_words: Any) -> Any:
    """What each word of an answer counts for, so that long answers count no more than short ones."""
    return (num_words + 20) ** -0.5


def clip(values: np.ndarray, limit: float) -> np.ndarray:
    """On small arrays, this takes a third of the time of numpy's own."""
    return np.minimum(np.maximum(values, -limit), limit)  # type: ignore[no-any-return]


def logit(chance: np.ndarray) -> np.ndarray:
    """Of a chance that is kept from 0.02 to 0.98."""
    return 2 * np.arctanh(clip(2 * chance - 1, 0.96))  # type: ignore[no-any-return]


def clusters_of(finals: Sequence[str | None]) -> list[int]:
    """Equal final answers get equal numbers."""
    return [NO_CLUSTER if final is None else finals.index(final) for final in finals]


def signal_scale(name: str, value: float) -> float:
    """A signal's value on a scale like log odds, where it is a probability or the log of one."""
    if name.endswith("logprob"):
        doubt = -value
    elif name.endswith("check"):
        doubt = (1 - value) / max(value, MIN_DOUBT)
    else:
        return value
    return -math.log(min(max(doubt, MIN_DOUBT), 1 / MIN_DOUBT))


def calibration_terms(log_odds: Any, z: Any) -> tuple[Any, ...]:
    """What a signal's weights multiply. `z` is its value in standard deviations, within 3 of the mean."""
    return 1 + 0 * z, log_odds / 2, z, abs(z) - 0.8


@dataclass(frozen=True, eq=False)
class Calibration:
    """What each model's signals say about its answers. Arrays are models x `signals`."""

    signals: list[str]
    centre: np.ndarray
    spread: np.ndarray
    weight: np.ndarray  # with `calibration_terms` on a third axis; zero where a signal told nothing

    @cached_property
    def used(self) -> list[str]:
        return [name for index, name in enumerate(self.signals) if self.weight[:, index].any()]

    def evidence(self, model: int, log_odds: float, values: Mapping[str, float]) -> float:
        """What the signals add to an answer's log odds. Each is read after those before it."""
        revised = log_odds
        own = (each[model].tolist() for each in (self.centre, self.spread, self.weight))
        for name, centre, spread, weights in zip(self.signals, *own, strict=True):
            if name in values:
                z = (signal_scale(name, values[name]) - centre) / spread
                revised += sum(map(operator.mul, weights, calibration_terms(revised, min(max(z, -3), 3))))
        return revised - log_odds


class AnswerFeatures(NamedTuple):
    """The answers to some requests, as arrays of requests x models."""

    identity: np.ndarray  # models x the router's models, for all the requests: 1 where they are the same
    seen: np.ndarray  # whether there is a whole answer
    forecast: np.ndarray  # of quality
    cluster: np.ndarray
    length_z: np.ndarray  # the log length, in standard deviations from its forecast
    residual: np.ndarray  # the reader's two verdicts, on a third axis
    evidence: np.ndarray  # the calibration's
    overlap: np.ndarray  # with each other answer, on a third axis
    stats: np.ndarray  # on a third axis


def network_inputs(given: AnswerFeatures) -> np.ndarray:
    """Requests x models x inputs. The first input is the log odds that the network corrects."""
    seen, (num_rows, size) = given.seen, given.seen.shape
    votes = seen & (given.cluster != NO_CLUSTER)
    same = (given.cluster[:, :, None] == given.cluster[:, None]) & votes[:, :, None] & votes[:, None]
    others = seen[:, None] & ~np.eye(size, dtype=bool)
    agreeing, disagreeing = same & others, votes[:, None] & ~same
    groups = np.array([agreeing, disagreeing, others], dtype=np.float32)

    residual, evidence = given.residual * seen[..., None], given.evidence * seen
    length_z, overall, relative = clip(given.length_z, 4) * seen, residual[..., 0], residual[..., 1]
    alone = logit(given.forecast + overall) + evidence
    weight = np.logaddexp(0, alone + 2) / 2
    cluster_weight, cluster_size = (same * weight[:, None]).sum(2), same.sum(2)
    odds, share = np.expm1(np.minimum(2 * cluster_weight, 30)), 1 / np.maximum(cluster_size, 1)
    summed = [seen, weight, share, odds * share, length_z, 4 * overall, 4 * relative, evidence]
    sums = (groups @ np.array(summed).transpose(1, 2, 0)).transpose(3, 0, 1, 2)  # by value, then by group
    counts, weights, num_clusters, rival_odds, evidences = sums[0], sums[1], sums[2, 1], sums[3, 1], sums[7]
    means = sums[4:] / (counts + 0.5)
    overlaps = (groups * given.overlap).sum(3) * (4 * seen) / (counts + 0.5)
    top_weight, top_size = (groups[1] * np.array([cluster_weight, cluster_size])[:, :, None]).max(3)
    # The log odds of its cluster if models erred independently. With few records, little is added to this.
    voted = np.log((odds + ~votes) / (math.exp(2) + rival_odds))
    swing = 4 * np.tanh((voted - alone) / 6) * votes

    num_silent = counts[2] - counts[0] - counts[1]
    columns = [
        *(alone + swing, swing, seen, logit(given.forecast), length_z, summed[5], summed[6]),
        *np.log1p([weights[0], top_weight, weights[1], top_size, *counts[:2], num_silent, num_clusters]),
        np.tanh((weight * seen + weights[0] - top_weight) / 3),
        *(groups * weight[:, None]).max(3),
        *(*means[:3, 2], overlaps[2], overlaps[0], overlaps[1], means[2, 0], means[2, 1]),
    ]
    signals = [evidence, evidences[0] / 2, evidences[1] * votes / 2, means[3, 2]]
    identity = given.identity / 2
    blocks = [
        np.array(columns).transpose(1, 2, 0),
        given.stats * (seen / 2)[..., None],
        identity[None].repeat(num_rows, 0),
        identity * seen[..., None],
        groups[0] @ identity,
        groups[1] @ identity * votes[..., None],
        np.array(signals).transpose(1, 2, 0),
    ]
    return np.concatenate(blocks, axis=2, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Network:
    hidden_weight: np.ndarray
    hidden_bias: np.ndarray
    output_weight: np.ndarray  # (hidden units + inputs) x 2
    output_bias: np.ndarray

    def __call__(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each model's quality, and how many standard deviations longer its answer will be than forecast."""
        hidden = np.maximum(inputs @ self.hidden_weight + self.hidden_bias, 0)
        outputs = np.concatenate([hidden, inputs], axis=-1) @ self.output_weight + self.output_bias
        return 1 / (1 + np.exp(-clip(inputs[..., 0] + outputs[..., 0], 8))), clip(outputs[..., 1], 3)


@dataclass(frozen=True, eq=False)
class AnswerScorer:
    reader: np.ndarray  # (word buckets + reader inputs) x 2
    calibration: Calibration
    network: Network

    @cached_property
    def flops(self) -> float:
        """An upper bound for reading one answer and scoring one model."""
        return 2.0 * (self.reader.size + self.network.hidden_weight.size + self.network.output_weight.size)

    def residual(self, text: TextFeatures, length_z: float, identity: np.ndarray) -> np.ndarray:
        """How much better an answer reads than its forecast, and than the other answers to its prompt."""
        [inputs] = reader_inputs(np.array([text.stats]), np.array([length_z]), identity[None])
        words = self.reader[text.words].sum(0) * word_value(len(text.words))
        residual: np.ndarray = words + inputs @ self.reader[NUM_WORD_BUCKETS:]
        return residual
