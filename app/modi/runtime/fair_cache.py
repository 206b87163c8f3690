"""A cache that API keys share without reading or crowding out each other's entries."""

import threading
from collections.abc import Hashable
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import TTLCache

Value = TypeVar("Value")


class FairCache(Generic[Value]):
    """A cache by owner. When it is full, the owner that holds most loses its least recently used entry."""

    def __init__(self, max_bytes: float, lifetime_s: float) -> None:
        self._max_bytes, self._lifetime_s = max_bytes, lifetime_s
        self._owned: dict[Hashable, TTLCache[Hashable, tuple[Value, int]]] = {}
        self._lock = threading.Lock()  # large requests and replies are handled on threads

    def __contains__(self, owner: Hashable) -> bool:
        return owner in self._owned

    def get(self, owner: Hashable, name: Hashable, renew: bool = False) -> Value | None:
        with self._lock:
            if (entry := self._owned[owner].get(name) if owner in self._owned else None) and renew:
                self._owned[owner][name] = entry
        return entry[0] if entry else None

    def put(self, owner: Hashable, name: Hashable, value: Value, num_bytes: int) -> None:
        if num_bytes > self._max_bytes:
            return
        with self._lock:
            if owner not in self._owned:
                self._owned[owner] = TTLCache(self._max_bytes, self._lifetime_s, getsizeof=itemgetter(1))
            self._owned[owner][name] = value, num_bytes
            while sum(each.currsize for each in self._owned.values()) > self._max_bytes:
                max(self._owned.values(), key=lambda each: each.currsize).popitem()
