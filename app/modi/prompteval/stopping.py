"""How many cells an evaluation needs: a forecast before it starts, and the rules by which a run stops."""

import math
from bisect import bisect_left
from statistics import NormalDist

import numpy as np

from modi.prompteval.draws import Samples
from modi.prompteval.estimates import FittedMatrix, baseline_row, fit_request, quantile_figures
from modi.prompteval.gate import EARLY_SHARE, Pairs, is_enough, pairs_of, upper_bound, verdict_of
from modi.prompteval.matrix import Matrix, to_matrix
from modi.prompteval.replies import CellsForecast, Quantile
from modi.prompteval.requests import EstimateRequest, PlanRequest, Verdict

MIN_ROUND_CELLS = 40
MIN_CELLS_PER_PROMPT = 4  # With fewer, a narrow interval is the prior's doing.
MIN_GROWTH, MAX_GROWTH = 0.25, 1.0  # Of the cells, in one round.

FIRST_LOOK, LOOK_GROWTH = 20, 1.5  # The gate looks after 20, 30, 45... questions.

TYPICAL_VARIANCE = 0.09  # What a cell leaves unknown, once alike prompts and questions are pooled.
FORECAST_RANGE, INFORMED_FORECAST_RANGE = 3.0, 2.0  # A study may need this many times more or fewer cells.


def widest(quantiles: list[Quantile]) -> float:
    return max(((at.high or 0) - (at.low or 0) for at in quantiles), default=0)


def cells_to_width(request: EstimateRequest, num_prompts: int, width: float) -> int:
    """How many more cells to evaluate before the next look. Observations are in the order of evaluation.

    Intervals are narrowest when luck makes the prompts look alike, which is also when they miss. So they
    must be narrow enough twice: now, and without the latest cells.
    """
    tried = request.observations or []
    scored = [at for at, seen in enumerate(tried) if seen["score"] is not None]
    if len(scored) < (minimum := _min_cells(num_prompts)):
        return max(MIN_ROUND_CELLS, minimum - len(scored))
    earlier = request.model_copy(
        update={"observations": tried[: scored[round(len(scored) / (1 + MIN_GROWTH))]]}
    )
    excess = _reducible_width(fit_request(request), width) / width
    if excess <= 1 and _reducible_width(fit_request(earlier), width) <= width:
        return 0
    # Width falls with the root of the cells at best, so this round will not overshoot by much.
    return max(MIN_ROUND_CELLS, round(len(scored) * min(max(excess**2 - 1, MIN_GROWTH), MAX_GROWTH)))


def _min_cells(num_prompts: int) -> int:
    return max(MIN_ROUND_CELLS, MIN_CELLS_PER_PROMPT * num_prompts)


def _reducible_width(fit: FittedMatrix, wanted: float) -> float:
    """The widest interval. No cells take away what mishaps add, so if that is much, it is left out."""
    accuracies = fit.draws.accuracies
    whole = widest(quantile_figures(fit, accuracies))
    if not fit.matrix.mishaps:
        return whole
    as_scored = accuracies.least + (accuracies.values - accuracies.least[0])
    sampling = widest(quantile_figures(fit, Samples(accuracies.values, as_scored, as_scored)))
    return sampling if whole - sampling > wanted / 2 else whole


def cells_to_verdict(request: EstimateRequest, max_cells: int) -> int:
    """How many more cells to evaluate before the gate's next look; 0 once more would change nothing.

    The looks are fixed in advance, and share between them a chance of a wrong verdict that the final verdict
    leaves unused. A run that may use every cell has an exact final verdict, so they get all of it.
    """
    matrix = to_matrix(request)
    tried, baseline = matrix.mishaps.tried, baseline_row(request, matrix)
    assert baseline is not None and request.max_regression is not None
    num_prompts, last = tried.num_prompts, max_cells // tried.num_prompts
    looks = [size for k in range(30) if (size := int(FIRST_LOOK * LOOK_GROWTH**k)) < last]
    num_shared = int((tried.per_question == num_prompts).sum())
    if num_shared in looks:
        ends_exact = last == tried.num_questions and request.target != "new_questions"
        share = min((1 if ends_exact else EARLY_SHARE) / len(looks), 1 - EARLY_SHARE)
        if _is_settled(request, matrix, baseline, request.max_regression, share * (1 - request.level) / 2):
            return 0
    if not (later := [size for size in looks if size > num_shared]):
        return max(0, max_cells - len(tried))
    return int(later[0] * num_prompts - np.sort(tried.per_question)[-later[0] :].sum())


def _is_settled(request: EstimateRequest, matrix: Matrix, baseline: int, allowed: float, tail: float) -> bool:
    def is_hopeless(pairs: Pairs) -> bool:
        """Whether mishaps alone are enough to keep it from passing, and from failing."""
        bounds = (upper_bound(each, pairs.num_questions, tail) for each in (pairs.least, -pairs.most))
        return next(bounds) < -allowed and next(bounds) < allowed

    rows = [row for row in range(matrix.cells.num_prompts) if row != baseline]
    verdicts: list[Verdict] = []
    for row in rows:
        pairs = pairs_of(request, matrix, row, baseline)
        if not is_enough(pairs, matrix, row, baseline):
            verdicts.append("inconclusive")
        elif not is_hopeless(pairs):
            verdicts.append(verdict_of(pairs.lead(tail, tail / len(rows)), allowed))
    return "fail" in verdicts or "inconclusive" not in verdicts


def forecast(request: PlanRequest, matrix: Matrix, width: float, is_shared: bool) -> CellsForecast:
    """The cells that a width needs: by a formula, scaled to the width so far once that can be trusted."""
    cells = matrix.cells
    size, scale, reach = cells.num_prompts * cells.num_questions, 1.0, FORECAST_RANGE
    if _min_cells(cells.num_prompts) <= len(cells) < size:
        fit = FittedMatrix.of(request.model_copy(update={"method": "bayes"}), matrix)
        scale = _reducible_width(fit, width) / typical_width(request, matrix, len(cells), is_shared)
        reach = INFORMED_FORECAST_RANGE

    def num_more(factor: float) -> int:
        narrow_enough = bisect_left(
            range(1, size),
            True,
            key=lambda count: (
                math.sqrt(factor) * scale * typical_width(request, matrix, count, is_shared) <= width
            ),
        )
        # A run goes on until the intervals have been narrow enough twice.
        needed = max(_min_cells(cells.num_prompts), round((narrow_enough + 1) * (1 + MIN_GROWTH)))
        return max(0, min(needed, size) - len(cells))

    likely = num_more(1)
    usd = None if request.usd_per_cell is None else likely * request.usd_per_cell
    return CellsForecast(
        width=width, cells=likely, cells_low=num_more(1 / reach), cells_high=num_more(reach), usd=usd
    )


def typical_width(request: EstimateRequest, matrix: Matrix, num_cells: int, is_shared: bool) -> float:
    """The widest quantile's interval: the error that all prompts share, and that of ranking them."""
    num_prompts, num_questions = matrix.cells.num_prompts, matrix.cells.num_questions
    per_prompt = num_cells / num_prompts
    unseen = 1 - per_prompt / num_questions
    common = 1 / num_cells + is_shared * 0.5 / per_prompt
    outermost = max((abs(2 * q - 1) for q in request.quantiles), default=0)
    ranking = (0.25 + outermost**2) * num_prompts**-0.45 / per_prompt
    further = 0.6 / num_questions if request.target == "new_questions" else 0
    z = NormalDist().inv_cdf((1 + request.level) / 2)
    return 2 * z * math.sqrt(TYPICAL_VARIANCE * ((common + ranking) * unseen + further))
