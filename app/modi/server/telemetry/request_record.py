"""What is known of one HTTP request, for its log line and the metrics."""

import asyncio
from dataclasses import dataclass
from typing import Any

from modi.config import KeyConfig
from modi.config.keys import ANONYMOUS
from modi.engine.listener import Listener
from modi.engine.state import RequestState
from modi.reply import Bill, Reply


@dataclass(slots=True)
class RequestRecord(Listener):
    request_id: str
    key: KeyConfig | None = None
    status: int | None = None  # set when the reply begins
    error_code: str | None = None
    state: RequestState | None = None
    bill: Bill | None = None
    is_sent: bool = False  # the reply has gone, to its end
    hung_up: bool = False
    work: asyncio.Task[Any] | None = None  # runs beside a streamed reply, and must not outlive it

    def on_start(self, state: RequestState) -> None:
        self.state = state

    def on_bill(self, bill: Bill) -> None:
        self.bill = bill

    @property
    def key_name(self) -> str:
        return self.key.name if self.key else ANONYMOUS

    @property
    def outcome(self) -> str:
        """Of a request to generate that has a bill."""
        if isinstance(self.bill, Reply):
            return "answered"
        if self.error_code in ("no_answer", "rate_limited"):
            return self.error_code
        if self.error_code == "worker_refused":
            return "refused"
        return "cancelled" if self.hung_up else "error"
