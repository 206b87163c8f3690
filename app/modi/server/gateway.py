"""Who may call the service, and how much at once: API keys, their slots, and the access log."""

import hashlib
import ipaddress
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from urllib.parse import urlsplit

from fastapi import FastAPI
from starlette.routing import BaseRoute

from modi.config import KeyConfig
from modi.errors import OverloadedError, TooManyRequestsError
from modi.live_pool import LivePool
from modi.server.context import Exchange
from modi.server.errors import HttpError
from modi.server.middleware import RequestMiddleware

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


class Gateway(RequestMiddleware):
    """The service of `modi serve`. With `local_only` and no keys, it answers only to local names."""

    def __init__(self, app: FastAPI, front_doors: Iterable[BaseRoute], local_only: bool) -> None:
        super().__init__(app, front_doors)
        self.observers: list[Callable[[Exchange], None]] = []  # each is called when a request ends
        self._live: LivePool = app.state.live
        self._local_only = local_only
        self._keys: Sequence[KeyConfig] = ()
        self._by_digest: dict[bytes, KeyConfig] = {}
        self._is_shared = False  # by keys of several names
        self._lookups, self._evaluations, self._evaluation_bytes = (Counter[str]() for _ in range(3))

    def is_open(self, exchange: Exchange) -> bool:
        if self._local_only and not self._live.needs_key:
            _require_local(exchange.headers.get(b"host"), exchange.headers.get(b"origin"))
        return exchange.path in OPEN_PATHS or exchange.path.startswith("/console/")

    def admit(self, exchange: Exchange) -> int:
        limits = self._live.config.server
        if key := self.identify(exchange):
            self._check_key_slots(key, exchange.is_lookup, limits.max_requests - self.in_flight.total())
        self.take_slot(exchange, limits.max_requests)
        if exchange.is_lookup:
            exchange.hold(self._lookups)
        if not exchange.path.startswith("/eval/"):
            return limits.max_body_bytes
        max_bytes = limits.max_eval_body_bytes
        size = min(int(exchange.headers.get(b"content-length") or max_bytes), max_bytes)
        self._hold_for_evaluation(exchange, self._evaluations, 1, MAX_EVALUATIONS)
        self._hold_for_evaluation(exchange, self._evaluation_bytes, size, MAX_LARGEST_BODIES * max_bytes)
        return max_bytes

    def report(self, exchange: Exchange) -> None:
        for observe in self.observers:
            observe(exchange)

    def identify(self, exchange: Exchange) -> KeyConfig | None:
        """The request's key; None if the service needs none. Comparing digests leaks no timing."""
        if not self._live.needs_key:
            return None
        if (keys := self._live.config.api_keys) is not self._keys:
            self._keys, self._by_digest = keys, {key.digest: key for key in keys}
            self._is_shared = len({key.name for key in keys}) > 1
        authorization, api_key = exchange.headers.get(b"authorization"), exchange.headers.get(b"x-api-key")
        scheme, _, token = (authorization or b"").partition(b" ")
        # It is noted even if it has expired, so that the refusal is counted under its name.
        key = exchange.key = self._find(token if scheme.lower() == b"bearer" else None) or self._find(api_key)
        if key is None:
            problem = "This API key is not known" if authorization or api_key else "An API key is needed"
            raise HttpError(401, "unauthorized", f"{problem}; send one as `Authorization: Bearer KEY`.")
        if key.expires and key.expires.timestamp() <= time.time():
            message = f"This API key expired on {key.expires:%Y-%m-%d}; ask for a new one."
            raise HttpError(401, "key_expired", message)
        return key

    def _find(self, token: bytes | None) -> KeyConfig | None:
        token = token and token.strip()
        return self._by_digest.get(hashlib.sha256(token).digest()) if token else None

    def _check_key_slots(self, key: KeyConfig, is_lookup: bool, num_free: int) -> None:
        """Keep one key's requests, unfinished bodies and unread streams from taking every slot."""
        num_held, num_lookups, most = self.in_flight[key.name], self._lookups[key.name], key.max_concurrent
        if most and (num_lookups >= max(most, MAX_LOOKUPS) if is_lookup else num_held - num_lookups >= most):
            raise TooManyRequestsError(f"This API key may have {most} requests in progress; retry.")
        # With none free, it is the service that is full.
        if self._is_shared and num_held and (num_free == 1 or 0 < SLOTS_PER_FREE_SLOT * num_free <= num_held):
            message = f"This key has {num_held} requests in progress, and others need the last slots; retry."
            raise TooManyRequestsError(message)

    def _hold_for_evaluation(self, exchange: Exchange, held: Counter[str], amount: int, most: int) -> None:
        exchange.hold(held, amount)
        if held.total() > most or (self._is_shared and held[exchange.key_name] > MAX_KEY_SHARE * most):
            raise OverloadedError("Too many evaluations are in progress; try again shortly.")


def _require_local(host: bytes | None, origin: bytes | None) -> None:
    """Keep web pages from a service with no keys, whether they use their own origin or point a name here."""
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


def log_request(exchange: Exchange) -> None:
    if not logger.isEnabledFor(logging.INFO):
        return
    fields = {"request_id": exchange.request_id, "route": exchange.route, "status": exchange.status}
    fields.update(key=exchange.key_name, seconds=round(exchange.seconds, 4), error=exchange.error_code)
    if bill := exchange.bill:
        fields.update(bill.budget.__dict__, policy=bill.policy, record_id=bill.record_id, usd=bill.used.usd)
        fields.update(prompt_tokens=bill.prompt_tokens, completion_tokens=bill.completion_tokens)
        fields["calls"] = [f"{each.model}:{each.status}" for each in bill.candidates]
    # `logger.info` would walk the stack to find this line.
    line = logger.makeRecord(logger.name, logging.INFO, "", 0, "request", (), None, extra={"fields": fields})
    logger.handle(line)
