"""A model behind HTTP, at one or more replicas, in any of the protocols."""

import asyncio
import copy
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import aiohttp
import orjson
from cachetools import LRUCache

from modi.config import ModelConfig
from modi.core.conversation import Conversation
from modi.providers import refusals, tokens, transport
from modi.providers.base import Call, Provider, ProviderError
from modi.providers.cache_marks import CacheMarks
from modi.providers.counting import ChatTokenizer
from modi.providers.dialects import GENERIC, OPENAI, keeps_its_cap
from modi.providers.protocols.anthropic import Anthropic
from modi.providers.protocols.base import MAX_OVERRUN_TOKENS, Protocol
from modi.providers.protocols.chat import Chat
from modi.providers.protocols.gemini import Gemini
from modi.providers.protocols.responses import Responses
from modi.providers.replica import Reader, Replica, Result
from modi.providers.transcript import Transcript
from modi.runtime import threads

PROTOCOLS: dict[str, type[Protocol]] = {
    "chat": Chat,
    "responses": Responses,
    "anthropic": Anthropic,
    "gemini": Gemini,
}
# The replica that holds a conversation's cache keeps it until it has this many calls more than another.
STICKY_CALLS = 8
MAX_NAMED_FIELDS = 20
MAX_REMEMBERED_REFUSALS = 10_000
MAX_POSTED_REPLY_BYTES = 256 * 1024 * 1024
MIN_LOWERED_CAP = 256  # a call is not worth making again with a cap lowered further than this
_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

logger = logging.getLogger(__name__)


