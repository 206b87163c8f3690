"""The PromptEval paper's estimator: a Rasch model fills in the cells that were not evaluated."""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from modi.prompteval.arrays import Floats, sigmoid
from modi.prompteval.cells import Cells
from modi.prompteval.features import EMBEDDING_DIMENSIONS, formatting_counts, principal_components
from modi.prompteval.matrix import Matrix
from modi.prompteval.requests import Target

PENALTY = 0.01  # The paper's: |w|^2 / 2 against 100 times the summed log loss.

Design = Floats | sparse.csr_array


def rasch_accuracies(matrix: Matrix, target: Target) -> Floats:
    """As [prompt, subtask]."""
    cells = matrix.cells
    skills, easiness = _fit(cells, *_designs(matrix))
    totals = np.array([np.bincount(cells.subtasks, sigmoid(skill + easiness)) for skill in skills], float)
    if target == "these_questions":
        totals += cells.row_totals(cells.scores - sigmoid(skills[cells.prompts] + easiness[cells.questions]))
    return np.asarray(np.clip(totals / cells.subtask_sizes, 0, 1))


def _designs(matrix: Matrix) -> tuple[Design, Design]:
    """What the prompts' and the questions' weights multiply. As in the paper, the two hold one intercept."""
    blocks = [] if matrix.prompt_features is None else [matrix.prompt_features]
    if matrix.embeddings is not None:
        blocks.append(principal_components(matrix.embeddings, EMBEDDING_DIMENSIONS))
    elif matrix.prompt_texts is not None:
        blocks.append(formatting_counts(matrix.prompt_texts))
    num_prompts, num_questions = matrix.cells.num_prompts, matrix.cells.num_questions
    prompts = _rotate(np.hstack(blocks)) if blocks else sparse.eye_array(num_prompts, format="csr")
    if matrix.question_features is None:
        return prompts, sparse.eye_array(num_questions, num_questions - (not blocks), format="csr")
    intercept = np.ones((num_questions, 1 if blocks else 0))
    return prompts, _rotate(np.hstack([matrix.question_features, intercept]))


def _rotate(features: Floats) -> Floats:
    """The features in orthogonal columns, which are quicker to fit. The penalty does not see a rotation."""
    left, sizes, _ = np.linalg.svd(features, full_matrices=False)
    return np.asarray(left * sizes)


def _fit(cells: Cells, prompts: Design, questions: Design) -> tuple[Floats, Floats]:
    """Penalised logistic regression, without ever building a row of features for each cell."""
    split = prompts.shape[1]
    # Weights are fitted in units that give each about the same curvature.
    sizes = np.concatenate([(prompts**2).T @ cells.per_prompt, (questions**2).T @ cells.per_question])
    units = 1 / np.sqrt(PENALTY + sizes / 10)

    def effects(weights: Floats) -> tuple[Floats, Floats]:
        return prompts @ (units * weights)[:split], questions @ (units * weights)[split:]

    def loss(weights: Floats) -> tuple[float, Floats]:
        skills, easiness = effects(weights)
        logits = skills[cells.prompts] + easiness[cells.questions]
        misses = sigmoid(logits) - cells.scores
        by_prompt = np.bincount(cells.prompts, misses, cells.num_prompts)
        by_question = np.bincount(cells.questions, misses, cells.num_questions)
        slopes = np.concatenate([prompts.T @ by_prompt, questions.T @ by_question])
        value = (np.logaddexp(0, logits) - cells.scores * logits).sum()
        penalty = PENALTY * np.square(units * weights).sum() / 2
        return value + penalty, units * (slopes + PENALTY * units * weights)

    start = np.zeros(len(units))
    fitted = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12, "maxiter": 1000})
    return effects(fitted.x)
