import asyncio
import base64
import struct

import openai
import pytest
from aiohttp import web

from tests.support.worker import Worker

USD_A_TOKEN = 1e-6


class Embedder(Worker):
    """Each character is a token, and a text's embedding is its length."""

    status, reports_usage, wait, max_inputs = 200, True, 0, None

    def application(self):
        app = super().application()
        app.router.add_post("/v1/embeddings", self._embed)
        return app

    async def _embed(self, request):
        self.calls.append((body := await request.json(), request.headers.get("authorization")))
        await asyncio.sleep(self.wait)
        if self.status != 200:
            return web.json_response({"error": {"message": "too long"}}, status=self.status)
        inputs = body["input"] if isinstance(body["input"], list) else [body["input"]]
        vectors = [[float(len(each))] for each in inputs[: self.max_inputs]]
        if body.get("encoding_format") == "base64":
            vectors = [base64.b64encode(struct.pack("<f", *each)).decode() for each in vectors]
        data = [{"object": "embedding", "index": at, "embedding": each} for at, each in enumerate(vectors)]
        usage = {"usage": {"prompt_tokens": sum(map(len, inputs))}} if self.reports_usage else {}
        return web.json_response({"data": data, **usage})


@pytest.fixture
def embedder(stack):
    return stack.enter_context(Embedder().running())


@pytest.fixture
def client(serve, embedder, sqlite):
    model = {"name": "embed", "model": "org/embed", "url": embedder.url, "api_key": "s3cret"}
    keys = [
        {"name": "all", "key": "all"},
        {"name": "chat", "key": "chat", "models": ["modi"]},
        {"name": "poor", "key": "poor", "quotas": [{"usd": 250 * USD_A_TOKEN, "per": "day"}]},
        {"name": "flops", "key": "flops", "max_budget": {"flops": 1e12}},
    ]
    models = [model | {"usd_per_million": {"input": 1}}]
    return serve(embedding_models=models, api_keys=keys, database=sqlite, baseline_model="large")


def embed(client, key="all", **fields):
    body = {"model": "embed", "input": "x" * 100} | fields
    return client.post("/v1/embeddings", json=body, headers={"x-api-key": key})


def test_openais_client_gets_them_and_they_are_billed_and_recorded(client, embedder):
    with openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="all") as api:
        reply = api.embeddings.create(model="embed", input=["a", "bcd"], user="ada")
        assert api.embeddings.create(model="embed", input=[[5, 6]]).data[0].embedding == [2]
        assert api.models.retrieve("embed").id == "embed"
    assert ([each.embedding for each in reply.data], reply.usage.prompt_tokens) == ([[1], [3]], 4)
    sent = {"model": "org/embed", "input": ["a", "bcd"], "encoding_format": "base64"}
    assert embedder.calls[0] == (sent, "Bearer s3cret")
    stored = client.get(f"/requests/{reply.modi['record_id']}", headers={"x-api-key": "all"}).json()
    wanted = {"model": "embed", "user": "ada", "outcome": "answered", "usd": 4 * USD_A_TOKEN, "saved_usd": 0}
    assert stored.items() >= wanted.items()


def test_the_cap_the_key_and_its_quota_hold(client, embedder):
    assert embed(client, budget={"usd": 99 * USD_A_TOKEN}).json()["error"]["code"] == "budget_too_small"
    assert [embed(client, key).status_code for key in ("wrong", "chat", "flops")] == [401, 403, 400]
    assert not embedder.calls
    assert [embed(client, "poor").status_code for _ in range(3)] == [200, 200, 429]


def test_a_call_with_no_count_spends_its_bound_and_a_refused_one_nothing(client, embedder):
    embedder.reports_usage = False
    assert embed(client).json()["modi"]["budget"]["spent"] == pytest.approx(104 * USD_A_TOKEN)
    embedder.status = 400
    refused = embed(client)
    assert (refused.status_code, refused.json()["error"]["budget"]["spent"]) == (400, 0)
    embedder.wait = 30
    assert embed(client, timeout_s=0.5).json()["error"]["code"] == "no_answer"


def test_bad_input_is_refused_by_name(client):
    for given in ([], [[]], ["a", 1], [1.5], ["a"] * 2049, {"a": 1}):
        reply = embed(client, input=given)
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, "input")
    assert embed(client, model="large").json()["error"]["code"] == "model_not_found"


def test_a_reply_that_lacks_an_embedding_is_a_failure(client, embedder):
    embedder.max_inputs = 1
    assert embed(client, input=["a", "b"]).json()["error"]["code"] == "no_answer"
