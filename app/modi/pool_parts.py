"""The parts of a pool that the next one may take over, so that a reload loads only what has changed."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar


class _Closable(Protocol):
    async def close(self) -> None: ...


Part = TypeVar("Part", bound=_Closable)


@dataclass(slots=True, eq=False)
class _Entry:
    settings: object
    part: Any
    num_pools: int = 0


class SharedParts:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    async def use(self, stack: AsyncExitStack, settings: object, make: Callable[[], Awaitable[Part]]) -> Part:
        """The part with these settings, made if no pool has it. It is closed with the last pool's stack."""
        entry = next((each for each in self._entries if each.settings == settings), None)
        if entry is None:
            entry = _Entry(settings, await make())
            self._entries.append(entry)
        entry.num_pools += 1
        stack.push_async_callback(self._let_go, entry)
        part: Part = entry.part
        return part

    async def _let_go(self, entry: _Entry) -> None:
        entry.num_pools -= 1
        if not entry.num_pools:
            self._entries.remove(entry)
            await entry.part.close()


def stamp(path: Path | None) -> object:
    """Changes when a file does, or any file in a folder."""
    if path is None:
        return None
    try:
        files = sorted(filter(Path.exists, path.glob("[!.]*"))) if path.is_dir() else [path]
        return [
            (file, info.st_ino, info.st_size, info.st_mtime_ns) for file in files for info in [file.stat()]
        ]
    except OSError:
        return None
