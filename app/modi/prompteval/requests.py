"""What an estimate or a plan is asked with, and the limits on its size."""

from typing import Annotated, Any, Literal, NotRequired, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StrictInt,
    StrictStr,
    ValidationError,
)
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from modi.errors import InputError, explain

MAX_PROMPTS = 2_000
MAX_QUESTIONS = 100_000
MAX_MATRIX_CELLS = 10_000_000
MAX_OBSERVATIONS = 2_000_000
MAX_PLANNED_CELLS = 1_000_000
MAX_PLANNED_CHARACTERS = 200_000_000
MAX_FEATURES = 1_024
MAX_FEATURE_VALUES = 6_000_000
MAX_TEXT_CHARACTERS = 5_000_000
MAX_SUBTASKS = 128
MAX_SUBTASK_ROWS = 12_000  # Prompts x subtasks.
MAX_FACTORS = 32
MAX_MODELS = 16
MAX_SETTINGS = 32

ORIGINAL = "original"  # The id of the template from which the others were varied.
UNNAMED = "(unnamed)"  # Begins the id of a prompt or question that is counted but named nowhere.

Method = Literal["bayes", "rasch", "mean"]
Target = Literal["these_questions", "new_questions", "new_prompts"]
Status = Literal["cut", "unparsed", "failed"]
Verdict = Literal["pass", "inconclusive", "fail"]  # From the best to the worst.
Setting = str | bool | int | float | None
Goal = Literal["distribution", "best"]
TextFeatures = Literal["formatting", "embeddings", "fine-tuned"]


def _explained(message: str) -> GetPydanticSchema:
    """One plain message for a union, in place of one for each of its members."""
    error = {"custom_error_type": "invalid_value", "custom_error_message": message}
    return GetPydanticSchema(lambda source, handler: {**handler(source), **error})


def _axis(max_size: int) -> GetPydanticSchema:
    return _explained(f"give a count from 1 to {max_size:,}, or a list of that many ids at most")


def _from_array(value: Any) -> Any:
    """A NumPy array as lists, in which NaN means null."""
    return (
        np.ma.masked_where(value != value, value * 1.0).tolist() if isinstance(value, np.ndarray) else value
    )


Id = Annotated[StrictInt | StrictStr, _explained("an id is a string or a whole number")]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
ScoreRow = Annotated[list[Share | None], Field(min_length=1, max_length=MAX_QUESTIONS, fail_fast=True)]
ScoreMatrix = Annotated[
    list[ScoreRow], Field(min_length=1, max_length=MAX_PROMPTS, fail_fast=True), BeforeValidator(_from_array)
]
FeatureRow = Annotated[
    list[Annotated[float, Field(ge=-1e9, le=1e9, strict=True)]],
    Field(min_length=1, max_length=MAX_FEATURES, fail_fast=True),
]
Features = Annotated[
    list[FeatureRow], Field(max_length=MAX_QUESTIONS, fail_fast=True), BeforeValidator(_from_array)
]
Choices = Annotated[dict[str, str], Field(max_length=MAX_FACTORS, fail_fast=True)]
Prompts = Annotated[
    Annotated[StrictInt, Field(ge=1, le=MAX_PROMPTS)]
    | Annotated[list[Id], Field(min_length=1, max_length=MAX_PROMPTS, fail_fast=True)],
    _axis(MAX_PROMPTS),
]
Questions = Annotated[
    Annotated[StrictInt, Field(ge=1, le=MAX_QUESTIONS)]
    | Annotated[list[Id], Field(min_length=1, max_length=MAX_QUESTIONS, fail_fast=True)],
    _axis(MAX_QUESTIONS),
]


class Observation(TypedDict):
    prompt: Id
    question: Id
    score: Share | None
    status: NotRequired[Status | None]


