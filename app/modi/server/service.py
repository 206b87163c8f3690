"""Puts the service together: its pool, its database if it has one, its telemetry and its routes."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from fastapi import FastAPI

from modi import __version__
from modi.config import PoolConfig
from modi.errors import ConfigError
from modi.live_pool import LivePool
from modi.runtime.fair_cache import FairCache
from modi.server.errors import ErrorReply
from modi.server.gateway import Gateway, log_request
from modi.server.routes import (
    chat,
    console,
    embeddings,
    evaluation,
    generation,
    messages,
    models,
    responses,
    status,
    usage,
)
from modi.server.store.request_record import UnsentBills
from modi.server.telemetry.metrics import Metrics

_FRONT_DOORS = (generation, chat, responses, messages, embeddings)
_ERRORS = {
    "4XX": "The request cannot be used; the message says what to change.",
    "5XX": "No model answered (502), or the service is full (503).",
}


class Service(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """The schema, with the bearer scheme added: keys are checked before routing, so no route has it."""
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}] if self.state.live.needs_key else []
        return schema


@asynccontextmanager
async def open_service(
    config: PoolConfig, *, load_in_background: bool = False, local_only: bool = False
) -> AsyncIterator[Gateway]:
    """The running app. With `local_only`, a service with no keys answers only to this machine's names."""
    app = Service(
        title="modi",
        summary="The best answer a pool of open language models can give within a hard budget.",
        version=__version__,
        redoc_url=None,
        redirect_slashes=False,
        responses={code: {"model": ErrorReply, "description": text} for code, text in _ERRORS.items()},
    )
    for routes in (*_FRONT_DOORS, models, evaluation, status, usage, console):
        app.include_router(routes.router)
    async with AsyncExitStack() as stack:
        live = await stack.enter_async_context(LivePool(config, load_in_background).serving())
        metrics, unsent, teams = Metrics(live), UnsentBills(), None
        if config.database:
            from modi.server.teams.teams import Teams  # SQLAlchemy is loaded only here

            teams = Teams(live, metrics)
            await stack.enter_async_context(teams.running())
        app.state.live, app.state.ensemble, app.state.metrics = live, live.ensemble, metrics
        app.state.teams, app.state.unsent = teams, unsent
        app.state.items = FairCache[bytes](responses.MAX_STORED_BYTES, responses.ITEM_LIFETIME_S)
        doors = [route for each in _FRONT_DOORS for route in each.router.routes]
        app.state.gateway = gateway = Gateway(app, doors, local_only)
        gateway.observers += [metrics.record, log_request, (teams or unsent).on_end]
        metrics.in_flight = gateway.in_flight
        if _wants_traces():
            from modi.server.telemetry.traces import Traces  # and OpenTelemetry's SDK only here

            traces = Traces()
            gateway.observers.append(traces.on_end)
            stack.push_async_callback(asyncio.to_thread, traces.close)
        yield gateway


def _wants_traces() -> bool:
    """Whether OpenTelemetry's variables name a collector."""

    def setting(*names: str) -> str:
        return next(filter(None, (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)), "")

    exporter = setting("TRACES_EXPORTER")
    is_set = exporter or setting("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    if not is_set or exporter == "none" or setting("SDK_DISABLED") == "true":
        return False
    protocol = setting("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    if exporter not in ("", "otlp") or protocol not in ("", "http/protobuf"):
        raise ConfigError(
            "Traces are sent by OTLP over HTTP only. Set OTEL_TRACES_EXPORTER to otlp or none, "
            "and OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, with the collector's HTTP port (4318)."
        )
    return True
