"""Opt-in: set MODI_TEST_VLLM_URL, MODI_TEST_LLAMA_URL or MODI_TEST_OLLAMA_URL to a server's /v1 address."""

import json
import os

import httpx2
import pytest
from typer.testing import CliRunner

from modi.cli.main import app
from modi.discover import discover
from tests.support import quiz
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.service import MODELS, events_of, pool_of, service

PROVIDERS = {
    "MODI_TEST_VLLM_URL": "vllm",
    "MODI_TEST_LLAMA_URL": "llama.cpp",
    "MODI_TEST_OLLAMA_URL": "ollama",
}
PARAMS = 1e8
QUESTION = {"prompt": "What is the capital of France?", "temperature": 0}
STORY = {"prompt": "Write a very long story about a lighthouse keeper.", "temperature": 0}
FRANCE = [{"role": "user", "content": QUESTION["prompt"]}]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris"]}},
    "required": ["city"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module", params=PROVIDERS)
def server(request):
    if not (url := os.environ.get(request.param)):
        pytest.skip(f"{request.param} is not set")
    return url, PROVIDERS[request.param]


@pytest.fixture(scope="module")
def client(server):
    url, _ = server
    served = httpx2.get(f"{url}/models").json()["data"][0]["id"]
    models = [
        {"name": name, "model": served, "url": url, "params": PARAMS, "response_format": True}
        for name in ("one", "two")
    ]
    with service({"models": models}) as client:
        yield client


@pytest.fixture
def context(client):
    return client.get("/pool").json()["models"][0]["context"] or pytest.skip("it reports no context")


def test_answers_side_by_side_and_bills_the_servers_own_count(client):
    reply = client.post("/generate", json={**QUESTION, "policy": "all", "max_tokens": 24}).json()
    assert "Paris" in reply["text"]
    assert [each["estimated"] for each in reply["candidates"]] == [False, False]
    tokens = sum(each["prompt_tokens"] + each["completion_tokens"] for each in reply["candidates"])
    assert reply["budget"]["spent"] == 2 * PARAMS * tokens


def test_a_tight_budget_is_used_to_the_last_token_and_no_further(client, context):
    reply = client.post("/generate", json={**STORY, "budget": {"flops": 2 * PARAMS * 70.5}}).json()
    assert (reply["finish_reason"], reply["budget"]["spent"]) == ("length", 2 * PARAMS * 70)


def test_an_answer_is_capped_to_the_context(client, context):
    body = {**QUESTION, "models": ["one"], "max_tokens": 10**6, "stop": ".", "budget": {"flops": 1e18}}
    [candidate] = client.post("/generate", json=body).json()["candidates"]
    assert candidate["status"] == "ok"
    assert candidate["max_tokens"] + candidate["prompt_tokens"] <= context


def test_a_prompt_past_the_context_is_refused_unspent(client, context):
    reply = client.post("/generate", json={"prompt": "word " * context})
    assert (reply.status_code, reply.json()["error"]["code"]) == (422, "prompt_too_long")


def test_tokens_stream(client):
    events = events_of(
        client.post("/generate", json={**STORY, "policy": "single", "stream": True, "max_tokens": 20})
    )
    pieces = [data["text"] for name, data in events if name == "delta"]
    assert len(pieces) > 5
    assert "".join(pieces) == events[-1][1]["text"]


def test_hanging_up_closes_the_call(client):
    with client.stream("POST", "/generate", json={**STORY, "policy": "single", "stream": True}) as response:
        assert any(line == "event: delta" for line in response.iter_lines())
    assert eventually(lambda: counted(client, "modi_requests_total", outcome="cancelled") == 1, seconds=2)


def chat(client, model="one", **fields):
    body = {"model": model, "messages": FRANCE, "max_tokens": 8, "temperature": 0, **fields}
    return client.post("/v1/chat/completions", json=body)


async def test_init_finds_the_provider_and_what_works(server):
    url, provider = server
    entry = (await discover([url], None))[0].entry
    assert (entry["provider"], entry["response_format"], entry["logprobs"]) == (provider, True, True)


def test_untidy_fields_and_messages_get_an_answer(client):
    parts = [{"type": "text", "text": QUESTION["prompt"]}]
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    fields = {"top_p": 0, "top_k": 5, "temperature": 0.5, "reasoning_effort": "xhigh", "verbosity": "low"}
    reply = chat(client, "modi", messages=messages, max_stages=1, **fields).json()
    assert "Paris" in reply["choices"][0]["message"]["content"]


def test_logprobs_and_cached_tokens_come_back(client):
    chat(client)
    reply = chat(client, logprobs=True, top_logprobs=2).json()
    [choice] = reply["choices"]
    assert "".join(each["token"] for each in choice["logprobs"]["content"]).startswith(
        choice["message"]["content"]
    )
    assert len(choice["logprobs"]["content"][0]["top_logprobs"]) == 2
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] < reply["usage"]["prompt_tokens"]


