"""Whatever a worker streams, the client gets an answer or an error with a bill."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.damage import damaged_json
from tests.support.service import pool_of, service
from tests.support.worker import Say, Worker

TOKEN = {"token": "4", "logprob": -0.1, "bytes": [52]}
CALL = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
USAGE = {"prompt_tokens": 11, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 2}}
STREAM = [
    {"choices": [{"delta": {"reasoning": "Hm.", "content": [{"type": "text", "text": "It is "}]}}]},
    {"choices": [{"delta": {"content": "4"}, "logprobs": {"content": [TOKEN | {"top_logprobs": [TOKEN]}]}}]},
    {"choices": [{"delta": {"tool_calls": [CALL], "refusal": None}}], "error": None},
    {"choices": [{"delta": {}, "finish_reason": "tool_calls"}], "usage": USAGE},
]
MESSAGES = [{"role": "user", "content": "Add 2 and 2."}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
WITH_LOGPROBS = {"model": "small", "input": MESSAGES, "include": ["message.output_text.logprobs"]}
REQUESTS = [
    ("/generate", {"messages": MESSAGES, "policy": "all"}),
    ("/v1/chat/completions", {"model": "modi", "messages": MESSAGES, "tools": TOOLS}),
    ("/v1/chat/completions", {"model": "small", "messages": MESSAGES, "logprobs": True, "top_logprobs": 1}),
    ("/v1/responses", {"model": "small", "input": MESSAGES}),
    ("/v1/responses", WITH_LOGPROBS),
    ("/v1/messages", {"model": "small", "messages": MESSAGES, "max_tokens": 64}),
]


@pytest.fixture(scope="module")
def served():
    able = {name: {"tools": True, "logprobs": True} for name in ("small", "medium", "large")}
    with Worker().running() as worker, service(pool_of(worker.url, able)) as client:
        yield worker, client


@pytest.mark.parametrize("alternatives", [5, "4", [5], {"4": -0.1}])
def test_an_answer_outlives_its_damaged_logprobs(served, alternatives):
    worker, client = served
    choice = {"delta": {"content": "4"}, "logprobs": {"content": [TOKEN | {"top_logprobs": alternatives}]}}
    worker.script = Say(raw=[json.dumps({"choices": [choice | {"finish_reason": "stop"}]}), "[DONE]"])
    (part,) = client.post("/v1/responses", json=WITH_LOGPROBS).json()["output"][0]["content"]
    assert (part["text"], part["logprobs"]) == ("4", [])


@pytest.mark.slow
@settings(max_examples=400)
@given(data=st.data(), request=st.sampled_from(REQUESTS), stream=st.booleans())
def test_a_damaged_chunk_is_never_our_fault(served, data, request, stream):
    (worker, client), (path, body), chunks = served, request, list(STREAM)
    at = data.draw(st.integers(0, len(chunks) - 1))
    chunks[at] = data.draw(damaged_json(chunks[at]))
    worker.script = Say(raw=[*map(json.dumps, chunks), "[DONE]"])
    reply = client.post(path, json=body | {"stream": stream}, timeout=10)
    assert reply.status_code in (200, 502), reply.text
    assert "internal_error" not in reply.text and "an unexpected" not in reply.text
