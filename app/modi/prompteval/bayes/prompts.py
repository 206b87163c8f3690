"""The model of the prompts: how their levels are distributed, and what features and subtasks add."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtr, ndtri

from modi.prompteval.arrays import Floats, Ints, draw_index, exp_relative

CENTRE, WIDTH, SKEW, GROUP_SHARE, GROUP_CENTRE, GROUP_WIDTH, STRAY_SHARE = range(7)
NUM_COORDINATES = 7
NUM_CANDIDATES = 6
NUM_LEAPS = 3
TOP_LEVEL = np.pi / 2
BROKEN_LEVEL, BROKEN_WIDTH = 0.15, 0.14  # Nine times in ten, a broken prompt scores under 0.11.
BROKEN_SHARE = 0.6  # Of the poor prompts.


def _main_width(shape: Floats) -> Floats:
    """The main group's standard deviation: nine times in ten, between 0.4 and 11 points."""
    return np.asarray(0.022 * np.exp(shape[..., WIDTH]))


def _share(coordinate: Floats, chance_of_none: float) -> Floats:
    """A share that is zero with that chance, and otherwise uniform up to 1."""
    return np.maximum((ndtr(coordinate) - chance_of_none) / (1 - chance_of_none), 0)


def _second_group(shape: Floats) -> tuple[Floats, Floats]:
    """Its share of the prompts, and how far above the centre it lies."""
    return 0.5 * _share(shape[..., GROUP_SHARE], chance_of_none=0.65), 0.2 * shape[..., GROUP_CENTRE] - 0.12


def _level_weights(shape: Floats, levels: Floats) -> Floats:
    """The share of prompts at each level. What would lie past either end is put at that end."""
    step, shape = float(levels[1]), shape.astype(np.float32)
    edges = (levels[:-1] + step / 2).astype(np.float32)
    at = np.moveaxis(shape, -1, 0)[..., None]
    centre = TOP_LEVEL * ndtr(at[CENTRE])

    def below(distance: Floats, width: Floats) -> Floats:
        # A logistic curve of that standard deviation, never so narrow that it falls between two levels.
        return 0.5 + 0.5 * np.tanh(distance * (0.9 / np.hypot(width, step / 3)))

    # It is easier to spoil a prompt than to improve it, so every part leans to the low side.
    distance, skew = edges - centre, np.exp(0.2 + 0.35 * at[SKEW])
    main = below(distance * np.where(distance < 0, 1 / skew, skew), _main_width(shape)[..., None])
    group_share, gap = _second_group(shape[..., None, :])
    group = below(distance - gap, 0.04 * np.exp(0.8 * at[GROUP_WIDTH]))
    # A stray always fails, or lies anywhere below the centre, or rarely anywhere at all.
    strays = 0.2 + 0.75 * np.minimum(edges / (centre + step), 1) + 0.05 * edges / TOP_LEVEL
    stray_share = 0.0005 + 0.15 * _share(at[STRAY_SHARE], chance_of_none=0.4) ** 2
    totals = np.empty((*shape.shape[:-1], len(levels) + 1), np.float32)
    totals[..., 0], totals[..., -1] = 0, 1
    totals[..., 1:-1] = main + group_share * (group - main) + stray_share * (strays - main)
    return np.maximum(np.diff(totals), 1e-9)


def _centre_coordinate(level: Floats) -> Floats:
    return np.asarray(ndtri(np.clip(level / TOP_LEVEL, 1e-4, 1 - 1e-4)))


