"""Without a database: the latest bills that their clients never got, because they hung up."""

from collections import OrderedDict

from modi.server.store.views import StoredRequest
from modi.server.teams.entries import entry_of
from modi.server.telemetry.request_record import RequestRecord

MAX_KEPT = 1000


class UnsentBills:
    def __init__(self) -> None:
        self._kept: OrderedDict[str, StoredRequest] = OrderedDict()

    def on_end(self, record: RequestRecord, route: str, status: int, seconds: float) -> None:
        if record.hung_up:
            stored = StoredRequest.model_validate(entry_of(record, route, status, seconds).row)
            self._kept[stored.record_id] = stored
            if len(self._kept) > MAX_KEPT:
                self._kept.popitem(last=False)

    def find(self, record_id: str, key: str | None) -> StoredRequest | None:
        stored = self._kept.get(record_id)
        return stored if stored and key in (None, stored.key) else None
