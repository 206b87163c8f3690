"""Puts the service together: its pool, its database if it has one, its telemetry and its routes."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, get_type_hints

from fastapi import FastAPI
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from modi import __version__
from modi.config import PoolConfig
from modi.errors import ConfigError, InputError
from modi.live_pool import LivePool
from modi.runtime.fair_cache import FairCache
from modi.runtime.threads import off_loop_if_large
from modi.server.errors import DOCUMENTED_ERRORS, ERROR_HANDLERS, HttpError, invalid_fields, invalid_json
from modi.server.gateway import Gateway
from modi.server.middleware import RequestMiddleware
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
from modi.server.teams.records import UnsentBills
from modi.server.telemetry.metrics import Metrics

MAX_VALUES = 1_000_000
_FRONT_DOORS = (generation.router, chat.router, responses.router, messages.router, embeddings.router)
_OTHER_ROUTES = (
    models.router,
    evaluation.router,
    status.router,
    usage.router,
    console.router,
)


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
) -> AsyncIterator[FastAPI]:
    """The running app. With `local_only`, a service with no keys answers only to this machine's names."""
    async with AsyncExitStack() as stack:
        database = teams = None
        if config.database:
            from modi.server.teams.teams import Teams, open_database  # SQLAlchemy is loaded only here

            database = await stack.enter_async_context(open_database(config))
        live = await stack.enter_async_context(LivePool(config, load_in_background).serving())
        metrics, unsent = Metrics(live), UnsentBills()
        if database:
            teams = Teams(database, live, metrics)
            await stack.enter_async_context(teams.running())
        gateway = Gateway(live, metrics, local_only)
        gateway.observers.append((teams or unsent).on_end)
        if _wants_traces():
            from modi.server.telemetry.traces import Traces  # and OpenTelemetry's SDK only here

            traces = Traces()
            gateway.observers.append(traces.on_end)
            stack.push_async_callback(asyncio.to_thread, traces.close)
        app = _build_app(gateway)
        app.state.live, app.state.ensemble, app.state.gateway = live, live.ensemble, gateway
        app.state.metrics, app.state.teams, app.state.unsent = metrics, teams, unsent
        app.state.items = FairCache[bytes](responses.MAX_STORED_BYTES, responses.ITEM_LIFETIME_S)
        yield app


def _build_app(gateway: Gateway) -> FastAPI:
    app = Service(
        title="modi",
        summary="The best answer a pool of open language models can give within a hard budget.",
        version=__version__,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # modi reports its own
        responses=DOCUMENTED_ERRORS,
        exception_handlers=ERROR_HANDLERS,
        middleware=[Middleware(RequestMiddleware, gateway)],
    )
    for router in (*_FRONT_DOORS, *_OTHER_ROUTES):
        app.include_router(router)
    # FastAPI still describes the front doors in /openapi.json, but these routes match first and serve them.
    app.router.routes[:0] = [
        Route(route.path, _FrontDoor(route), methods=["POST"])
        for router in _FRONT_DOORS
        for route in router.routes
        if isinstance(route, APIRoute) and _FrontDoor.fits(route)
    ]
    return app


class _FrontDoor:
    """Calls a route of the form `(body, request) -> Response`.

    FastAPI's injection costs a fifth of such a request, and would parse a large body on the event loop.
    """

    def __init__(self, route: APIRoute) -> None:
        self._endpoint, self._body_type = route.endpoint, get_type_hints(route.endpoint)["body"]

    @staticmethod
    def fits(route: APIRoute) -> bool:
        hints = get_type_hints(route.endpoint)
        return list(hints) == ["body", "request", "return"] and hints["return"] is Response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        raw = (await receive())["body"]  # the middleware has read it whole
        response = await self._endpoint(await off_loop_if_large(len(raw), self._parse, raw), Request(scope))
        await response(scope, receive, send)

    def _parse(self, raw: bytes) -> BaseModel:
        if not raw:
            raise InputError("body: missing; send a JSON object", param=None)
        # Parsed, a body of small values takes many times its size.
        if len(raw) > MAX_VALUES and sum(map(raw.count, b",[{")) > MAX_VALUES:
            raise HttpError(413, "body_too_large", f"body: it has over {MAX_VALUES} commas and brackets.")
        try:
            body: BaseModel = self._body_type.model_validate(json.loads(raw))
        except ValidationError as error:
            raise invalid_fields(error.errors()) from None
        except json.JSONDecodeError as error:
            raise invalid_json(error.msg, error.pos) from None
        except (ValueError, RecursionError):
            raise HttpError(400, "invalid_request", "body: it cannot be read as JSON in UTF-8.") from None
        return body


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
