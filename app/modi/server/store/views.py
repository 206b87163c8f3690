"""What is written to the database, and what is read from it. This module does not load SQLAlchemy."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Json

from modi.budget.quotas import Period, QuotaUnit

Dimension = Literal["day", "key", "model", "user"]
MAX_USER_LENGTH = 256
# Where a spreadsheet could begin a cell and take it for a formula; in many countries it splits at `;`.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")


class Line(NamedTuple):
    """What one request adds to one model's totals."""

    day: str
    key: str
    user: str  # empty for none
    workload: str  # likewise
    model: str
    requests: int = 0
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    flops: float = 0.0
    usd: float = 0.0
    saved_flops: float = 0.0
    saved_usd: float = 0.0
    # Spent on samples of this key's requests. `saved` is net of it, and it is billed to the key `(capture)`.
    sampling_flops: float = 0.0
    sampling_usd: float = 0.0
    # The response cache's part of `requests` and of `saved`.
    cache_hits: int = 0
    cache_saved_flops: float = 0.0
    cache_saved_usd: float = 0.0


def stored_user(user: str) -> str:
    """PostgreSQL takes neither NUL nor half a surrogate pair, and bounds what it indexes."""
    return user[:MAX_USER_LENGTH].encode(errors="replace").decode().replace("\0", "?")


class Entry(NamedTuple):
    """One request: its row, and what it adds to the totals."""

    row: dict[str, Any]
    lines: Sequence[Line]


class UsageQuery(NamedTuple):
    by: Sequence[Dimension]
    since: date | None = None  # the first of `until`'s month
    until: date | None = None  # today
    key: str | None = None
    user: str | None = None
    max_rows: int | None = None


def dimensions(given: Sequence[str]) -> list[str]:
    """Each of `given` may list several, with commas."""
    names = (name.strip().lower() for each in given for name in each.split(","))
    return list(dict.fromkeys(filter(None, names)))


class _Documented(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class RequestSummary(_Documented):
    record_id: str
    id: str
    """The request's `x-request-id`, which need not be unique."""
    time: datetime
    key: str
    user: str | None
    workload: str | None
    """As `/autopilot` names it; null without `autopilot` or `capture`."""
    route: str
    asked_for: str
    """`modi`, a preset or a pool model."""
    target: Json[dict[str, float]] | None
    model: str | None
    """Whose answer was returned."""
    outcome: str
    """`answered`, `no_answer`, `cancelled`, `error`, or `captured`."""
    cached: bool
    """The response cache answered it."""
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

    def as_csv(self) -> bytes:
        """For a spreadsheet. An apostrophe keeps a client's `user` from being run as a formula."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow([*self.by, *self.total])
        for row in self.rows:
            writer.writerow(
                _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in row.values()
            )
        return text.getvalue().encode("utf-8-sig")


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
