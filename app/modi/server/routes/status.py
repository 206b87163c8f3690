"""/health, /ready, /metrics and /pool."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from modi import __version__
from modi.errors import NotReadyError
from modi.server.context import ensemble_of, record_of
from modi.server.pool_status import PoolStatus, status_of

router = APIRouter(tags=["status"])
_NO_KEY: dict[str, Any] = {"security": []}


@router.get("/health", openapi_extra=_NO_KEY)
async def health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok", "version": __version__}


@router.get("/ready", openapi_extra=_NO_KEY)
async def ready(request: Request) -> dict[str, str]:
    """At least one model can answer; otherwise 503."""
    if not ensemble_of(request).pool.ready:
        raise NotReadyError("No model can answer yet; `modi check` says why.")
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=_NO_KEY)
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/pool")
async def pool_status(request: Request) -> PoolStatus:
    """The models, their use over this process's last 1,000 requests, and the router's validation figures."""
    return status_of(ensemble_of(request).pool, record_of(request).key, request.app.state.metrics.recent)
