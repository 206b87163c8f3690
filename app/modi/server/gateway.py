"""Who may call the service, and how much at once: API keys, their slots, and the access log."""

import hashlib
import ipaddress
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import Scope

from modi.config import KeyConfig
from modi.errors import OverloadedError, TooManyRequestsError
from modi.live_pool import LivePool
from modi.server.context import SCOPE_KEY, RequestRecord
from modi.server.errors import HttpError
from modi.server.middleware import check_load, header
from modi.server.telemetry.metrics import Metrics

OPEN_PATHS = frozenset({"/", "/health", "/ready", "/metrics", "/docs", "/openapi.json", "/favicon.ico"})
# A key is admitted while it holds fewer than this many times the free slots: alone, four fifths of all.
SLOTS_PER_FREE_SLOT = 4
# `max_concurrent` limits a key's answers and evaluations. Beside them it may have this many lookups.
MAX_LOOKUPS = 16
MAX_EVALUATIONS = 20
# The bodies of the evaluations in progress come to at most this many of the largest.
MAX_LARGEST_BODIES = 4
# Where there are several keys, one may take this share of either limit on evaluations.
MAX_KEY_SHARE = 0.75

logger = logging.getLogger("modi.access")


class Gateway:
    """The `Admission` of `modi serve`. With `local_only` and no keys, it answers only to local names."""

    def __init__(self, live: LivePool, metrics: Metrics, local_only: bool) -> None:
        # Each is called when a request ends, with its scope, route, status and seconds.
        self.observers: list[Callable[[Scope, str, int, float], None]] = [_log]
        self._live, self._metrics, self._local_only = live, metrics, local_only
        self._keys: Sequence[KeyConfig] = ()
        self._by_digest: dict[bytes, KeyConfig] = {}
        self._is_shared = False  # by keys of several names
        self._requests, self._lookups = Counter[str](), Counter[str]()
        self._evaluations, self._evaluation_bytes = Counter[str](), Counter[str]()

    def is_open(self, scope: Scope) -> bool:
        if self._local_only and not self._live.needs_key:
            _require_local(scope)
        return bool(scope["path"] in OPEN_PATHS or scope["path"].startswith("/console/"))

    @contextmanager
    def admit(self, scope: Scope) -> Iterator[int]:
        record, limits = scope[SCOPE_KEY], self._live.config.server
        key, max_bytes = self.identify(scope), limits.max_body_bytes
        name, slots = record.key_name, [(self._lookups if is_lookup(scope) else self._requests, 1)]
        if key:
            self._check_key_slots(key, is_lookup(scope), limits.max_requests - self._metrics.num_in_flight)
        check_load(self._metrics.num_in_flight, limits.max_requests)
        if scope["path"].startswith("/eval/"):
            max_bytes = limits.max_eval_body_bytes
            size = min(int(header(scope, b"content-length") or max_bytes), max_bytes)
            self._check_evaluations(self._evaluations, name, 1, MAX_EVALUATIONS)
            self._check_evaluations(self._evaluation_bytes, name, size, MAX_LARGEST_BODIES * max_bytes)
            slots += [(self._evaluations, 1), (self._evaluation_bytes, size)]
        self._metrics.num_in_flight += 1
        for held, amount in slots:
            held[name] += amount
        try:
            yield max_bytes
        finally:
            self._metrics.num_in_flight -= 1
            for held, amount in slots:
                held[name] -= amount

    def report(self, scope: Scope, status: int, seconds: float) -> None:
        route = self._metrics.record(scope["path"], status, scope[SCOPE_KEY], seconds)
        for observe in self.observers:
            observe(scope, route, status, seconds)

    def identify(self, scope: Scope) -> KeyConfig | None:
        """The request's key; None if the service needs none. Comparing digests leaks no timing."""
        if not self._live.needs_key:
            return None
        if (keys := self._live.config.api_keys) is not self._keys:
            self._keys, self._by_digest = keys, {key.digest: key for key in keys}
            self._is_shared = len({key.name for key in keys}) > 1
        authorization, api_key = header(scope, b"authorization"), header(scope, b"x-api-key")
        scheme, _, token = authorization.partition(b" ")
        key = (self._find(token) if scheme.lower() == b"bearer" else None) or self._find(api_key)
        if key is None:
            problem = "This API key is not known" if authorization or api_key else "An API key is needed"
            raise HttpError(401, "unauthorized", f"{problem}; send one as `Authorization: Bearer KEY`.")
        scope[SCOPE_KEY].key = key  # also if it has expired, so that the refusal is counted under its name
        if key.expires and key.expires.timestamp() <= time.time():
            message = f"This API key expired on {key.expires:%Y-%m-%d}; ask for a new one."
            raise HttpError(401, "key_expired", message)
        return key

    def _find(self, token: bytes) -> KeyConfig | None:
        return self._by_digest.get(hashlib.sha256(token.strip()).digest()) if token.strip() else None

    def _check_key_slots(self, key: KeyConfig, is_lookup: bool, num_free: int) -> None:
        """Keep one key's requests, unfinished bodies and unread streams from taking every slot."""
        num_requests, num_lookups = self._requests[key.name], self._lookups[key.name]
        num_held, most = num_requests + num_lookups, key.max_concurrent
        if most and (num_lookups >= max(most, MAX_LOOKUPS) if is_lookup else num_requests >= most):
            raise TooManyRequestsError(f"This API key may have {most} requests in progress; retry.")
        # With none free, it is the service that is full.
        takes_too_many = num_free == 1 or 0 < SLOTS_PER_FREE_SLOT * num_free <= num_held
        if self._is_shared and num_held and takes_too_many:
            raise TooManyRequestsError(
                f"This key has {num_held} requests in progress, and others need the last slots; retry."
            )

    def _check_evaluations(self, held: Counter[str], name: str, wanted: int, most: int) -> None:
        if held.total() + wanted > most or (self._is_shared and held[name] + wanted > MAX_KEY_SHARE * most):
            raise OverloadedError("Too many evaluations are in progress; try again shortly.")


def is_lookup(scope: Scope) -> bool:
    """Whether a request only reads or scores, and so asks no model."""
    return scope["method"] != "POST" or scope["path"] in ("/route", "/feedback")


def _require_local(scope: Scope) -> None:
    """Keep web pages from a service with no keys, whether they use their own origin or point a name here."""
    host, origin = header(scope, b"host"), header(scope, b"origin")
    if (host and not _is_local(b"//" + host)) or (origin and not _is_local(origin)):
        message = (
            "This service has no API keys, so it answers only to a Host and Origin on this machine, such as "
            "localhost. Add `api_keys` to the pool file, or pass --allow-no-key."
        )
        raise HttpError(403, "not_local", message)


@lru_cache(maxsize=16)
def _is_local(url: bytes) -> bool:
    try:
        name = (urlsplit(url.decode()).hostname or "").removesuffix(".")
        return name.rpartition(".")[2] == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _log(scope: Scope, route: str, status: int, seconds: float) -> None:
    if not logger.isEnabledFor(logging.INFO):
        return
    record: RequestRecord = scope[SCOPE_KEY]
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
