"""What an estimate or a plan is asked with, and the limits on its size."""

from typing import Annotated, Any, Literal, NotRequired, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema, ValidationError
from pydantic.annotated_handlers import GetCoreSchemaHandler
from pydantic.types import StrictInt, StrictStr
from pydantic_core import CoreSchema, core_schema
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from modi.errors import InputError, explain

MAX_PROMPTS = 2_000
MAX_QUESTIONS = 100_000
MAX_OBSERVATIONS = 2_000_000
MAX_PLANNED_CELLS = 1_000_000
MAX_FEATURES = 1_024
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


def _up_to(max_length: int, min_length: int | None = None) -> object:
    """The limits on a collection's length. Its first bad item is the only one that is reported."""
    return Field(min_length=min_length, max_length=max_length, fail_fast=True)


def _from_array(value: Any) -> Any:
    """A NumPy array as lists, in which NaN means null."""
    if not isinstance(value, np.ndarray):
        return value
    numbers = value.astype(float) if value.dtype == bool else value
    return np.ma.masked_where(numbers != numbers, numbers).tolist()


def _or_numpy_integer(source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    """In Python, an id may also be a NumPy integer. That is tried last, so it slows no other."""
    plain: Any = handler(source)
    integer = core_schema.no_info_after_validator_function(int, core_schema.is_instance_schema(np.integer))
    return core_schema.json_or_python_schema(plain, {**plain, "choices": [*plain["choices"], integer]})


_COUNT_OR_IDS = "give a count from 1 to {:,}, or a list of that many ids at most"

Id = Annotated[
    StrictInt | StrictStr,
    _explained("an id is a string or a whole number"),
    GetPydanticSchema(_or_numpy_integer),
]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
ScoreRow = Annotated[list[Share | None], _up_to(MAX_QUESTIONS, 1)]
FeatureRow = Annotated[list[Annotated[float, Field(ge=-1e9, le=1e9, strict=True)]], _up_to(MAX_FEATURES, 1)]
Features = Annotated[list[FeatureRow], _up_to(MAX_QUESTIONS), BeforeValidator(_from_array)]
Choices = Annotated[dict[str, str], _up_to(MAX_FACTORS)]
Count = Annotated[StrictInt, Field(ge=1)]
Prompts = Annotated[Count, Field(le=MAX_PROMPTS)] | Annotated[list[Id], _up_to(MAX_PROMPTS, 1)]
Questions = Annotated[Count, Field(le=MAX_QUESTIONS)] | Annotated[list[Id], _up_to(MAX_QUESTIONS, 1)]


class Observation(TypedDict):
    prompt: Id
    question: Id
    score: Share | None
    status: NotRequired[Status | None]


class ObservedScores(BaseModel):
    """A prompts x questions matrix, and the cells of it that have been evaluated."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    scores: Annotated[list[ScoreRow], _up_to(MAX_PROMPTS, 1), BeforeValidator(_from_array)] | None = None
    """A row for each prompt, with null where a cell is not evaluated. Give this or `observations`."""
    observations: Annotated[list[Observation], _up_to(MAX_OBSERVATIONS)] | None = None
    """The evaluated cells. Needs `prompts` and `questions`. A `status` says what went wrong with one."""
    prompts: Annotated[Prompts, _explained(_COUNT_OR_IDS.format(MAX_PROMPTS))] | None = None
    """How many prompts there are (their ids then start at 0), or their ids."""
    questions: Annotated[Questions, _explained(_COUNT_OR_IDS.format(MAX_QUESTIONS))] | None = None
    """How many questions there are, evaluated or not (their ids then start at 0), or their ids."""
    prompt_texts: Annotated[list[str], _up_to(MAX_PROMPTS)] | None = None
    """Each prompt's template."""


class EstimateRequest(ObservedScores):
    """The scores, what else is known of the prompts and the questions, and what to estimate."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"scores": [[1, None, 1], [None, 1, 0]]}]})

    earlier: list[ObservedScores] = Field(default=[], max_length=MAX_MODELS, fail_fast=True)
    """Other models' scores on this benchmark, which show the hard questions and the poor prompts."""
    text_features: TextFeatures = "formatting"
    """What to take from `prompt_texts`: their formatting, their embeddings, or those tuned on `earlier`."""
    prompt_features: Features | None = None
    """A row of numbers for each prompt."""
    question_features: Features | None = None
    """A row of numbers for each question."""
    prompt_factors: Annotated[list[Choices], _up_to(MAX_PROMPTS)] | None = None
    """For each prompt, its choice for each factor, such as `{"separator": "colon"}`."""
    subtasks: Annotated[list[Id], _up_to(MAX_QUESTIONS)] | None = None
    """Each question's subtask."""
    seed: Annotated[StrictInt, Field(ge=0, lt=2**64)] = 0
    """The same seed gives the same reply."""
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
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    models: Annotated[dict[str, EstimateRequest], _up_to(MAX_MODELS, 2)] = Field(
        examples=[{"a": {"scores": [[1, None, 1]]}, "b": {"scores": [[0, None, 1]]}}]
    )
    """The body of an estimate for each model, by its name."""


class PlanRequest(EstimateRequest):
    """The estimate that is wanted, and how many cells may be spent on it."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"prompts": 3, "questions": 50, "cells": 12}]})

    cells: Annotated[Count, Field(le=MAX_PLANNED_CELLS)] | None = None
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
