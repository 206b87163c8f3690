"""Watches the memory and the open files of each replica."""

from collections.abc import Sequence

import psutil

from benchmarks.load.processes import Server
from benchmarks.soak.clients import Tally

MAX_GROWTH_MB = 10
MAX_MORE_FILES = 16


class Footprint:
    def __init__(self, replicas: Sequence[Server]) -> None:
        self._processes = [psutil.Process(each.process.pid) for each in replicas]
        self._files_before = [each.num_fds() for each in self._processes]
        self._memory_mb: list[list[float]] = []

    def measure(self) -> str:
        self._memory_mb.append([each.memory_info().rss / 1e6 for each in self._processes])
        return " and ".join(f"{mb:.0f} MB" for mb in self._memory_mb[-1])

    def audit(self, tally: Tally) -> None:
        files = [each.num_fds() for each in self._processes]
        print(f"Open files: {self._files_before} before, {files} after")
        for before, after in zip(self._files_before, files, strict=True):
            tally.faults["connections leaked"] += after - before > MAX_MORE_FILES
        # The first half is left out: the cache of conversations takes some 50,000 requests to fill.
        for history in zip(*self._memory_mb[len(self._memory_mb) // 2 :], strict=True):
            tally.faults["memory grew"] += history[-1] - history[0] > MAX_GROWTH_MB
