"""What is known of one HTTP request, and how a route reaches it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request

from modi.config import ANONYMOUS, KeyConfig
from modi.engine.caller import Caller
from modi.engine.listener import Listener
from modi.engine.state import RequestState
from modi.ensemble import Ensemble
from modi.reply import Bill, Reply

SCOPE_KEY = "modi.record"


@dataclass(slots=True)
class RequestRecord(Listener):
    """What is known of one request, filled in as it runs, for its log line, metrics and stored record."""

    request_id: str
    key: KeyConfig | None = None
    body_size: int = 0
    status: int | None = None  # set when the reply begins
    error_code: str | None = None
    error_details: Mapping[str, Any] = field(default_factory=dict)
    state: RequestState | None = None
    bill: Bill | None = None
    is_sent: bool = False  # the reply has gone, to its end
    hung_up: bool = False
    work: asyncio.Task[Any] | None = None  # runs beside a streamed reply, and must not outlive it

    def on_start(self, state: RequestState) -> None:
        self.state = state

    def on_bill(self, bill: Bill) -> None:
        self.bill = bill

    @property
    def key_name(self) -> str:
        return self.key.name if self.key else ANONYMOUS

    @property
    def outcome(self) -> str:
        """How a request that has a bill ended, as metrics and records name it."""
        if isinstance(self.bill, Reply):
            return "answered"
        if self.error_code in ("no_answer", "rate_limited"):
            return self.error_code
        if self.error_code in ("worker_refused", "prompt_too_long"):
            return "refused"
        return "cancelled" if self.hung_up else "error"


def record_of(request: Request) -> RequestRecord:
    record: RequestRecord = request.scope[SCOPE_KEY]
    return record


def caller_of(
    request: Request, model_options: dict[str, Any] | None = None, is_named: bool = False
) -> Caller:
    record = record_of(request)
    cache_control = b",".join([value for name, value in request.scope["headers"] if name == b"cache-control"])
    return Caller(
        record.request_id, record.key, model_options or {}, is_named, cache_control.decode("latin-1").lower()
    )


def ensemble_of(request: Request) -> Ensemble:
    ensemble: Ensemble = request.app.state.ensemble
    return ensemble
