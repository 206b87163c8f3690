"""Opt-in: set MODI_TEST_LLAMA_COMMAND to `llama-server -m FILE`, which these tests start and kill."""

import json
import os
import shlex
import subprocess
from contextlib import suppress

import httpx2
import pytest

from tests.support.loop import eventually
from tests.support.service import free_port, service

PARAMS = 1e8
COUNTING = {"prompt": "Count from 1 to 500: 1, 2, 3, 4, 5, 6, 7,", "temperature": 0, "models": ["llama"]}


class LlamaServer:
    def __init__(self, command):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._command = [*shlex.split(command), "--host", "127.0.0.1", "--port", str(port), "--parallel", "1"]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        eventually(self._is_ready, 60)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def slot(self):
        return httpx2.get(f"{self.url}/slots").json()[0]

    def num_written(self):
        """By its own count, for the latest call."""
        return self.slot().get("next_token", [{}])[0].get("n_decoded", 0)

    def _is_ready(self):
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{self.url}/health").is_success


@pytest.fixture
def llama(stack):
    server = LlamaServer(
        os.environ.get("MODI_TEST_LLAMA_COMMAND") or pytest.skip("no MODI_TEST_LLAMA_COMMAND")
    )
    server.start()
    stack.callback(server.kill)
    return server


@pytest.fixture
def client(stack, llama, worker):
    endless = {"ignore_eos": True}
    models = [
        {"name": "llama", "url": f"{llama.url}/v1", "params": PARAMS, "quality": 0.9, "extra_body": endless},
        {"name": "spare", "url": worker.url, "params": PARAMS / 2, "quality": 0.1},
    ]
    return stack.enter_context(service({"models": models}))


def test_stop_ends_the_work_and_bills_what_was_written(client, llama):
    with client.stream("POST", "/generate", json=COUNTING | {"stream": True}) as response:
        deltas = (line for line in response.iter_lines() if line == "event: delta")
        assert len(list(zip(range(40), deltas, strict=False))) == 40
    eventually(lambda: not llama.slot()["is_processing"], 5)
    path = f"/requests/{response.headers['x-record-id']}"
    bill = eventually(lambda: client.get(path).json().get("bill"))
    [call], written = bill["candidates"], llama.num_written()
    assert 40 <= written < 100 and call["completion_tokens"] == pytest.approx(written, abs=20)
    assert (
        2 * PARAMS * (call["prompt_tokens"] + written)
        <= bill["budget"]["spent"]
        < bill["budget"]["limit"] / 10
    )


def test_a_killed_server_is_stood_in_for_and_gets_its_traffic_back(client, llama):
    def model_asked():
        return client.post("/generate", json={"prompt": "Hello", "max_tokens": 4}).json()["model"]

    assert model_asked() == "llama"
    held_back = {"models": None, "stream": True, "policy": "all"}
    with client.stream("POST", "/generate", json=COUNTING | held_back) as response:
        eventually(lambda: llama.num_written() > 10)
        llama.kill()
        reply = json.loads(response.read().rpartition(b"\ndata: ")[2])
    assert {call["model"]: call["status"] for call in reply["candidates"]} == {
        "llama": "failed",
        "spare": "ok",
    }
    assert reply["model"] == model_asked() == "spare"
    llama.start()
    eventually(lambda: model_asked() == "llama")
