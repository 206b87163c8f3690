"""What a process keeps of its latest requests, for /pool. It holds no text."""

from typing import NamedTuple, Self

from modi.reply import Bill, Candidate, Reply, Spend

NUM_RECENT_REQUESTS = 1000


class RecentCall(NamedTuple):
    model: str
    used: Spend
    seconds: float
    failed: bool
    won: bool


class RecentRequest(NamedTuple):
    calls: list[RecentCall]
    used: Spend
    saved: Spend

    @classmethod
    def of(cls, bill: Bill) -> Self:
        if isinstance(bill, Reply):
            winner, saved = _source_of(bill), bill.baseline.saved
        else:
            winner, saved = None, Spend(flops=-bill.used.flops, usd=-bill.used.usd)
        calls = [
            RecentCall(c.model, c.used, c.seconds, c.status in ("failed", "timeout", "empty"), c is winner)
            for c in bill.candidates
        ]
        return cls(calls, bill.used, saved)


def _source_of(reply: Reply) -> Candidate | None:
    """A model may also have been asked for a self-check, or in a call that failed."""
    for each in reversed(reply.candidates):
        if (each.model, each.purpose, each.text) == (reply.model, "answer", reply.text):
            return each
    return None
