"""Sends a trace of each request that reached the engine, if OpenTelemetry's variables name a collector."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from modi.errors import ConfigError
from modi.server.context import SCOPE_KEY

if TYPE_CHECKING:
    from modi.server.telemetry.traces import Traces


@dataclass(frozen=True, slots=True)
class TracingMiddleware:
    app: ASGIApp
    traces: "Traces"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()
        try:
            await self.app(scope, receive, send)
        finally:
            if record := scope.get(SCOPE_KEY):
                self.traces.record(record, scope["path"], started, Headers(scope=scope))


@asynccontextmanager
async def tracing(app: FastAPI) -> AsyncIterator[None]:
    if not _is_wanted():
        yield
        return
    from modi.server.telemetry.traces import Traces  # the SDK is loaded only here

    traces = Traces()
    app.add_middleware(TracingMiddleware, traces)
    try:
        yield
    finally:
        await asyncio.to_thread(traces.close)


def _is_wanted() -> bool:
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
