"""GEN-FUSER over HTTP."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from starlette.types import Scope

from modi.errors import InputError, ModiError, explain
from modi.fusion.fusers import FusionError
from modi.fusion.gen_fuser_api import FuseReply, FuseRequest, FuserInfo
from modi.fusion.gen_fuser_model import FuserModel
from modi.server.context import SCOPE_KEY, record_of
from modi.server.errors import ERROR_HANDLERS
from modi.server.middleware import RequestMiddleware, check_load

MAX_BODY_BYTES = 1024 * 1024
_USAGE_KEY = "modi.usage"
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80)
_SIZES = (1, 2, 4, 8, 16, 32)

logger = logging.getLogger(__name__)


def create_app(name: str, model: FuserModel, max_requests: int = 256) -> FastAPI:
    gate = _Gate(max_requests)
    model.on_batch = gate.batch_sizes.observe
    app = FastAPI(openapi_url=None, redirect_slashes=False, exception_handlers=ERROR_HANDLERS)
    app.add_middleware(RequestMiddleware, gate)

    @app.post("/fuse")
    async def fuse(request: Request) -> FuseReply:
        try:
            # pydantic's parser refuses lone surrogates, which FastAPI's would pass on to the tokenizer.
            body = FuseRequest.model_validate_json(await request.body())
            reply = await model.fuse(body, record_of(request).request_id)
        except ValidationError as error:
            raise InputError(explain(error)) from None
        except FusionError as error:
            raise ModiError(str(error)) from error
        request.scope[_USAGE_KEY] = reply.usage
        return reply

    @app.api_route("/info", methods=["GET", "HEAD"])
    async def info() -> FuserInfo:
        return FuserInfo(model=name, size=await model.size())

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.api_route("/metrics", methods=["GET", "HEAD"])
    async def metrics() -> Response:
        return Response(prometheus.generate_latest(gate.registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    return app


class _Gate:
    """Limits the requests to /fuse, and reports each in the metrics and the log."""

    def __init__(self, max_requests: int) -> None:
        self._max_requests, self._num_in_flight = max_requests, 0
        self.registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "modi_fuser", "registry": self.registry}
        self._requests = prometheus.Counter("requests", "By status; 499 is a hang-up.", ["status"], **own)
        self._tokens = prometheus.Counter("tokens", "Read, and written on all beams.", ["kind"], **own)
        self._seconds = prometheus.Histogram("seconds", "Time to answer.", buckets=_SECONDS, **own)
        self.batch_sizes = prometheus.Histogram("batch_size", "Requests a pass.", buckets=_SIZES, **own)
        in_flight = prometheus.Gauge("requests_in_flight", "Requests running or waiting.", **own)
        in_flight.set_function(lambda: self._num_in_flight)
        prometheus.ProcessCollector(registry=self.registry)

    def is_open(self, scope: Scope) -> bool:
        return bool(scope["path"] != "/fuse")

    @contextmanager
    def admit(self, scope: Scope) -> Iterator[int]:
        check_load(self._num_in_flight, self._max_requests)
        self._num_in_flight += 1
        try:
            yield MAX_BODY_BYTES
        finally:
            self._num_in_flight -= 1

    def report(self, scope: Scope, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)
        if usage := scope.get(_USAGE_KEY):
            self._tokens.labels("input").inc(usage.input_tokens)
            self._tokens.labels("output").inc(usage.output_tokens * usage.num_beams)
        fields = {"request_id": scope[SCOPE_KEY].request_id, "status": status, **dict(usage or {})}
        logger.info("request", extra={"fields": fields | {"seconds": round(seconds, 4)}})
