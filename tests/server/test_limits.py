"""What a client can hold of the service before, and after, its request's work."""

import gc
import json
import select
import socket
import tracemalloc

import pytest

from modi.server import connection, middleware
from modi.server.context import Exchange
from modi.server.routes.generation import GenerateWriter
from tests.support.databases import ask, bearer, key
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.service import events_of, pool_of, service
from tests.support.worker import Say

MAX_WAIT_S = 60  # an evaluation's reply waits for a new process
MAX_MEMORY_BYTES = 48 * 2**20


@pytest.fixture
def connect(stack):
    """Opens a socket on which no step may take long. From the first on, memory is capped too."""

    def open_socket(client, first_bytes=b""):
        if not tracemalloc.is_tracing():
            tracemalloc.start()
        opened = stack.enter_context(socket.socket())
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        opened.settimeout(MAX_WAIT_S)
        opened.connect((client.base_url.host, client.base_url.port))
        opened.sendall(first_bytes)
        return opened

    yield open_socket
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < MAX_MEMORY_BYTES


def head(path, length, name="search"):
    headers = (
        f"authorization: Bearer secret-{name}\r\ncontent-type: application/json\r\ncontent-length: {length}"
    )
    return f"POST {path} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n\r\n".encode()


def is_closed(opened):
    try:
        while opened.recv(2**16):
            pass
    except ConnectionError:
        pass
    return True


def in_flight(client):
    return counted(client, "modi_requests_in_flight")


@pytest.mark.parametrize(
    "start",
    [
        b"GET /health HTTP/1.1\r\nx-big: ",
        b"GET /health?",
        b"POST /generate HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\nx-trailer: ",
    ],
)
def test_a_head_of_fifty_megabytes_is_cut_off(client, connect, start):
    opened = connect(client, start)
    with pytest.raises(ConnectionError):
        for _ in range(800):
            opened.sendall(b"a" * 2**16)


def test_too_many_or_too_long_headers_get_an_error_in_json(client):
    for headers in ({"x-big": "a" * 66_000}, {f"x-{n}": "a" for n in range(201)}):
        reply = client.get("/health", headers=headers)
        assert (reply.status_code, reply.json()["error"]["code"]) == (431, "headers_too_large")
    assert client.post(
        "/generate", json={"prompt": "a " * 200_000}, headers={"x-big": "a" * 60_000}
    ).is_success


@pytest.mark.parametrize(
    "said", [b"", b"GET /health HTT", b"GET /health HTTP/1.1\r\n\r\n", head("/generate", 2**30)]
)
def test_a_silent_or_slow_connection_is_closed(client, connect, monkeypatch, said):
    has_head = b"\r\n\r\n" in said
    monkeypatch.setattr(connection, "HEAD_TIMEOUT_S", 600 if has_head else 0.2)
    opened = connect(client, said)
    if has_head:
        assert opened.recv(4096).startswith(b"HTTP/1.1")
        monkeypatch.setattr(connection, "HEAD_TIMEOUT_S", 0.2)
        opened.sendall(b"GET /he")
    assert is_closed(opened)


def test_a_slow_body_gets_a_408(client, connect, monkeypatch):
    monkeypatch.setattr(middleware, "BODY_TIMEOUT_S", 0.05)
    assert connect(client, head("/generate", 100) + b"{").recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("padding", [0, 70_000], ids=["small", "large"])
def test_a_hang_up_closes_the_call(client, worker, connect, stream, padding):
    worker.script = Say(wait=600)
    body = json.dumps({"prompt": "Hi", "stream": stream, "models": ["small"]}).encode() + b" " * padding
    opened = connect(client, head("/generate", len(body)))
    eventually(lambda: in_flight(client) == 1)
    opened.sendall(body)
    eventually(lambda: worker.calls)
    opened.close()
    eventually(lambda: counted(client, "modi_http_requests_total", status="499") == 1)
    eventually(lambda: not worker.calls[0].open)
    assert in_flight(client) == 0


@pytest.mark.parametrize("padding", [0, 300_000])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_an_offer_to_upgrade_to_http_2_is_declined_and_the_body_is_read(client, padding, is_chunked):
    """Java's HTTP client makes that offer by default."""
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
    body = b'{"prompt": "Hi"}' + b" " * padding
    headers = offer | {"content-type": "application/json"}
    for _ in range(2):
        reply = client.post("/generate", content=iter([body]) if is_chunked else body, headers=headers)
        assert reply.json()["text"] == "The answer is 4."
    assert client.get("/health", headers=offer).is_success


def test_a_body_that_arrives_with_an_offer_to_upgrade_is_read(client, connect):
    offer = b"\r\nconnection: close, upgrade\r\nupgrade: h2c\r\n\r\n"
    opened = connect(client, head("/generate", 16).replace(b"\r\n\r\n", offer) + b'{"prompt": "Hi"}')
    assert opened.recv(99).startswith(b"HTTP/1.1 200")


def test_an_idle_connection_does_not_keep_its_last_request(client):
    client.post("/generate", json={"prompt": "Hi"}, headers={"x-request-id": "last"}).raise_for_status()

    def is_kept():
        gc.collect()
        return any(type(each) is Exchange and each.request_id == "last" for each in gc.get_objects())

    eventually(lambda: not is_kept())


