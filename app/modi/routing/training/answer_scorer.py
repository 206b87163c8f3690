"""Fits the answer scorer: the reader, the calibration and the network.

Each is fitted once without each fold of the prompts, and serves as the mean of those fits. So every
recorded answer can be scored by fits that never saw its prompt. Fold -1 is held out of all of them.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from modi.routing import answer_scorer as serving
from modi.routing.answer_scorer import AnswerFeatures, AnswerScorer, Calibration, Network
from modi.routing.predictor import Forecasts
from modi.routing.training.dataset import SIGNALS, Answers, Dataset
from modi.routing.training.predictor import clearly_below

NUM_FOLDS = 4

READER_PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0)
# How much of its prompt's mean is taken off an answer, for each of the reader's two verdicts.
CENTRINGS = (0.0, 0.9)

MIN_ANSWERS = 10  # of one model with one signal
SHARED_PENALTY, OWN_PENALTY = 1.0, 6.0  # on a signal's weights for all models, and for each one

NUM_HIDDEN = 32  # in each fold's network
MAX_DRAWS = 16_000
BATCH_SIZE = 512
MAX_ROUNDS, STEPS_PER_ROUND, PATIENCE = 40, 30, 3
LEARNING_RATE, WEIGHT_DECAY = 5e-3, 0.1
LENGTH_WEIGHT = 0.2
# How often the models' names are hidden, so that the network can also judge one that it has never met.
ANONYMOUS_SHARE = 0.1


class OutOfFold:
    """A fitted answer scorer, and what fits that never saw its prompt make of each recorded answer.

    Arrays are prompts x models.
    """

    def __init__(self, dataset: Dataset, forecasts: Forecasts, folds: np.ndarray, seed: int) -> None:
        """`folds` has one for each prompt of the dataset's answers."""
        rows = dataset.answers.rows
        self.answers, self.truth, self.folds = dataset.answers, dataset.quality[rows], folds
        self.forecast, log_length, sigma = (each[rows].astype(np.float32) for each in forecasts)
        self.mean_length = np.exp(log_length + sigma**2 / 2)  # as forecast
        self.length_z = np.nan_to_num((dataset.log_length[rows] - log_length) / sigma).astype(np.float32)
        reader, residual = fit_reader(self.answers, self.truth - self.forecast, self.length_z, folds)
        log_odds = serving.logit(self.forecast + residual[..., 0])
        calibration, evidence = fit_calibration(self.answers.signals, log_odds, self.truth, folds)
        self.residual = residual.astype(np.float32)
        self.evidence = evidence.astype(np.float32)  # without a check and with one, on a third axis
        self.has_check = np.any(calibration.weight[:, -1], axis=1)  # whether a model's check tells anything
        self.networks = fit_networks(self, np.random.default_rng(seed))  # by fold
        self.scorer = AnswerScorer(reader, calibration, self.networks[-1])

    def inputs(
        self, rows: np.ndarray, models: np.ndarray, seen: np.ndarray, checked: np.ndarray
    ) -> np.ndarray:
        """The network's inputs, where the `seen` ones of those models have answered."""
        answers, cells = self.answers, np.ix_(rows, models)
        features = AnswerFeatures(
            np.eye(self.truth.shape[1], dtype=np.float32)[models],
            seen & answers.usable[cells],
            self.forecast[cells],
            answers.cluster[cells],
            self.length_z[cells],
            self.residual[cells],
            np.where(checked, self.evidence[cells][..., 1], self.evidence[cells][..., 0]),
            answers.overlap[np.ix_(rows, models, models)],
            answers.stats[cells],
        )
        return serving.network_inputs(features)

    def scores(
        self, rows: np.ndarray, models: np.ndarray, seen: np.ndarray, checked: np.ndarray
    ) -> np.ndarray:
        inputs, folds = self.inputs(rows, models, seen, checked), self.folds[rows]
        scores = np.empty(inputs.shape[:2], dtype=np.float32)
        for fold in np.unique(folds):
            own = inputs[folds == fold].reshape(-1, inputs.shape[2])
            scores[folds == fold] = self.networks[fold](own)[0].reshape(-1, len(models))
        return scores


