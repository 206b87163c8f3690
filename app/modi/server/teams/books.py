"""The engine's books, kept in a database."""

import asyncio

from modi.budget.limits import Limit
from modi.config import PoolConfig
from modi.engine.books import Books
from modi.engine.quote import Quote
from modi.engine.resolved import ResolvedRequest
from modi.reply import Bill
from modi.server.store.database import Database
from modi.server.teams.demand import Demand, used_by
from modi.server.teams.key_queue import Hold
from modi.server.teams.quota_keeper import QuotaKeeper
from modi.server.teams.recorder import Recorder


class DatabaseBooks(Books):
    def __init__(self, database: Database, config: PoolConfig) -> None:
        self.database = database
        self.keeper = QuotaKeeper(database, config.storage.hold_expiry_s)
        self.recorder = Recorder(database, config.storage.max_buffered_records)
        self._holds: dict[str, Hold] = {}

    def follow(self, config: PoolConfig) -> None:
        self.keeper.hold_expiry_s = config.storage.hold_expiry_s
        self.recorder.max_buffered = config.storage.max_buffered_records

    async def hold(self, request: ResolvedRequest, quote: Quote) -> Limit:
        if not (request.key and request.quotas):
            return quote.limit
        demand = Demand(request, quote)
        hold = self._holds[request.record_id] = await self.keeper.hold(
            request.key.name, request.quotas, demand
        )
        return demand.limit_within(hold.amounts)

    def record(self, request: ResolvedRequest, bill: Bill | None) -> None:
        if hold := self._holds.pop(request.record_id, None):
            lengths = [each.completion_tokens for each in bill.candidates] if bill else []
            self.keeper.settle(hold, used_by(request, bill), max(lengths, default=0))

    async def flush(self) -> None:
        await asyncio.gather(self.keeper.flush(), self.recorder.flush())

    @property
    def is_up(self) -> bool:
        return self.database.is_up and not self.keeper.is_down
