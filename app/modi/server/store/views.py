"""What is written to the database, and what is read from it. This module does not load SQLAlchemy."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from pydantic import Field, Json, computed_field

from modi.budget.quotas import Period, QuotaUnit
from modi.errors import InputError
from modi.reply import Documented
from modi.server.store.cost_reason import cost_reason

Dimension = Literal["day", "key", "model", "user", "workload"]
Order = Literal["latest", "usd", "flops", "seconds"]
MAX_USER_LENGTH = 256
# Where a spreadsheet could begin a cell and take it for a formula; in many countries it splits at `;`.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")
# What a spreadsheet would turn into another number or a date: 007, a 19-digit id, 12e3, 1.10, 3/4, MAR1.
_NUMBER_OR_DATE = re.compile(
    r"0\d+|\d{12,}|\d+e\d+|\d+([-/.:]\d+){1,2}|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\W?\d+", re.I
)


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
    """A name as it is stored: bounded for the index, and without what PostgreSQL refuses in text."""
    return user[:MAX_USER_LENGTH].encode(errors="replace").decode().replace("\0", "?")


class RequestEntry(NamedTuple):
    """One request: its row, and what it adds to the totals."""

    row: dict[str, Any]
    lines: Sequence[Line]


class UsageQuery(NamedTuple):
    by: Sequence[Dimension]
    since: date | None = None
    until: date | None = None
    key: str | None = None
    user: str | None = None
    max_rows: int | None = None
    workload: str | None = None


class RequestQuery(NamedTuple):
    key: str | None = None
    user: str | None = None
    workload: str | None = None
    since: date | None = None
    until: date | None = None
    search: str = ""
    sort: Order = "latest"
    before: str | None = None
    limit: int = 50


def period_of(since: date | None, until: date | None) -> tuple[date, date]:
    """A report's first and last day, in UTC. By default it ends today, and begins with that month."""
    until = until or datetime.now(UTC).date()
    since = since or until.replace(day=1)
    if since > until:
        raise InputError(f"since: {since} is after until, {until}", param="since")
    return since, until


def dimensions(given: Sequence[str]) -> list[str]:
    """The distinct names in `given`, each of which may list several with commas."""
    names = (name.strip().lower() for each in given for name in each.split(","))
    return list(dict.fromkeys(filter(None, names)))


class RequestSummary(Documented):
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
    """`answered`, `no_answer`, `refused`, `rate_limited`, `cancelled`, `error`, or `captured`."""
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
    bill: Json[dict[str, Any]] = Field(exclude=True)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost_reason(self) -> str:
        """What most of its cost went on, for people."""
        return cost_reason(self.bill, self.model)


class StoredRequest(RequestSummary):
    bill: Json[dict[str, Any]]
    """As in the reply, without any text."""


class RequestPage(Documented):
    requests: list[RequestSummary]
    next: str | None
    """Give this as `before` for the next page."""


class UsageReport(Documented):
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
        """The report for a spreadsheet. Each row names the period, so it can be pasted beside another's."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow([*self.by, *self.total, "since", "until"])
        for row in self.rows:
            writer.writerow([*(_cell(name, value) for name, value in row.items()), self.since, self.until])
        return text.getvalue().encode("utf-8-sig")


def _cell(name: str, value: str | float | None) -> str | float | None:
    """An amount with neither an exponent nor the noise of adding floats, or text that stays text."""
    if isinstance(value, float):
        rounded = round(value, 10 if name.endswith("usd") else 0) or 0  # never -0
        return f"{Decimal(f'{rounded:.12g}'):f}"
    if not isinstance(value, str) or name == "day":
        return value
    return f"'{value}" if _NUMBER_OR_DATE.fullmatch(value) else _FORMULA.sub(r"\1'", value)


class QuotaStatus(Documented):
    key: str
    unit: QuotaUnit
    per: Period
    limit: float
    used: float
    held: float
    """By requests in progress."""
    left: float
    """The limit, less what is used."""
    free: float
    """What a new request can get: `left`, less what is held."""
    state: Literal["available", "held", "used_up"]
    """`used_up`: too little is left for the key's requests. `held`: they must wait for those in progress."""
    resets_at: datetime


class QuotaList(Documented):
    quotas: list[QuotaStatus]


class Refusals(Documented):
    code: str
    """The error's code."""
    count: int
    latest: datetime


class KeyStatus(Documented):
    name: str
    """`anonymous` stands for requests with no known key."""
    refused: Literal["key_expired", "quota_exceeded", "quota_busy"] | None
    """The error that its next request would get, if any."""
    refused_until: datetime | None
    """When its quota renews, if that is the cause."""
    expires: datetime | None
    max_concurrent: int | None
    quotas: list[QuotaStatus]
    refusals: list[Refusals]
    """Its requests that were turned away in the period, the latest cause first."""


class KeyList(Documented):
    keys: list[KeyStatus]


class FeedbackSummary(Documented):
    samples: int
    mean: float | None


class Quality(Documented):
    """Of the latest captured requests."""

    samples: int
    unjudged: int
    """Further ones, which agreement did not settle and no judge has seen."""
    agreement: float | None
    """The share of served answers no worse than the baseline's; a better one makes up for a worse one."""
    low: float | None
    high: float | None
    """With `low`, a 95% interval."""
    target: float | None
    below_target: bool
    """For some workload, the whole interval of its latest samples is below its own target."""
    feedback: FeedbackSummary
