"""/usage, /keys, /quotas, /requests and /feedback. A key sees its own; an admin sees all."""

import re
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BeforeValidator, Field

from modi import record_ids
from modi.request import Number, Strict
from modi.server.context import ensemble_of, record_of
from modi.server.errors import HttpError
from modi.server.store.views import (
    Dimension,
    KeyList,
    Order,
    QuotaList,
    RequestPage,
    RequestQuery,
    StoredRequest,
    UsageQuery,
    UsageReport,
    dimensions,
    period_of,
)

if TYPE_CHECKING:
    from modi.server.teams.reports import Reports

MAX_ROWS = 10_000

router = APIRouter(tags=["usage"])
KeyName = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class Filter(Strict):
    key: KeyName | None = None
    """Only this key's. Only an admin may name another's."""
    since: date | None = None
    """The first day, in UTC. Default: the first of the month; for `/requests`, the earliest."""
    until: date | None = None
    """The last day. Default: today."""


class RecordFilter(Filter):
    user: Annotated[str, Field(max_length=1000)] | None = None
    """Only those with this `user`."""
    workload: KeyName | None = None
    """Only those of this workload, as `/autopilot` names it."""


class UsageFilter(RecordFilter):
    by: Annotated[list[Dimension], BeforeValidator(dimensions)] = ["key"]
    """What to group by, separated by commas."""
    format: Literal["json", "csv"] = "json"


class RequestFilter(RecordFilter):
    search: Annotated[str, Field(max_length=200)] = ""
    """Words that must each be an id, or part of the key, user, workload, model, route or outcome."""
    sort: Order = "latest"
    """Otherwise the largest amount comes first."""
    before: Annotated[str, Field(pattern=record_ids.PATTERN)] | None = None
    """The `next` of the previous page."""
    limit: Annotated[int, Field(ge=1, le=500)] = 50


class Feedback(Strict):
    record_id: str
    """From the reply's bill, or its `x-record-id` header."""
    score: Annotated[Number, Field(ge=0, le=1)]
    """How good the answer was, from 0 to 1. It replaces an earlier score."""


@router.get("/usage", response_model=UsageReport, responses={200: {"content": {"text/csv": {}}}})
async def usage(request: Request, asked: Annotated[UsageFilter, Query()]) -> Response:
    """Requests, tokens, spending and savings, by day, key, model, user or workload."""
    query = UsageQuery(**asked.model_dump(exclude={"format"}), max_rows=MAX_ROWS)
    query = query._replace(key=visible_key(request, asked.key))
    report = await reports_of(request).usage(query, record_of(request).key_name)
    if asked.format == "json":
        return Response(report.model_dump_json(), media_type="application/json")
    if report.truncated:
        raise HttpError(
            422, "too_many_rows", f"The report has over {MAX_ROWS} rows; narrow it, or run `modi usage`."
        )
    attachment = f'attachment; filename="modi-usage-{report.since}-to-{report.until}.csv"'
    return Response(report.as_csv(), media_type="text/csv", headers={"content-disposition": attachment})


@router.get("/keys")
async def keys(request: Request, asked: Annotated[Filter, Query()]) -> KeyList:
    """Whether each key is being refused and until when, its quotas, and its refusals in the period."""
    pool, key = ensemble_of(request).pool, visible_key(request, asked.key)
    return KeyList(keys=await reports_of(request).keys(pool, key, *period_of(asked.since, asked.until)))


@router.get("/quotas")
async def quotas(request: Request) -> QuotaList:
    """What is used, held and left of each quota in its current period."""
    return QuotaList(quotas=await reports_of(request).quotas(ensemble_of(request).pool, visible_key(request)))


@router.get("/requests")
async def list_requests(request: Request, asked: Annotated[RequestFilter, Query()]) -> RequestPage:
    """Requests that had a bill, each with what its cost went on."""
    query = RequestQuery(**asked.model_dump())._replace(key=visible_key(request, asked.key))
    return await reports_of(request).page(query, record_of(request).key_name)


@router.get("/requests/{record_id}")
async def one_request(request: Request, record_id: str) -> StoredRequest:
    """One request with its bill. For an hour, its `x-request-id` finds it too.

    Without a database, only a recent one whose client hung up.
    """
    key, state, found = visible_key(request), request.app.state, None
    if state.teams is None:
        found = state.unsent.find(record_id, key)
    elif re.fullmatch(record_ids.PATTERN, record_id):
        found = await reports_of(request).find(record_id, key)
    if state.teams and not found and record_id.isprintable():
        found = await reports_of(request).find_by_request_id(record_id, key)
    if not isinstance(found, StoredRequest):
        raise _no_such_record()
    return found


@router.post("/feedback")
async def feedback(request: Request, body: Feedback) -> Feedback:
    """The application's own score for an answer. Training prefers it to its labels, for this key alone."""
    reports, is_an_id = reports_of(request), re.fullmatch(record_ids.PATTERN, body.record_id)
    if not (is_an_id and await reports.set_score(body.record_id, visible_key(request), body.score)):
        raise _no_such_record()
    return body


def reports_of(request: Request) -> "Reports":
    if request.app.state.teams is None:
        raise HttpError(
            404, "no_database", "Nothing is stored; add `database: modi.db` to the pool file, and restart."
        )
    reports: Reports = request.app.state.teams.reports
    return reports


def visible_key(request: Request, named: str | None = None) -> str | None:
    """The key whose requests are shown; None for all."""
    key = record_of(request).key
    if key is None or key.admin:
        return named
    if named not in (None, key.name):
        raise HttpError(
            403, "forbidden", "key: only an admin key may see another key's requests.", param="key"
        )
    return key.name


def _no_such_record() -> HttpError:
    return HttpError(404, "not_found", "This API key has no record with that `record_id`.")
