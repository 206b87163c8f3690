"""The record of each request. `key=None` reaches every key's."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, insert, select, true, update

from modi.server.store import usage
from modi.server.store.rows import Entry, stored_user
from modi.server.store.schema import requests
from modi.server.store.views import RequestPage, RequestSummary, StoredRequest


def add(connection: Connection, entries: Sequence[Entry]) -> None:
    """Store a batch with its totals, unless a commit that seemed to fail has done so."""
    first = entries[0].row["record_id"]
    if connection.scalar(select(requests.c.record_id).where(requests.c.record_id == first)) is None:
        connection.execute(insert(requests), [entry.row for entry in entries])
        usage.add(connection, [line for entry in entries for line in entry.lines])


def find(connection: Connection, record_id: str, key: str | None) -> StoredRequest | None:
    row = connection.execute(select(requests).where(requests.c.record_id == record_id, _of(key))).first()
    return StoredRequest.model_validate(row._asdict()) if row else None


def set_score(connection: Connection, record_id: str, key: str | None, score: float) -> bool:
    change = update(requests).where(requests.c.record_id == record_id, _of(key)).values(score=score)
    return connection.execute(change).rowcount > 0


def page(
    connection: Connection, key: str | None, user: str | None, before: str | None, size: int
) -> RequestPage:
    query = select(*(requests.c[name] for name in RequestSummary.model_fields)).where(_of(key))
    if user is not None:
        query = query.where(requests.c.user == stored_user(user))
    if before:
        query = query.where(requests.c.record_id < before)
    rows = connection.execute(query.order_by(requests.c.record_id.desc()).limit(size + 1)).all()
    found = [RequestSummary.model_validate(row._asdict()) for row in rows[:size]]
    return RequestPage(requests=found, next=found[-1].record_id if len(rows) > size else None)


def _of(key: str | None) -> ColumnElement[bool]:
    return true() if key is None else requests.c.key == key
