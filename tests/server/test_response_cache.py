"""Exact repeats, where the pool file has a `cache`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from modi.config import PoolConfig
from modi.ensemble import Ensemble
from modi.pool import open_pool
from modi.request import GenerateRequest
from tests.support.service import pool_of
from tests.support.worker import Say

HI = [{"role": "user", "content": "What is 2 + 2?"}]
DOORS = {
    "/generate": {"messages": HI},
    "/v1/chat/completions": {"model": "modi", "messages": HI},
    "/v1/messages": {"model": "modi", "messages": HI},
    "/v1/responses": {"model": "modi", "input": HI},
}
KEYS = [{"name": "a", "key": "a"}, {"name": "b", "key": "b"}, {"name": "c", "key": "c", "capture": False}]


def ask(client, path="/generate", headers=None, **fields):
    reply = client.post(path, json=DOORS[path] | {"temperature": 0} | fields, headers=headers)
    assert reply.status_code == 200, reply.text
    return reply if fields.get("stream") else reply.json()


@pytest.mark.parametrize("path", DOORS)
def test_a_hit_is_free_and_says_the_same_whole_or_streamed(serve, worker, path):
    client = serve(cache={})
    first, second = ask(client, path), ask(client, path)
    bill = second.get("modi", second)
    assert (bill["cached"], bill["used"]["usd"], bill["usage"]["prompt_tokens"]) == (True, 0, 0)
    assert bill["baseline"]["saved"] == first.get("modi", first)["baseline"]["cost"]
    assert "The answer is 4." in json.dumps(second)
    assert path == "/generate" or second["usage"] == first["usage"]
    assert "The answer is 4." in ask(client, path, stream=True).text
    assert len(worker.calls) == 1


def test_a_streamed_tool_call_is_kept_and_comes_back(serve, worker):
    client, worker.script = serve({"large": {"tools": True}}, cache={}), Say("", tool_call=("add", "{}"))
    tools = [{"type": "function", "function": {"name": "add"}}]
    ask(client, "/v1/chat/completions", tools=tools, stream=True)
    [call] = ask(client, "/v1/chat/completions", tools=tools)["choices"][0]["message"]["tool_calls"]
    assert (call["function"], len(worker.calls)) == ({"name": "add", "arguments": "{}"}, 1)


def test_a_hit_is_recorded(serve, tmp_path):
    client = serve(cache={}, database=str(tmp_path / "modi.db"))
    first, hit = ask(client), ask(client)
    stored = client.get(f"/requests/{hit['record_id']}").json()
    assert (stored["outcome"], stored["usd"], stored["saved_usd"]) == ("answered", 0, first["used"]["usd"])


def test_keys_share_nothing_and_one_that_stores_no_text_has_no_cache(serve):
    client = serve(cache={}, api_keys=KEYS)
    hits = [ask(client, headers={"x-api-key": key})["cached"] for key in "abcabc"]
    assert hits == [False, False, False, True, True, False]


def test_only_the_same_request_at_temperature_0_is_a_repeat(serve):
    client = serve(cache={})
    ask(client)
    others = [{"temperature": 0.1}, {"temperature": None}] * 2 + [
        {"max_tokens": 99},
        {"user": "u"},
        {"stop": "x"},
    ]
    others += [{"models": ["small"]}, {"messages": [{"role": "user", "content": "What is 2 + 3?"}]}]
    assert not any(ask(client, **fields)["cached"] for fields in others)
    assert ask(client)["cached"]


def test_nothing_is_kept_unless_the_pool_file_asks(client):
    assert [ask(client)["cached"] for _ in range(2)] == [False, False]


def test_a_cut_answer_is_not_kept(serve):
    client = serve(cache={})
    assert [ask(client, max_tokens=2)["cached"] for _ in range(2)] == [False, False]


@pytest.mark.parametrize("path", ["/generate", "/v1/messages"])
def test_no_cache_renews_the_answer_and_no_store_leaves_it(serve, worker, path):
    client, worker.script = serve(cache={}), lambda call: f"Call {len(worker.calls)}."
    for header, number in (("", 1), ("No-Cache", 2), ("", 2), ("max-age=0, no-store", 3), ("", 2)):
        assert f"Call {number}." in json.dumps(ask(client, path, {"cache-control": header}))


def test_repeats_in_flight_share_one_call(serve, worker):
    client, worker.script = serve(cache={}), Say(wait=0.5)
    with ThreadPoolExecutor(4) as threads:
        hits = list(threads.map(lambda _: ask(client)["cached"], range(4)))
    assert (sorted(hits), len(worker.calls)) == ([False, True, True, True], 1)


def test_the_answer_used_longest_ago_makes_room(serve):
    client = serve(cache={"max_mb": 0.01})
    hits = [ask(client, seed=seed)["cached"] for seed in (1, 2, 1, 3, 1, 2)]
    assert hits == [False, False, True, False, True, False]


def test_an_answer_expires(serve):
    client = serve(cache={"ttl_s": 0.05})
    ask(client)
    time.sleep(0.06)
    assert not ask(client)["cached"]


async def test_a_reloaded_pool_begins_with_an_empty_cache(worker):
    config = PoolConfig.model_validate(pool_of(worker.url, cache={}))
    request = GenerateRequest(prompt="Hi", temperature=0)
    async with open_pool(config) as old, open_pool(config) as new:
        ensemble = Ensemble(old)
        assert [(await ensemble.generate(request)).cached for _ in range(2)] == [False, True]
        ensemble.pool = new
        assert not (await ensemble.generate(request)).cached


def test_a_key_that_fills_the_cache_crowds_out_only_its_own(serve):
    client = serve(cache={"max_mb": 0.02}, api_keys=KEYS)
    ask(client, headers={"x-api-key": "a"})
    for seed in range(8):
        ask(client, headers={"x-api-key": "b"}, seed=seed)
    assert ask(client, headers={"x-api-key": "a"})["cached"]
    assert not ask(client, headers={"x-api-key": "b"}, seed=0)["cached"]


def test_repeats_whose_answer_is_not_kept_do_not_take_turns(serve, worker):
    client, num_open = serve(cache={}), []
    worker.script = lambda _: num_open.append(sum(call.open for call in worker.calls)) or Say(wait=3)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: ask(client, max_tokens=2, models=["large"]), range(4)))
    assert max(num_open) > 1


def test_a_hit_for_one_chosen_model_saves_what_that_model_cost(serve):
    client = serve(cache={})
    first, hit = (ask(client, models=["small"]) for _ in range(2))
    assert hit["cached"] and hit["baseline"]["saved"] == first["used"]


def test_a_named_models_unchecked_answer_is_not_given_to_a_routed_request(serve):
    client = serve({"small": {"response_format": True}}, cache={})
    path, fields = "/v1/chat/completions", {"response_format": {"type": "json_object"}}
    ask(client, path, model="small", **fields)
    bill = ask(client, path, models=["small"], policy="single", **fields)["modi"]
    assert not bill["cached"] and bill["candidates"][0]["status"] == "invalid"
