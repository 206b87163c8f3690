"""What the usage routes are asked, and what they answer. This module does not load SQLAlchemy."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, Json, computed_field

from modi.core import record_ids
from modi.core.periods import Period, QuotaUnit
from modi.errors import InputError
from modi.reply import Documented, Spend
from modi.request import Strict
from modi.server.store.cost_reason import cost_reason
from modi.tables import guarded

Dimension = Literal["day", "key", "model", "user", "workload"]
State = Literal["learning", "baseline", "shadow", "routing", "fallen_back"]
Name = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]
MAX_USER_LENGTH = 256
# What a spreadsheet would turn into another number or a date: 007, a 19-digit id, 12e3, 1.10, 3/4, MAR1.
_NUMBER_OR_DATE = re.compile(
    r"0\d+|\d{12,}|\d+e\d+|\d+([-/.:]\d+){1,2}|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\W?\d+", re.I
)


def stored_user(user: str) -> str:
    """A name as it is stored: bounded for the index, and without what PostgreSQL refuses in text."""
    return user[:MAX_USER_LENGTH].encode(errors="replace").decode().replace("\0", "?")


def dimensions(given: Sequence[str]) -> list[str]:
    """The distinct names in `given`, each of which may list several with commas."""
    names = (name.strip().lower() for each in given for name in each.split(","))
    return list(dict.fromkeys(filter(None, names)))


class Filter(Strict):
    key: Name | None = None
    """Only this key's. Only an admin may name another's."""
    since: date | None = None
    """The first day, in UTC. Default: the first of the month; for `/requests`, the earliest."""
    until: date | None = None
    """The last day. Default: today."""

    def period(self) -> tuple[date, date]:
        until = self.until or datetime.now(UTC).date()
        since = self.since or until.replace(day=1)
        if since > until:
            raise InputError(f"since: {since} is after until, {until}", param="since")
        return since, until


class WorkloadFilter(Filter):
    workload: Name | None = None
    """Only those of this workload, as `/autopilot` names it."""


class RecordFilter(WorkloadFilter):
    user: Annotated[str, Field(max_length=1000)] | None = None
    """Only those with this `user`."""


class UsageFilter(RecordFilter):
    by: Annotated[list[Dimension], BeforeValidator(dimensions)] = ["key"]
    """What to group by, separated by commas."""
    format: Literal["json", "csv"] = "json"


class RequestFilter(RecordFilter):
    search: Annotated[str, Field(max_length=200)] = ""
    """Words that must each be an id, or part of the key, user, workload, model, route or outcome."""
    sort: Literal["latest", "usd", "flops", "seconds"] = "latest"
    """Otherwise the largest amount comes first."""
    before: Annotated[str, Field(pattern=record_ids.PATTERN)] | None = None
    """The `next` of the previous page."""
    limit: Annotated[int, Field(ge=1, le=500)] = 50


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
    return f"'{value}" if _NUMBER_OR_DATE.fullmatch(value) else guarded(value, throughout=True)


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


class WorkloadStatus(Documented):
    key: str
    workload: str
    """A request's own `workload`, or else a hash. `(other)` pools the key's small ones."""
    state: State
    """The baseline answers, except in `routing`. The list may grow."""
    reason: str
    """Why it is not saving more, for people."""
    router: int | None
    """The number of the learned router in service."""
    samples: int
    """Those that training would use."""
    loss: float | None
    """Of the latest sampled answers, against the baseline's: the share worse, less the share better."""
    loss_low: float | None
    loss_high: float | None
    """With `loss_low`, a 95% interval."""
    allowed_loss: float | None
    fallbacks: int
    requests: int
    """In the period, like the figures below."""
    used: Spend
    """By the requests themselves."""
    sampling: Spend
    """By samples and the judge."""
    saved: Spend
    """The baseline's bill, less both."""
    cost: float | None
    """Both, as a share of the baseline's bill."""
    expected_cost: float | None
    """The latest router's, as a share of the baseline's, before sampling."""
    would_save: Spend | None
    """In `shadow`, what that router would have saved in the period, less what sampling cost."""


class AutopilotStatus(Documented):
    mode: Literal["on", "shadow", "capture", "off"]
    """With `capture`, only `modi learn` trains."""
    busy: bool
    """Sampling, judging or training is due or under way."""
    judge: str | None
    skipped: int
    """Samples that this replica drew and could not take, since it started."""
    since: date
    until: date
    workloads: list[WorkloadStatus]
