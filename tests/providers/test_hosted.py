"""What a hosted model costs."""

import asyncio
from datetime import UTC, datetime

import pytest

from modi.config import ModelConfig
from modi.discover import discover, suggested_prices
from modi.providers import refusals
from modi.providers.dialects import keeps_its_cap
from tests.support.databases import ask, bearer, key
from tests.support.messages import user_message
from tests.support.providers import MODEL, Generic, OpenAi, Xai, entry_for
from tests.support.service import service
from tests.support.steady import steady_loop  # noqa: F401
from tests.support.worker import Say, Worker

PROSE = (
    "The committee met on Tuesday to review the quarterly figures, and agreed that the delays in shipping "
    "had cost more than anyone expected. Please summarize the main points for the board. "
) * 12
TOOL = {"name": "lookup", "description": PROSE, "parameters": {"type": "object"}}
ROUTES = {
    "/v1/chat/completions": {
        "messages": user_message("Hi"),
        "tools": [{"type": "function", "function": TOOL}],
    },
    "/v1/responses": {"input": "Hi", "tools": [{"type": "function", **TOOL}]},
    "/v1/messages": {
        "messages": user_message("Hi"),
        "max_tokens": 9000,
        "tools": [{"name": "lookup", "description": PROSE, "input_schema": {"type": "object"}}],
    },
}


@pytest.fixture(scope="module")
def running():
    with (
        OpenAi().running() as provider,
        service({"models": [entry_for(provider, provider="openai")]}) as client,
    ):
        yield provider, client


@pytest.fixture
def provider(running):
    running[0].script, running[0].calls = Say(), []
    return running[0]


@pytest.fixture
def client(running):
    return running[1]


def usd(call, cached=0):
    return (2.5 * (call.prompt_tokens - cached) + 0.25 * cached + 10 * call.completion_tokens) / 1e6


@pytest.mark.parametrize("kind", [OpenAi, Generic])
def test_the_cap_holds_for_a_tokenizer_that_splits_common_words(stack, kind):
    provider = stack.enter_context(kind(Say("word " * 9000)).running())
    provider.prompt_tokens = lambda body: len(body["messages"][0]["content"]) * 3 // 5
    client = stack.enter_context(service({"models": [entry_for(provider)]}))
    reply = client.post("/generate", json={"prompt": PROSE, "budget": {"usd": 0.007}}).json()
    assert reply["budget"]["spent"] == pytest.approx(usd(provider.calls[0]))
    assert usd(provider.calls[0]) <= 0.007


@pytest.mark.parametrize("model", [MODEL, "modi"])
@pytest.mark.parametrize("route", ROUTES)
def test_the_cap_holds_with_tools_and_endless_reasoning(client, provider, route, model):
    provider.script = Say(thinking="Hm. " * 9000)
    reply = client.post(route, json={"model": model, "budget": {"usd": 0.01}, **ROUTES[route]}).json()
    [call] = provider.calls
    assert call.completion_tokens > 16
    assert usd(call) == pytest.approx((reply.get("modi") or reply["error"])["budget"]["spent"])
    assert usd(call) <= 0.01


def test_cached_input_is_billed_at_its_price_and_reported_on_every_route(client, provider):
    provider.script = Say(usage={"prompt_tokens_details": {"cached_tokens": 500}})
    chat, response, message = (
        client.post(at, json={"model": MODEL, **body}).json() for at, body in ROUTES.items()
    )
    bill = chat["modi"]["budget"]
    assert bill["spent"] == bill["used"] == pytest.approx(usd(provider.calls[0], cached=500))
    assert chat["usage"]["prompt_tokens_details"]["cached_tokens"] == 500
    assert response["usage"]["input_tokens_details"]["cached_tokens"] == 500
    usage = message["usage"]
    assert (usage["cache_read_input_tokens"], usage["input_tokens"]) == (
        500,
        provider.calls[2].prompt_tokens - 500,
    )