class LevelShape:
    """The distribution of prompt levels in each chain, sampled with the prompts' own levels summed out.

    It is a mixture of a main group, which may be skewed; a second group of any size, anywhere; and strays,
    mostly below the main group. Each of its parameters is a function of one standard normal coordinate,
    and those functions are the priors. Near an accuracy of one half, levels differ as accuracies do.
    """

    def __init__(
        self, centres: Floats, levels: Floats, num_cells: int, is_shifted: bool, rng: np.random.Generator
    ) -> None:
        self.levels, self.rng = levels, rng
        # Shifts add a spread of their own, which must not raise the spread that is expected in all.
        self.prior_mean = np.where(np.arange(NUM_COORDINATES) == WIDTH, -0.4 * is_shifted, 0)
        noise = rng.standard_normal((len(centres), NUM_COORDINATES))
        self.coordinates: Floats = self.prior_mean + 0.7 * noise
        self.coordinates[:, CENTRE] = _centre_coordinate(centres)
        self.weights = _level_weights(self.coordinates, levels)
        self.steps = np.where(np.arange(NUM_COORDINATES) == CENTRE, 1.5 / np.sqrt(num_cells), 1)

    @property
    def widths(self) -> Floats:
        return _main_width(self.coordinates)

    def poor_weights(self, grid: Ints) -> Floats:
        """Where a poor prompt lies: it is broken, or else anywhere below the centre."""
        broken = np.exp(-0.5 * np.square((self.levels[grid] - BROKEN_LEVEL) / BROKEN_WIDTH))
        below = self.levels[grid] <= TOP_LEVEL * ndtr(self.coordinates[:, CENTRE, None])
        weights = BROKEN_SHARE * broken / broken.sum() + (1 - BROKEN_SHARE) * below / below.sum(1)[:, None]
        return np.asarray(weights, np.float32)

    def adapt(self) -> None:
        """Fit the steps to how far the chains lie apart. The centre's follows from the number of cells."""
        self.steps[WIDTH:] += 0.2 * (1.5 * self.coordinates[:, WIDTH:].std(0) - self.steps[WIDTH:])

    def move(self, likelihood: Floats, shifts: "Shifts | None", keeps_mean: bool) -> None:
        """Choose among the present shape and others nearby, by `likelihood[chain, prompt, level]`.

        Two steps that each leave the prior unchanged make all the candidates interchangeable,
        so choosing in proportion to the likelihood is exact. With `keeps_mean`, the centre makes up
        for a change in the second group, which lets a chain pass between one peak and two.
        """
        rng, present = self.rng, self.coordinates
        num_chains = len(present)
        size = np.minimum(self.steps * np.exp(rng.uniform(-1.2, 0.3, (num_chains, 1))), 0.95)
        size *= rng.random(present.shape) < 0.6
        size[:, CENTRE] *= not keeps_mean
        keep = np.sqrt(1 - size**2)
        halfway = keep * (present - self.prior_mean) + size * rng.standard_normal(present.shape)
        noise = rng.standard_normal((num_chains, NUM_CANDIDATES, NUM_COORDINATES))
        candidates = (self.prior_mean + keep * halfway)[:, None] + size[:, None] * noise
        candidates[:, 0] = present
        pulls = np.multiply(*_second_group(candidates)) * keeps_mean
        candidates, weights, log_odds = self.raised(candidates, pulls[:, :1] - pulls)
        fit = np.log(weights @ likelihood.mT).sum(2) + log_odds
        if shifts:  # Their scale says something about the main group's width.
            fit = fit + _scale_log_prior(shifts.scale[:, None], _main_width(candidates))
        chosen = np.arange(num_chains), draw_index(exp_relative(fit, 1), rng)
        self.coordinates, self.weights = candidates[chosen], weights[chosen]

    def raised(self, coordinates: Floats, distances: Floats) -> tuple[Floats, Floats, Floats]:
        """The coordinates and weights with each centre moved, and the log prior ratio of that move."""
        centres = TOP_LEVEL * ndtr(coordinates[..., CENTRE]) + distances
        coordinates = coordinates.copy()
        coordinates[..., CENTRE] = _centre_coordinate(centres)
        log_odds = np.where((centres > 0) & (centres < TOP_LEVEL), 0, -np.inf)
        return coordinates, _level_weights(coordinates, self.levels), log_odds