def test_a_servers_refusal_stays_a_free_400(client):
    reply = chat(client, response_format={"type": "nonsense"})
    assert (reply.status_code, reply.json()["error"]["budget"]["spent"]) == (400, 0)


def test_a_schema_is_kept_on_the_other_two_routes(client):
    fields, wanted = (
        {"model": "modi", "temperature": 0, "max_stages": 1},
        {"type": "json_schema", "schema": CITY},
    )
    body = {"input": FRANCE, "max_output_tokens": 32, "text": {"format": wanted}}
    response = client.post("/v1/responses", json=fields | body).json()
    body = {"messages": FRANCE, "max_tokens": 32, "output_config": {"format": wanted}}
    message = client.post("/v1/messages", json=fields | body).json()
    texts = response["output"][0]["content"][0]["text"], message["content"][0]["text"]
    assert list(map(json.loads, texts)) == [{"city": "Paris"}] * 2


def test_the_cap_holds_with_tools_and_their_results(client, context):
    call = {"id": "abc123def", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Paris"}
    messages = [*FRANCE, {"role": "assistant", "content": "", "tool_calls": [call]}, result]
    tools = [{"type": "function", "function": {"name": "find", "parameters": CITY}}]
    bill = chat(client, messages=messages, tools=tools).json()["modi"]
    tight = chat(
        client, messages=messages, tools=tools, budget={"flops": bill["budget"]["spent"] + 16 * PARAMS}
    )
    assert tight.json()["modi"]["budget"]["spent"] == bill["budget"]["spent"]


def test_confidence_and_self_checks_reach_the_records(server, tmp_path):
    url, provider = server
    served = httpx2.get(f"{url}/models").json()["data"][0]["id"]
    models = [{"name": "one", "model": served, "url": url, "params": PARAMS, "provider": provider}]
    (pool := tmp_path / "pool.yaml").write_text(json.dumps({"models": models}))
    (prompts := tmp_path / "prompts.csv").write_text("prompt\nIs Paris the capital of France?\n")
    flags = ["-c", pool, "--out", out := tmp_path / "out.jsonl", "--max-tokens", 512, "--self-check"]
    flags += ["--temperature", 0]
    assert CliRunner().invoke(app, list(map(str, ["collect", prompts, *flags]))).exit_code == 0
    [answer] = json.loads(out.read_text())["candidates"]
    assert answer["finish_reason"] == "stop"  # one that is cut short gets no self-check
    assert answer["min_logprob"] < answer["mean_logprob"] < 0 < answer["self_check"] < 1


def test_a_router_that_reads_confidence_gets_it(server, quiz_router):
    url, provider = server
    served = httpx2.get(f"{url}/models").json()["data"][0]["id"]
    changes = {name: {"model": served, "provider": provider} for name in MODELS}
    with service(pool_of(url, changes, router=quiz_router)) as client:
        body = {"prompt": quiz.QUESTION.format(7), "max_tokens": 8, "target": {"cost": 0.45}}
        first, *_ = client.post("/generate", json=body).json()["candidates"]
    assert first["model"] == "small" and first["mean_logprob"] < 0


def test_late_instructions_are_counted_as_they_are_sent(client, context):
    messages = [*FRANCE, {"role": "system", "content": "Be brief."}]
    route = client.post("/route", json={"messages": messages, "models": ["one"]}).json()
    assert (
        chat(client, messages=messages).json()["usage"]["prompt_tokens"]
        == route["models"][0]["prompt_tokens"]
    )
