"""Autopilot's own calls. They go through the engine, so each is held to a quota and billed like a request."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import SecretStr

from modi.budget.cost import FREE, Cost, total
from modi.config import CAPTURE, KeyConfig
from modi.core.conversation import Conversation
from modi.engine.caller import Caller
from modi.engine.listener import Listener
from modi.engine.resolve import resolve
from modi.engine.state import RequestState
from modi.ensemble import Ensemble
from modi.errors import InputError, OutOfTokensError, QuotaExceededError, WorkerRefusedError
from modi.reply import Bill
from modi.request import GenerateRequest


class OwnCall(Listener):
    """One call that autopilot made, for its record and its metrics."""

    state: RequestState
    bill: Bill | None = None
    seconds = 0.0

    def __init__(self, route: str, key: str, workload: str) -> None:
        self.route, self.key, self.workload = route, key, workload

    def on_start(self, state: RequestState) -> None:
        self.state = state

    def on_bill(self, bill: Bill) -> None:
        self.bill = bill


@dataclass(slots=True)
class Calls:
    """The calls for one workload's samples."""

    ensemble: Ensemble
    on_bill: Callable[[OwnCall], None]
    key: str
    workload: str
    request_id: str
    used: Cost = FREE

    async def ask(
        self, route: str, model: str, conversation: Conversation, options: Mapping[str, Any], max_tokens: int
    ) -> RequestState | None:
        """None if the model cannot answer this. A ModiError says that it may well answer later."""
        pool, call, started = self.ensemble.pool, OwnCall(route, self.key, self.workload), time.perf_counter()
        key = KeyConfig(name=CAPTURE, key=SecretStr("-"), quotas=pool.config.quotas_by_key.get(CAPTURE, []))
        caller = Caller(self.request_id, key, options, cache_control="no-store")
        request = GenerateRequest.model_construct(models=[model], max_tokens=max_tokens, workload=CAPTURE)
        try:
            resolved = resolve(request, caller, pool, conversation)
            # The pool's default budget is for clients, and would only cut the answer.
            await self.ensemble.answer(replace(resolved, budget=None, returns_logprobs=False), call)
        except (InputError, WorkerRefusedError, OutOfTokensError):
            if call.bill is None:
                return None
        finally:
            if call.bill:
                self.used = total([self.used, Cost(call.bill.used.flops, call.bill.used.usd)])
                call.seconds = time.perf_counter() - started
                self.on_bill(call)
        if call.state.ledger.limit.is_rationed and not any(
            each.whole for each in call.state.answers.values()
        ):
            raise QuotaExceededError("What is left of the quota for sampling cut an answer.")
        return call.state
