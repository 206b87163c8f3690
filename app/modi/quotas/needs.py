"""How much of a quota one request needs before it runs, and what it is charged afterwards."""

import math
from dataclasses import replace
from functools import cached_property

from modi.core.cost import Cost, CostModel, Unit, total
from modi.core.ledger import HEADROOM, ROUNDING_ALLOWANCE, Limit
from modi.core.periods import QuotaUnit
from modi.engine import limits
from modi.engine.quote import Quote, uncapped_thinking
from modi.engine.resolve import ResolvedRequest
from modi.engine.state import RequestState
from modi.providers.refusals import MAX_TURNING_AWAY_S
from modi.reply import Bill

Amounts = dict[QuotaUnit, float]

MAX_WAIT_S, MAX_PREVIEW_WAIT_S = 30.0, 5.0
_COST_UNITS: tuple[Unit, ...] = ("flops", "usd")


class QuotaNeeds:
    """One request's needs, in any unit: at least, for answers of a given length, and at most."""

    def __init__(self, request: ResolvedRequest, quote: Quote) -> None:
        config = request.pool.config
        self._request, self._limit, self._options = request, quote.limit, quote.askable
        self.is_preview = request.is_preview
        self.max_wait_s = MAX_PREVIEW_WAIT_S if self.is_preview else min(MAX_WAIT_S, request.timeout_s / 2)
        self.named_unit = quote.limit.unit if request.budget else None
        self.usual_tokens = config.nominal_answer_tokens
        self.whole_tokens = request.max_tokens or config.max_answer_tokens
        self.state: RequestState | None = None  # once it has started
        self._worst_case: Amounts = {}
        self._progress = (0, 0)  # the calls that had started, and ended, when that was worked out

    def worst_case(self) -> Amounts:
        """The most that its calls can have cost so far. It is read often, so it is cached."""
        state, options = self.state, self._options
        progress = (len(state.calls), len(state.candidates)) if state else (0, 0)
        if progress != self._progress or not self._worst_case:
            if state and state.calls:
                (flops, usd), tokens = state.ledger.spent(), sum(call.num_tokens for call in state.calls)
            else:  # its first call may begin before the database hears of it, so the cheapest one counts
                costs = [each.worst_case(each.max_tokens) for each in options]
                flops, usd = map(min, zip(*costs, strict=True))
                tokens = min(each.num_tokens_for(each.max_tokens) for each in options)
            self._progress, self._worst_case = progress, {"usd": usd, "flops": flops, "tokens": tokens}
        return self._worst_case

    def cap(self, unit: QuotaUnit) -> float:
        """The most that it can use."""
        limit = self._limit
        if unit == limit.unit:
            return limit.amount
        longest = max(option.max_tokens for option in self._options)
        if unit in ("tokens", "requests"):
            return self.room_for(longest, unit)
        # Enough that the quota's unit never limits the request before its own budget does.
        implied = limit.amount * max(_exchange_rate(option.cost, unit) for option in self._options)
        enough = implied if 0 < implied < math.inf else 2 * self.room_for(longest, unit)
        return min(limit.other_amount, enough)

    def room_for(self, answer_tokens: int, unit: QuotaUnit) -> float:
        """What it must hold for answers of that length not to be cut."""
        if unit == "requests":
            return 1
        options = [
            replace(each, max_tokens=max(each.min_tokens, min(answer_tokens, each.max_tokens)))
            for each in self._options
        ]
        if unit == "tokens":
            calls = [each.num_tokens_for(each.max_tokens) for each in options]
            # A model that merges the answers reads them all.
            merged = sum(each.max_tokens for each in options) if self._request.fuser.writes_text else 0
            return sum(calls) + max(calls) + merged
        # With less than an answer of the usual length from the best model, a cheaper one would be asked.
        costs = [each.worst_case(min(self.usual_tokens, each.max_tokens)) for each in self._options]
        costs.append(limits.ample_cost(self._request, options))
        return HEADROOM * max(float(getattr(cost, unit)) for cost in costs)

    def least(self, unit: QuotaUnit) -> float:
        """The smallest amount with which it can be served."""
        if unit == "tokens":
            calls = [option.num_tokens_for(option.min_tokens) for option in self._options]
            return sum(calls) if self._request.policy.asks_everyone else max(calls)
        return 1 if unit == "requests" else HEADROOM * float(getattr(self._least_cost, unit))

    @cached_property
    def _least_cost(self) -> Cost:
        return total(limits.cheapest_way(self._request, self._options, self._limit))

    def limit_within(self, held: Amounts) -> Limit:
        """The request's limit, lowered to what it holds."""
        limit = self._limit
        for unit in _COST_UNITS:
            if (amount := held.get(unit)) and (unit != limit.unit or amount < limit.amount):
                limit = limit.tightened(unit, amount * (1 - ROUNDING_ALLOWANCE))
        is_rationed = any(
            amount < self.cap(unit)
            and (unit == limit.unit or amount < self.room_for(self.whole_tokens, unit))
            for unit, amount in held.items()
        )
        if is_rationed or "tokens" in held:
            return replace(limit, max_tokens=held.get("tokens", math.inf), is_rationed=is_rationed)
        return limit


def _exchange_rate(cost: CostModel, unit: QuotaUnit) -> float:
    """A model's highest dollars per FLOP, or FLOPs per dollar, leaving attention out."""
    prices, flops = (cost.usd_per_million_input, cost.usd_per_million_output), 2e6 * cost.params
    if unit == "usd":
        return max(prices) / flops if flops else math.inf
    return flops / min(prices) if min(prices) else math.inf


def used_by(request: ResolvedRequest, bill: Bill) -> Amounts:
    """What quotas are charged. A hosted model may work unseen, so with no report its reservation counts."""
    usd, flops, tokens = bill.used.usd, bill.used.flops, 0
    for call in bill.candidates:
        tokens += call.prompt_tokens + call.completion_tokens
        member = request.pool.members[call.model]
        failed_unheard = call.status == "failed" and not call.completion_tokens
        was_turned_away = failed_unheard and call.seconds < MAX_TURNING_AWAY_S
        if call.estimated and member.provider.dialect.hosted and not was_turned_away:
            usd += call.cost.usd - call.used.usd
            flops += call.cost.flops - call.used.flops
            tokens += max(0, call.max_tokens + uncapped_thinking(member) - call.completion_tokens)
    return {"usd": usd, "flops": flops, "tokens": tokens}