def test_thinking_that_is_counted_in_the_total_alone_is_billed(client, provider):
    provider.script = Say(usage={"prompt_tokens": 10, "total_tokens": 514})
    assert client.post("/generate", json={"prompt": "Hi"}).json()["candidates"][0]["completion_tokens"] == 504


def test_a_stream_that_is_closed_keeps_its_reservation_for_unseen_reasoning(client, provider):
    provider.script = Say("word " * 100, pace=0.01, end="stall")
    reply = client.post("/generate", json={"prompt": "Hi", "timeout_s": 1.5, "max_tokens": 4000}).json()
    bill = reply.get("error", reply)["budget"]
    assert bill["used"] < 0.002
    assert bill["spent"] > 4000 * 10 / 1e6


def test_a_model_that_thinks_in_silence_has_not_stalled(stack, provider):
    provider.script, other = Say(wait=0.7), stack.enter_context(Generic().running())
    models = [entry_for(provider, quality=0.9), entry_for(other, name="other", quality=0.5)]
    client = stack.enter_context(service({"models": models, "timeout_s": 2.4}))
    assert client.post("/generate", json={"prompt": "Hi", "policy": "single"}).json()["model"] == MODEL


def test_a_prediction_is_priced_as_written_tokens(client, provider):
    body = {"model": MODEL, "messages": user_message("Hi"), "budget": {"usd": 0.005}}
    prediction = {"type": "content", "content": PROSE}
    refused = client.post("/v1/chat/completions", json={**body, "prediction": prediction})
    assert refused.json()["error"]["code"] == "budget_too_small"


def chat(client, model=MODEL, **fields):
    return client.post(
        "/v1/chat/completions", json={"model": model, "messages": user_message("Hi"), **fields}
    )


def left_out(reply):
    return " ".join(
        each["message"] for each in reply.json()["modi"]["notices"] if each["code"] == "field_left_out"
    )


@pytest.mark.parametrize("model", [MODEL, "modi"])
@pytest.mark.parametrize(
    ("name", "asked", "sent", "warns"),
    [
        ("service_tier", None, "default", False),
        ("service_tier", "auto", "default", False),
        ("service_tier", "flex", "flex", False),
        ("service_tier", "ultrafast", "default", True),
        ("service_tier", ["priority"], "default", True),
        ("prompt_cache_retention", "in_memory", "in_memory", False),
        ("prompt_cache_retention", "24h", None, True),
        ("prompt_cache_options", {"ttl": "24h"}, None, True),
    ],
)
def test_only_values_known_to_cost_the_listed_price_go_on(client, provider, model, name, asked, sent, warns):
    assert (name in left_out(chat(client, model, **{name: asked}))) == warns
    assert provider.calls[0].body.get(name) == sent


def test_the_pool_files_tier_is_the_one_that_its_prices_are_for(stack, provider):
    entry = entry_for(provider, provider="openai", extra_body={"service_tier": "flex"})
    assert "service_tier" in left_out(
        chat(stack.enter_context(service({"models": [entry]})), service_tier="default")
    )
    assert provider.calls[0].body["service_tier"] == "flex"


