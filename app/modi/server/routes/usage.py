"""/usage, /quotas, /quality, /requests and /feedback. A key sees its own; an admin sees all."""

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
    Quality,
    QuotaList,
    RequestPage,
    StoredRequest,
    Usage,
    UsageQuery,
    dimensions,
)

if TYPE_CHECKING:
    from modi.server.teams.reports import Reports

MAX_ROWS = 10_000

router = APIRouter(tags=["usage"])
KeyName = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class Filter(Strict):
    key: KeyName | None = None
    """Only this key's. Only an admin may name another's."""
    user: Annotated[str, Field(max_length=1000)] | None = None
    """Only those with this `user`."""


class UsageFilter(Filter):
    by: Annotated[list[Dimension], BeforeValidator(dimensions)] = ["key"]
    """What to group by, separated by commas."""
    since: date | None = None
    """The first day, in UTC. Default: the first of the month."""
    until: date | None = None
    """The last day. Default: today."""
    format: Literal["json", "csv"] = "json"


class RequestFilter(Filter):
    before: Annotated[str, Field(pattern=record_ids.PATTERN)] | None = None
    """The `next` of the previous page."""
    limit: Annotated[int, Field(ge=1, le=500)] = 50


class Feedback(Strict):
    record_id: str
    """From the reply's bill, or its `x-record-id` header."""
    score: Annotated[Number, Field(ge=0, le=1)]
    """How good the answer was, from 0 to 1. It replaces an earlier score."""


@router.get("/usage", response_model=Usage, responses={200: {"content": {"text/csv": {}}}})
async def usage(request: Request, asked: Annotated[UsageFilter, Query()]) -> Response:
    """Requests, tokens, spending and savings, by day, key, model or user."""
    key = visible_key(request, asked.key)
    report = await reports_of(request).usage(
        UsageQuery(asked.by, asked.since, asked.until, key, asked.user, MAX_ROWS), record_of(request).key_name
    )
    if asked.format == "json":
        return Response(report.model_dump_json(), media_type="application/json")
    if report.truncated:
        raise HttpError(
            422, "too_many_rows", f"The report has over {MAX_ROWS} rows; narrow it, or run `modi usage`."
        )
    return Response(report.as_csv(), media_type="text/csv")


@router.get("/quotas")
async def quotas(request: Request) -> QuotaList:
    """What is used, held and left of each quota in its current period."""
    config = ensemble_of(request).pool.config
    return QuotaList(quotas=await reports_of(request).quotas(config, visible_key(request)))


@router.get("/quality")
async def quality(request: Request) -> Quality:
    """How often captured requests' answers agree with the baseline model's, and the mean of `/feedback`."""
    return await reports_of(request).quality(visible_key(request))


@router.get("/requests")
async def list_requests(request: Request, asked: Annotated[RequestFilter, Query()]) -> RequestPage:
    """The latest requests that had a bill."""
    return await reports_of(request).page(
        visible_key(request, asked.key), asked.user, asked.before, asked.limit
    )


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
    """The application's own score for an answer. `modi learn` prefers it to agreement with the baseline."""
    reports, is_an_id = reports_of(request), re.fullmatch(record_ids.PATTERN, body.record_id)
    if not (is_an_id and await reports.set_score(body.record_id, visible_key(request), body.score)):
        raise _no_such_record()
    return body


def reports_of(request: Request) -> "Reports":
    if request.app.state.teams is None:
        raise HttpError(404, "no_database", "Nothing is stored; add `database: modi.db` to the pool file.")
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
