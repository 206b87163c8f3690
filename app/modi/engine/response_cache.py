"""Answers an exact repeat of a request from memory, where the pool file has a `cache`."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import orjson

from modi.config import CacheConfig
from modi.core.answer import WHOLE
from modi.engine.resolve import ResolvedRequest
from modi.reply import Reply
from modi.request import Options
from modi.runtime.fair_cache import FairCache
from modi.runtime.threads import off_loop_if_large

# How a reply is delivered makes no difference to what it says.
_ANSWER_OPTIONS = Options.model_fields.keys() - {"stream", "max_wait_s"}
_BYTES_A_REPLY = 4096  # beside its texts


class ResponseCache:
    def __init__(self, config: CacheConfig) -> None:
        self._replies = FairCache[Reply](config.max_mb * 1e6, config.ttl_s)
        self._in_flight: dict[bytes, asyncio.Event] = {}

    async def find(self, owner: str | None, key: bytes) -> Reply | None:
        """Waits for a repeat that is in flight; only once, or those that are never kept would take turns."""
        if self._replies.get(owner, key) is None and (done := self._in_flight.get(key)):
            await done.wait()
        return self._replies.get(owner, key)

    @contextmanager
    def answering(self, key: bytes) -> Iterator[None]:
        done = self._in_flight[key] = asyncio.Event()
        try:
            yield
        finally:
            if self._in_flight.get(key) is done:
                del self._in_flight[key]
            done.set()

    def keep(self, owner: str | None, key: bytes, reply: Reply) -> None:
        """Unless asking again could do better."""
        is_forced = any(each.code in ("baseline_unavailable", "fusion_failed") for each in reply.notices)
        if reply.answer.whole and reply.finish_reason in WHOLE and not is_forced:
            kept = reply.model_copy(update={"candidates": [], "answer": replace(reply.answer, logprobs=())})
            self._replies.put(owner, key, kept, _size(reply))


async def cache_key(request: ResolvedRequest) -> bytes | None:
    """None for a request that is neither answered from the cache nor kept in it."""
    options, key = request.model_options, request.key
    is_private = "no-store" in request.cache_control or (key and not key.capture)
    if options.get("temperature") != 0 or "logprobs" in options or is_private:
        return None
    return await off_loop_if_large(request.conversation.size, _digest, request)


def _digest(request: ResolvedRequest) -> bytes:
    chat = request.conversation
    options = request.options.model_dump(include=_ANSWER_OPTIONS)
    asked = [request.asked_for, request.straight_through, request.user, options]
    prompt = [chat.turns, chat.tools, chat.tool_choice, chat.output_format, request.model_options]
    return hashlib.sha256(
        (request.key.digest if request.key else b"") + orjson.dumps([asked, prompt])
    ).digest()


def _size(reply: Reply) -> int:
    """Each text is held twice: in the reply, and in its answer."""
    return _BYTES_A_REPLY + 2 * len(
        orjson.dumps([reply.text, reply.answer.thinking, reply.answer.tool_calls])
    )