@pytest.mark.parametrize(("kind", "is_sent"), [("generic", False), ("vllm", True)])
def test_a_priced_server_of_unknown_kind_gets_no_dear_value_but_any_other_field(stack, worker, kind, is_sent):
    dear = {"service_tier": "priority", "prompt_cache_retention": "24h", "speed": "fast"}
    dear["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    client = stack.enter_context(service({"models": [entry_for(worker, api_key=None, provider=kind)]}))
    reply, body = chat(client, **dear, mirostat=2), worker.calls[0].body
    assert [(name in body, name not in left_out(reply)) for name in dear] == [(is_sent, is_sent)] * len(dear)
    assert body["mirostat"] == 2


def test_a_tier_that_is_refused_gives_way_to_the_standard_one(stack, provider):
    refusal = Say(status=400, error={"param": "service_tier"})
    provider.script = lambda call: refusal if call.body.get("service_tier") == "flex" else Say()
    client = stack.enter_context(service({"models": [entry_for(provider)]}))
    assert "service_tier" in left_out(chat(client, "modi", service_tier="flex"))
    assert provider.calls[-1].body["service_tier"] == "default"


def test_a_host_that_knows_no_tiers_is_asked_without_one():
    unknown = Say(status=400, error={"message": "Unrecognized request argument supplied: service_tier"})
    with (
        OpenAi(lambda call: unknown if "service_tier" in call.body else Say()).running() as strict,
        service({"models": [entry_for(strict)]}) as other,
    ):
        assert [left_out(chat(other)), left_out(chat(other))] == ["", ""]
        assert len(strict.calls) == 3


def test_cache_marks_and_stored_audio_do_not_reach_a_hosted_model(client, provider):
    mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    messages = [
        {"role": "assistant", "content": "Hello", "audio": {"id": "a1"}, **mark},
        {"role": "user", "content": [{"type": "text", "text": "Hi", **mark}]},
    ]
    reply = chat(client, messages=messages, tools=[{"type": "function", "function": {"name": "f"}, **mark}])
    assert "audio, cache_control" in left_out(reply)
    assert "cache_control" not in str(provider.calls[0].body)
    assert provider.calls[0].body["messages"][0] == {"role": "assistant", "content": "Hello"}


@pytest.mark.parametrize(
    "field",
    [{"enable_search": True}, {"speed": "fast"}, {"thinking": {"type": "enabled", "budget_tokens": 9000}}],
)
def test_a_field_of_unknown_price_is_refused_before_the_provider_sees_it(client, provider, field):
    provider.refused.clear()
    reply = chat(client, **field)
    assert (reply.status_code, [reply.json()["error"]["param"]]) == (400, list(field))
    assert "listed price" in reply.text
    assert not provider.calls + provider.refused


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 1000, "cached_tokens": 600},
        {
            "prompt_tokens": 1000,
            "cache_read_input_tokens": 600,
            "prompt_tokens_details": {"cached_tokens": 0},
        },
        {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 600},
        {"prompt_tokens": 400, "cache_read_input_tokens": 600},
        {"prompt_tokens": 400, "cache_read_input_tokens": 600, "total_tokens": 1004},
    ],
)
def test_cache_hits_are_billed_at_their_price_under_any_name(client, provider, usage):
    provider.script = Say(usage=usage)
    assert chat(client).json()["modi"]["budget"]["spent"] == pytest.approx(
        (400 * 2.5 + 600 * 0.25 + 40) / 1e6
    )


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("max_tokens is too large for gpt-4o-2024-08-06.", None),
        (
            "max_tokens is too large: 32768. gpt-4o-2024-08-06 supports at most 16,384 completion tokens.",
            16384,
        ),
        ("max_tokens: 100000 > 64000, which is the maximum allowed for claude-20250514", 64000),
        ("`max_tokens` must be less than or equal to `8192`", 8192),
        ("the valid range of max_tokens is [1, 8192]", 8192),
        ("max_tokens can be at most 1200 after your prompt", None),
        ("max_tokens is over the limit of 2024-08-06 models (error 4001)", None),
    ],
)
def test_a_limit_is_read_only_where_a_refusal_states_one(message, limit):
    assert refusals.stated_limit(refusals.refusal(400, {"message": message})) == limit


def test_a_date_in_a_refusal_does_not_become_the_models_cap(stack):
    error = {"message": "max_tokens is too large for gpt-4o-2024-08-06", "param": "max_tokens"}
    provider = stack.enter_context(
        OpenAi(lambda call: Say(status=400 if call.cap > 9000 else 200, error=error)).running()
    )
    client = stack.enter_context(service({"models": [entry_for(provider)]}))
    assert [chat(client, max_tokens=cap).status_code for cap in (10000, 8000)] == [400, 200]
    assert provider.calls[-1].cap == 8000


