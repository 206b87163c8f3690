"""How many cells an evaluation needs: a forecast before it starts, and the rules by which a run stops."""

import math
from bisect import bisect_left
from statistics import NormalDist

import numpy as np

from modi.prompteval.draws import Fit, Samples
from modi.prompteval.estimates import quantile_figures
from modi.prompteval.gate import EARLY_SHARE, Pairs, upper_bound, verdict_of
from modi.prompteval.matrix import Matrix
from modi.prompteval.replies import CellsForecast, Quantile
from modi.prompteval.requests import EstimateRequest, PlanRequest

MIN_ROUND_CELLS = 40
MIN_CELLS_PER_PROMPT = 4  # With fewer, a narrow interval is the prior's doing.
MIN_GROWTH, MAX_GROWTH = 1.25, 2.0  # One round multiplies the cells by a factor between these.

FIRST_LOOK, LOOK_GROWTH = 20, 1.5  # The gate looks after 20, 30, 45... questions.

TYPICAL_VARIANCE = 0.09  # What a cell leaves unknown, once alike prompts and questions are pooled.
FORECAST_RANGE, INFORMED_FORECAST_RANGE = 3.0, 2.0  # A study may need this many times more or fewer cells.


def widest(quantiles: list[Quantile]) -> float:
    return max(((at.high or 0) - (at.low or 0) for at in quantiles), default=0)


def cells_to_width(request: EstimateRequest, width: float) -> int:
    """How many more cells to evaluate before the next look. Observations are in the order of evaluation.

    Intervals are narrowest when luck makes the prompts look alike, which is also when they miss. So they
    must be narrow enough twice: now, and without the latest cells.
    """
    matrix, tried = Matrix(request), request.observations or []
    scored = [at for at, seen in enumerate(tried) if seen["score"] is not None]
    if len(scored) < (minimum := _min_cells(matrix.cells.num_prompts)):
        return max(MIN_ROUND_CELLS, minimum - len(scored))
    earlier = request.model_copy(update={"observations": tried[: scored[round(len(scored) / MIN_GROWTH)]]})
    excess = _reducible_width(Fit.checked(matrix), width) / width
    if excess <= 1 and _reducible_width(Fit.checked(Matrix(earlier)), width) <= width:
        return 0
    # Width falls with the root of the cells at best, so this round will not overshoot by much.
    return max(MIN_ROUND_CELLS, round(len(scored) * (min(max(excess**2, MIN_GROWTH), MAX_GROWTH) - 1)))


def _min_cells(num_prompts: int) -> int:
    return max(MIN_ROUND_CELLS, MIN_CELLS_PER_PROMPT * num_prompts)


def _reducible_width(fit: Fit, wanted: float) -> float:
    """The widest interval. No cells take away what mishaps add, so if that is much, it is left out."""
    accuracies = fit.accuracies
    whole = widest(quantile_figures(fit, accuracies))
    if not fit.matrix.tried.has_mishaps:
        return whole
    as_scored = accuracies.least + (accuracies.values - accuracies.least[0])
    sampling = widest(quantile_figures(fit, Samples(accuracies.values, as_scored, as_scored)))
    return sampling if whole - sampling > wanted / 2 else whole


def cells_to_verdict(request: EstimateRequest, max_cells: int) -> int:
    """How many more cells to evaluate before the gate's next look; 0 once more would change nothing.

    The looks are fixed in advance, and share between them a chance of a wrong verdict that the final verdict
    leaves unused. A run that may use every cell has an exact final verdict, so they get all of it.
    """
    matrix = Matrix(request)
    tried, num_prompts = matrix.tried, matrix.tried.num_prompts
    last = max_cells // num_prompts
    looks = [size for k in range(30) if (size := int(FIRST_LOOK * LOOK_GROWTH**k)) < last]
    num_shared = int((tried.per_question == num_prompts).sum())
    if num_shared in looks:
        ends_exact = last == tried.num_questions and request.target != "new_questions"
        share = min((1 if ends_exact else EARLY_SHARE) / len(looks), 1 - EARLY_SHARE)
        if _is_settled(matrix, share * (1 - request.level) / 2):
            return 0
    if not (later := [size for size in looks if size > num_shared]):
        return max(0, max_cells - len(tried))
    return int(later[0] * num_prompts - np.sort(tried.per_question)[-later[0] :].sum())


def _is_settled(matrix: Matrix, tail: float) -> bool:
    allowed, baseline, num_prompts = matrix.request.max_regression, matrix.baseline, len(matrix.prompt_ids)
    assert baseline is not None and allowed is not None
    verdicts = set()
    for pairs in (Pairs(matrix, prompt, baseline) for prompt in range(num_prompts) if prompt != baseline):
        if not pairs.are_enough():
            verdicts.add("inconclusive")
            continue
        # Mishaps alone may keep a prompt from passing, and from failing.
        may_pass = upper_bound(pairs.least, pairs.population, tail) >= -allowed
        if may_pass or upper_bound(-pairs.most, pairs.population, tail) >= allowed:
            verdicts.add(verdict_of(pairs.lead(tail, tail / (num_prompts - 1)), allowed))
    return "fail" in verdicts or "inconclusive" not in verdicts


def forecast(request: PlanRequest, matrix: Matrix, width: float, is_shared: bool) -> CellsForecast:
    """The cells that a width needs: by a formula, scaled to the width so far once that can be trusted."""
    cells = matrix.cells
    size, scale, reach = len(cells) + cells.num_left, 1.0, FORECAST_RANGE
    if _min_cells(cells.num_prompts) <= len(cells) < size:
        matrix.request = request.model_copy(update={"method": "bayes"})  # Only it has intervals.
        scale = _reducible_width(Fit(matrix), width) / _typical_width(matrix, len(cells), is_shared)
        reach = INFORMED_FORECAST_RANGE

    def num_more(factor: float) -> int:
        wanted = width / (math.sqrt(factor) * scale) if scale else math.inf

        def is_enough(num_cells: int) -> bool:
            return _typical_width(matrix, num_cells, is_shared) <= wanted

        enough = bisect_left(range(size), True, lo=1, key=is_enough)
        # A run goes on until the intervals have been narrow enough twice.
        needed = max(_min_cells(cells.num_prompts), round(enough * MIN_GROWTH))
        return max(0, min(needed, size) - len(cells))

    likely, low, high = num_more(1), num_more(1 / reach), num_more(reach)
    usd = None if request.usd_per_cell is None else likely * request.usd_per_cell
    return CellsForecast(width=width, cells=likely, cells_low=low, cells_high=high, usd=usd)


def _typical_width(matrix: Matrix, num_cells: int, is_shared: bool) -> float:
    """The widest quantile's interval: the error that all prompts share, and that of ranking them."""
    request, num_prompts, num_questions = matrix.request, len(matrix.prompt_ids), len(matrix.question_ids)
    per_prompt = num_cells / num_prompts
    unseen = 1 - per_prompt / num_questions
    common = 1 / num_cells + is_shared * 0.5 / per_prompt
    outermost = max((abs(2 * q - 1) for q in request.quantiles), default=0)
    ranking = (0.25 + outermost**2) * num_prompts**-0.45 / per_prompt
    further = 0.6 / num_questions if request.target == "new_questions" else 0
    z = NormalDist().inv_cdf((1 + request.level) / 2)
    return 2 * z * math.sqrt(TYPICAL_VARIANCE * ((common + ranking) * unseen + further))
