"""What is handed to the database."""

from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

from modi.server.store.views import Dimension

MAX_USER_LENGTH = 256


class Line(NamedTuple):
    """What one request adds to one model's totals."""

    day: str
    key: str
    user: str  # empty for none
    model: str
    requests: int = 0
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    flops: float = 0.0
    usd: float = 0.0
    saved_flops: float = 0.0
    saved_usd: float = 0.0


def stored_user(user: str) -> str:
    """PostgreSQL takes neither NUL nor half a surrogate pair, and bounds what it indexes."""
    return user[:MAX_USER_LENGTH].encode(errors="replace").decode().replace("\0", "?")


class Entry(NamedTuple):
    """One request: its row, and what it adds to the totals."""

    row: dict[str, Any]
    lines: Sequence[Line]


class UsageQuery(NamedTuple):
    by: Sequence[Dimension]
    since: date | None = None  # the first of `until`'s month
    until: date | None = None  # today
    key: str | None = None
    user: str | None = None
    max_rows: int | None = None


def dimensions(given: Sequence[str]) -> list[str]:
    """Each of `given` may list several, with commas."""
    names = (name.strip().lower() for each in given for name in each.split(","))
    return list(dict.fromkeys(filter(None, names)))