class Shifts:
    """How far each prompt's text and features move it from the others.

    The shifts are linear in a similarity basis, with a learned scale that falls to nothing when the
    features say nothing.
    """

    def __init__(self, basis: Floats, widths: Floats, levels: Floats, rng: np.random.Generator) -> None:
        self.basis, self.rng = basis / levels[1], rng  # Shifts are counted in levels.
        self.sizes = np.square(basis).sum(0)
        self.num_levels, self.reach = len(levels), len(levels) // 3
        self.scale = widths
        self.coefficients = np.zeros((len(widths), basis.shape[1]))
        num_shifts = 2 * self.reach + 1
        self._starts = (np.arange(len(widths) * len(basis)) * num_shifts).reshape(len(widths), 1, -1)

    def offsets(self) -> Ints:
        shifts = self.scale[:, None] * self.coefficients @ self.basis.T
        return np.asarray(np.rint(shifts.clip(-self.reach, self.reach)), np.intp)

    def unshifted(self, likelihood: Floats) -> Floats:
        """The likelihood of each prompt's level before its shift."""
        padded = np.pad(likelihood, ((0, 0), (0, 0), (self.reach, self.reach)), mode="edge")
        windows = sliding_window_view(padded, self.num_levels, axis=2)
        every_prompt = np.indices(likelihood.shape[:2], sparse=True)
        return np.asarray(windows[*every_prompt, self.reach + self.offsets()])

    def move(self, likelihood: Floats, weights: Floats, widths: Floats, noise_variance: float) -> None:
        fits = self._fit_by_shift(likelihood, weights)
        self._move_coefficients(fits, widths**2 + noise_variance)
        self._move_scale(fits, widths)

    def _fit_by_shift(self, likelihood: Floats, weights: Floats) -> Floats:
        """The log likelihood of every shift of every prompt, with its own level summed out; flattened."""
        padded = np.pad(weights, ((0, 0), (self.reach, self.reach)))
        shifted = sliding_window_view(padded, self.num_levels, axis=1)[:, ::-1].copy()
        shifted[:, : self.reach, 0] += weights.cumsum(1)[:, self.reach - 1 :: -1]
        shifted[:, self.reach + 1 :, -1] += weights[:, ::-1].cumsum(1)[:, : self.reach]
        return np.log(likelihood @ shifted.transpose(0, 2, 1)).ravel()

    def _fit(self, fits: Floats, shifts: Floats) -> tuple[Floats, Floats]:
        """For `shifts[chain, candidate, prompt]`: the summed log likelihood, and its slopes."""
        at = (shifts + self.reach).clip(0, 2 * self.reach - 1e-6)
        whole = at.astype(np.intp)
        index = self._starts + whole
        left = fits[index]
        slopes = fits[index + 1] - left
        return (left + slopes * (at - whole)).sum(2), slopes

    def _move_coefficients(self, fits: Floats, variances: Floats) -> None:
        """One Hamiltonian trajectory, with each coefficient's step fitted to how well it is known."""
        scale, position = self.scale[:, None], self.coefficients

        def energy(position: Floats) -> tuple[Floats, Floats]:
            fit, slopes = self._fit(fits, (scale * position @ self.basis.T)[:, None])
            return np.square(position).sum(1) / 2 - fit[:, 0], position - scale * slopes[:, 0] @ self.basis

        precisions = 1 + scale**2 * self.sizes / variances[:, None]
        step = self.rng.uniform(0.15, 0.55, scale.shape) / np.sqrt(precisions)
        momentum = self.rng.standard_normal(position.shape)
        potential, gradient = energy(position)
        before = potential + np.square(momentum).sum(1) / 2
        for _ in range(NUM_LEAPS):
            momentum -= step * gradient / 2
            position = position + step * momentum
            potential, gradient = energy(position)
            momentum -= step * gradient / 2
        accepted = potential + np.square(momentum).sum(1) / 2 - before < self.rng.exponential(size=len(scale))
        self.coefficients = np.where(accepted[:, None], position, self.coefficients)

    def _move_scale(self, fits: Floats, widths: Floats) -> None:
        # Stretching the shifts mixes well on weak data, and holding them still on strong data.
        chains = np.arange(len(widths))
        scales = self.scale[:, None] * self._stretches(0.5)
        fit, _ = self._fit(fits, scales[..., None] * (self.coefficients @ self.basis.T)[:, None])
        fit += _scale_log_prior(scales, widths[:, None])
        self.scale = scales[chains, draw_index(exp_relative(fit, 1), self.rng)]

        stretches = self._stretches(len(self.sizes) ** -0.5)
        fit = _scale_log_prior(self.scale[:, None] * stretches, widths[:, None])
        fit -= len(self.sizes) * np.log(stretches)
        fit -= np.square(self.coefficients).sum(1, keepdims=True) / (2 * stretches**2)
        stretch = stretches[chains, draw_index(exp_relative(fit, 1), self.rng)]
        self.scale, self.coefficients = self.scale * stretch, self.coefficients / stretch[:, None]

    def _stretches(self, spread: float) -> Floats:
        """Interchangeable factors for each chain, of which the first is 1."""
        logs = spread * self.rng.standard_normal((len(self.scale), NUM_CANDIDATES))
        return np.asarray(np.exp(logs - logs[:, :1]))


