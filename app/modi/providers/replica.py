"""One model at one address: its calls, its counts, its probes and its health."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

import aiohttp

from modi.config import ModelConfig
from modi.providers import dialects, refusals, transport
from modi.providers.base import Call, ProviderError
from modi.providers.dialects import DIALECTS, GENERIC, HOSTED, Dialect
from modi.providers.transcript import Transcript

Result = TypeVar("Result")
Reader = Callable[[aiohttp.ClientResponse], Awaitable[Result]]

# After a 429 with no Retry-After, and the most that one is obeyed for before a call tries again.
DEFAULT_PAUSE_S, LONGEST_PAUSE_S = 1.0, 3600.0
MAX_START_S = 1.0  # a call that was expected and has not come by then was cancelled
PROBE_TIMEOUT_S, PROBE_INTERVAL_S = 3.0, 5.0
DOUBT_INTERVAL_S = 1.0  # between probes after a failure
# A provider's list runs to megabytes, and says nothing of one model's health.
HOSTED_PROBE_TIMEOUT_S, HOSTED_PROBE_INTERVAL_S = 10.0, 3600.0
FIRST_RETRY_S, LONGEST_RETRY_S = 2.0, 300.0  # between tries at counting, on a server that cannot
MAX_STRIKES = 3
FIRST_REST_S, LONGEST_REST_S = 1.0, 60.0

logger = logging.getLogger(__name__)


class Replica:
    seen = False  # it has answered something
    is_gateway = False  # it says that it passes calls on to a provider
    num_in_flight = 0
    context: int | None = None
    max_output_tokens: int | None = None
    _paused_until = _expected_until = 0.0
    _expected: int | None = None  # the id of the call that has its one trial

    def __init__(self, url: str, config: ModelConfig, session: aiohttp.ClientSession) -> None:
        dialect = DIALECTS[config.provider or "generic"]
        key = config.api_key.get_secret_value() if config.api_key else None
        self.endpoint = transport.Endpoint(url, dialect.headers(key), session)
        self.url, self.breaker = self.endpoint.url, Breaker()
        self.served: list[str] = []
        self._config, self._is_recognized = config, config.provider is not None
        self._secrets = [key, *self.endpoint.secrets] if key else self.endpoint.secrets
        self.adopt(dialect)

    def adopt(self, dialect: Dialect) -> None:
        self.dialect = HOSTED if dialect is GENERIC and self._config.is_paid else dialect
        self.can_count, self.has_counted, self._count_routes = bool(dialect.counts), False, dialect.counts
        self._count_retry_s, self._count_retry_at = FIRST_RETRY_S, 0.0

    # Calls

    @property
    def pause_s(self) -> float:
        """What is left of the time that the server asked to be left alone for."""
        return self._paused_until and max(0.0, self._paused_until - time.monotonic())

    def admits(self, key_name: str | None, call: Call | None = None) -> bool:
        if self.breaker.healthy:
            return not self.pause_s
        is_promised = self._expected not in (None, id(call)) and time.monotonic() < self._expected_until
        return not self.pause_s and self.breaker.admits(key_name, not (self.num_in_flight or is_promised))

    def expect(self, call: Call) -> None:
        """Reserve for this call the one trial at a time that a failing replica takes."""
        if self.admits(call.key_name):
            self._expected, self._expected_until = id(call), time.monotonic() + MAX_START_S

    async def post(
        self, call: Call, transcript: Transcript, path: str, body: bytes, read: Reader[Result]
    ) -> Result:
        """What `read` makes of a reply of status 200. Any failure is a ProviderError."""
        if pause_s := self.pause_s:
            raise ProviderError("its worker asked for a pause in calls", status=429, retry_after_s=pause_s)
        self.num_in_flight += 1
        self._expected = None
        transcript.sent, transcript.address = True, self.url
        started = time.monotonic()
        try:
            async with self.endpoint.post(path, body, call.request_id, self.dialect.keeps_alive) as reply:
                if reply.status != 200:
                    transcript.sent = refusals.may_follow_work(reply.status, time.monotonic() - started)
                    raise refusals.refusal(reply.status, await transport.json_object(reply), reply.headers)
                result = await read(reply)
        except transport.UNSENT_ERRORS as error:
            transcript.sent = False
            problem = transport.why_unreachable(error)
            self.breaker.probe_failed(problem, MAX_STRIKES)
            raise ProviderError(problem) from error
        except transport.TRANSPORT_ERRORS as error:
            self.breaker.call_failed("connections break", hash(call.conversation.text), call.key_name)
            raise ProviderError("the connection to the worker broke") from error
        except ProviderError as error:
            refusals.redact(error, self._secrets)
            if error.is_rate_limit:
                pause_s = DEFAULT_PAUSE_S if error.retry_after_s is None else error.retry_after_s
                self._paused_until = max(self._paused_until, time.monotonic() + min(pause_s, LONGEST_PAUSE_S))
            elif error.status == 402:
                self.breaker.every_call_fails("its account is out of credit", call.key_name)
            elif error.retryable:
                self.breaker.call_failed("calls fail", hash(call.conversation.text), call.key_name)
            raise
        finally:
            self.num_in_flight -= 1
        self.seen = True
        if self.breaker.problem:
            self.breaker.call_succeeded()
        return result

    # Counts

    async def count(self, body: dict[str, Any]) -> int | None:
        """A prompt's length, by the first route that works. A paid server that can count is not hosted."""
        for route in self._count_routes:
            try:
                reply = await self._ask(route, body)
                if route == "/apply-template" and reply.get("prompt"):
                    prompt = {"model": body["model"], "content": reply["prompt"], "add_special": True}
                    reply = await self._ask("/tokenize", prompt)
            except (*transport.TRANSPORT_ERRORS, ProviderError):
                return None
            counted = reply.get(dialects.COUNT_KEYS[route])
            count = len(counted) if isinstance(counted, list) else counted
            if type(count) is int and count > 0:
                self.can_count, self.has_counted, self._count_routes = True, True, (route,)
                self.dialect = GENERIC if self.dialect is HOSTED else self.dialect
                return count
        if not self.has_counted:
            self.can_count, self._count_retry_at = False, time.monotonic() + self._count_retry_s
            self._count_retry_s = min(2 * self._count_retry_s, LONGEST_RETRY_S)
        return None

    async def _ask(self, route: str, body: dict[str, Any]) -> dict[str, Any]:
        status, reply = await self.endpoint.fetch(self.endpoint.root + route, body)
        route_is_missing = status in (404, 405, 501) and "model" not in str(reply).lower()
        if status != 200 and not route_is_missing:
            raise refusals.refusal(status, reply)
        return reply

    # Probes, which never generate

    async def probe(self) -> None:
        """Check that the server is up, and learn its dialect and its context, which a restart may change."""
        try:
            async with asyncio.timeout(HOSTED_PROBE_TIMEOUT_S if self.dialect.hosted else PROBE_TIMEOUT_S):
                await self._inspect()
        except ProviderError as error:
            self.breaker.probe_failed(str(error))
        except transport.TRANSPORT_ERRORS as error:
            self.breaker.probe_failed(transport.why_unreachable(error))
        else:
            self.seen = True
            self.breaker.probe_succeeded()

    async def _inspect(self) -> None:
        endpoint, model_id = self.endpoint, self._config.model_id
        status, body = await endpoint.fetch(endpoint.url + self.dialect.models_path)
        # A provider's key may be good for calls alone.
        if status not in (200, 404, 429) and not (self.dialect.hosted and status in (403, 405)):
            raise refusals.refusal(status, {})
        entries = dialects.listed_models(body) if self.dialect.lists_what_it_serves else []
        entry = dialects.entry_for(model_id, entries)
        if not self._is_recognized:
            self.adopt(await dialects.recognize(endpoint, entry))
            self._is_recognized = True
        if not self.has_counted and time.monotonic() >= self._count_retry_at:
            await self.count({"model": model_id, "messages": [{"role": "user", "content": "Hi"}]})
        is_unknown = self.dialect.name == "generic" and not self.has_counted
        self.is_gateway = is_unknown and (self.is_gateway or dialects.is_gateway(self.url, entries))
        if self.is_gateway and self._config.usd_per_million:
            self.dialect = HOSTED
        # vLLM still lists its models when its engine is dead. LiteLLM's /health would call every model.
        if self.dialect.has_health_route and not self.is_gateway:
            status, _ = await endpoint.fetch(endpoint.root + "/health")
            if status >= 500:
                raise refusals.refusal(status, {})
        if self.dialect.signature and not dialects.context_of(entry):
            _, entry = await endpoint.fetch(endpoint.root + self.dialect.signature[0])
        self.served = [each["id"] for each in entries]
        self.context = dialects.context_of(entry) or self.context
        if type(limit := entry.get(self.dialect.output_limit_key or "")) is int and limit > 0:
            self.max_output_tokens = limit

    async def watch(self, after_probe: Callable[[], None]) -> None:
        """Probe for as long as the pool is open, and log each change of health."""
        was_healthy, probed, breaker = True, time.monotonic(), self.breaker
        while True:
            await asyncio.sleep(DOUBT_INTERVAL_S)
            if breaker.healthy != was_healthy:
                was_healthy = breaker.healthy
                state = "has recovered" if was_healthy else f"is failing: {breaker.problem}"
                logger.warning("%s at %s %s", self._config.name, self.url, state)
            interval_s = 0.0 if breaker.failed_probes or not breaker.healthy else PROBE_INTERVAL_S
            if self.dialect.hosted:
                interval_s = HOSTED_PROBE_INTERVAL_S if self.seen and breaker.reachable else PROBE_INTERVAL_S
            if time.monotonic() - probed >= interval_s:
                try:
                    await self.probe()
                except Exception:  # whatever one reply holds, the next probe must still be made
                    logger.exception("%s at %s could not be probed", self._config.name, self.url)
                probed = time.monotonic()
                after_probe()