def test_an_unforeseen_error_shows_nothing_of_itself(client, monkeypatch):
    def fail(*_):
        raise RuntimeError("private")

    monkeypatch.setattr(GenerateWriter, "finish", fail)
    whole, streamed = (client.post("/generate", json={"prompt": "Hi", "stream": s}) for s in (False, True))
    assert (whole.status_code, whole.json()["error"]["code"]) == (500, "internal_error")
    assert events_of(streamed)[-1][1]["error"]["code"] == "internal_error"
    assert "private" not in whole.text + streamed.text


def test_silent_connections_make_way_for_new_ones(client, connect, monkeypatch):
    monkeypatch.setattr(connection, "MAX_CONNECTIONS", 5)
    monkeypatch.setattr(connection, "HEAD_TIMEOUT_S", 600)
    silent = [connect(client) for _ in range(30)]
    assert client.get("/health").is_success
    eventually(lambda: len(select.select(silent, [], [], 0)[0]) >= 25)


def test_one_keys_unfinished_bodies_leave_slots_for_others(serve, connect):
    client = serve(api_keys=[key("search"), key("ads")], server={"max_requests": 10})
    for _ in range(12):
        connect(client, head("/generate", 100) + b"{")
    eventually(lambda: counted(client, "modi_refusals_total", code="too_many_concurrent") == 4)
    assert (ask(client).status_code, ask(client, "ads").status_code) == (429, 200)


def test_a_key_has_at_most_its_own_number_of_requests(serve, connect):
    client = serve(api_keys=[key("search", max_concurrent=1)])
    first = connect(client, head("/generate", 100) + b"{")
    eventually(lambda: in_flight(client) == 1)
    assert ask(client).json()["error"]["code"] == "too_many_concurrent"
    assert client.get("/pool", headers=bearer("search")).is_success
    assert client.post("/route", json={"prompt": "Hi"}, headers=bearer("search")).is_success
    body = {"model": "modi", "messages": [{"role": "user", "content": "Hi"}]}
    assert client.post("/v1/messages/count_tokens", json=body, headers=bearer("search")).is_success
    first.close()
    eventually(lambda: ask(client).is_success)


@pytest.mark.slow
def test_an_unread_stream_loses_its_slot(client, worker, connect, monkeypatch):
    monkeypatch.setattr(connection, "UNREAD_TIMEOUT_S", 0.2)
    shrink_send_buffers(monkeypatch)
    worker.script = Say("word " * 10**4, pace=1e-4, end="stall")
    body = json.dumps({"prompt": "Go on", "stream": True, "models": ["small"], "max_tokens": 10**6}).encode()
    connect(client, head("/generate", len(body)) + body)
    eventually(lambda: counted(client, "modi_requests_total", outcome="cancelled") == 1)
    assert in_flight(client) == 0


def shrink_send_buffers(monkeypatch):
    """So that a few kilobytes fill them."""
    made = connection.BoundedProtocol.connection_made

    def connection_made(self, transport):
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        transport.set_write_buffer_limits(4096)
        made(self, transport)

    monkeypatch.setattr(connection.BoundedProtocol, "connection_made", connection_made)


def test_an_evaluation_is_admitted_before_its_body_is_read(serve, connect):
    client = serve(api_keys=[key("search"), key("ads")])
    for _ in range(40):
        connect(client, head("/eval/plan", 32 * 2**20) + b"{")
    eventually(lambda: counted(client, "modi_refusals_total", code="overloaded") == 37)
    assert in_flight(client) == 3
    assert client.post("/eval/plan", json={}, headers=bearer("ads")).status_code == 422


@pytest.mark.slow
def test_an_unread_plan_holds_up_nobody_and_loses_its_slot(client, connect, monkeypatch):
    shrink_send_buffers(monkeypatch)
    monkeypatch.setattr(connection, "UNREAD_TIMEOUT_S", 0.2)
    body = json.dumps({"prompts": 300, "questions": 300, "cells": 80_000}).encode()
    unread = connect(client, head("/eval/plan", len(body)) + body)
    assert unread.recv(12) == b"HTTP/1.1 200"
    assert client.post("/eval/plan", json={}).status_code == 422
    eventually(lambda: in_flight(client) == 0)


def test_a_service_with_no_keys_answers_only_to_local_names(worker):
    with service(pool_of(worker.url), local_only=True) as client:
        for host in ("localhost:8000", "LOCALHOST.", "127.0.0.1", "[::1]:80", "modi.localhost"):
            assert client.get("/pool", headers={"host": host, "origin": f"http://{host}"}).is_success
        for name in (
            "example.com",
            "localhost.example.com",
            "127.0.0.1.example.com",
            "10.0.0.1",
            "null",
            "[",
        ):
            for headers in ({"host": name}, {"origin": f"http://{name}"}, {"origin": name}):
                for path in ("/pool", "/metrics"):
                    assert client.get(path, headers=headers).json()["error"]["code"] == "not_local"
    with service(pool_of(worker.url, api_keys=[key("search")]), local_only=True) as client:
        assert client.get("/pool", headers={"host": "example.com"} | bearer("search")).is_success
