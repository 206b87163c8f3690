"""Why aiohttp carries the calls to workers: python -m benchmarks.transports"""

import asyncio
import time
from collections.abc import Awaitable, Callable

import httpx2
import orjson
import uvloop

from benchmarks.load import processes
from modi.providers import transport

NUM_CALLS = 4000
BODY = b'{"stream": true}'


async def calls_per_second(call: Callable[[], Awaitable[None]], num_connections: int) -> float:
    numbers, started = iter(range(NUM_CALLS)), time.perf_counter()

    async def client() -> None:
        for _ in numbers:
            await call()

    await asyncio.gather(*(client() for _ in range(num_connections)))
    return NUM_CALLS / (time.perf_counter() - started)


async def compare(url: str) -> None:
    unlimited = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
    async with (
        transport.open_session() as session,
        httpx2.AsyncClient(limits=unlimited, trust_env=False) as client,
    ):

        async def by_aiohttp() -> None:
            async with session.post(url, data=BODY) as response:
                assert [event async for event in transport.json_events(response)]

        async def by_httpx2() -> None:
            async with client.stream("POST", url, content=BODY) as response:
                events = [event.data async for event in httpx2.EventSource(response)]
                assert [orjson.loads(data) for data in events[:-1]]

        for name, call in (("aiohttp", by_aiohttp), ("httpx2", by_httpx2)):
            rates = [f"{await calls_per_second(call, count):,.0f} at {count}" for count in (1, 32, 256)]
            print(f"{name}: streamed calls a second, by connections: {', '.join(rates)}")


if __name__ == "__main__":
    with processes.worker() as worker:
        uvloop.run(compare(f"{worker.url}/v1/chat/completions"))
