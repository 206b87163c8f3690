import asyncio
import json
from types import SimpleNamespace

import aiohttp
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modi.providers import transport

EVENTS = [["data: {}"], ["data:[DONE]"], ['data: "é\u2028"'], ["data: [1,", ": note", "data: 2]"], ["data:"]]
EVENTS += [[": keep-alive"], ["event: error", "data: 7", "id: 1"], []]


async def events_in(pieces):
    pieces = iter(pieces)

    async def read(size):
        return next(pieces, b"")

    response = SimpleNamespace(content_type="text/event-stream", content=SimpleNamespace(read=read))
    return [event async for event in transport.json_events(response)]


@given(st.lists(st.sampled_from(EVENTS)), st.sampled_from(["\n", "\r\n"]), st.integers(1, 40))
async def test_events_are_those_that_a_library_finds_however_the_bytes_arrive(events, newline, size):
    body = "".join(line + newline for lines in events for line in [*lines, ""]).encode()
    headers, request = {"content-type": "text/event-stream"}, httpx2.Request("GET", "/")
    expected = httpx2.EventSource(httpx2.Response(200, headers=headers, content=body, request=request))
    pieces = [body[at : at + size] for at in range(0, len(body), size)]
    assert await events_in(pieces) == [json.loads(e.data) for e in expected if e.data not in ("", "[DONE]")]


async def test_an_endless_event_is_broken_off():
    with pytest.raises(aiohttp.ClientPayloadError):
        await events_in(iter(lambda: b"x" * 2**20, None))


async def test_a_flood_of_events_lets_other_tasks_run():
    other = asyncio.create_task(asyncio.sleep(0))
    await events_in([b"data: 1234567\n\n\n" * (transport.MAX_BYTES_A_TURN // 16)] * 3)
    assert other.done()
