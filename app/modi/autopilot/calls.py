"""Autopilot's own calls. They go through the engine, so each is held to a quota and billed like a request."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import SecretStr

from modi.config import CAPTURE, KeyConfig
from modi.core.conversation import Conversation
from modi.engine.caller import Caller
from modi.engine.resolve import resolve
from modi.engine.state import RequestState
from modi.ensemble import Ensemble
from modi.errors import InputError, OutOfTokensError, QuotaExceededError, WorkerRefusedError
from modi.reply import Bill, Reply, Spend
from modi.request import GenerateRequest
from modi.server.store.request_record import RequestRecord, row_of

OnBill = Callable[[dict[str, Any], Bill, str], None]  # takes a call's row, its bill, and the sampled key


@dataclass(slots=True)
class Calls:
    """The calls for one sample."""

    ensemble: Ensemble
    on_bill: OnBill
    key: str
    workload: str
    request_id: str
    used: list[Spend] = field(default_factory=list)

    async def ask(
        self, route: str, model: str, conversation: Conversation, options: Mapping[str, Any], max_tokens: int
    ) -> RequestState | None:
        """None if the model cannot answer this. A ModiError says that it may well answer later."""
        pool, started = self.ensemble.pool, time.perf_counter()
        key = KeyConfig(name=CAPTURE, key=SecretStr("-"), quotas=pool.config.quotas_by_key.get(CAPTURE, []))
        caller = Caller(self.request_id, key, options, cache_control="no-store")
        request = GenerateRequest.model_construct(models=[model], max_tokens=max_tokens, workload=CAPTURE)
        record = RequestRecord(self.request_id, key, route)
        try:
            resolved = resolve(request, caller, pool, conversation)
            # The pool's default budget is for clients, and would only cut the answer.
            await self.ensemble.answer(replace(resolved, budget=None, returns_logprobs=False), record)
        except (InputError, WorkerRefusedError, OutOfTokensError):
            pass
        finally:
            if bill := record.bill:
                self.used.append(bill.used)
                record.status = 200 if isinstance(bill, Reply) else 502
                record.seconds = time.perf_counter() - started
                self.on_bill(row_of(record, self.workload, self.key), bill, self.key)
        state = record.state
        if state and state.ledger.limit.is_rationed and not any(a.whole for a in state.answers.values()):
            raise QuotaExceededError("What is left of the quota for sampling cut an answer.")
        return state
