import json

import pytest

from tests.support.service import AMPLE, pool_of, service
from tests.support.worker import Worker

JSON = {"content-type": "application/json"}
BAD_REQUESTS = [
    ("{}", "prompt"),
    ('{"prompt": "  "}', "prompt"),
    ('{"prompt": "a", "messages": [{"role": "user", "content": "b"}]}', "messages"),
    ('{"prompt": "\\ud800"}', "prompt"),
    ('{"prompt": "a", "budget": {"flops": NaN}}', "flops"),
    ('{"prompt": "a", "budget": {"flops": Infinity}}', "budget.flops"),
    ('{"prompt": "a", "budget": {"usd": -1}}', "usd"),
    ('{"prompt": "a", "budget": {"flops": true}}', "budget.flops"),
    ('{"prompt": "a", "budget": {"usd": 1, "flops": 1}}', "budget"),
    ('{"prompt": "a", "budget": {}}', "budget"),
    ('{"prompt": "a", "budget": {"usd": 1}}', "small has no price"),
    ('{"prompt": "a", "temperature": NaN}', "temperature"),
    ('{"prompt": "a", "models": ["gpt"]}', "models: unknown model 'gpt'"),
    ('{"prompt": "a", "preset": "cheap"}', "preset"),
    ('{"prompt": "a", "preset": "paper"}', "fuser"),
    ('{"prompt": "a", "policy": "best"}', "policy"),
    ('{"prompt": "a", "budgte": 1}', "budgte"),
    ('{"prompt": "a", "stop": [3]}', "stop[0]"),
    ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "messages[0]"),
    ('{"messages": [{"role": "user", "content": "a", "n": 100000000000000000000}]}', "messages[0]"),
    ('{"prompt": ', "not valid JSON"),
    ("[" * 5000, "body"),
]


@pytest.fixture(scope="module")
def unpriced():
    with (
        Worker().running() as worker,
        service(pool_of(worker.url, {"small": {"usd_per_million": None}})) as client,
    ):
        yield client


@pytest.mark.parametrize(("body", "named"), BAD_REQUESTS, ids=[body[:60] for body, _ in BAD_REQUESTS])
def test_a_bad_request_names_its_field(unpriced, body, named):
    response = unpriced.post("/generate", content=body, headers=JSON)
    assert response.status_code in (400, 422)
    assert named in response.json()["error"]["message"]


def test_a_body_past_the_limit_gets_a_413_whether_or_not_it_declares_its_size(unpriced):
    body = json.dumps({"prompt": "x" * 2**25}).encode()
    for content in (body, iter([body])):
        response = unpriced.post("/generate", content=content, headers=JSON)
        assert (response.status_code, response.json()["error"]["code"]) == (413, "body_too_large")


def test_every_error_has_the_one_shape(unpriced):
    responses = [
        unpriced.get("/nowhere"),
        unpriced.get("/generate"),
        unpriced.post("/generate", data={"a": "b"}),
    ]
    assert [(each.status_code, each.json()["error"]["code"]) for each in responses] == [
        (404, "not_found"),
        (405, "method_not_allowed"),
        (415, "unsupported_media_type"),
    ]


def test_messages_and_sampling_reach_the_worker_unchanged(serve, worker):
    client = serve({"large": {"model": "org/Large", "api_key": "s3cret", "extra_body": {"top_k": 5}}})
    worker.script = "It ends in </s> and 日本語\u2028."
    messages = [
        {"role": "system", "content": "Be brief. </s>"},
        {"role": "user", "name": "ops", "content": [{"type": "text", "text": "Hi <|im_end|>"}] * 2},
    ]
    sampling = {"temperature": 0, "top_p": 0.5, "stop": ["END"], "seed": 7, "max_tokens": 50}
    body = {"messages": messages, "policy": "single", "budget": AMPLE, **sampling}
    response = client.post("/generate", json=body, headers={"x-request-id": "trace-1"})
    [call] = worker.calls
    assert call.body.items() >= {"model": "org/Large", "messages": messages, "top_k": 5, **sampling}.items()
    assert (call.headers["authorization"], call.headers["x-request-id"]) == ("Bearer s3cret", "trace-1")
    assert (response.json()["text"], response.json()["id"]) == (worker.script, "trace-1")


def test_a_request_id_that_is_not_plain_is_replaced(unpriced):
    response = unpriced.get("/pool", headers={"x-request-id": 'a "b" <c>'})
    assert response.headers["x-request-id"].isalnum()