def _scale_log_prior(scales: Floats, widths: Floats) -> Floats:
    """The scale's log prior: features may explain a few times what they leave over, or any amount less."""
    ratios = np.log(scales / widths)
    return np.where(ratios > 0, -0.5 * np.square(ratios / 0.8), 0.7 * ratios)


_SIZES = np.geomspace(0.005, 0.4, 14)
# Nine times in ten, a standard deviation between 1 and 20 points.
_LOG_PRIOR = -0.5 * np.square(np.log(_SIZES / 0.04))


class Interactions:
    """How far a prompt's level on one subtask lies from its level on all. The size of that is learned.

    A row is a prompt on a subtask: `prompt * num_subtasks + subtask`.
    """

    def __init__(self, num_subtasks: int, levels: Floats, num_chains: int, rng: np.random.Generator) -> None:
        self.num_subtasks, self.rng, self._step = num_subtasks, rng, levels[1]
        edges = np.array([-np.inf, *(levels[:-1] + self._step / 2), np.inf])
        steps = np.diff(ndtr((edges - levels[:, None, None]) / _SIZES[:, None]))
        self._steps = np.maximum(steps, 1e-12).astype(np.float32)  # [prompt's level, size, row's level]
        self._sizes = draw_index(np.tile(np.exp(_LOG_PRIOR), (num_chains, 1)), rng)

    def pooled(self, logs: Floats) -> Floats:
        """From the log likelihood of each row's level to that of each prompt's, with the rows' summed out."""
        likelihood = exp_relative(logs, 2)
        self._likelihood = likelihood.reshape(len(logs), -1, self.num_subtasks, logs.shape[2])
        smoothed = likelihood @ np.ascontiguousarray(self._steps[:, self._sizes].transpose(1, 2, 0))
        by_row = np.log(smoothed) + logs.max(2, keepdims=True)
        return np.asarray(by_row.reshape(self._likelihood.shape).sum(2))

    def draw_size(self, levels: Ints) -> None:
        fit = np.log(self._likelihood @ self._steps[levels].mT).sum((1, 2), dtype=float)
        self._sizes = draw_index(exp_relative(fit + _LOG_PRIOR, 1), self.rng)

    def draw(self, levels: Ints) -> Ints:
        """Each row's distance from its prompt's level."""
        rows = draw_index(self._likelihood * self._steps[levels, self._sizes[:, None], None], self.rng)
        return np.asarray(rows - levels[..., None])

    def draw_unseen(self, num_prompts: int) -> Ints:
        noise = self.rng.standard_normal((len(self._sizes), num_prompts, self.num_subtasks))
        return np.asarray(np.rint(noise * _SIZES[self._sizes, None, None] / self._step), np.intp)
