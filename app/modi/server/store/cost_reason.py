"""Says in one sentence what a stored bill's cost went on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

# The largest parts are named until they come to this share.
ENOUGH_SHARE = 0.8
_FAILED = ("failed", "timeout", "empty", "cancelled")


def cost_reason(bill: Mapping[str, Any], answered_by: str | None) -> str:
    """What most of the cost went on: in money where the request cost any, and otherwise in FLOPs."""
    unit = "usd" if bill.get("used", {}).get("usd") else "flops"
    parts: dict[str, float] = defaultdict(float)
    for name, amount in _parts(bill, answered_by, unit) if bill else ():
        parts[name] += amount
    total, covered = sum(parts.values()), 0.0
    clauses: list[str] = []
    if not total:
        return "Nothing was billed."
    for name in sorted(parts, key=parts.__getitem__, reverse=True):
        if covered < ENOUGH_SHARE * total:
            covered += parts[name]
            clauses.append(f"{parts[name] / total:.0%} {'on' if clauses else 'went on'} {name}")
    return "; ".join(clauses) + "."


def _parts(bill: Mapping[str, Any], answered_by: str | None, unit: str) -> Iterator[tuple[str, float]]:
    calls = bill["candidates"]
    answers = [call for call in calls if call["purpose"] == "answer" and call["status"] not in _FAILED]
    returned = next((call for call in reversed(answers) if call["model"] == answered_by), None)
    others = ", ".join(dict.fromkeys(call["model"] for call in answers if call is not returned))
    yield "the router", bill["cost"]["predictor"][unit]
    if not any(call["purpose"] == "fusion" for call in calls):
        yield "merging the answers", bill["cost"]["fuser"][unit]
    for call in calls:
        amount = call["used"][unit]
        if call is returned or len(calls) == 1:
            yield from _reading_and_writing(call, amount)
        elif call in answers:
            yield f"{'further ' if returned else ''}answers from {others}", amount
        elif call["status"] in _FAILED:
            yield "calls that failed or were stopped", amount
        else:
            yield "merging the answers" if call["purpose"] == "fusion" else "checking the answers", amount


def _reading_and_writing(call: Mapping[str, Any], amount: float) -> Iterator[tuple[str, float]]:
    def tokens(name: str, part: str, word: str) -> str:
        return f"{call[name]:,} tokens" + (f" ({call[part]:,} {word})" if call.get(part) else "")

    reading = f"reading {tokens('prompt_tokens', 'cached_tokens', 'cached')}"
    writing = f"writing {tokens('completion_tokens', 'reasoning_tokens', 'of thinking')}"
    if (share := call.get("prompt_share")) is None:  # database format 1 did not keep it
        yield f"{call['model']} {reading} and {writing}", amount
    else:
        yield f"{call['model']} {reading}", amount * share
        yield f"{call['model']} {writing}", amount * (1 - share)
