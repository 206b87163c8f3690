"""The listening socket."""

import asyncio
import signal
import socket

import uvloop

from modi.server import run

NUM_WAITING = 64


def test_waiting_connections_are_accepted_within_a_few_turns_of_the_loop(stack, monkeypatch):
    """Under load a turn takes tens of milliseconds, which each connection in the queue would add."""
    monkeypatch.setattr(run, "tune_collector", lambda: None)
    stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    listener, turn, served_in = socket.create_server(("127.0.0.1", 0)), 0, []
    for _ in range(NUM_WAITING):
        waiting = stack.enter_context(socket.create_connection(listener.getsockname()))
        waiting.sendall(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n")

    async def app(scope, receive, send):
        served_in.append(turn)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def serve_them():
        nonlocal turn
        serving = asyncio.create_task(run.serve_app(app, listener, drain_s=1))
        async with asyncio.timeout(20):
            while len(served_in) < NUM_WAITING:
                turn += 1
                await asyncio.sleep(0)
        signal.raise_signal(signal.SIGTERM)
        await serving

    uvloop.run(serve_them())
    assert served_in[-1] - served_in[0] < NUM_WAITING / 2
