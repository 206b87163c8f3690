"""What is stored of a request. Fields are listed one by one, so that a new one with text cannot slip in."""

import time
from collections import OrderedDict
from typing import Any

import orjson
from starlette.types import Scope

from modi.config import CAPTURE
from modi.engine.report import saving_of
from modi.pool import Pool
from modi.record_ids import time_of
from modi.reply import Bill, Reply, Spend
from modi.server.context import SCOPE_KEY, RequestRecord
from modi.server.store.views import Line, RequestEntry, StoredRequest, stored_user
from modi.server.telemetry.metrics import FUSED, GEN_FUSER, ROUTER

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


def entry_of(
    record: RequestRecord, route: str, status: int, seconds: float, workload: str = "", sampled_key: str = ""
) -> RequestEntry:
    """A request's row and totals. For autopilot's own call, `sampled_key` is the key whose saving pays."""
    assert record.state
    assert record.bill
    request, bill, key = record.state.request, record.bill, record.key_name
    outcome = "captured" if key == CAPTURE else record.outcome
    reply = bill if isinstance(bill, Reply) else None
    saved = (
        Spend(flops=-bill.used.flops, usd=-bill.used.usd) if sampled_key else saving_of(record.state, bill)
    )
    is_cached = bool(reply and reply.cached)
    started, user = time_of(request.record_id), stored_user(request.user or "")
    model = (reply.model or FUSED) if reply else None
    row = {
        "record_id": request.record_id,
        "id": request.id,
        "time": started,
        "key": key,
        "user": user or None,
        "workload": workload or None,
        "route": route,
        "asked_for": request.asked_for,
        "target": request.target.model_dump_json(exclude_none=True) if request.target else None,
        "model": model,
        "outcome": outcome,
        "cached": is_cached,
        "status": status,
        "seconds": seconds,
        "prompt_tokens": bill.prompt_tokens,
        "completion_tokens": bill.completion_tokens,
        "flops": bill.used.flops,
        "usd": bill.used.usd,
        "saved_flops": saved.flops,
        "saved_usd": saved.usd,
        "score": None,
        "bill": _without_text(bill, request.pool),
    }
    day = time.strftime("%Y-%m-%d", time.gmtime(started))
    line = Line(day, sampled_key or key, user, workload, model or NO_MODEL)
    line = line._replace(saved_flops=saved.flops, saved_usd=saved.usd)
    if sampled_key:
        line = line._replace(sampling_flops=bill.used.flops, sampling_usd=bill.used.usd)
    elif is_cached:
        line = line._replace(
            requests=1, cache_hits=1, cache_saved_flops=saved.flops, cache_saved_usd=saved.usd
        )
    else:
        line = line._replace(requests=int(outcome != "captured"))
    return RequestEntry(row, [line, *_spending(bill, (day, key, user, workload))])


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


def _spending(bill: Bill, group: tuple[str, str, str, str]) -> list[Line]:
    lines = [
        Line(*group, c.model, 0, 1, c.prompt_tokens, c.completion_tokens, c.used.flops, c.used.usd)
        for c in bill.candidates
    ]
    others = [(ROUTER, bill.cost.predictor)]
    if not any(each.purpose == "fusion" for each in bill.candidates):
        others.append((GEN_FUSER, bill.cost.fuser))
    return lines + [
        Line(*group, name, flops=spend.flops, usd=spend.usd) for name, spend in others if spend.flops
    ]


class UnsentBills:
    """The latest bills whose clients hung up, kept in memory by a service that has no database."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, StoredRequest] = OrderedDict()

    def on_end(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        record: RequestRecord = scope[SCOPE_KEY]
        if record.bill and record.hung_up:
            stored = StoredRequest.model_validate(entry_of(record, route, status, seconds).row)
            self._kept[stored.record_id] = stored
            if len(self._kept) > MAX_UNSENT_BILLS:
                self._kept.popitem(last=False)

    def find(self, either_id: str, key: str | None) -> StoredRequest | None:
        visible = (each for each in reversed(self._kept.values()) if key in (None, each.key))
        return next((each for each in visible if either_id in (each.record_id, each.id)), None)