class ObservedScores(BaseModel):
    """A prompts x questions matrix, and the cells of it that have been evaluated."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    scores: ScoreMatrix | None = None
    """A row for each prompt, with null where a cell is not evaluated. Give this or `observations`."""
    observations: Annotated[list[Observation], Field(max_length=MAX_OBSERVATIONS, fail_fast=True)] | None = (
        None
    )
    """The evaluated cells. Needs `prompts` and `questions`. A `status` says what went wrong with one."""
    prompts: Prompts | None = None
    """How many prompts there are (their ids then start at 0), or their ids."""
    questions: Questions | None = None
    """How many questions there are, evaluated or not (their ids then start at 0), or their ids."""
    prompt_texts: Annotated[list[str], Field(max_length=MAX_PROMPTS, fail_fast=True)] | None = None
    """Each prompt's template."""


class Evaluation(ObservedScores):
    """The scores, and what else is known of the prompts and the questions."""

    earlier: list[ObservedScores] = Field(default=[], max_length=MAX_MODELS, fail_fast=True)
    """Other models' scores on this benchmark, which show the hard questions and the poor prompts."""
    text_features: TextFeatures = "formatting"
    """What to take from `prompt_texts`: their formatting, their embeddings, or those tuned on `earlier`."""
    prompt_features: Features | None = None
    """A row of numbers for each prompt."""
    question_features: Features | None = None
    """A row of numbers for each question."""
    prompt_factors: Annotated[list[Choices], Field(max_length=MAX_PROMPTS, fail_fast=True)] | None = None
    """For each prompt, its choice for each factor, such as `{"separator": "colon"}`."""
    subtasks: Annotated[list[Id], Field(max_length=MAX_QUESTIONS, fail_fast=True)] | None = None
    """Each question's subtask."""
    seed: Annotated[StrictInt, Field(ge=0, lt=2**64)] = 0
    """The same seed gives the same reply."""


class EstimateRequest(Evaluation):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"scores": [[1, None, 1, 0], [None, 1, 0, 0], [1, 1, None, 1]]}]}
    )

    method: Method = "bayes"
    """`bayes` has intervals; `rasch` is the PromptEval paper's; `mean` averages each prompt's own cells."""
    target: Target = "these_questions"
    """These prompts on these questions, or on further ones like them; or further prompts like these."""
    baseline: Id | None = None
    """The prompt to compare every other with, such as the one in use. Default: the one named `original`."""
    max_regression: Share | None = None
    """Ask for a verdict on whether any prompt scores more than this below the baseline."""
    quantiles: list[Share] = Field(default=[0.05, 0.25, 0.5, 0.75, 0.95], max_length=1001, fail_fast=True)
    """Which quantiles of accuracy over prompts to report."""
    level: float = Field(default=0.9, gt=0, lt=1, strict=True)
    """The chance that an interval holds the true value."""
    settings: dict[str, Setting] = Field(default={}, max_length=MAX_SETTINGS, fail_fast=True)
    """How the scores were made, such as the model, the scorer and the temperature. The reply repeats it."""


class CompareRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        json_schema_extra={
            "examples": [{"models": {"a": {"scores": [[1, None, 1]]}, "b": {"scores": [[0, None, 1]]}}}]
        },
    )

    models: dict[str, EstimateRequest] = Field(min_length=2, max_length=MAX_MODELS, fail_fast=True)
    """The body of an estimate for each model, by its name."""


class PlanRequest(EstimateRequest):
    """The estimate that is wanted, and how many cells may be spent on it."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"prompts": 3, "questions": 50, "cells": 12}]})

    cells: Annotated[StrictInt, Field(ge=1, le=MAX_PLANNED_CELLS)] | None = None
    """How many more cells to evaluate. Default: as many as the forecast for `width`."""
    width: float | None = Field(default=None, ge=0.001, le=1, strict=True)
    """Ask for a forecast of the cells after which no quantile's interval is wider than this."""
    usd_per_cell: float | None = Field(default=None, ge=0, le=1e6, strict=True)
    """What a cell costs, for the forecast's price."""
    goal: Goal = "distribution"
    """Learn the distribution over prompts, or find the best prompt."""


Request = TypeVar("Request", bound=BaseModel)


def validated(model: type[Request], body: bytes | dict[str, Any]) -> Request:
    try:
        return model.model_validate_json(body) if isinstance(body, bytes) else model.model_validate(body)
    except ValidationError as error:
        raise InputError(explain(error)) from None
