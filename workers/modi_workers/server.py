"""GEN-FUSER over HTTP."""

import logging
from typing import Any

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from pydantic import ValidationError

from modi.errors import InputError, ModiError, explain
from modi.fusion.fusers import FusionError
from modi.fusion.gen_fuser_api import FuseReply, FuseRequest, FuserInfo
from modi.fusion.gen_fuser_model import FuserModel
from modi.server.context import Exchange, record_of
from modi.server.middleware import RequestMiddleware

MAX_BODY_BYTES = 1024 * 1024
_USAGE_KEY = "modi.usage"
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80)
_SIZES = (1, 2, 4, 8, 16, 32)

logger = logging.getLogger(__name__)


def create_app(name: str, model: FuserModel, max_requests: int = 256) -> RequestMiddleware:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    gate = _Gate(app, max_requests)
    model.on_batch = gate.batch_sizes.observe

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

    return gate


class _Gate(RequestMiddleware):
    """Limits the requests to /fuse, and reports each in the metrics and the log."""

    def __init__(self, app: FastAPI, max_requests: int) -> None:
        super().__init__(app)
        self._max_requests = max_requests
        self.registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "modi_fuser", "registry": self.registry}
        self._requests = prometheus.Counter("requests", "By status; 499 is a hang-up.", ["status"], **own)
        self._tokens = prometheus.Counter("tokens", "Read, and written on all beams.", ["kind"], **own)
        self._seconds = prometheus.Histogram("seconds", "Time to answer.", buckets=_SECONDS, **own)
        self.batch_sizes = prometheus.Histogram("batch_size", "Requests a pass.", buckets=_SIZES, **own)
        in_flight = prometheus.Gauge("requests_in_flight", "Requests running or waiting.", **own)
        in_flight.set_function(self.in_flight.total)
        prometheus.ProcessCollector(registry=self.registry)

    def is_open(self, exchange: Exchange) -> bool:
        return exchange.path != "/fuse"

    def admit(self, exchange: Exchange) -> int:
        self.take_slot(exchange, self._max_requests)
        return MAX_BODY_BYTES

    def report(self, exchange: Exchange) -> None:
        self._requests.labels(exchange.status).inc()
        self._seconds.observe(exchange.seconds)
        if usage := exchange.scope.get(_USAGE_KEY):
            self._tokens.labels("input").inc(usage.input_tokens)
            self._tokens.labels("output").inc(usage.output_tokens * usage.num_beams)
        fields = {"request_id": exchange.request_id, "status": exchange.status, **dict(usage or {})}
        logger.info("request", extra={"fields": fields | {"seconds": round(exchange.seconds, 4)}})
