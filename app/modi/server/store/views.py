"""What is read from the database, as the service and the commands show it."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Json

from modi.budget.periods import Period
from modi.budget.quotas import QuotaUnit

Dimension = Literal["day", "key", "model", "user"]


class _Documented(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class RequestSummary(_Documented):
    record_id: str
    id: str
    """The request's `x-request-id`, which need not be unique."""
    time: datetime
    key: str
    user: str | None
    route: str
    asked_for: str
    """`modi`, a preset or a pool model."""
    target: Json[dict[str, float]] | None
    model: str | None
    """Whose answer was returned."""
    outcome: str
    """`answered`, `no_answer`, `cancelled`, `error`, `planned` for `/route`, or `captured`."""
    status: int
    seconds: float
    prompt_tokens: int
    completion_tokens: int
    flops: float
    usd: float
    saved_flops: float
    saved_usd: float
    score: float | None
    """From `/feedback`."""


class StoredRequest(RequestSummary):
    bill: Json[dict[str, Any]]
    """As in the reply, without any text."""


class RequestPage(_Documented):
    requests: list[RequestSummary]
    """The latest first."""
    next: str | None
    """Give this as `before` for the next page."""


class Usage(_Documented):
    since: date
    until: date
    """The last day that is counted."""
    by: list[Dimension]
    rows: list[dict[str, str | int | float | None]]
    """Each has the fields of `by`, and those of `total`."""
    total: dict[str, int | float]
    """Requests, calls, tokens of each kind, and what was spent and saved in each unit."""
    truncated: bool
    """Only the rows that cost most are listed; `total` still counts all."""


class QuotaStatus(_Documented):
    key: str
    unit: QuotaUnit
    per: Period
    limit: float
    used: float
    held: float
    """By requests in progress."""
    left: float
    resets_at: datetime


class QuotaList(_Documented):
    quotas: list[QuotaStatus]


class FeedbackSummary(_Documented):
    samples: int
    mean: float | None


class Quality(_Documented):
    """Of the latest captured requests."""

    samples: int
    unjudged: int
    """Further ones, where the baseline gave no final answer to agree with."""
    agreement: float | None
    """The share of served answers that agree with the baseline model's."""
    low: float | None
    high: float | None
    """With `low`, Wilson's 95% interval."""
    target: float | None
    below_target: bool
    """The whole interval is below the target."""
    feedback: FeedbackSummary
