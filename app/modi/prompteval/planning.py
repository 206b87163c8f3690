"""Which cells to evaluate next."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats, Ints, one_thread
from modi.prompteval.cells import Cells
from modi.prompteval.draws import chance_of_best
from modi.prompteval.matrix import Embed, Matrix, has_unnamed
from modi.prompteval.replies import Plan, PlannedCell
from modi.prompteval.requests import MAX_PLANNED_CELLS, PlanRequest
from modi.prompteval.stopping import forecast

MAX_PLANNED_CHARACTERS = 200_000_000
MAX_FEW_PROMPTS = 5  # So few prompts are there to be compared.
NUM_SEARCH_ROUNDS = 8
BALANCED_SHARE = 0.25  # Of a search round: without it, the intervals of the quantiles cover too little.
NUM_PROBES = 4  # Prompts that try a question before it is known whether it tells them apart.


def plan(request: PlanRequest, embed: Embed | None = None) -> Plan:
    if request.cells is None and request.width is None:
        raise InputError("say how much to plan, with cells, width or both")
    if request.goal == "best" and (request.width or request.max_regression is not None):
        raise InputError("goal: a search for the best prompt takes neither width nor max_regression")
    matrix = Matrix(request, embed)
    cells, prompt_ids, question_ids = matrix.cells, matrix.prompt_ids, matrix.question_ids
    for kind, ids in (("prompts", prompt_ids), ("questions", question_ids)):
        if has_unnamed(ids):
            raise InputError(
                f"the {kind} that have no score have no ids, so a plan cannot name them; give --{kind} a "
                "file that lists all, or give each an empty row in the scores"
            )
    # The same questions for all prompts make their differences surer, and their level less sure.
    wants_leads = request.max_regression is not None or (request.baseline is not None and not request.width)
    is_shared = wants_leads or cells.num_prompts <= MAX_FEW_PROMPTS
    needed = forecast(request, matrix, request.width, is_shared) if request.width else None
    if cells.num_left < (request.cells or 0):
        matrix.warnings.append(f"Fewer cells are left to evaluate than were asked for: {cells.num_left:,}.")
    num_cells = min(request.cells or (needed.cells if needed else 0), cells.num_left, MAX_PLANNED_CELLS)
    longest = sum(max(len(str(name)) for name in ids) for ids in (prompt_ids, question_ids))
    if num_cells * longest > MAX_PLANNED_CHARACTERS:
        raise InputError(f"cells: with ids this long, ask for at most {MAX_PLANNED_CHARACTERS // longest:,}")
    # A stream for each stage of an evaluation, so that one seed does not repeat its choices.
    rng = np.random.default_rng([request.seed, len(cells)])
    if request.goal == "best" and num_cells:
        flat = _search_round(matrix, num_cells, rng)
    else:
        flat = _balanced(cells, num_cells, is_shared, rng)
    places = (divmod(place, cells.num_questions) for place in flat.tolist())
    planned = [PlannedCell(prompt=prompt_ids[i], question=question_ids[j]) for i, j in places]
    return Plan.model_construct(goal=request.goal, cells=planned, forecast=needed, warnings=matrix.warnings)


def search_round_size(num_spent: int, max_cells: int) -> int:
    """How many cells to ask for next, in a search for the best prompt that may use `max_cells` in all."""
    return min(math.ceil(max_cells / NUM_SEARCH_ROUNDS), max_cells - num_spent)


def _balanced(cells: Cells, num_cells: int, is_shared: bool, rng: np.random.Generator) -> Ints:
    """Cells of the least evaluated prompts, as places in the flattened matrix.

    Each gets the least used questions. Or they share: first the others' questions, then the same new ones.
    """
    quotas = _fill_up(cells, np.ones(cells.num_prompts), num_cells, rng)
    if not is_shared:
        return _assign(cells, quotas, lambda uses: uses + rng.random(len(uses)), rng)
    order = rng.random(cells.num_questions) - cells.per_question
    return _assign(cells, quotas, lambda uses: order.copy(), rng)


def _search_round(matrix: Matrix, num_cells: int, rng: np.random.Generator) -> Ints:
    """The prompts that may be the best, side by side on the questions most likely to tell them apart."""
    cells = matrix.cells
    weights, promise = np.ones(cells.num_prompts), rng.random(cells.num_questions)
    if cells:
        from modi.prompteval.bayes import rough_posterior

        with one_thread():
            draws, disagreement = rough_posterior(matrix, rng)
        # A likely winner needs no more than the others together. A sure one shares with the runner-up.
        chances, is_top_two = chance_of_best(draws), draws >= np.sort(draws, axis=1)[:, -2:][:, :1]
        weights = chances * (1 - chances) + 1e-3 * is_top_two.mean(0) + 1e-4
        promise = disagreement / disagreement.max() * rng.lognormal(0, 0.2, len(promise))
    num_balanced = int(BALANCED_SHARE * num_cells)
    quotas = _fill_up(cells, weights, num_cells - num_balanced, rng)
    is_untried = cells.per_question < NUM_PROBES - 1
    targeted = _assign(cells, quotas, lambda uses: is_untried * (uses // NUM_PROBES) - promise, rng)
    flat = np.union1d(cells.flat, targeted)
    taken = replace(cells, flat=flat, scores=np.zeros(len(flat)))
    return np.concatenate([targeted, _balanced(taken, num_balanced, False, rng)])


def _fill_up(cells: Cells, weights: Floats, num_more: int, rng: np.random.Generator) -> Ints:
    """How many cells to give each prompt, to bring their counts nearest to the weights' proportions."""
    counts, max_count, rounding = cells.per_prompt, cells.num_questions, rng.random(cells.num_prompts)

    def additions(height: float) -> Ints:
        return np.clip(height * weights + rounding, counts, max_count).astype(np.intp) - counts

    low, high = 0.0, max_count / float(weights.min())
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if additions(middle).sum() < num_more else (low, middle)
    return additions(high if num_more else 0)


def _assign(cells: Cells, quotas: Ints, cost: Callable[[Ints], Floats], rng: np.random.Generator) -> Ints:
    """Give each prompt its quota of the questions it has not met that `cost` least, given their uses.

    Prompts take turns in the result, so that any first part of it is spread over them too.
    """
    uses, starts = cells.per_question.copy(), np.concatenate([[0], cells.per_prompt.cumsum()])
    order = rng.permutation(cells.num_prompts)
    chosen = [np.empty(0, np.intp)]
    for prompt in order[quotas[order] > 0]:
        costs = cost(uses)
        costs[cells.questions[starts[prompt] : starts[prompt + 1]]] = np.inf
        cheapest = np.argpartition(costs, quotas[prompt] - 1)[: quotas[prompt]]
        chosen.append(cheapest[np.argsort(costs[cheapest])])
        uses[chosen[-1]] += 1
    prompts = np.repeat(order, quotas[order])
    turns = np.concatenate([np.arange(len(questions)) for questions in chosen]) + cells.per_prompt[prompts]
    return (prompts * cells.num_questions + np.concatenate(chosen))[np.argsort(turns, kind="stable")]
