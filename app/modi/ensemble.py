"""One request, top to bottom: resolve, quote, predict, plan and execute by stage, fuse, report."""

from modi.engine import report
from modi.engine.books import Books
from modi.engine.caller import Caller
from modi.engine.conversations import Conversations
from modi.engine.execute import Executor
from modi.engine.failure import no_answer
from modi.engine.fuse import fuse
from modi.engine.listener import Listener
from modi.engine.plan import plan_next
from modi.engine.predict import predict, score_answers
from modi.engine.preview import preview
from modi.engine.quote import quote_request
from modi.engine.resolve import resolve
from modi.engine.resolved import ResolvedRequest
from modi.engine.state import RequestState
from modi.engine.target import keep_pace, take_aim
from modi.pool import Pool
from modi.reply import Bill, Reply, Route
from modi.request import GenerateRequest


class Ensemble:
    """The engine behind the service, the command line and `modi bench`.

    `pool` may be replaced at any time: a request keeps the one that it was resolved on.
    """

    def __init__(self, pool: Pool, books: Books | None = None) -> None:
        self.pool, self.books = pool, books or Books()
        self._conversations = Conversations()

    async def generate(
        self, request: GenerateRequest, caller: Caller | None = None, listener: Listener | None = None
    ) -> Reply:
        """Answer within the budget, or raise a ModiError. Cancelling closes every call at once."""
        reply = await self.answer(resolve(request, caller or Caller(), self.pool), listener)
        if reply.logprobs is not None:
            reply.logprobs = list(reply.logprobs)  # a program gets a plain list
        return reply

    async def answer(self, request: ResolvedRequest, listener: Listener | None = None) -> Reply:
        with request.pool.in_use():
            return await self._answer(await self._open(request, listener))

    async def _answer(self, state: RequestState) -> Reply:
        executor = Executor(state)
        reply: Reply | None = None
        try:
            await predict(state)
            take_aim(state)
            while await executor.execute(plan_next(state)):
                await score_answers(state)
            if (fused := await fuse(state, executor)) is None:
                raise no_answer(state)
            reply = report.reply(state, fused)
            self._conversations.note(state.request, state.turn(reply.model))
            keep_pace(state)
            return reply
        finally:
            executor.close("cancelled")
            self._close(state, reply or report.bill(state))

    async def route(
        self, request: GenerateRequest, caller: Caller | None = None, listener: Listener | None = None
    ) -> Route:
        """The predictions and the plan, without generating anything."""
        with self.pool.in_use():
            state = await self._open(resolve(request, caller or Caller(), self.pool), listener, exact=True)
            try:
                await predict(state)
                take_aim(state)
            finally:
                self._close(state, report.bill(state))
        return preview(state)

    async def _open(
        self, request: ResolvedRequest, listener: Listener | None, exact: bool = False
    ) -> RequestState:
        """Everything that can refuse a request, before anything is spent."""
        quote = await quote_request(request, exact=exact)
        held = await self.books.hold(request, quote)
        try:
            if held != quote.limit:
                quote = await quote_request(request, held, exact)
        except BaseException:
            self.books.record(request, None)
            raise
        state = RequestState.of(request, quote, Listener() if listener is None else listener)
        state.previous_turn = self._conversations.previous_turn(request)
        self.books.start(state)
        state.listener.on_start(state)
        return state

    def _close(self, state: RequestState, bill: Bill) -> None:
        self.books.record(state.request, bill)
        state.listener.on_bill(bill)
        # A listener may keep the state, and a cycle would leave the request's texts to the collector.
        state.listener = Listener()