class Breaker:
    """A circuit breaker. It opens after three strikes in a row, or three failed probes.

    A server can pass its probe and still fail every call, so after strikes only a call closes it. It rests,
    then takes one call at a time, and rests twice as long after each that fails.
    """

    def __init__(self) -> None:
        self.call_succeeded()

    def call_succeeded(self) -> None:
        self.problem: str | None = None  # the latest, since it last worked
        self.healthy = self.reachable = True
        self.failed_probes, self._rest_s, self._resting_until = 0, FIRST_REST_S, 0.0
        self._strikes: set[Hashable] = set()
        self._struck_keys: set[str | None] = set()

    def admits(self, key_name: str | None, is_idle: bool) -> bool:
        if self.healthy or not self.reachable:
            return self.healthy
        # The failures may be another key's doing.
        return key_name not in self._struck_keys or (is_idle and time.monotonic() >= self._resting_until)

    def call_failed(self, problem: str, cause: Hashable, key_name: str | None) -> None:
        """Count a strike. Failures with one `cause`, such as a prompt that it cannot take, are one."""
        self.problem = problem
        self._struck_keys.add(key_name)
        if len(self._strikes) < MAX_STRIKES:
            self._strikes.add(cause)
        if len(self._strikes) == MAX_STRIKES and time.monotonic() >= self._resting_until:
            self.healthy, self._resting_until = False, time.monotonic() + self._rest_s
            self._rest_s = min(2 * self._rest_s, LONGEST_REST_S)

    def every_call_fails(self, problem: str, key_name: str | None) -> None:
        """Open the breaker at once, for a failure that no other prompt would escape."""
        for cause in range(MAX_STRIKES):
            self.call_failed(problem, cause, key_name)

    def probe_failed(self, problem: str, times: int = 1) -> None:
        self.problem, self.failed_probes = problem, self.failed_probes + times
        if self.failed_probes >= MAX_STRIKES:
            self.healthy = self.reachable = False

    def probe_succeeded(self) -> None:
        """Note a good probe. A server that was away has restarted, so its earlier strikes are cleared."""
        if self.failed_probes:
            self.call_succeeded()
