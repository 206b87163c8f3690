"""A model behind HTTP, at one or more replicas, in any of the protocols."""

import asyncio
import copy
import logging
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import aiohttp
import orjson
from cachetools import LRUCache

from modi.config import ModelConfig
from modi.core.conversation import Conversation
from modi.providers import refusals, tokens, transport
from modi.providers.base import Call, Health, Provider, ProviderError
from modi.providers.cache_marks import CacheMarks
from modi.providers.counting import ChatTokenizer
from modi.providers.dialects import GENERIC, OPENAI, Dialect, keeps_its_cap
from modi.providers.protocols import PROTOCOLS, chat
from modi.providers.protocols.base import MAX_OVERRUN_TOKENS, Adapter, Feature, Protocol, conclude
from modi.providers.replica import Reader, Replica, Result
from modi.providers.transcript import Transcript

# The replica that holds a conversation's cache keeps it until it has this many calls more than another.
STICKY_CALLS = 8
MAX_NAMED_FIELDS = 20
MAX_REMEMBERED_REFUSALS = 10_000
MAX_POSTED_REPLY_BYTES = 256 * 1024 * 1024
# A call is not worth making again with a cap lowered further than this.
MIN_LOWERED_CAP = 256
_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

logger = logging.getLogger(__name__)


class RemoteProvider(Provider):
    def __init__(self, config: ModelConfig, session: aiohttp.ClientSession) -> None:
        self.replicas = [Replica(url, config, session) for url in config.url]
        self.thinks_past_cap = config.is_known_to_think_past_cap
        # The pool file does not say whether its cap holds thinking, and its address does not tell.
        self.cap_is_unproven = config.thinks_past_cap is None and not config.token_margin
        self.cap_is_unproven &= not all(map(keeps_its_cap, config.url))
        self._config = config
        self._tokenizer: ChatTokenizer | None = None
        self._watchers: list[asyncio.Task[None]] = []
        self._turn = 0
        self._cache_marks = CacheMarks() if config.needs_cache_marks else None
        # What its refusals have shown.
        self._refused: LRUCache[int, None] = LRUCache(MAX_REMEMBERED_REFUSALS)
        self._missing_protocol: Protocol | None = None
        self._stated_limit: int | None = None

    @property
    def dialect(self) -> Dialect:  # type: ignore[override]
        """The kind of server, from any replica that has answered."""
        for replica in self.replicas:
            if replica.seen and replica.dialect is not GENERIC:
                return replica.dialect
        return self.replicas[0].dialect

    @property
    def may_think_past_cap(self) -> bool:
        return self.thinks_past_cap or (self.cap_is_unproven and self.dialect.hosted)

    @property
    def health(self) -> Health:
        return "healthy" if any(replica.breaker.healthy for replica in self.replicas) else "failing"

    @property
    def ready(self) -> bool:
        """Whether a replica is reachable. Strikes do not count, since an idle service cannot clear them."""
        return any(replica.seen and replica.breaker.reachable for replica in self.replicas)

    @property
    def context(self) -> int | None:  # type: ignore[override]
        if len(self.replicas) == 1:
            return self.replicas[0].context
        return min([each.context for each in self.replicas if each.context], default=None)

    @property
    def max_output_tokens(self) -> int | None:  # type: ignore[override]
        return self._stated_limit or self.replicas[0].max_output_tokens

    @property
    def counts_tokens(self) -> bool:  # type: ignore[override]
        if self._tokenizer is not None:
            return True
        return not self.dialect.hosted and all(each.counter.can_count for each in self.replicas)

    @property
    def gives_logprobs(self) -> bool:  # type: ignore[override]
        return hash(("logprobs", None, None)) not in self._refused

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
            self._tokenizer = ChatTokenizer(self._config.tokenizer)
        await asyncio.gather(*(replica.probe() for replica in self.replicas))
        self._watchers = [asyncio.create_task(replica.watch()) for replica in self.replicas]

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)

    async def count_tokens(self, conversation: Conversation, options: Mapping[str, Any]) -> int | None:
        if any(tokens.beyond_the_text(conversation, self._config, self.dialect)):
            return None  # no count is known to cover those, and a worker would fetch an image to make one
        call = Call(conversation, 0, options, verbatim=True)
        body = chat.prompt_body(Adapter(call, self._config, self.dialect, self._refused))
        count = await self._count(body)
        return count and count + tokens.beyond_a_count(body["messages"], options, self.dialect.thinking_key)

    async def _count(self, body: dict[str, Any]) -> int | None:
        if self._tokenizer:
            return await asyncio.to_thread(self._tokenizer.count, body["messages"], body)
        for replica in sorted(self.replicas, key=lambda each: (not each.breaker.healthy, each.num_in_flight)):
            if count := await replica.count(body):
                return count
        return None

    async def post(
        self, path: str, body: dict[str, Any], call: Call, transcript: Transcript
    ) -> dict[str, Any]:
        """Call another route, such as `/embeddings`. `transcript.sent` tells if it may be billed."""

        async def read(reply: aiohttp.ClientResponse) -> dict[str, Any]:
            if not (parsed := await transport.json_object(reply, MAX_POSTED_REPLY_BYTES)):
                raise ProviderError("the worker's reply is not a JSON object, or is too large")
            return parsed

        body = {**self._config.extra_body, **body, "model": self._config.model_id}
        return await self._post(call, transcript, path, body, read)

    async def complete(self, call: Call, transcript: Transcript) -> None:
        """Make the call. A free refusal that can be mended gets another try, on the same reservation."""
        sent = call
        if self._cache_marks and self.dialect.hosted:
            sent = replace(call, conversation=self._cache_marks.added_to(call.conversation))
        refused: Mapping[int, None] = self._refused
        dropped: list[tuple[list[Feature], ProviderError]] = []
        protocol, first_choice, has_lowered = self._protocol_for(call), None, False
        try:
            while True:
                adapter = Adapter(sent, self._config, self.dialect, refused)
                try:
                    await self._generate(call, protocol, adapter, transcript)
                    break
                except ProviderError as error:
                    if transcript.sent:
                        raise
                    if not first_choice and (other := self._other_protocol(protocol, error)):
                        protocol, first_choice = other, (protocol, error)
                    elif error.retryable:
                        raise
                    elif cap := self._cap_for_the_model(sent, error):
                        sent = replace(sent, max_tokens=cap)
                    elif not has_lowered and (cap := _cap_for_the_prompt(sent, error)):
                        sent, has_lowered = replace(sent, max_tokens=cap), True
                    elif not error.overflow and (culprits := adapter.culprits(error)):
                        refused = ChainMap(dict.fromkeys(each.key for each in culprits), refused)  # type: ignore[arg-type]
                        dropped.append((culprits, error))
                    else:
                        raise
        finally:
            self._note_overrun(sent, transcript)
        transcript.left_out = sorted(adapter.left_out)[:MAX_NAMED_FIELDS]
        # Where something else was dropped too, the refusal may have quoted a limit from the client's text.
        if sent.max_tokens < call.max_tokens and not (has_lowered or dropped):
            self._stated_limit = sent.max_tokens
        if first_choice and first_choice[1].status != 400:
            self._missing_protocol = first_choice[0]
        # An error may quote any field, so only a sure cause is kept: one that it blamed, or the last.
        for culprits, refusal in dropped:
            if refusal is dropped[-1][1] or any(map(refusal.blames, culprits[0].words)):
                self._refused.update(dict.fromkeys(each.key for each in culprits))

    async def _generate(
        self, call: Call, protocol: Protocol, adapter: Adapter, transcript: Transcript
    ) -> None:
        cap = adapter.call.max_tokens
        max_tokens = cap * adapter.dialect.num_passes(call.conversation)
        if self.thinks_past_cap:
            max_tokens += self._config.context or self.context or tokens.LONGEST_THINKING

        async def read(reply: aiohttp.ClientResponse) -> None:
            await protocol.read(reply, transcript, adapter, max_tokens)
            conclude(transcript, cap, self.context)

        await self._post(call, transcript, protocol.path(self._config), protocol.body(adapter), read)

    async def _post(
        self, call: Call, transcript: Transcript, path: str, body: dict[str, Any], read: Reader[Result]
    ) -> Result:
        data, (*others, last) = orjson.dumps(body), self._by_preference(call)
        self._turn = (self._turn + 1) % len(self.replicas)
        for replica in others:
            try:
                return await replica.post(call, transcript, path, data, read)
            except ProviderError as error:
                # Only a call that cost nothing may be repeated on the same reservation.
                if transcript.sent or not error.retryable:
                    raise
        return await last.post(call, transcript, path, data, read)

    def _by_preference(self, call: Call) -> list[Replica]:
        """The replicas: first those that admit the call, then by fewest in flight; equals take turns."""
        if len(self.replicas) == 1:
            return self.replicas

        def rank(each: Replica) -> tuple[bool, float, bool, int]:
            load = each.num_in_flight - (STICKY_CALLS if each.url == call.prefer else 0)
            return not each.admits(call.key_name, call), -each.pause_s, each.url in call.avoid, load

        return sorted(self.replicas[self._turn :] + self.replicas[: self._turn], key=rank)

    def _protocol_for(self, call: Call) -> Protocol:
        known = (PROTOCOLS[name] for name in self.dialect.protocols)
        served = [each for each in known if each is not self._missing_protocol]
        return next((each for each in served[:-1] if each.suits(call, self._config)), served[-1])

    def _other_protocol(self, tried: Protocol, error: ProviderError) -> Protocol | None:
        """The protocol to try after this error, if any: a proxy or a model may serve only one of OpenAI's."""
        others = [PROTOCOLS[name] for name in self.dialect.protocols if PROTOCOLS[name] is not tried]
        is_unserved = error.status in (404, 405, 501) and error.param in (None, "model")
        is_told = error.is_bad_request and (error.names("v1/responses") or error.names("Responses API"))
        return others[0] if others and (is_unserved or is_told) else None

    def _cap_for_the_model(self, call: Call, error: ProviderError) -> int | None:
        """The cap to retry with, where a refusal has told of the cap's name or the model's limit."""
        if not (error.param in _CAP_FIELDS if error.param else any(map(error.names, _CAP_FIELDS))):
            return None
        if error.code == "unsupported_parameter" and self.dialect.name == "generic":
            for replica in self.replicas:
                replica.adopt(OPENAI)
            return call.max_tokens
        limit = refusals.stated_limit(error) if self.dialect.hosted and not error.overflow else None
        return limit if limit and limit < call.max_tokens else None

    def _note_overrun(self, call: Call, transcript: Transcript) -> None:
        """Learn from a bill above the cap that the provider's cap leaves thinking out."""
        allowed = call.max_tokens + self._config.token_margin + tokens.predicted(call.options)
        was_cut_off = transcript.overran and transcript.reasoning and not self._config.token_margin
        is_over = transcript.usage and transcript.usage.completion_tokens > allowed + MAX_OVERRUN_TOKENS
        if self.thinks_past_cap or not (was_cut_off or is_over):
            return
        # While `modi init` tries a model it has no price yet.
        has_counted = any(each.counter.has_counted for each in self.replicas)
        if self.dialect.hosted or (self.dialect is GENERIC and self._config.api_key and not has_counted):
            self.thinks_past_cap = True
            logger.warning(
                "%s billed more than its cap. Set `thinks_past_cap: true` for budgets to hold on restart.",
                self._config.name,
            )


def _cap_for_the_prompt(call: Call, error: ProviderError) -> int | None:
    """What a refusal shows to be left beside this prompt: of the context, or of the tokens for a minute."""
    if excess := refusals.excess_tokens(error):
        room = call.max_tokens - excess
    elif error.overflow and (context := error.overflow.context):
        prompt = error.overflow.prompt_tokens
        # vLLM stops counting at the first token too many.
        if prompt is None or prompt + call.max_tokens == context + 1:
            error.overflow, prompt = error.overflow._replace(prompt_tokens=None), None
        room = call.max_tokens // 2 if prompt is None else context - prompt - 1
    else:
        return None
    return room if MIN_LOWERED_CAP <= room < call.max_tokens else None
