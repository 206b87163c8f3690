"""A hosted model's prices and context, from the data that ships in `genai-prices`. It uses no network."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

# The cap must cover a prompt that is all written to the cache, and an answer that is all thinking.
_UNITS = (
    *(("input", "input_mtok"), ("input", "cache_write_mtok")),
    *(("output", "output_mtok"), ("output", "output_reasoning_mtok")),
    ("cached_input", "cache_read_mtok"),
)
# Charged on a plain chat, and not by its tokens.
_FEES = ("requests_kcount", "output_citation_mtok", "input_text_messages_kcount")


def suggested(model_id: str, url: str, provider: str) -> dict[str, Any]:
    """Pool-file keys, at the highest prices; none for an unknown model, or one with other fees."""
    from genai_prices.data_snapshot import get_snapshot
    from genai_prices.types import TieredPrices

    snapshot = get_snapshot()
    try:
        seller = snapshot.find_provider(None, None, url).id
    except LookupError:
        seller = provider
    try:
        _, model = snapshot.find_provider_model(model_id, None, seller, None)
    except LookupError:
        return {}
    contexts, rates = [model.context_window], defaultdict[str, float](float)
    for prices in _still_to_apply(model.prices):
        if any(getattr(prices, fee, None) for fee in _FEES):
            return {}
        for unit, name in _UNITS:
            rate = getattr(prices, name, None)
            if isinstance(rate, TieredPrices):
                # A longer prompt is billed at another rate, which one price cannot hold.
                contexts += [tier.start for tier in rate.tiers]
                rate = rate.base
            if rate is not None:
                rates[unit] = max(rates[unit], float(rate))
    if "input" not in rates or "output" not in rates:
        return {}
    if "cached_input" in rates:
        rates["cached_input"] = min(rates["cached_input"], rates["input"])
    context = min(filter(None, contexts), default=None)
    return {"usd_per_million": dict(rates)} | ({"context": context} if context else {})


def _still_to_apply(prices: Any) -> list[Any]:
    """Those of every hour, and any announced. An entry whose date has come replaces all before it."""
    from genai_prices.types import StartDateConstraint

    if not isinstance(prices, list):
        return [prices]
    applying: list[Any] = []
    for each in prices:
        if isinstance(each.constraint, StartDateConstraint) and each.constraint.active(datetime.now(UTC)):
            applying.clear()
        applying.append(each.prices)
    return applying
