"""One model at one address of an OpenAI-compatible server."""

import time
from http import HTTPStatus

import aiohttp
import orjson

from modi.config import ModelConfig
from modi.providers import chunks, refusals, transport
from modi.providers.base import Call, ProviderError
from modi.providers.endpoint import Endpoint
from modi.providers.health import Breaker
from modi.providers.prober import Prober
from modi.providers.transcript import Transcript

# llama.cpp may pass its cap to finish a character.
MAX_OVERRUN_TOKENS = 3
# After a 429 with no Retry-After, and the most that one is obeyed for before a call tries again.
DEFAULT_PAUSE_S = 1.0
LONGEST_PAUSE_S = 3600.0
# A call that was expected and has not come by then was cancelled.
MAX_START_S = 1.0


class Replica:
    def __init__(self, url: str, config: ModelConfig, session: aiohttp.ClientSession) -> None:
        self.endpoint = Endpoint(url, config.api_key.get_secret_value() if config.api_key else None, session)
        self.url = self.endpoint.url
        self.breaker = Breaker()
        self.prober = Prober(self.endpoint, config, self.breaker)
        self.num_in_flight = 0
        self._paused_until = self._expected_until = 0.0
        self._expected: int | None = None

    @property
    def pause_s(self) -> float:
        """What is left of the time that the server asked to be left alone for."""
        return self._paused_until and max(0.0, self._paused_until - time.monotonic())

    def admits(self, key_name: str | None, call: Call | None = None) -> bool:
        is_promised = self._expected not in (None, id(call)) and time.monotonic() < self._expected_until
        is_idle = not self.num_in_flight and not is_promised
        return not self.pause_s and self.breaker.admits(key_name, is_idle)

    def expect(self, call: Call) -> None:
        """A failing replica takes one call at a time, and this is the one."""
        if self.admits(call.key_name):
            self._expected, self._expected_until = id(call), time.monotonic() + MAX_START_S

    async def complete(self, call: Call, body: bytes, max_tokens: int, transcript: Transcript) -> None:
        """A worker that writes past `max_tokens` is cut off."""
        if pause_s := self.pause_s:
            raise ProviderError("its worker asked for a pause in calls", status=429, retry_after_s=pause_s)
        self.num_in_flight, self._expected = self.num_in_flight + 1, None
        transcript.sent, transcript.address = True, self.url
        try:
            await self._stream(call, body, max_tokens, transcript)
            chunks.conclude(transcript, call.max_tokens, self.prober.context)
        except transport.UNSENT_ERRORS as error:
            transcript.sent, problem = False, transport.why_unreachable(error)
            self.breaker.unreachable(problem)
            raise ProviderError(problem) from error
        except transport.TRANSPORT_ERRORS as error:
            self._strike("connections break", call)
            raise ProviderError("the connection to the worker broke") from error
        except ProviderError as error:
            refusals.redact(error, self.endpoint.secrets)
            self._heed(error, call)
            raise
        else:
            self.prober.seen = True
            self.breaker.call_succeeded()
        finally:
            self.num_in_flight -= 1

    def _heed(self, error: ProviderError, call: Call) -> None:
        if error.is_rate_limit:
            pause_s = DEFAULT_PAUSE_S if error.retry_after_s is None else error.retry_after_s
            self._paused_until = max(self._paused_until, time.monotonic() + min(pause_s, LONGEST_PAUSE_S))
        elif error.status == HTTPStatus.PAYMENT_REQUIRED:
            self.breaker.every_call_fails("its account is out of credit", call.key_name)
        elif error.retryable:
            self._strike("calls fail", call)

    def _strike(self, problem: str, call: Call) -> None:
        self.breaker.call_failed(problem, hash(call.conversation.text), call.key_name)

    async def _stream(self, call: Call, body: bytes, max_tokens: int, transcript: Transcript) -> None:
        started = time.monotonic()
        async with self.endpoint.chat(body, call.request_id, self.prober.dialect.keeps_alive) as reply:
            if reply.status != 200:
                transcript.sent = refusals.may_follow_work(reply.status, time.monotonic() - started)
                raise refusals.refusal(reply.status, await transport.json_object(reply), reply.headers)
            try:
                if reply.content_type != "text/event-stream":
                    chunks.absorb(await transport.json_object(reply), transcript)
                    return
                async for event in transport.events(reply):
                    if event != b"[DONE]":
                        before = transcript.min_tokens_seen
                        chunks.absorb(orjson.loads(event), transcript)
                        transcript.began = True
                        if transcript.min_tokens_seen > before >= max_tokens + MAX_OVERRUN_TOKENS:
                            transcript.overran = True
                            transcript.finish_reason = transcript.finish_reason or "length"
                            reply.close()
                            return
            except (ValueError, TypeError, AttributeError, KeyError) as error:
                raise ProviderError("the worker's reply is not a chat completion") from error
