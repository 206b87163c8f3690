"""/usage, /keys, /quotas, /requests, /feedback, /autopilot, /quality. Only an admin sees every key's."""

from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from modi.request import Number, Strict
from modi.server.context import record_of
from modi.server.errors import HttpError
from modi.server.store import views

if TYPE_CHECKING:
    from modi.server.teams.reports import Reports

MAX_ROWS = 10_000
_NO_SUCH_RECORD = "This API key has no record with that `record_id`."

router = APIRouter()


class Feedback(Strict):
    record_id: str
    """From the reply's bill, or its `x-record-id` header."""
    score: Annotated[Number, Field(ge=0, le=1)]
    """How good the answer was, from 0 to 1. It replaces an earlier score."""


@router.get(
    "/usage", tags=["usage"], response_model=views.UsageReport, responses={200: {"content": {"text/csv": {}}}}
)
async def usage(request: Request, asked: Annotated[views.UsageFilter, Query()]) -> Response:
    """Requests, tokens, spending and savings, by day, key, model, user or workload."""
    report = await _reports(request, asked).usage(asked, record_of(request).key_name, MAX_ROWS)
    if asked.format == "json":
        return Response(report.model_dump_json(), media_type="application/json")
    if report.truncated:
        message = f"The report has over {MAX_ROWS} rows; narrow it, or run `modi usage`."
        raise HttpError(422, "too_many_rows", message)
    attachment = f'attachment; filename="modi-usage-{report.since}-to-{report.until}.csv"'
    return Response(report.as_csv(), media_type="text/csv", headers={"content-disposition": attachment})


@router.get("/keys", tags=["usage"])
async def keys(request: Request, asked: Annotated[views.Filter, Query()]) -> views.KeyList:
    """Whether each key is being refused and until when, its quotas, and its refusals in the period."""
    return views.KeyList(keys=await _reports(request, asked).keys(asked))


@router.get("/quotas", tags=["usage"])
async def quotas(request: Request) -> views.QuotaList:
    """What is used, held and left of each quota in its current period."""
    return views.QuotaList(quotas=await _reports(request).quotas(visible_key(request)))


@router.get("/requests", tags=["usage"])
async def list_requests(
    request: Request, asked: Annotated[views.RequestFilter, Query()]
) -> views.RequestPage:
    """Requests that had a bill, each with what its cost went on."""
    return await _reports(request, asked).page(asked, record_of(request).key_name)


@router.get("/requests/{record_id}", tags=["usage"])
async def one_request(request: Request, record_id: str) -> views.StoredRequest:
    """One request with its bill. For an hour, its `x-request-id` finds it too.

    Without a database, only a recent one whose client hung up.
    """
    source = _reports(request) if request.app.state.teams else request.app.state.unsent
    if not (found := await source.find(record_id, visible_key(request))):
        raise HttpError(404, "not_found", _NO_SUCH_RECORD)
    return found


@router.post("/feedback", tags=["usage"])
async def feedback(request: Request, body: Feedback) -> Feedback:
    """The application's own score for an answer. Training prefers it to its labels, for this key alone."""
    if not await _reports(request).set_score(body.record_id, visible_key(request), body.score):
        raise HttpError(404, "not_found", _NO_SUCH_RECORD)
    return body


@router.get("/autopilot", tags=["autopilot"])
async def autopilot(request: Request, asked: Annotated[views.Filter, Query()]) -> views.AutopilotStatus:
    """Each workload's state, its loss, and its cost and net saving, by default in this month."""
    return await _reports(request, asked).autopilot(asked, record_of(request).key_name)


@router.get("/quality", tags=["autopilot"])
async def quality(request: Request, asked: Annotated[views.WorkloadFilter, Query()]) -> views.Quality:
    """How often sampled answers are as good as the baseline model's, and the mean of `/feedback`.

    With no period, it covers at most seven days, since the routers last changed.
    """
    return await _reports(request, asked).quality(asked)


def visible_key(request: Request) -> str | None:
    """The key whose requests the caller may see; None for all."""
    key = record_of(request).key
    return None if key is None or key.admin else key.name


def _reports(request: Request, asked: views.Filter | None = None) -> "Reports":
    """The database's reports. It narrows `asked` to the caller's own key, unless that is an admin's."""
    if asked and (own := visible_key(request)):
        if asked.key not in (None, own):
            message = "key: only an admin key may see another key's requests."
            raise HttpError(403, "forbidden", message, param="key")
        asked.key = own
    if request.app.state.teams is None:
        message = "Nothing is stored; add `database: modi.db` to the pool file, and restart."
        raise HttpError(404, "no_database", message)
    reports: Reports = request.app.state.teams.reports
    return reports
