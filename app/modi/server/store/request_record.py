"""What is known of a request, and what is stored of it. This module does not load SQLAlchemy."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from modi.config import ANONYMOUS, KeyConfig
from modi.core.record_ids import time_of
from modi.engine.listener import Listener
from modi.engine.report import saving_of
from modi.engine.state import RequestState
from modi.pool import Pool
from modi.reply import Bill, Reply, Spend
from modi.server.store.views import StoredRequest, stored_user

MAX_UNSENT_BILLS = 1000
# What stands for the model where no pool model did the work, or gave the answer.
ROUTER, GEN_FUSER, FUSED, NO_MODEL = "(router)", "(gen-fuser)", "(fused)", "(none)"
# Fields are listed one by one, so that a new one with text cannot slip in.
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


@dataclass(slots=True)
class RequestRecord(Listener):
    """What is known of one request, filled in as it runs, for its log line, metrics and stored record."""

    request_id: str
    key: KeyConfig | None = None
    route: str = "other"  # as metrics and records name it
    status: int = 0  # set when the reply begins
    seconds: float = 0.0
    error_code: str | None = None
    error_details: Mapping[str, Any] = field(default_factory=dict)
    state: RequestState | None = None
    bill: Bill | None = None
    hung_up: bool = False

    def on_start(self, state: RequestState) -> None:
        self.state = state

    def on_bill(self, bill: Bill) -> None:
        self.bill = bill

    @property
    def key_name(self) -> str:
        return self.key.name if self.key else ANONYMOUS

    @property
    def outcome(self) -> str:
        """How a request that has a bill ended, as metrics and records name it."""
        if isinstance(self.bill, Reply):
            return "answered"
        if self.error_code in ("no_answer", "rate_limited"):
            return self.error_code
        if self.error_code in ("worker_refused", "prompt_too_long"):
            return "refused"
        return "cancelled" if self.hung_up else "error"


def overheads_of(bill: Bill) -> Iterator[tuple[str, str, Spend]]:
    """What a bill spent on other things than pool models: each with its `model` and `stage` labels."""
    if bill.cost.predictor.flops:
        yield ROUTER, "predictor", bill.cost.predictor
    if bill.cost.fuser.flops and not any(call.purpose == "fusion" for call in bill.candidates):
        yield GEN_FUSER, "fuser", bill.cost.fuser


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

    def on_end(self, record: RequestRecord) -> None:
        if record.hung_up and record.bill:
            self._kept.appendleft(StoredRequest.model_validate(row_of(record)))

    async def find(self, either_id: str, key: str | None) -> StoredRequest | None:
        visible = (each for each in self._kept if key in (None, each.key))
        return next((each for each in visible if either_id in (each.record_id, each.id)), None)
