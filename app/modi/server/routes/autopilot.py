"""/autopilot and /quality. A key sees its own workloads; an admin sees all."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from modi.autopilot.status import AutopilotStatus
from modi.server.context import record_of
from modi.server.routes.usage import Filter, KeyName, reports_of, visible_key
from modi.server.store.views import Quality, UsageQuery

router = APIRouter(tags=["autopilot"])


class QualityFilter(Filter):
    workload: KeyName | None = None
    """Only this workload's, by its name in `/autopilot`."""


@router.get("/autopilot")
async def autopilot(request: Request, asked: Annotated[Filter, Query()]) -> AutopilotStatus:
    """Each workload's state, its loss, and its cost and net saving, by default in this month."""
    from modi.autopilot import report  # it loads SQLAlchemy

    reports, key = reports_of(request), visible_key(request, asked.key)
    pilot = request.app.state.teams.autopilot
    query = UsageQuery(["key", "workload"], asked.since, asked.until, key)
    await reports.after(pilot.sync)
    return report.status(pilot, key, await reports.usage(query, record_of(request).key_name))


@router.get("/quality")
async def quality(request: Request, asked: Annotated[QualityFilter, Query()]) -> Quality:
    """How often sampled answers are as good as the baseline model's, and the mean of `/feedback`.

    With no period, it covers at most seven days, since the routers last changed.
    """
    from modi.autopilot import report

    reports, among = reports_of(request), (visible_key(request, asked.key), asked.workload)
    await reports.after(request.app.state.teams.autopilot.sync)
    return await reports.read(report.quality, *among, asked.since, asked.until)
