"""What a route can reach from its HTTP request."""

from starlette.requests import Request

from modi.ensemble import Ensemble
from modi.server.telemetry.request_record import RequestRecord

SCOPE_KEY = "modi.record"
BODY_SIZE_KEY = "modi.body_size"


def record_of(request: Request) -> RequestRecord:
    record: RequestRecord = request.scope[SCOPE_KEY]
    return record


def body_size_of(request: Request) -> int:
    return int(request.scope[BODY_SIZE_KEY])


def ensemble_of(request: Request) -> Ensemble:
    ensemble: Ensemble = request.app.state.ensemble
    return ensemble
