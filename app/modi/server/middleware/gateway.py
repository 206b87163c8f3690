"""The gateway's middleware, in order, and its line in the access log."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

from modi.config import PoolConfig
from modi.ensemble import Ensemble
from modi.server.context import SCOPE_KEY
from modi.server.middleware.access import AccessMiddleware
from modi.server.middleware.admission import AdmissionMiddleware
from modi.server.middleware.body import BodyMiddleware
from modi.server.middleware.evaluation_slots import PREFIX, EvaluationLoad, EvaluationSlotsMiddleware
from modi.server.middleware.failures import FailureMiddleware
from modi.server.middleware.guard import GuardMiddleware
from modi.server.middleware.hang_up import HangUpMiddleware
from modi.server.middleware.key_slots import KeySlotsMiddleware
from modi.server.middleware.keys import KeyMiddleware, KeyRing
from modi.server.middleware.local_only import LocalOnlyMiddleware
from modi.server.middleware.request_id import RequestIdMiddleware
from modi.server.telemetry.metrics import Metrics
from modi.server.telemetry.request_record import RequestRecord

OPEN_PATHS = frozenset({"/", "/health", "/ready", "/metrics", "/docs", "/openapi.json", "/favicon.ico"})
OPEN_PREFIX = "/console/"
# For a request with a bill: its record, route, status and seconds.
OnEnd = Callable[[RequestRecord, str, int, float], None]

logger = logging.getLogger("modi.access")


def gateway_middleware(
    ensemble: Ensemble, metrics: Metrics, on_end: OnEnd, local_only: bool
) -> list[Middleware]:
    return [Middleware(RequestIdMiddleware), Middleware(_Gateway, ensemble, metrics, on_end, local_only)]


class _Gateway:
    """Builds the guards again after a reload. A request keeps those that it came in by."""

    def __init__(
        self, app: ASGIApp, ensemble: Ensemble, metrics: Metrics, on_end: OnEnd, local_only: bool
    ) -> None:
        self._app, self._ensemble, self._metrics, self._local_only = app, ensemble, metrics, local_only
        self._report = partial(_report, metrics, on_end)
        self._by_key, self._evaluations = Counter[str](), EvaluationLoad()
        self._config, self._guarded = ensemble.pool.config, self._guard(ensemble.pool.config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (config := self._ensemble.pool.config) is not self._config:
            self._config, self._guarded = config, self._guard(config)
        await self._guarded(scope, receive, send)

    def _guard(self, config: PoolConfig) -> ASGIApp:
        limits, keys = config.server, config.api_keys
        has_rivals = len({key.name for key in keys}) > 1

        def max_body_bytes_at(path: str) -> int:
            return limits.max_eval_body_bytes if path.startswith(PREFIX) else limits.max_body_bytes

        by_key = [
            Middleware(KeyMiddleware, KeyRing(keys)),
            Middleware(KeySlotsMiddleware, self._by_key, limits.max_requests, has_rivals),
        ]
        guards = [
            Middleware(AccessMiddleware, self._report),
            Middleware(FailureMiddleware),
            *(by_key if keys else []),
            Middleware(AdmissionMiddleware, self._metrics, limits.max_requests),
            Middleware(EvaluationSlotsMiddleware, self._evaluations, limits.max_eval_body_bytes, has_rivals),
            Middleware(BodyMiddleware, max_body_bytes_at),
            Middleware(HangUpMiddleware),
        ]
        guarded = GuardMiddleware(self._app, guards, _is_open)
        return LocalOnlyMiddleware(guarded) if self._local_only and not keys else guarded


def _is_open(path: str) -> bool:
    return path in OPEN_PATHS or path.startswith(OPEN_PREFIX)


def _report(metrics: Metrics, on_end: OnEnd, scope: Scope, status: int, seconds: float) -> None:
    record: RequestRecord = scope[SCOPE_KEY]
    route = metrics.record(scope["path"], status, record, seconds)
    if record.bill:
        on_end(record, route, status, seconds)
    if not logger.isEnabledFor(logging.INFO):
        return
    fields = {
        "request_id": record.request_id,
        "route": route,
        "status": status,
        "key": record.key_name,
        "seconds": round(seconds, 4),
        "error": record.error_code,
    }
    if bill := record.bill:
        fields.update(bill.budget.__dict__, policy=bill.policy, record_id=bill.record_id, usd=bill.used.usd)
        fields.update(prompt_tokens=bill.prompt_tokens, completion_tokens=bill.completion_tokens)
        fields["calls"] = [f"{each.model}:{each.status}" for each in bill.candidates]
    # `logger.info` would walk the stack to find this line.
    logger.handle(
        logger.makeRecord(logger.name, logging.INFO, "", 0, "request", (), None, extra={"fields": fields})
    )
