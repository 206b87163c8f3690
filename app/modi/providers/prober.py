"""Watches one replica: whether it is up, what it serves, and which dialect it speaks. It never generates."""

import asyncio
import logging
import time

from modi.config import ModelConfig
from modi.providers import listing, refusals, transport
from modi.providers.base import ProviderError
from modi.providers.counting import WorkerCounter
from modi.providers.dialects import DIALECTS, GENERIC, HOSTED, Dialect
from modi.providers.endpoint import Endpoint
from modi.providers.health import Breaker

PROBE_TIMEOUT_S = 3.0
PROBE_INTERVAL_S = 5.0
DOUBT_INTERVAL_S = 1.0
# A provider's list runs to megabytes, and says nothing of one model's health.
HOSTED_PROBE_TIMEOUT_S = 10.0
HOSTED_PROBE_INTERVAL_S = 3600.0

logger = logging.getLogger(__name__)


class Prober:
    def __init__(self, endpoint: Endpoint, config: ModelConfig, breaker: Breaker) -> None:
        self.seen = False  # it has answered something
        self.context: int | None = None
        self.served: list[str] = []
        self._endpoint, self._config, self._breaker = endpoint, config, breaker
        self._is_recognized = config.provider is not None
        self.adopt(DIALECTS[config.provider or "generic"])

    @property
    def dialect(self) -> Dialect:
        is_hosted = self._dialect is GENERIC and self._config.is_paid and not self.counter.has_counted
        return HOSTED if is_hosted else self._dialect

    def adopt(self, dialect: Dialect) -> None:
        self._dialect, self.counter = dialect, WorkerCounter(self._endpoint, dialect.counts)

    async def probe(self) -> None:
        """Check that the server is up, and learn its context, which a restart may change."""
        try:
            async with asyncio.timeout(HOSTED_PROBE_TIMEOUT_S if self.dialect.hosted else PROBE_TIMEOUT_S):
                await self._look()
        except ProviderError as error:
            self._breaker.probe_failed(str(error))
        except transport.TRANSPORT_ERRORS as error:
            self._breaker.probe_failed(transport.why_unreachable(error))
        else:
            self.seen = True
            self._breaker.probe_succeeded()

    async def _look(self) -> None:
        endpoint, model_id = self._endpoint, self._config.model_id
        status, body = await endpoint.fetch(f"{endpoint.url}/models")
        # A provider's key may be good for chat alone.
        if status not in (200, 404, 429) and not (self.dialect.hosted and status in (403, 405)):
            raise refusals.refusal(status, {})
        entries = listing.listed_models(body)
        entry = listing.entry_for(model_id, entries)
        if not self._is_recognized:
            self.adopt(await listing.recognize(endpoint, entry))
            self._is_recognized = True
        if self.counter.is_due_a_trial:
            await self.counter.count({"model": model_id, "messages": [{"role": "user", "content": "Hi"}]})
        # vLLM still lists its models when its engine is dead.
        if path := self.dialect.health_path:
            status, _ = await endpoint.fetch(endpoint.root + path)
            if status >= 500:
                raise refusals.refusal(status, {})
        if self.dialect.signature and not listing.context_of(entry):
            _, entry = await endpoint.fetch(endpoint.root + self.dialect.signature[0])
        self.served = [str(each.get("id")) for each in entries]
        self.context = listing.context_of(entry) or self.context

    async def watch(self) -> None:
        """Probe for as long as the pool is open, and log each change of health."""
        was_healthy, probed, breaker = True, time.monotonic(), self._breaker
        while True:
            await asyncio.sleep(DOUBT_INTERVAL_S)
            if breaker.healthy != was_healthy:
                was_healthy = breaker.healthy
                state = "has recovered" if was_healthy else f"is failing: {breaker.problem}"
                logger.warning("%s at %s %s", self._config.name, self._endpoint.url, state)
            if time.monotonic() - probed >= self._interval_s:
                try:
                    await self.probe()
                except Exception:  # whatever one reply holds, the next probe must still be made
                    logger.exception("%s at %s could not be probed", self._config.name, self._endpoint.url)
                probed = time.monotonic()

    @property
    def _interval_s(self) -> float:
        if self.dialect.hosted:
            return HOSTED_PROBE_INTERVAL_S if self.seen and self._breaker.reachable else PROBE_INTERVAL_S
        return 0.0 if self._breaker.in_doubt else PROBE_INTERVAL_S