def fit_reader(
    answers: Answers, excess: np.ndarray, length_z: np.ndarray, prompt_folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regressions of `excess`, an answer's quality over its forecast: their weights, and verdicts."""
    rows, columns = np.nonzero(answers.usable)
    words = answers.words[rows, columns]
    sizes = np.array([len(each) for each in words])
    values, starts = np.repeat(serving.word_value(sizes), sizes), np.append(0, sizes.cumsum())
    bag = sparse.csr_array((values, np.concatenate(words), starts), (len(rows), serving.NUM_WORD_BUCKETS))
    identity = np.eye(excess.shape[1])[columns]
    dense = serving.reader_inputs(answers.stats[rows, columns], length_z[rows, columns], identity)
    inputs = sparse.hstack([bag, sparse.csr_array(dense)]).tocsr().astype(np.float32)
    targets, folds = excess[rows, columns], prompt_folds[rows]
    by_fold = [(inputs[used], targets[used], rows[used]) for used in _training_rows(folds)]

    def best_penalty(centring: float) -> float:
        best_loss, best, held = np.inf, READER_PENALTIES[0], folds == 0
        for penalty in READER_PENALTIES:
            errors = targets[held] - inputs[held] @ _sparse_ridge(*by_fold[0], centring, penalty)
            if (loss := errors @ _centred(errors, rows[held], centring)) >= best_loss:
                break
            best_loss, best = loss, penalty
        return best

    weights, residual = [], np.zeros((*excess.shape, len(CENTRINGS)))
    for verdict, centring in enumerate(CENTRINGS):
        penalty = best_penalty(centring)
        fits = _with_mean([_sparse_ridge(*each, centring, penalty) for each in by_fold])
        weights.append(fits[-1])
        residual[rows, columns, verdict] = (inputs @ fits.T)[np.arange(len(rows)), folds]
    return np.column_stack(weights).astype(np.float32), residual


def _training_rows(folds: np.ndarray) -> list[np.ndarray]:
    return [(folds != fold) & (folds >= 0) for fold in range(NUM_FOLDS)]


def _with_mean(fits: list[np.ndarray]) -> np.ndarray:
    """Each fold's weights and last, for fold -1 and for serving, their mean."""
    return np.array([*fits, np.mean(fits, 0)])


def _centred(values: np.ndarray, rows: np.ndarray, centring: float) -> np.ndarray:
    means = np.bincount(rows, values) / np.bincount(rows).clip(1)
    return np.asarray(values - centring * means[rows], np.float32)


def _sparse_ridge(
    inputs: sparse.csr_array, targets: np.ndarray, rows: np.ndarray, centring: float, penalty: float
) -> np.ndarray:
    size, transposed = inputs.shape[1], inputs.T

    def normal_equations(weight: np.ndarray) -> np.ndarray:
        return np.asarray(transposed @ _centred(inputs @ weight, rows, centring) + penalty * weight)

    operator = LinearOperator((size, size), matvec=normal_equations, dtype=np.float32)
    diagonal = np.bincount(inputs.indices, inputs.data**2, size) + penalty
    scaling = sparse.diags_array((1 / diagonal).astype(np.float32))
    weight, _ = cg(operator, transposed @ _centred(targets, rows, centring), rtol=1e-2, maxiter=60, M=scaling)
    return np.asarray(weight)


def fit_calibration(
    signals: np.ndarray, log_odds: np.ndarray, truth: np.ndarray, folds: np.ndarray
) -> tuple[Calibration, np.ndarray]:
    """The calibration, and each answer's evidence. A signal counts only if it helps by a standard error."""
    shape = truth.shape[1], len(SIGNALS)
    centre, spread, weight = np.zeros(shape), np.ones(shape), np.zeros((*shape, 4))
    revised, evidence = log_odds.copy(), np.zeros((*truth.shape, 2))
    for signal, values in enumerate(np.moveaxis(signals, 2, 0)):
        given = ~np.isnan(values)
        given &= given[folds >= 0].sum(0) >= MIN_ANSWERS
        rows, models = np.nonzero(given)
        names, index = np.unique(models, return_inverse=True)
        for model in names:
            own = values[given[:, model], model]
            centre[model, signal], spread[model, signal] = own.mean(), own.std() + 0.05
        if len(rows) and np.ptp(values[given]):
            z = (values[given] - centre[models, signal]) / spread[models, signal]
            start, labels, fold_of = revised[given], truth[given], folds[rows]
            shared = np.column_stack(serving.calibration_terms(start, z.clip(-3, 3)))
            by_model = np.eye(len(names))[index, :, None] * shared[:, None]
            inputs = np.hstack([shared, by_model.reshape(len(z), -1)])
            fits = _with_mean([_logistic(inputs[u], start[u], labels[u]) for u in _training_rows(fold_of)])
            trial = start + (inputs * fits[fold_of]).sum(1)
            after, before = (np.bincount(rows, _loss(u, labels) * (fold_of >= 0)) for u in (trial, start))
            if clearly_below(after, before, 1):
                weight[names, signal], revised[given] = fits[-1, :4] + fits[-1, 4:].reshape(-1, 4), trial
        evidence[..., 1] = revised - log_odds
        if signal < len(SIGNALS) - 1:  # the last is the check
            evidence[..., 0] = evidence[..., 1]
    return Calibration(list(SIGNALS), centre, spread, weight), evidence


def _logistic(inputs: np.ndarray, start: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Logistic regression by Newton's method. A floor on the curvature keeps a step from overshooting."""
    weight = np.zeros(inputs.shape[1])
    penalty = np.where(np.arange(len(weight)) < 4, SHARED_PENALTY, OWN_PENALTY)
    for _ in range(6):
        chance = expit(start + inputs @ weight)
        curvature = (inputs.T * (chance * (1 - chance)).clip(0.02)) @ inputs + np.diag(penalty)
        weight -= np.linalg.solve(curvature, inputs.T @ (chance - truth) + penalty * weight)
    return weight


def _loss(log_odds: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.asarray(np.logaddexp(0, log_odds) - truth * log_odds)


def fit_networks(known: OutOfFold, chance: np.random.Generator) -> list[Network]:
    """A network for each fold, by AdamW with averaged weights and early stopping; last, their mean."""
    inputs, truth, length_z, is_unseen, folds = _examples(known, chance)
    size, is_own = inputs.shape[1], folds == np.arange(NUM_FOLDS)[:, None]
    hidden = chance.uniform(-1, 1, (NUM_FOLDS, size + 1, NUM_HIDDEN)) / np.sqrt(size)
    weights = [hidden.astype(np.float32), np.zeros((NUM_FOLDS, NUM_HIDDEN + size + 1, 2), np.float32)]
    inputs = np.column_stack([inputs, np.ones(len(inputs), np.float32)])  # for the biases

    def forward(weights: list[np.ndarray], batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        units = np.maximum(batch @ weights[0], 0)
        outputs = units @ weights[1][:, :NUM_HIDDEN] + batch @ weights[1][:, NUM_HIDDEN:]
        outputs[..., 0] += batch[..., 0]
        return units, outputs

    def gradients(rows: np.ndarray) -> list[np.ndarray]:
        """Of the log loss on quality, and a Huber loss on the length of an answer not yet given."""
        batch, counted = inputs[rows], ~is_own[:, rows]
        units, slopes = forward(weights, batch)
        slopes[..., 0] = expit(slopes[..., 0]) - truth[rows]
        slopes[..., 1] = (slopes[..., 1] - length_z[rows]).clip(-1, 1) * is_unseen[rows] * LENGTH_WEIGHT
        slopes *= counted[..., None]
        back = slopes @ weights[1][:, :NUM_HIDDEN].swapaxes(1, 2) * (units > 0)
        return [batch.T @ back, np.concatenate([units.swapaxes(1, 2) @ slopes, batch.T @ slopes], axis=1)]

    held = [(inputs[own], truth[own]) for own in is_own]

    def held_out_loss(weights: list[np.ndarray]) -> float:
        outputs = [forward([each[[fold]] for each in weights], held[fold][0])[1] for fold in range(NUM_FOLDS)]
        losses = [_loss(each[0, :, 0], labels) for each, (_, labels) in zip(outputs, held, strict=True)]
        return float(np.concatenate(losses).mean())

    means, best = ([each.copy() for each in weights] for _ in range(2))
    firsts, seconds = ([0 * each for each in weights] for _ in range(2))
    best_loss, best_step = held_out_loss(means), 0
    interval = min(int((known.folds >= 0).sum()) // 20 + 2, STEPS_PER_ROUND)
    for step in range(1, MAX_ROUNDS * interval + 1):
        slopes = gradients(chance.integers(len(inputs), size=BATCH_SIZE))
        for weight, slope, first, second, mean in zip(weights, slopes, firsts, seconds, means, strict=True):
            first += 0.1 * (slope - first)
            second += 0.001 * (slope**2 - second)
            move = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-6)
            weight -= LEARNING_RATE * (move + WEIGHT_DECAY * weight)
            mean += 3 / (step + 2) * (weight - mean)
        if step % interval == 0:
            if (loss := held_out_loss(means)) < best_loss - 5e-5:
                best_loss, best_step, best = loss, step, [each.copy() for each in means]
            elif step - best_step >= PATIENCE * interval:
                break
    networks = [_mean_network(best[0][[fold]], best[1][[fold]]) for fold in range(NUM_FOLDS)]
    return [*networks, _mean_network(*best)]


def _mean_network(hidden: np.ndarray, output: np.ndarray) -> Network:
    """Networks side by side are one wider network."""
    wide, direct = np.hstack(list(hidden)), output[:, NUM_HIDDEN:].mean(0)
    output_weight = np.vstack([*output[:, :NUM_HIDDEN] / len(output), direct[:-1]])
    return Network(wide[:-1], wide[-1], output_weight, direct[-1])


def _examples(known: OutOfFold, chance: np.random.Generator) -> list[np.ndarray]:
    """Made-up requests, in each of which some of a prompt's answers have come, the strong ones more often."""
    prompts, size = np.flatnonzero(known.folds >= 0), known.truth.shape[1]
    parts = []
    for _ in range(min(20 * len(prompts), MAX_DRAWS) // 1000 + 1):
        rows = chance.choice(prompts, 1000)
        usable = known.answers.usable[rows]
        preference = chance.choice([0, 3, 10], (len(rows), 1))
        keys = preference * known.forecast[rows] + chance.gumbel(size=usable.shape)
        num_seen = ((usable.sum(1, keepdims=True) + 1) ** chance.random((len(rows), 1))).astype(int)
        seen = usable & (np.where(usable, -keys, np.inf).argsort(1).argsort(1) < num_seen)
        checked = chance.random(seen.shape) < chance.random((len(rows), 1))
        inputs = known.inputs(rows, np.arange(size), seen, checked)
        identities = slice(-4 * size - 4, -4)  # `network_inputs` ends with four of those, then four signals
        inputs[chance.random(len(rows)) < ANONYMOUS_SHARE, :, identities] = 0
        # Each request teaches about two of its answers, and about one model that has not answered.
        share = np.where(seen, 2 / num_seen, 1 / np.maximum(size - num_seen, 1))
        taught = usable & (chance.random(seen.shape) < share)
        labels = known.truth[rows], known.length_z[rows], ~seen, known.folds[rows, None].repeat(size, 1)
        parts.append([each[taught] for each in (inputs, *labels)])
    return [np.concatenate(each) for each in zip(*parts, strict=True)]