class RemoteProvider(Provider):
    def __init__(self, config: ModelConfig, session: aiohttp.ClientSession) -> None:
        self.replicas = [Replica(url, config, session) for url in config.url]
        self.thinks_past_cap = config.is_known_to_think_past_cap
        self._config = config
        self._turn = 0  # the replica that comes first among equals
        self._tokenizer: ChatTokenizer | None = None
        self._watchers: list[asyncio.Task[None]] = []
        self._cache_marks = CacheMarks() if config.needs_cache_marks else None
        # What its refusals have shown.
        self._refused: LRUCache[int, None] = LRUCache(MAX_REMEMBERED_REFUSALS)
        self._missing_protocol: type[Protocol] | None = None
        self._stated_limit: int | None = None
        self._refresh()

    def _refresh(self) -> None:
        """Sum up the replicas, after anything that may have changed one. Each request reads these often."""
        replicas, config = self.replicas, self._config
        known = [each for each in replicas if each.seen and each.dialect is not GENERIC]
        self.dialect = (known or replicas)[0].dialect
        self.health = "healthy" if any(each.breaker.healthy for each in replicas) else "failing"
        # Strikes do not count here, since an idle service cannot clear them.
        self.ready = any(each.seen and each.breaker.reachable for each in replicas)
        self._is_untroubled = all(each.breaker.healthy and not each.pause_s for each in replicas)
        self.context = min([each.context for each in replicas if each.context], default=None)
        self.max_output_tokens = self._stated_limit or replicas[0].max_output_tokens
        can_count = not self.dialect.hosted and all(each.can_count for each in replicas)
        self.counts_tokens = can_count or self._tokenizer is not None
        self.gives_logprobs = hash(("logprobs", None, None)) not in self._refused
        has_gateway = any(each.is_gateway for each in replicas)
        self.may_be_paid = has_gateway or bool(config.api_key)  # `modi init` tries a model with no price yet
        # The pool file does not say whether its cap holds thinking, and neither does its address.
        is_capped = not has_gateway and all(map(keeps_its_cap, config.url))
        self.cap_is_unproven = config.thinks_past_cap is None and not config.token_margin and not is_capped
        self.may_think_past_cap = self.thinks_past_cap or (self.cap_is_unproven and self.dialect.hosted)

    @property
    def is_paused(self) -> bool:
        return not self._is_untroubled and all(replica.pause_s for replica in self.replicas)

    def admits(self, key_name: str | None, avoid: Collection[str | None] = ()) -> bool:
        if self._is_untroubled and not avoid:
            return True
        return any(replica.admits(key_name) and replica.url not in avoid for replica in self.replicas)

    def expect(self, call: Call) -> None:
        if not self._is_untroubled and not all(replica.breaker.healthy for replica in self.replicas):
            self._by_preference(call)[0].expect(call)

    def note_stall(self, call: Call, transcript: Transcript) -> None:
        for replica in self.replicas:
            if replica.url == transcript.address:
                replica.breaker.call_failed("calls stall", object(), call.key_name)
        self._refresh()

    def through(self, replica: Replica, config: ModelConfig) -> "RemoteProvider":
        """This provider with one replica only, and those settings."""
        narrowed = copy.copy(self)
        narrowed.replicas, narrowed._config = [replica], config
        narrowed._refresh()
        return narrowed

    async def start(self) -> None:
        if self._config.tokenizer:
            self._tokenizer = await threads.load(ChatTokenizer, self._config.tokenizer)
        await self.probe()
        self._watchers = [asyncio.create_task(replica.watch(self._refresh)) for replica in self.replicas]

    async def probe(self) -> None:
        await asyncio.gather(*(replica.probe() for replica in self.replicas))
        self._refresh()

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)

    async def count_tokens(self, conversation: Conversation, options: Mapping[str, Any]) -> int | None:
        if any(tokens.beyond_the_text(conversation, self._config, self.dialect)):
            return None  # no count is known to cover those, and a worker would fetch an image to make one
        call = Call(conversation, 0, options, verbatim=True)
        chat = Chat(call, self._config, self.dialect, Transcript(), self._refused)
        body = await threads.off_loop_if_large(conversation.size, chat.prompt_body)
        uncounted = tokens.beyond_a_count(body["messages"], options, self.dialect.thinking_key)
        if self._tokenizer:
            return await asyncio.to_thread(self._tokenizer.count, body["messages"], body) + uncounted
        for replica in sorted(self.replicas, key=lambda each: (not each.breaker.healthy, each.num_in_flight)):
            had_counted, count = replica.has_counted, await replica.count(body)
            if not had_counted:
                self._refresh()
            if count:
                return count + uncounted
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
        sent, protocol = call, self._protocol_for(call)
        if self._cache_marks and self.dialect.hosted:
            sent = replace(call, conversation=self._cache_marks.added_to(call.conversation))
        unserved: tuple[type[Protocol], ProviderError] | None = None
        dropped: dict[int, bool] = {}  # the keys of refused features, and whether the refusal blamed them
        culprits: dict[int, bool] = {}  # those of the last refusal
        has_lowered = False
        while True:
            attempt = protocol(sent, self._config, self.dialect, transcript, self._refused, dropped)
            attempt.context, attempt.thinks_past_cap = self.context, self.thinks_past_cap
            try:
                body = await threads.off_loop_if_large(call.conversation.size, attempt.body)
                await self._post(call, transcript, attempt.path(), body, attempt.read)
                break
            except ProviderError as error:
                if transcript.sent:
                    raise
                if not unserved and (other := self._other_protocol(protocol, error)):
                    protocol, unserved = other, (protocol, error)
                elif error.retryable:
                    raise
                elif cap := self._cap_for_the_model(sent, error):
                    sent = replace(sent, max_tokens=cap)
                elif not has_lowered and (cap := _cap_for_the_prompt(sent, error)):
                    sent, has_lowered = replace(sent, max_tokens=cap), True
                elif not error.overflow and (culprits := attempt.culprits(error)):
                    dropped |= culprits
                else:
                    raise
            finally:
                self._note_overrun(sent, transcript)
        transcript.left_out = sorted(attempt.left_out)[:MAX_NAMED_FIELDS]
        if unserved and unserved[1].status != 400:
            self._missing_protocol = unserved[0]
        if dropped:  # an error may quote any field, so only a sure cause is kept: one it blamed, or the last
            self._refused.update({key: None for key in dropped if dropped[key] or key in culprits})
            self._refresh()
        # Where something was dropped too, the refusal may have quoted a limit from the client's text.
        elif sent.max_tokens < call.max_tokens and not has_lowered:
            self._stated_limit = self.max_output_tokens = sent.max_tokens

    async def _post(
        self, call: Call, transcript: Transcript, path: str, body: dict[str, Any], read: Reader[Result]
    ) -> Result:
        data, waiting = orjson.dumps(body), self._by_preference(call)
        self._turn = (self._turn + 1) % len(self.replicas)
        while True:
            replica = waiting.pop(0)
            try:
                return await replica.post(call, transcript, path, data, read)
            except ProviderError as error:
                self._is_untroubled = False
                # Only a call that cost nothing may be repeated on the same reservation.
                if transcript.sent or not error.retryable or not waiting:
                    raise
            finally:
                if not (self._is_untroubled and self.ready):
                    self._refresh()

    def _by_preference(self, call: Call) -> list[Replica]:
        """The replicas: first those that admit the call, then by fewest in flight; equals take turns."""

        def rank(each: Replica) -> tuple[bool, float, bool, int]:
            load = each.num_in_flight - (STICKY_CALLS if each.url == call.prefer else 0)
            return not each.admits(call.key_name, call), -each.pause_s, each.url in call.avoid, load

        in_turn = self.replicas[self._turn :] + self.replicas[: self._turn]
        return sorted(in_turn, key=rank) if len(in_turn) > 1 else in_turn

    def _protocol_for(self, call: Call) -> type[Protocol]:
        first, last = PROTOCOLS[self.dialect.protocols[0]], PROTOCOLS[self.dialect.protocols[-1]]
        if self._missing_protocol in (first, last):
            return first if self._missing_protocol is last else last
        return first if first.suits(call, self._config) else last

    def _other_protocol(self, tried: type[Protocol], error: ProviderError) -> type[Protocol] | None:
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
            self._refresh()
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
        has_counted = any(each.has_counted for each in self.replicas)
        if self.dialect.hosted or (self.dialect is GENERIC and self.may_be_paid and not has_counted):
            self.thinks_past_cap = self.may_think_past_cap = True
            advice = "Set `thinks_past_cap: true` for budgets to hold on restart."
            logger.warning("%s billed more than its cap. %s", self._config.name, advice)


def _cap_for_the_prompt(call: Call, error: ProviderError) -> int | None:
    """What a refusal shows to be left beside this prompt: of the context, or of the tokens for a minute."""
    room = 0
    if excess := refusals.excess_tokens(error):
        room = call.max_tokens - excess
    elif error.overflow and (context := error.overflow.context):
        prompt = error.overflow.prompt_tokens
        # vLLM stops counting at the first token too many.
        if prompt is None or prompt + call.max_tokens == context + 1:
            error.overflow, prompt = error.overflow._replace(prompt_tokens=None), None
        room = call.max_tokens // 2 if prompt is None else context - prompt - 1
    return room if MIN_LOWERED_CAP <= room < call.max_tokens else None
