"""A model served over OpenAI's chat API by one or more replicas."""

import asyncio
import copy
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import aiohttp
import orjson

from modi.config import ModelConfig
from modi.core.conversation import Conversation
from modi.providers import refusals, tokens, wording
from modi.providers.base import Call, Health, Provider, ProviderError
from modi.providers.bodies import chat_body, prompt_body
from modi.providers.concessions import TUNING, Concessions, next_concession
from modi.providers.dialects import GENERIC, OPENAI, Dialect
from modi.providers.replica import MAX_OVERRUN_TOKENS, Replica
from modi.providers.transcript import Transcript

if TYPE_CHECKING:
    from modi.providers.chat_tokenizer import ChatTokenizer

# The replica that holds a conversation's cache keeps it until it has this many calls more than another.
STICKY_CALLS = 8
MAX_NAMED_FIELDS = 20

logger = logging.getLogger(__name__)


class RemoteProvider(Provider):
    def __init__(self, config: ModelConfig, session: aiohttp.ClientSession) -> None:
        self.replicas = [Replica(url, config, session) for url in config.url]
        self.thinks_past_cap = config.is_known_to_think_past_cap
        self._config = config
        self._tokenizer: ChatTokenizer | None = None
        self._watchers: list[asyncio.Task[None]] = []
        self._turn = 0
        self._concessions = Concessions()

    @property
    def dialect(self) -> Dialect:  # type: ignore[override]
        """Replicas are of one kind, which any that has answered can tell."""
        for replica in self.replicas:
            if replica.prober.seen and (dialect := replica.prober.dialect) is not GENERIC:
                return dialect
        return self.replicas[0].prober.dialect

    @property
    def health(self) -> Health:
        return "healthy" if any(replica.breaker.healthy for replica in self.replicas) else "failing"

    @property
    def ready(self) -> bool:
        """Strikes do not count, since a service that is sent no calls could never clear them."""
        return any(replica.prober.seen and replica.breaker.reachable for replica in self.replicas)

    @property
    def context(self) -> int | None:  # type: ignore[override]
        return min([each.prober.context for each in self.replicas if each.prober.context], default=None)

    @property
    def counts_tokens(self) -> bool:  # type: ignore[override]
        if self._tokenizer is not None:
            return True
        return not self.dialect.hosted and all(each.prober.counter.can_count for each in self.replicas)

    @property
    def gives_logprobs(self) -> bool:  # type: ignore[override]
        return not self._concessions.refuses_logprobs

    @property
    def is_paused(self) -> bool:
        return all(replica.pause_s for replica in self.replicas)

    def admits(self, key_name: str | None, avoid: Collection[str | None] = ()) -> bool:
        return any(replica.admits(key_name) and replica.url not in avoid for replica in self.replicas)

    def expect(self, call: Call) -> None:
        if not all(replica.breaker.healthy for replica in self.replicas):
            self._by_preference(call)[0].expect(call)

    def note_stall(self, call: Call, transcript: Transcript) -> None:
        for replica in self.replicas:
            if replica.url == transcript.address:
                replica.breaker.call_failed("calls stall", object(), call.key_name)

    def through(self, replica: Replica, config: ModelConfig) -> "RemoteProvider":
        """This provider with one replica only, and those settings."""
        narrowed = copy.copy(self)
        narrowed.replicas, narrowed._config = [replica], config
        return narrowed

    async def start(self) -> None:
        if self._config.tokenizer:
            from modi.providers.chat_tokenizer import ChatTokenizer

            self._tokenizer = ChatTokenizer(self._config.tokenizer)
        await asyncio.gather(*(replica.prober.probe() for replica in self.replicas))
        self._watchers = [asyncio.create_task(replica.prober.watch()) for replica in self.replicas]

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)

    async def complete(self, call: Call, transcript: Transcript) -> None:
        if self.dialect.hosted:
            wording.require_priced(call.fields, self._config.extra_body)
        conceded, tried, asked_tokens = self._concessions.known_for(call), [], call.max_tokens
        while True:
            body = chat_body(self._config, self.dialect, call, conceded)
            try:
                await self._send(call, body, transcript)
                break
            except ProviderError as error:
                if transcript.sent or error.retryable:
                    self._note_overrun(call, transcript)
                    raise
                if mended := self._with_cap_mended(call, error):
                    call = mended
                elif (concession := next_concession(call, body, error)) and concession not in conceded:
                    conceded.add(concession)
                    tried.append((concession, error))
                else:
                    raise
        self._note_overrun(call, transcript)
        if call.max_tokens < asked_tokens:
            self.max_output_tokens = call.max_tokens
        if tried:
            self._concessions.remember(call, tried)
        missing = (
            (call.fields.keys() - body.keys()) if call.verbatim else (conceded & TUNING & call.fields.keys())
        )
        if self.dialect.hosted:
            missing = {*missing, *wording.unpriced_parts(call, body)}
        transcript.left_out = sorted({*missing, *wording.unsent_keys(call.messages)})[:MAX_NAMED_FIELDS]

    def _with_cap_mended(self, call: Call, error: ProviderError) -> Call | None:
        """A hosted model tells of its cap's name and limit only by refusing a call."""
        dialect = self.dialect
        names = (dialect.cap_field, "max_tokens")
        if not (error.param in names if error.param else any(map(error.names, names))):
            return None
        if error.code == "unsupported_parameter" and dialect.name == "generic":
            for replica in self.replicas:
                replica.prober.adopt(OPENAI)
            return call
        limit = refusals.stated_limit(error) if dialect.hosted else None
        return replace(call, max_tokens=limit) if limit and limit < call.max_tokens else None

    def _note_overrun(self, call: Call, transcript: Transcript) -> None:
        """Only a bill can show that a provider's cap leaves thinking out."""
        allowed = call.max_tokens + self._config.token_margin + tokens.predicted(call.fields)
        was_cut_off = transcript.overran and transcript.reasoning and not self._config.token_margin
        is_over = was_cut_off or (
            transcript.usage and transcript.usage.completion_tokens > allowed + MAX_OVERRUN_TOKENS
        )
        has_counted = any(each.prober.counter.has_counted for each in self.replicas)
        # While `modi init` tries a model it has no price yet.
        may_be_hosted = self.dialect.hosted or (
            self.dialect is GENERIC and self._config.api_key and not has_counted
        )
        if is_over and may_be_hosted and not self.thinks_past_cap:
            self.thinks_past_cap = True
            logger.warning(
                "%s billed more than its cap. Set `thinks_past_cap: true` for budgets to hold on restart.",
                self._config.name,
            )

    async def _send(self, call: Call, body: dict[str, Any], transcript: Transcript) -> None:
        data, max_tokens = orjson.dumps(body), call.max_tokens * self.dialect.num_passes(call.conversation)
        if self.thinks_past_cap:
            max_tokens += self._config.context or self.context or tokens.LONGEST_THINKING
        *others, last = self._by_preference(call)
        self._turn = (self._turn + 1) % len(self.replicas)
        for replica in others:
            try:
                return await replica.complete(call, data, max_tokens, transcript)
            except ProviderError as error:
                # Only a call that cost nothing may be repeated on the same reservation.
                if transcript.sent or not error.retryable:
                    raise
        return await last.complete(call, data, max_tokens, transcript)

    async def count_tokens(self, conversation: Conversation, options: Mapping[str, Any]) -> int | None:
        call = Call(conversation, 0, options)
        conceded = self._concessions.known_for(call)
        body = prompt_body(self._config, self.dialect, replace(call, verbatim=True), conceded)
        count = await self._count(body)
        return count and count + tokens.beyond_a_count(
            body["messages"], call.fields, self.dialect.thinking_key
        )

    async def _count(self, body: dict[str, Any]) -> int | None:
        if self._tokenizer:
            return await asyncio.to_thread(self._tokenizer.count, body["messages"], body)
        for replica in sorted(self.replicas, key=lambda each: (not each.breaker.healthy, each.num_in_flight)):
            if count := await replica.prober.counter.count(body):
                return count
        return None

    def _by_preference(self, call: Call) -> list[Replica]:
        """Those that admit the call first, then by fewest calls in flight; equals take turns."""
        if len(self.replicas) == 1:
            return self.replicas

        def rank(each: Replica) -> tuple[bool, float, bool, int]:
            load = each.num_in_flight - (STICKY_CALLS if each.url == call.prefer else 0)
            return not each.admits(call.key_name, call), -each.pause_s, each.url in call.avoid, load

        return sorted(self.replicas[self._turn :] + self.replicas[: self._turn], key=rank)