def test_a_model_that_thinks_past_its_cap_reserves_its_context_or_is_refused(stack):
    provider = stack.enter_context(Xai().running())
    models = [
        entry_for(provider, model="grok-4", context=8000),
        entry_for(provider, name="open", model="grok-5"),
    ]
    client = stack.enter_context(service({"models": models}))
    for model, usd, why in ((MODEL, 0.002, "must reserve 0.08"), ("open", 100, "no `context`")):
        reply = chat(client, model, budget={"usd": usd})
        assert reply.status_code == 400
        assert "bill thinking beyond any cap" in reply.text and why in reply.text
    assert not provider.calls
    for reply in (chat(client, budget={"usd": 0.1}), chat(client, "open"), chat(client, "modi")):
        bill = reply.json()["modi"]["budget"]
        assert 0.036 < bill["spent"] <= bill["limit"]


def test_init_notes_a_provider_that_thinks_past_its_cap(stack):
    provider = stack.enter_context(Xai().running())
    [found] = asyncio.run(discover([provider.url], "sk-s3cret"))
    assert found.entry["thinks_past_cap"] is True


class Gateway(Xai):
    """As LiteLLM lists any model."""

    owner = "openai"


@pytest.mark.parametrize("keys", [{}, {"api_key": None}, {"provider": "generic"}])
def test_a_local_gateway_is_not_given_the_chance_to_pass_a_cap(stack, keys):
    gateway = stack.enter_context(Gateway().running())
    client = stack.enter_context(service({"models": [entry_for(gateway, **keys)]}))
    refused = chat(client, budget={"usd": 0.002})
    assert (refused.status_code, gateway.calls) == (400, []) and "thinks_past_cap" in refused.text
    assert chat(client).status_code == 200


@pytest.mark.parametrize("thinking_tokens", [0, 3600])
def test_init_finds_out_whether_a_gateway_keeps_its_cap(stack, thinking_tokens):
    gateway = stack.enter_context(Gateway().running())
    gateway.thinking_tokens = thinking_tokens
    [found] = asyncio.run(discover([gateway.url], None))
    assert found.entry["thinks_past_cap"] is bool(thinking_tokens)
    assert "/health" not in gateway.fetched  # where LiteLLM calls each of its models


def test_a_worker_that_counts_prompts_is_no_gateway_whoever_owns_its_model(stack, worker):
    worker.listing = {"data": [{"id": MODEL, "owned_by": "openai"}]}
    client = stack.enter_context(service({"models": [entry_for(worker)]}))
    assert chat(client, budget={"usd": 0.002}).status_code == 200


def test_an_unknown_provider_passes_a_cap_by_thinking_only_once(stack):
    client = stack.enter_context(service({"models": [entry_for(stack.enter_context(Xai().running()))]}))
    assert [chat(client, budget={"usd": 0.002}).status_code for _ in range(2)] == [200, 400]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, True),
        ({"token_margin": 4000}, False),
        ({"thinks_past_cap": False}, False),
        ({"model": "grok-4-non-reasoning"}, False),
    ],
)
def test_the_pool_file_can_say_what_bounds_the_thinking(keys, expected):
    assert ModelConfig(name="any", url=["https://api.x.ai/v1"], **keys).is_known_to_think_past_cap == expected


def test_a_quota_counts_what_a_silent_call_may_have_cost(stack, provider, sqlite):
    pool = {
        "models": [entry_for(provider)],
        "database": sqlite,
        "api_keys": [key("search", quotas=[{"usd": 1, "per": "month"}])],
    }
    client = stack.enter_context(service(pool))
    for say, timeout_s, used in ((Say(status=500), 60, 0), (Say(wait=60), 4, 0.04)):
        provider.script = say
        assert ask(client, max_tokens=4000, timeout_s=timeout_s).status_code == 502
        [quota] = client.get("/quotas", headers=bearer("search")).json()["quotas"]
        assert quota["used"] == pytest.approx(used, abs=0.001)


