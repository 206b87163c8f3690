"""What is stored of a request. Fields are listed one by one, so that a new one with text cannot slip in."""

import time
from collections import deque
from typing import Any

import orjson

from modi.engine.report import saving_of
from modi.pool import Pool
from modi.record_ids import time_of
from modi.reply import Bill, Reply, Spend
from modi.server.context import Exchange, RequestRecord
from modi.server.store.views import StoredRequest, stored_user
from modi.server.telemetry.metrics import FUSED, overheads_of

MAX_UNSENT_BILLS = 1000
NO_MODEL = "(none)"
_CANDIDATE_FIELDS = {
    *("model", "stage", "purpose", "status", "predicted_quality", "score", "mean_logprob", "self_check"),
    *("prompt_tokens", "completion_tokens", "max_tokens", "cost", "used", "estimated", "seconds"),
    *("cached_tokens", "cache_write_tokens", "reasoning_tokens"),
}
_BILL_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("policy", "budget", "cost", "used", "seconds"), True),
    **dict.fromkeys(("baseline", "fuser", "predictor", "finish_reason", "cached"), True),
    "candidates": {"__all__": _CANDIDATE_FIELDS},
}


def row_of(record: RequestRecord, workload: str = "", sampled_key: str = "") -> dict[str, Any]:
    """A request's row, with its `totals`: pairs of a group, and what the request adds to its sums.

    For autopilot's own call, `sampled_key` is the key whose saving pays.
    """
    assert record.state
    assert record.bill
    request, bill, key, used = record.state.request, record.bill, record.key_name, record.bill.used
    reply = bill if isinstance(bill, Reply) else None
    model, is_cached = (reply.model or FUSED, reply.cached) if reply else (None, False)
    started, user = time_of(request.record_id), stored_user(request.user or "")
    saved = Spend(flops=-used.flops, usd=-used.usd) if sampled_key else saving_of(record.state, bill)
    saving = {"saved_flops": saved.flops, "saved_usd": saved.usd}
    own = {"sampling_flops": used.flops, "sampling_usd": used.usd} if sampled_key else {"requests": 1}
    if is_cached:
        own |= {"cache_hits": 1, "cache_saved_flops": saved.flops, "cache_saved_usd": saved.usd}
    day = time.strftime("%Y-%m-%d", time.gmtime(started))
    group = {"day": day, "key": key, "user": user, "workload": workload}
    totals = [(group | {"key": sampled_key or key, "model": model or NO_MODEL}, own | saving)]
    for call in bill.candidates:
        counts = {
            "calls": 1,
            "prompt_tokens": call.prompt_tokens,
            "completion_tokens": call.completion_tokens,
        }
        totals.append((group | {"model": call.model}, counts | vars(call.used)))
    totals += [(group | {"model": name}, vars(spend)) for name, _, spend in overheads_of(bill)]
    return saving | {
        "record_id": request.record_id,
        "id": request.id,
        "time": started,
        "key": key,
        "user": user or None,
        "workload": workload or None,
        "route": record.route,
        "asked_for": request.asked_for,
        "target": request.target.model_dump_json(exclude_none=True) if request.target else None,
        "model": model,
        "outcome": "captured" if sampled_key else record.outcome,
        "cached": is_cached,
        "status": record.status,
        "seconds": record.seconds,
        "prompt_tokens": bill.prompt_tokens,
        "completion_tokens": bill.completion_tokens,
        "flops": used.flops,
        "usd": used.usd,
        "score": None,
        "bill": _without_text(bill, request.pool),
        "totals": totals,
    }


def _without_text(bill: Bill, pool: Pool) -> str:
    stored = bill.model_dump(include=_BILL_FIELDS)
    stored["notices"] = [notice.code for notice in bill.notices]
    unit = "usd" if bill.used.usd else "flops"
    for call, fields in zip(bill.candidates, stored["candidates"], strict=True):
        # Kept with the bill, since prices change.
        if used := getattr(call.used, unit):
            cost = pool.members[call.model].cost
            reading = cost.of(call.prompt_tokens, 0, call.cached_tokens, call.cache_write_tokens)
            fields["prompt_share"] = round(min(1.0, getattr(reading, unit) / used), 3)
    return orjson.dumps(stored).decode()


class UnsentBills:
    """The latest bills whose clients hung up, kept in memory by a service that has no database."""

    def __init__(self) -> None:
        self._kept: deque[StoredRequest] = deque(maxlen=MAX_UNSENT_BILLS)

    def on_end(self, record: Exchange) -> None:
        if record.hung_up and record.bill:
            self._kept.appendleft(StoredRequest.model_validate(row_of(record)))

    async def find(self, either_id: str, key: str | None) -> StoredRequest | None:
        visible = (each for each in self._kept if key in (None, each.key))
        return next((each for each in visible if either_id in (each.record_id, each.id)), None)
