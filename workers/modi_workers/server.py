"""GEN-FUSER over HTTP."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from starlette.middleware import Middleware
from starlette.types import Scope

from modi.errors import InputError, ModiError, explain
from modi.fusion.base import FusionError
from modi.fusion.gen_fuser.model import FuserModel
from modi.fusion.gen_fuser.protocol import FuseReply, FuseRequest, FuserInfo
from modi.server.context import SCOPE_KEY, record_of
from modi.server.errors import ERROR_HANDLERS
from modi.server.middleware import RequestMiddleware, check_load
from modi_workers.metrics import FuserMetrics

MAX_BODY_BYTES = 1024 * 1024
_USAGE_KEY = "modi.usage"

logger = logging.getLogger(__name__)
router = APIRouter()


def create_app(name: str, model: FuserModel, max_requests: int = 256) -> FastAPI:
    metrics = FuserMetrics()
    model.on_batch = metrics.batch_sizes.observe
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers=ERROR_HANDLERS,
        middleware=[Middleware(RequestMiddleware, _Gate(metrics, max_requests))],
    )
    app.state.name, app.state.model, app.state.metrics = name, model, metrics
    app.include_router(router)
    return app


@router.post("/fuse")
async def fuse(request: Request) -> FuseReply:
    model: FuserModel = request.app.state.model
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


@router.api_route("/info", methods=["GET", "HEAD"])
async def info(request: Request) -> FuserInfo:
    return FuserInfo(model=request.app.state.name, size=await request.app.state.model.size())


@router.api_route("/health", methods=["GET", "HEAD"])
async def health() -> dict[str, str]:
    return {"status": "ok"}


@router.api_route("/metrics", methods=["GET", "HEAD"])
async def prometheus(request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@dataclass(frozen=True, slots=True)
class _Gate:
    metrics: FuserMetrics
    max_requests: int

    def is_open(self, scope: Scope) -> bool:
        return bool(scope["path"] != "/fuse")

    @contextmanager
    def admit(self, scope: Scope) -> Iterator[int]:
        check_load(self.metrics.num_in_flight, self.max_requests)
        self.metrics.num_in_flight += 1
        try:
            yield MAX_BODY_BYTES
        finally:
            self.metrics.num_in_flight -= 1

    def report(self, scope: Scope, status: int, seconds: float) -> None:
        usage = scope.get(_USAGE_KEY)
        self.metrics.record(status, seconds, usage)
        fields = {"request_id": scope[SCOPE_KEY].request_id, "status": status, **dict(usage or {})}
        logger.info("request", extra={"fields": fields | {"seconds": round(seconds, 4)}})