def test_init_suggests_the_highest_price_of_the_day():
    from genai_prices.data_snapshot import get_snapshot

    _, model = get_snapshot().find_provider_model("deepseek-v4-flash", None, "deepseek", None)
    hourly = {float(model.get_prices(datetime.now(UTC).replace(hour=hour)).output_mtok) for hour in range(24)}
    suggested = suggested_prices("deepseek-v4-flash", "https://api.deepseek.com/v1", "generic")
    assert suggested["usd_per_million"]["output"] == max(hourly) > min(hourly)


def test_init_suggests_no_price_for_a_model_with_a_fee_on_each_request():
    assert suggested_prices("sonar", "https://api.perplexity.ai", "generic") == {}


def test_a_host_that_is_not_known_to_keep_the_cap_is_not_given_the_chance_to_pass_it(stack, monkeypatch):
    assert keeps_its_cap("https://api.deepseek.com/v1") and keeps_its_cap("http://gateway.svc/v1")
    assert not keeps_its_cap("https://llm.example.com/v1")
    monkeypatch.setattr("modi.providers.remote.keeps_its_cap", lambda url: False)
    uncapped, capped = (stack.enter_context(kind().running()) for kind in (Xai, Generic))
    counting = stack.enter_context(Worker().running())
    [found] = asyncio.run(discover([capped.url], "sk-s3cret", [MODEL]))
    tried = entry_for(capped, name="tried", model=MODEL, thinks_past_cap=found.entry["thinks_past_cap"])
    models = [entry_for(uncapped), tried, entry_for(counting, name="own")]
    client = stack.enter_context(service({"models": models}))
    replies = [chat(client, each["name"], budget={"usd": 0.002}) for each in models]
    assert [each.status_code for each in replies] == [400, 200, 200]
    assert "thinks_past_cap" in replies[0].text and not uncapped.calls
    assert chat(client).status_code == 200


def test_a_long_prompt_is_reserved_and_billed_at_its_dearer_prices(stack):
    provider = stack.enter_context(OpenAi(Say("word " * 9000)).running())
    prices = {"input": 2, "output": 10, "cached_input": 1}
    prices["long_prompt"] = {"above": 1000, "input": 4, "output": 15}
    client = stack.enter_context(service({"models": [entry_for(provider, usd_per_million=prices)]}))
    for num_read, reading, writing in ((1000, 2, 10), (1001, 4, 15)):
        provider.prompt_tokens = lambda body, num_read=num_read: num_read
        provider.script.usage = {"prompt_tokens_details": {"cached_tokens": 200}}
        bill = chat(client, messages=user_message("x" * 1001), budget={"usd": 0.01}).json()["modi"]["budget"]
        billed = (reading * (num_read - 100) + writing * provider.calls[-1].completion_tokens) / 1e6
        assert bill["spent"] == pytest.approx(billed) and billed <= 0.01


def test_init_suggests_the_prices_of_a_long_prompt():
    suggested = suggested_prices("gpt-5.4", "https://api.openai.com/v1", "openai")
    assert suggested["usd_per_million"]["long_prompt"] == {"above": 272_000, "input": 5, "output": 22.5}


def test_what_one_keys_text_has_refused_is_not_held_against_another_key(stack):
    def script(call):
        """Its refusals quote the client, and name no field."""
        effort, name = call.body.get("reasoning_effort"), call.body["messages"][0].get("refusal", "")
        problem = f"bad reasoning_effort: {effort}" if effort else "bad message" * (" " in name)
        return Say(status=400, error={"message": problem}) if problem else Say()

    provider = stack.enter_context(OpenAi(script).running())
    client = stack.enter_context(service({"models": [entry_for(provider)], "api_keys": [key("a"), key("b")]}))
    for owner, name, effort in (("a", "A B", None), ("a", "A", "max_tokens at most 100"), ("b", "B", None)):
        client.headers.update(bearer(owner))
        messages = [{"role": "user", "content": "Hi", "refusal": name}]
        assert chat(client, "modi", messages=messages, reasoning_effort=effort).status_code == 200
    assert (provider.calls[-1].body["messages"], provider.calls[-1].cap > 100) == (messages, True)
