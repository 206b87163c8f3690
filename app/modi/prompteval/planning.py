"""Which cells to evaluate next."""

import math
from collections.abc import Callable

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats, Ints, one_thread
from modi.prompteval.cells import Cells, has_unnamed
from modi.prompteval.draws import chance_of_best
from modi.prompteval.estimates import check_options
from modi.prompteval.matrix import Embed, Matrix, to_matrix
from modi.prompteval.replies import EvaluationPlan, PlannedCell
from modi.prompteval.requests import MAX_PLANNED_CELLS, MAX_PLANNED_CHARACTERS, PlanRequest
from modi.prompteval.stopping import forecast

MAX_FEW_PROMPTS = 5  # So few prompts are there to be compared.
NUM_SEARCH_ROUNDS = 8
BALANCED_SHARE = 0.25  # Of a search round: without it, the intervals of the quantiles cover too little.
NUM_PROBES = 4  # Prompts that try a question before it is known whether it tells them apart.


def plan(request: PlanRequest, embed: Embed | None = None) -> EvaluationPlan:
    if request.cells is None and request.width is None:
        raise InputError("say how much to plan, with cells, width or both")
    if request.goal == "best" and (request.width or request.max_regression is not None):
        raise InputError("goal: a search for the best prompt takes neither width nor max_regression")
    matrix = to_matrix(request, embed)
    check_options(request, matrix)
    is_shared = _shares_questions(request, matrix)
    needed = forecast(request, matrix, request.width, is_shared) if request.width else None
    cells, warnings = matrix.cells, list(matrix.warnings)
    num_left = cells.num_prompts * cells.num_questions - len(cells)
    if num_left < (request.cells or 0):
        warnings.append(f"Fewer cells are left to evaluate than were asked for: {num_left:,}.")
    # A stream for each stage of an evaluation, so that one seed does not repeat its choices.
    rng = np.random.default_rng([request.seed, len(cells)])
    num_cells = min(request.cells or (needed.cells if needed else 0), num_left, MAX_PLANNED_CELLS)
    _check_named(matrix)
    longest = sum(max(len(str(name)) for name in ids) for ids in (matrix.prompt_ids, matrix.question_ids))
    if num_cells * longest > MAX_PLANNED_CHARACTERS:
        raise InputError(f"cells: with ids this long, ask for at most {MAX_PLANNED_CHARACTERS // longest:,}")
    if request.goal == "best" and num_cells:
        prompts, questions = _search_round(matrix, num_cells, rng)
    else:
        prompts, questions = (_shared if is_shared else _balanced)(cells, num_cells, rng)
    planned = [
        PlannedCell(prompt=matrix.prompt_ids[i], question=matrix.question_ids[j])
        for i, j in zip(prompts.tolist(), questions.tolist(), strict=True)
    ]
    return EvaluationPlan.model_construct(
        goal=request.goal, cells=planned, forecast=needed, warnings=warnings
    )


def _shares_questions(request: PlanRequest, matrix: Matrix) -> bool:
    """Whether all prompts get the same questions: that makes differences surer, and their level less sure."""
    asks_for_leads = request.max_regression is not None or (
        request.baseline is not None and not request.width
    )
    return asks_for_leads or matrix.cells.num_prompts <= MAX_FEW_PROMPTS


def _check_named(matrix: Matrix) -> None:
    for kind, ids in (("prompts", matrix.prompt_ids), ("questions", matrix.question_ids)):
        if has_unnamed(ids):
            raise InputError(
                f"the {kind} that have no score have no ids, so a plan cannot name them; give --{kind} a "
                "file that lists all, or give each an empty row in the scores"
            )


def search_round_size(num_spent: int, max_cells: int) -> int:
    """How many cells to ask for next, in a search for the best prompt that may use `max_cells` in all."""
    return min(math.ceil(max_cells / NUM_SEARCH_ROUNDS), max_cells - num_spent)


def _balanced(cells: Cells, num_cells: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The least evaluated prompts, each on the least used questions."""
    quotas = _fill_up(cells.per_prompt, np.ones(cells.num_prompts), cells.num_questions, num_cells, rng)
    return _assign(cells, quotas, lambda uses: uses + rng.random(len(uses)), rng)


def _shared(cells: Cells, num_cells: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The least evaluated prompts, on the questions that the others have, and then on the same new ones."""
    quotas = _fill_up(cells.per_prompt, np.ones(cells.num_prompts), cells.num_questions, num_cells, rng)
    order = rng.random(cells.num_questions) - cells.per_question
    return _assign(cells, quotas, lambda uses: order.copy(), rng)


def _search_round(matrix: Matrix, num_cells: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The prompts that may be the best, side by side on the questions most likely to tell them apart."""
    cells = matrix.cells
    weights: Floats = np.ones(cells.num_prompts)
    promise = rng.random(cells.num_questions)
    if cells:
        from modi.prompteval.bayes import sample_posterior

        with one_thread():
            posterior = sample_posterior(matrix, rng, is_rough=True)
        weights = _contention(posterior.accuracies @ (cells.subtask_sizes / cells.num_questions))
        promise = posterior.disagreement / posterior.disagreement.max() * rng.lognormal(0, 0.2, len(promise))
    num_balanced = int(BALANCED_SHARE * num_cells)
    quotas = _fill_up(cells.per_prompt, weights, cells.num_questions, num_cells - num_balanced, rng)
    is_untried = cells.per_question < NUM_PROBES - 1
    targeted = _assign(cells, quotas, lambda uses: is_untried * (uses // NUM_PROBES) - promise, rng)
    prompts, questions = np.hstack([(cells.prompts, cells.questions), targeted])
    taken = Cells.averaging(
        cells.num_prompts, cells.num_questions, prompts, questions, np.zeros(len(prompts))
    )
    prompts, questions = np.hstack([targeted, _balanced(taken, num_balanced, rng)])
    return prompts, questions


def _contention(draws: Floats) -> Floats:
    """Each prompt's weight in a search round. A likely winner needs no more than the others together.

    Once the winner is sure, it and the runner-up get what is left.
    """
    chances = chance_of_best(draws)
    is_top_two = draws >= np.sort(draws, axis=1)[:, -2:][:, :1]
    return np.asarray(chances * (1 - chances) + 1e-3 * is_top_two.mean(0) + 1e-4)


def _fill_up(counts: Ints, weights: Floats, max_count: int, num_more: int, rng: np.random.Generator) -> Ints:
    """How many to add to each count, to bring the counts as near as can be to the weights' proportions."""
    rounding = rng.random(len(counts))

    def additions(height: float) -> Ints:
        return np.clip(height * weights + rounding, counts, max_count).astype(np.intp) - counts

    low, high = 0.0, max_count / float(weights.min())
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if additions(middle).sum() < num_more else (low, middle)
    return additions(high if num_more else 0)


def _assign(
    cells: Cells, quotas: Ints, cost: Callable[[Ints], Floats], rng: np.random.Generator
) -> tuple[Ints, Ints]:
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
    by_turn = np.argsort(turns, kind="stable")
    return prompts[by_turn], np.concatenate(chosen)[by_turn]
