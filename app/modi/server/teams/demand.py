"""Translates between a request's limit and the units of quotas."""

import math
from dataclasses import replace
from functools import cached_property

from modi.backends.refusals import MAX_TURNING_AWAY_S
from modi.budget.cost import Cost, CostModel, Unit, total
from modi.budget.limits import Limit
from modi.budget.quotas import ROUNDING_ALLOWANCE, Amounts, QuotaUnit
from modi.engine import limits
from modi.engine.options import uncapped_thinking
from modi.engine.quote import Quote
from modi.engine.resolved import ResolvedRequest
from modi.reply import Bill

MAX_WAIT_S = 30.0
_COST_UNITS: tuple[Unit, ...] = ("flops", "usd")
_HEADROOM = 1 + 1e-9


class Demand:
    def __init__(self, request: ResolvedRequest, quote: Quote) -> None:
        config = request.pool.config
        self._request, self._limit, self._options = request, quote.limit, quote.askable
        self.max_wait_s = min(MAX_WAIT_S, request.timeout_s / 2)
        self.named_unit: QuotaUnit | None = quote.limit.unit if request.budget else None
        self.usual_tokens = config.nominal_answer_tokens
        self.whole_tokens = request.max_tokens or config.max_answer_tokens

    def cap(self, unit: QuotaUnit) -> float:
        """The most that it can use."""
        limit = self._limit
        if unit == limit.unit:
            return limit.amount
        longest = max(option.max_tokens for option in self._options)
        if unit in ("tokens", "requests"):
            return self.room_for(longest, unit)
        # At this amount the second cap is never the tighter one, so that it changes no plan.
        implied = limit.amount * max(_exchange_rate(option.cost, unit) for option in self._options)
        return min(
            limit.other_amount, implied if 0 < implied < math.inf else 2 * self.room_for(longest, unit)
        )

    def room_for(self, answer_tokens: int, unit: QuotaUnit) -> float:
        """What it must hold for answers of that length not to be cut."""
        if unit == "requests":
            return 1
        lengths = [max(each.min_tokens, min(answer_tokens, each.max_tokens)) for each in self._options]
        if unit != "tokens":
            options = [replace(each, max_tokens=n) for each, n in zip(self._options, lengths, strict=True)]
            # With less than an answer of the usual length from the best model, a cheaper one would be asked.
            usual = [each.worst_case(min(self.usual_tokens, each.max_tokens)) for each in self._options]
            costs = [limits.ample_cost(self._request, options), *usual]
            return float(max(getattr(cost, unit) for cost in costs)) * _HEADROOM
        calls = [each.num_tokens_for(n) for each, n in zip(self._options, lengths, strict=True)]
        # A model that merges the answers reads them all.
        return sum(calls) + max(calls) + (sum(lengths) if self._request.fuser.writes_text else 0)

    def least(self, unit: QuotaUnit) -> float:
        """With less than this, it cannot be served."""
        if unit == "requests":
            return 1
        if unit == "tokens":
            calls = [option.num_tokens_for(option.min_tokens) for option in self._options]
            return sum(calls) if self._request.policy.asks_everyone else max(calls)
        return float(getattr(self._least_cost, unit)) * _HEADROOM

    @cached_property
    def _least_cost(self) -> Cost:
        return total(limits.cheapest_way(self._request, self._options, self._limit))

    def limit_within(self, held: Amounts) -> Limit:
        limit = self._limit
        for unit in _COST_UNITS:
            if (amount := held.get(unit)) and (unit != limit.unit or amount < limit.amount):
                limit = limit.tightened(unit, amount * (1 - ROUNDING_ALLOWANCE))
        is_rationed = any(
            amount < self.cap(unit) and self._is_short(amount, unit) for unit, amount in held.items()
        )
        if is_rationed or "tokens" in held:
            return replace(limit, max_tokens=held.get("tokens", math.inf), is_rationed=is_rationed)
        return limit

    def _is_short(self, amount: float, unit: QuotaUnit) -> bool:
        return unit == self._limit.unit or amount < self.room_for(self.whole_tokens, unit)


def _exchange_rate(cost: CostModel, unit: QuotaUnit) -> float:
    """The most of `unit` that a model uses for one of the other unit, but for attention's FLOPs."""
    prices, flops = (cost.usd_per_million_input, cost.usd_per_million_output), 2e6 * cost.params
    if unit == "usd":
        return max(prices) / flops if flops else math.inf
    return flops / min(prices) if min(prices) else math.inf


def used_by(request: ResolvedRequest, bill: Bill | None) -> Amounts:
    """What quotas are charged. A hosted model may work unseen, so with no report its reservation counts."""
    if bill is None:
        return {}
    usd, flops, tokens = bill.used.usd, bill.used.flops, bill.prompt_tokens + bill.completion_tokens
    for call in bill.candidates:
        failed_at_once = (
            call.status == "failed" and not call.completion_tokens and call.seconds < MAX_TURNING_AWAY_S
        )
        member = request.pool.members[call.model]
        if call.estimated and member.backend.dialect.hosted and not failed_at_once:
            usd += call.cost.usd - call.used.usd
            flops += call.cost.flops - call.used.flops
            tokens += max(0, call.max_tokens + uncapped_thinking(member) - call.completion_tokens)
    return {"usd": usd, "flops": flops, "tokens": tokens}
