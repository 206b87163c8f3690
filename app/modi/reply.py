"""What the engine answers."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, PlainSerializer, SkipValidation, computed_field
from pydantic.json_schema import SkipJsonSchema

from modi.core.answer import Answer, Status, Usage
from modi.core.cost import Cost, Unit

Purpose = Literal["answer", "fusion", "self_check"]

# Validating would unpack every token.
_Logprobs = Annotated[
    Sequence[dict[str, Any]], SkipValidation, PlainSerializer(list, return_type=list[dict[str, Any]])
]


class Documented(BaseModel):
    """A model whose fields' docstrings go into its JSON schema."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Spend(Documented):
    model_config = ConfigDict(frozen=True)

    flops: float
    usd: float
    """Work that has no price counts as 0."""

    @classmethod
    def of(cls, cost: Cost) -> "Spend":
        return cls(flops=cost.flops, usd=cost.usd) if any(cost) else NOTHING


NOTHING = Spend(flops=0, usd=0)


class Notice(Documented):
    """A warning, with a code that programs can rely on."""

    code: str
    message: str


class BudgetReport(Documented):
    unit: Unit
    limit: float
    spent: float
    """Never below what the workers bill."""
    used: float = 0.0
    """The best estimate of what they bill. It is below `spent` only where a call gave no final count."""
    overshoot: float
    """Above 0 only if a worker ran past the cap that it was given."""


class CostReport(Documented):
    predictor: Spend
    models: Spend
    fuser: Spend


class Baseline(Documented):
    """What the pool's baseline model would have cost, with the prompt cache that it would have had."""

    model: str
    cost: Spend
    saved: Spend = NOTHING
    """That cost less what was used. It is 0 where one model was named, and at most 0 for a cut or forced
    answer."""


class Candidate(Documented):
    """One call to a model."""

    model: str
    stage: int
    """Counts from 1. A call that replaces a failed one keeps its stage."""
    purpose: Purpose = "answer"
    status: Status
    """The list may grow."""
    text: str
    predicted_quality: float
    score: float | None = None
    """The router's estimate of its quality after reading it, or a ranker's chance that it is best."""
    final_answer: str | None = None
    """What the answer voted for."""
    mean_logprob: float | None = None
    """The mean log-probability of the answer's tokens, where the router reads those."""
    self_check: float | None = None
    """The model's own probability that its answer is right, where it was asked."""
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    """Of the prompt's, as the worker reports them."""
    cache_write_tokens: int = 0
    """Of the prompt's, those that the worker reports as written to its cache."""
    reasoning_tokens: int = 0
    """Of the answer's, as the worker reports them."""
    max_tokens: int
    cost: Spend
    """Its share of `budget.spent`."""
    used: Spend = NOTHING
    """Its share of `budget.used`."""
    estimated: bool
    """The worker gave no final count, so the counts and `used` are estimates, and `cost` a bound."""
    seconds: float
    error: str | None = None
    tool_calls: list[dict[str, Any]] | None = None

    def show(self, answer: Answer) -> None:
        """Take on what has been learned of its answer since the call ended."""
        self.score, self.final_answer = answer.score, answer.final
        self.mean_logprob, self.self_check = map(answer.signals.get, ("mean_logprob", "self_check"))


class Accounts(Documented):
    id: str
    record_id: str = ""
    """Made by the service and unique, whereas `id` may be the client's. For `/requests` and `/feedback`."""
    policy: str
    budget: BudgetReport
    cost: CostReport
    used: Spend = NOTHING
    """`budget.used`, in both units."""
    warnings: list[str]
    notices: list[Notice] = []
    """The same warnings, each with its code."""


class Bill(Accounts):
    candidates: list[Candidate]
    seconds: dict[str, float]
    """Time spent on each step: `predictor`, `models`, `fuser`."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def usage(self) -> dict[str, int]:
        """The tokens of all calls together, by a candidate's names for them."""
        return {name: sum([getattr(each, name) for each in self.candidates]) for name in Usage._fields}

    @property
    def prompt_tokens(self) -> int:
        return sum(each.prompt_tokens for each in self.candidates)

    @property
    def completion_tokens(self) -> int:
        return sum(each.completion_tokens for each in self.candidates)


class Reply(Bill):
    text: str
    finish_reason: str
    """`stop`, `length` for a cut answer, `tool_calls` or `content_filter`. The list may grow."""
    model: str | None
    """Whose answer the text is; null if a fuser wrote it."""
    fuser: str | None
    """The one that was really used; null for a lone answer."""
    reason: str
    """Why this is the answer, for people."""
    predictor: Literal["router", "priors"]
    baseline: Baseline
    cached: bool = False
    """It came from the response cache, so no model was asked."""
    tool_calls: list[dict[str, Any]] | None = None
    refusal: str | None = None
    """Where the model declined, in the field that OpenAI's API has for that; `text` repeats it."""
    reasoning: str | None = None
    """The thinking behind that answer, where its model shows any."""
    logprobs: _Logprobs | None = None
    """Of that answer's tokens, as its worker sent them, where a chat asked for them."""
    answer: SkipJsonSchema[InstanceOf[Answer]] = Field(Answer("", ""), exclude=True, repr=False)
    """What the front doors write: the answer that was returned, with its own usage."""


class PlannedCall(Documented):
    model: str
    max_tokens: int
    expected_cost: Spend
    max_cost: Spend


class Stage(Documented):
    stage: int
    calls: list[PlannedCall]
    conditional: bool = False
    """Runs only if the earlier answers leave doubt, and may then differ."""


class ModelForecast(Documented):
    model: str
    predicted_quality: float
    prompt_tokens: int
    expected_tokens: int
    expected_cost: Spend
    skipped: str | None
    """Why it cannot be asked, if so."""


class Opening(Documented):
    share: float
    models: list[str]


class Route(Accounts):
    """What a request would do. All that it has spent is the predictor's cost."""

    predictor: Literal["router", "priors"]
    models: list[ModelForecast]
    stages: list[Stage]
    mix: list[Opening] = []
    """Where a target draws between two first stages, each with its share of such requests."""
    fusion_cost: Spend = NOTHING
    """What merging the answers of all those stages would add, if a fuser writes the reply."""
