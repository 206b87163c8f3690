import itertools

import pytest

from modi.providers import replica
from tests.support.bills import codes
from tests.support.loop import eventually
from tests.support.providers import (
    CONTEXT,
    MODEL,
    PROVIDERS,
    Generic,
    LlamaCpp,
    Ollama,
    OpenAi,
    Sglang,
    Tgi,
    Vllm,
    entry_for,
)
from tests.support.service import service
from tests.support.worker import Say

HI = [{"role": "user", "content": "What is 2 + 2?"}]
UNTIDY = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
    {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}], "reasoning_content": "Hm."},
    *HI,
]
TUNING = {"temperature": 0.2, "top_k": 5, "reasoning_effort": "xhigh", "verbosity": "low", "seed": 1}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("add", "subtract")]


@pytest.fixture
def behind(stack):
    def start(kind, **keys):
        provider = stack.enter_context(kind().running())
        return provider, stack.enter_context(service({"models": [entry_for(provider, **keys)]}))

    return start


def chat(client, model="modi", messages=HI, **fields):
    return client.post("/v1/chat/completions", json={"model": model, "messages": messages, **fields})


@pytest.mark.parametrize("name", PROVIDERS)
def test_each_kind_of_server_answers_an_untidy_request_and_is_billed_by_its_count(stack, name):
    provider = stack.enter_context(PROVIDERS[name]().running())
    models = [entry_for(provider, name="told", model=MODEL, provider=name), entry_for(provider)]
    client = stack.enter_context(service({"models": models}))

    def ask_each():
        for model, top_p in itertools.product(("told", MODEL), (0, 1)):
            bill = chat(client, messages=UNTIDY, models=[model], top_p=top_p, **TUNING).json()["modi"]
            assert bill["budget"]["spent"] == pytest.approx(
                (2.5 * provider.calls[-1].prompt_tokens + 40) / 1e6
            )
            assert chat(client, model).json()["choices"][0]["message"]["content"] == "The answer is 4."
        return len(provider.refused)

    assert ask_each() == ask_each()
    contexts = {model["context_length"] for model in client.get("/v1/models").json()["data"]}
    assert contexts == {None if name in ("ollama", "openai") else CONTEXT}


def test_a_reasoning_model_gets_its_cap_by_its_name_and_within_its_limit(behind):
    provider, client = behind(OpenAi, provider="openai", context=400_000, max_output_tokens=9000)
    chat(client, MODEL, UNTIDY, reasoning_effort="high")
    [call] = provider.calls
    assert (call.body["max_completion_tokens"], call.body["reasoning_effort"]) == (9000, "high")
    assert (call.body["messages"][0]["role"], provider.refused) == ("developer", [])


def test_a_reasoning_model_behind_a_silent_proxy_is_known_by_its_refusal(behind):
    provider, client = behind(type("Proxied", (OpenAi,), {"owner": "proxy"}))
    assert chat(client).status_code == 200
    assert "max_completion_tokens" in provider.calls[0].body


def test_a_field_that_one_model_refuses_is_left_out_for_the_ensemble_and_refused_for_its_name(behind):
    _, client = behind(OpenAi, provider="openai")
    assert "field_left_out" in codes(chat(client, temperature=0).json()["modi"])
    refused = chat(client, MODEL, temperature=0)
    error = refused.json()["error"]
    assert (refused.status_code, error["param"], error["code"]) == (400, "temperature", "unsupported_value")
    assert chat(client, stop="END").json()["error"]["param"] == "stop"


def test_one_clients_bad_value_takes_no_field_from_another(behind):
    provider, client = behind(Vllm)
    for effort in ("continuous_usage_stats", "low"):  # the first is quoted in its refusal
        chat(client, reasoning_effort=effort)
    assert [call.body.get("reasoning_effort") for call in provider.calls] == [None, "low"]
    assert provider.calls[1].body["stream_options"]["continuous_usage_stats"]


@pytest.mark.parametrize("provider_name", ["vllm", "generic", "sglang"])
def test_replayed_thinking_is_inside_the_reservation(behind, provider_name):
    provider, client = behind(Vllm, provider=provider_name)
    provider.script = Say("word " * 2000)
    turn = {"role": "assistant", "content": "Let me see.", "reasoning_content": "Hm. " * 300}
    body = {
        "model": MODEL,
        "messages": [turn, {"role": "user", "content": "Go on"}],
        "budget": {"usd": 0.005},
    }
    bill = client.post("/v1/chat/completions", json=body).json()["modi"]["budget"]
    assert provider.calls[0].prompt_tokens > 300
    assert bill["spent"] <= 0.005


def test_a_message_key_that_no_count_covers_is_not_sent(behind):
    provider, client = behind(Vllm)
    reply = client.post(
        "/generate", json={"messages": [{"role": "user", "content": "Hi", "thinking": "Hm."}]}
    )
    assert provider.calls[0].body["messages"] == [{"role": "user", "content": "Hi"}]
    assert "field_left_out" in codes(reply.json())


def test_ollama_gets_earlier_thinking_under_the_name_that_it_reads(behind):
    provider, client = behind(Ollama)
    turn = {"role": "assistant", "content": "Yes."}
    client.post(
        "/generate",
        json={"messages": [turn | {"reasoning_content": "Hm."}, {"role": "user", "content": "Why?"}]},
    )
    assert provider.calls[0].body["messages"][0] == turn | {"reasoning": "Hm."}


def test_an_error_inside_a_stream_of_tgi_is_a_free_400(behind):
    _, client = behind(Tgi)
    refused = chat(client, stop=list("abcde"))
    assert (refused.status_code, refused.json()["error"]["budget"]["spent"]) == (400, 0)
    assert "4 stop sequences" in refused.json()["error"]["message"]


def test_tgi_gets_a_schema_as_its_grammar(behind):
    provider, client = behind(Tgi, response_format=True)
    provider.script, schema = "[]", {"type": "array"}
    chat(client, stop="END", response_format={"type": "json_schema", "json_schema": {"schema": schema}})
    assert provider.calls[0].body["response_format"] == {"type": "json", "value": schema}


def test_a_server_that_cannot_be_told_which_tool_to_call_is_shown_one(behind):
    provider, client = behind(LlamaCpp, tools=True)
    provider.script = Say("", tool_call=("subtract", "{}"))
    chat(client, tools=TOOLS, tool_choice={"type": "function", "function": {"name": "subtract"}})
    assert provider.calls[0].body.items() >= {"tools": TOOLS[1:], "tool_choice": "required"}.items()


def test_probes_neither_download_a_providers_list_again_nor_make_sglang_generate(behind, monkeypatch):
    monkeypatch.setattr(replica, "DOUBT_INTERVAL_S", 0.01)
    monkeypatch.setattr(replica, "PROBE_INTERVAL_S", 0.01)
    hosted = [behind(OpenAi, provider="openai")[0], behind(Generic)[0]]
    sglang, _ = behind(Sglang)
    eventually(lambda: len(sglang.fetched) > 5)
    assert [each.fetched.count("/v1/models") for each in hosted] == [1, 1]
    assert set(sglang.fetched) == {"/v1/models"}
