"""One request, top to bottom: resolve, quote, predict, plan and execute by stage, fuse, report."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from modi.core.ledger import Limit
from modi.engine import report
from modi.engine.caller import Caller
from modi.engine.embed import Input, call_embedder, quote_inputs
from modi.engine.execute import Executor
from modi.engine.fuse import fuse
from modi.engine.listener import Listener
from modi.engine.plan import plan_next
from modi.engine.predict import predict, record_spend, score_answers
from modi.engine.preview import preview
from modi.engine.prompt_cache import BaselineCache, ConversationCaches
from modi.engine.quote import Quote, quote_request
from modi.engine.resolve import ResolvedRequest, resolve
from modi.engine.response_cache import ResponseCache, cache_key
from modi.engine.signed_thinking import SignedThinking
from modi.engine.state import RequestState
from modi.pool import Pool
from modi.reply import Bill, Reply, Route
from modi.request import GenerateRequest


class AccountingHooks:
    """Called before and after every request, for accounts that outlive it. These keep nothing."""

    async def hold(self, request: ResolvedRequest, quote: Quote) -> Limit:
        """Before anything is spent: the limit that the request may use. A ModiError refuses it."""
        return quote.limit

    def start(self, state: RequestState) -> None:
        """The request is about to spend. Until `record`, its ledger bounds what it can have cost."""

    def record(self, request: ResolvedRequest, bill: Bill | None) -> None:
        """Once after every hold, however the request ended; None if it spent nothing. Must not wait."""


class Ensemble:
    """The engine behind the service, the command line and `modi bench`.

    `pool` may be replaced at any time: a request keeps the one that it was resolved on.
    """

    def __init__(self, pool: Pool, accounting: AccountingHooks | None = None) -> None:
        self.pool, self.accounting = pool, accounting or AccountingHooks()
        self._conversations, self._baseline_cache = ConversationCaches(), BaselineCache()
        self._thinking = SignedThinking()
        self._responses: WeakKeyDictionary[Pool, ResponseCache] = WeakKeyDictionary()

    async def generate(
        self, request: GenerateRequest, caller: Caller | None = None, listener: Listener | None = None
    ) -> Reply:
        """Answer within the budget, or raise a ModiError. Cancelling closes every call at once."""
        reply = await self.answer(resolve(request, caller or Caller(), self.pool), listener)
        if reply.logprobs is not None:
            reply.logprobs = list(reply.logprobs)  # a program gets a plain list
        return reply

    async def answer(self, request: ResolvedRequest, listener: Listener | None = None) -> Reply:
        listener = Listener() if listener is None else listener
        pool = request.pool
        with pool.in_use():
            if not (pool.config.cache and (key := await cache_key(request))):
                return await self._answer(request, listener)
            cache = self._responses.get(pool) or self._responses.setdefault(
                pool, ResponseCache(pool.config.cache)
            )
            if "no-cache" not in request.cache_control and (
                earlier := await cache.find(request.key_name, key)
            ):
                reply = report.repeat(await self._open(request, listener), earlier)
                self._close(request, reply, listener)
                return reply
            with cache.answering(key):
                reply = await self._answer(request, listener)
                cache.keep(request.key_name, key, reply)
                return reply

    async def _answer(self, request: ResolvedRequest, listener: Listener) -> Reply:
        state = await self._open(self._thinking.restored(request), listener)
        executor, reply = Executor(state, listener), None
        try:
            await predict(state)
            while await executor.execute(plan_next(state)):
                await score_answers(state)
            if (fused := await fuse(state, executor)) is None:
                raise report.no_answer(state)
            reply = report.reply(state, fused, self._baseline_cache.missed_share(request, state.calls))
            self._thinking.keep(request, fused.source)
            chosen = None if report.why_not_baseline(state, reply.model) else reply.model
            self._conversations.note(request, state.cache, state.calls, chosen)
            record_spend(state)
            return reply
        finally:
            executor.close("cancelled")
            self._close(request, reply or report.bill(state), listener)

    async def route(
        self, request: GenerateRequest, caller: Caller | None = None, listener: Listener | None = None
    ) -> Route:
        """The predictions and the plan, without generating anything."""
        listener = Listener() if listener is None else listener
        with self.pool.in_use():
            resolved = replace(resolve(request, caller or Caller(), self.pool), is_preview=True)
            state = await self._open(resolved, listener, partial(quote_request, resolved, exact=True))
            try:
                await predict(state)
            finally:
                self._close(state.request, report.bill(state), listener)
        return preview(state)

    async def embed(
        self, request: ResolvedRequest, inputs: Sequence[Input], body: dict[str, Any], listener: Listener
    ) -> tuple[dict[str, Any], Reply]:
        """The reply to `body` of a model of `pool.embeddings`, and the bill."""
        with self.pool.in_use():
            state = await self._open(request, listener, partial(quote_inputs, request, inputs, self.pool))
            reply = None
            try:
                found, reply = await call_embedder(state, body, len(inputs))
                return found, reply
            finally:
                self._close(request, reply or report.bill(state), listener)

    async def _open(
        self,
        request: ResolvedRequest,
        listener: Listener,
        quote_within: Callable[[Limit | None], Awaitable[Quote]] | None = None,
    ) -> RequestState:
        """Everything that can refuse a request, before anything is spent."""
        quote_within = quote_within or partial(quote_request, request)
        quote = await quote_within(None)
        held = await self.accounting.hold(request, quote)
        try:
            if held != quote.limit:
                quote = await quote_within(held)
        except BaseException:
            self.accounting.record(request, None)
            raise
        state = RequestState.of(request, quote, self._conversations.state_of(request))
        self.accounting.start(state)
        listener.on_start(state)
        return state

    def _close(self, request: ResolvedRequest, bill: Bill, listener: Listener) -> None:
        self.accounting.record(request, bill)
        listener.on_bill(bill)
