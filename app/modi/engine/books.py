"""The accounts that outlive a request."""

from modi.budget.limits import Limit
from modi.engine.quote import Quote
from modi.engine.resolved import ResolvedRequest
from modi.engine.state import RequestState
from modi.reply import Bill


class Books:
    """These keep nothing."""

    async def hold(self, request: ResolvedRequest, quote: Quote) -> Limit:
        """Before anything is spent: the limit that the request may use. A ModiError refuses it."""
        return quote.limit

    def start(self, state: RequestState) -> None:
        """The request is about to spend. Until `record`, its ledger bounds what it can have cost."""

    def record(self, request: ResolvedRequest, bill: Bill | None) -> None:
        """Once after every hold, however the request ended; None if it spent nothing. Must not wait."""
