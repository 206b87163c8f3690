"""Anthropic's Messages, OpenAI's and Azure's Responses, and Gemini, behind each front door."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from modi.cli.main import app
from modi.config import ModelConfig
from modi.core import opaque
from modi.core.conversation import Opaque
from tests.support.bills import codes
from tests.support.databases import bearer, key
from tests.support.providers import MODEL, entry_for
from tests.support.service import events_of, service
from tests.support.steady import steady_loop  # noqa: F401
from tests.support.vendors import KEY, Azure, Claude, Gemini, Gpt
from tests.support.worker import Say

VENDORS = [Claude, Gpt, Azure, Gemini]
SCHEMA = {"type": "object", "properties": {"step": {"type": "integer"}}}
FUNCTION = {"name": "find", "description": "Finds things. " * 50, "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
QUESTION = {"role": "user", "content": "Find it."}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
MARK = {"cache_control": {"type": "ephemeral"}}
STEP = Say("Looking.", thinking="Let me think.", tool_call=("find", '{"step": 1}'))


@pytest.fixture
def behind(stack):
    def start(kind, script=None, settings=None, **keys):
        vendor = stack.enter_context(kind(script or Say()).running())
        models = [entry_for(vendor, provider=kind.name, images=True, **keys)]
        return vendor, stack.enter_context(service({"models": models} | (settings or {})))

    return start


def chat(client, messages=(QUESTION,), headers=None, **fields):
    body = {"model": "modi", "messages": list(messages), **fields}
    return client.post("/v1/chat/completions", json=body, headers=headers).json()


def chat_step(client, history, keeps, **fields):
    reply = chat(client, history, tools=TOOLS, **fields)
    message = reply["choices"][0]["message"]
    history.append(message if keeps else {key: message[key] for key in ("role", "content", "tool_calls")})
    history.append({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Not yet."})
    return reply["modi"]


def messages_step(client, history, keeps):
    tools = [{"name": "find", "description": FUNCTION["description"], "input_schema": SCHEMA}]
    body = {"model": "modi", "messages": history, "tools": tools, "max_tokens": 4000}
    reply = client.post("/v1/messages", json=body | {"thinking": {"type": "adaptive"}}).json()
    blocks = [each for each in reply["content"] if keeps or "thinking" not in each["type"]]
    [call] = [each for each in blocks if each["type"] == "tool_use"]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Not yet."}
    history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    return reply["modi"]


def responses_step(client, history, keeps):
    body = {"model": "modi", "input": history, "tools": [{"type": "function", **FUNCTION}], "store": False}
    reply = client.post("/v1/responses", json=body | {"include": ["reasoning.encrypted_content"]}).json()
    history += [each for each in reply["output"] if keeps or each["type"] != "reasoning"]
    [call] = [each for each in reply["output"] if each["type"] == "function_call"]
    history.append({"type": "function_call_output", "call_id": call["call_id"], "output": "Not yet."})
    return reply["modi"]


def test_the_official_sdks_read_the_fakes(behind):
    import anthropic
    import openai
    from google import genai

    vendor, _ = behind(Claude, STEP)
    sdk = anthropic.Anthropic(base_url=vendor.url[:-3], api_key=KEY, _strict_response_validation=True)
    content = [{"type": "text", "text": "Hi"}]
    with sdk.messages.stream(
        model=MODEL, max_tokens=99, messages=[QUESTION | {"content": content}]
    ) as stream:
        message = stream.get_final_message()
    assert [each.type for each in message.content] == ["thinking", "text", "tool_use"]
    assert (message.content[2].input, message.usage.output_tokens) == ({"step": 1}, 9)

    vendor, _ = behind(Gpt, STEP)
    sdk = openai.OpenAI(base_url=vendor.url, api_key=KEY, _strict_response_validation=True)
    fields = {"max_output_tokens": 99, "store": False, "service_tier": "default"}
    *_, last = sdk.responses.create(model=MODEL, input=[QUESTION], stream=True, **fields)
    assert (last.response.output_text, last.response.usage.output_tokens) == ("Looking.", 9)

    vendor, _ = behind(Gemini, STEP)
    sdk = genai.Client(
        api_key=KEY,
        vertexai=False,
        http_options={"base_url": vendor.url.removesuffix("/v1beta"), "api_version": "v1beta"},
    )
    *_, call, last = sdk.models.generate_content_stream(
        model=MODEL, contents="Hi", config={"max_output_tokens": 99}
    )
    assert (call.function_calls[0].args, last.usage_metadata.thoughts_token_count) == ({"step": 1}, 4)


@pytest.mark.parametrize("kind", [Claude, Gpt, Gemini])
def test_a_tool_loop_gets_its_signed_thinking_back_and_is_billed_exactly_from_any_door(behind, kind):
    vendor, client = behind(kind, STEP)
    _, other_process = behind(kind, url=vendor.url)
    for step in (chat_step, messages_step, responses_step):
        # What a client keeps needs no memory in the service; what it drops does.
        for keeps, clients in ((True, (client, other_process, client)), (False, (client,) * 3)):
            history = [{"role": "user", "content": f"Find it by {step.__name__}, {keeps}."}]
            for number, each in enumerate(clients):
                bill = step(each, history, keeps)
                assert bill["budget"]["spent"] == pytest.approx(vendor.calls[-1].usd)
                assert len(vendor.thinking_in(vendor.calls[-1])) == number
        assert vendor.calls[-1].cached_tokens > 0
    assert not vendor.refused


@pytest.mark.parametrize("kind", [Claude, Gpt, Gemini])
def test_signed_thinking_goes_to_no_other_model_and_to_no_other_key(stack, kind):
    vendor = stack.enter_context(kind(STEP).running())
    models = [entry_for(vendor, provider=kind.name, name=name, model=MODEL) for name in ("one", "two")]
    client = stack.enter_context(service({"models": models, "api_keys": [key("a"), key("b")]}))
    for keeps, model, name in ((True, "two", "a"), (False, "two", "a"), (False, "one", "b")):
        history = [QUESTION]
        chat_step(client, history, keeps, model="one", headers=bearer("a"))
        chat_step(client, history, keeps, model=model, headers=bearer(name))
        assert not vendor.thinking_in(vendor.calls[-1]) and "Let me think" not in str(vendor.calls[-1].body)
    assert not vendor.refused


def test_no_thinking_is_kept_for_a_key_that_allows_no_capture(behind):
    (vendor, client), history = behind(Claude, STEP, {"api_keys": [key("a", capture=False)]}), [QUESTION]
    for _ in range(2):
        chat_step(client, history, keeps=False, headers=bearer("a"))
    assert not vendor.thinking_in(vendor.calls[1])


def test_after_an_edit_of_the_history_only_the_stale_thinking_is_left_out(behind):
    (vendor, client), history = behind(Claude, STEP), [QUESTION]
    chat_step(client, history, keeps=True)
    history[0] = QUESTION | {"content": "Find that."}
    for num_signed in (0, 1):
        chat_step(client, history, keeps=True)
        assert (len(vendor.thinking_in(vendor.calls[-1])), len(vendor.refused)) == (num_signed, 1)


@pytest.mark.parametrize("kind", [Claude, Gpt, Gemini])
def test_damaged_opaque_data_brings_nothing_else_into_the_call(behind, kind):
    vendor, client = behind(kind)
    smuggled = [[0, 0, {"type": "item_reference", "id": "smuggled"}], [-5, 99, {"type": ["x"]}]]
    for blocks in (smuggled, 7, [[1]], [["a", 0, {}]]):
        packed = opaque.pack(Opaque(MODEL, {"id": MODEL, "num_tokens": 1, "blocks": blocks}))
        turn = {"role": "assistant", "content": "Hello", "reasoning_details": [{"data": packed}]}
        assert chat(client, [QUESTION, turn, QUESTION])["choices"]
    assert "smuggled" not in str(vendor.calls)


@pytest.mark.parametrize("kind", VENDORS)
def test_the_cap_holds_with_cache_writes_images_and_endless_thinking(behind, kind):
    vendor, client = behind(kind, Say(thinking="Hm. " * 30_000))
    for parts, usd in (([], 0.02), ([IMAGE], 0.15)):
        content = [*parts, {"type": "text", "text": "Think. " * 100, **MARK}]
        error = chat(client, [QUESTION | {"content": content}], tools=TOOLS, budget={"usd": usd})["error"]
        assert error["code"] == "no_answer"
        assert error["budget"]["spent"] == pytest.approx(vendor.calls[-1].usd)
        assert usd / 4 < vendor.calls[-1].usd <= usd


def test_a_call_reserves_the_price_of_writing_its_whole_prompt_to_the_cache(behind):
    _, client = behind(Claude)
    route = client.post("/route", json={"prompt": "x" * 10_000, "max_tokens": 16}).json()
    assert route["stages"][0]["calls"][0]["max_cost"]["usd"] > 10_000 * 2.5 * 1.25 / 1e6


@pytest.mark.parametrize("kind", VENDORS)
def test_an_untidy_conversation_is_taken(behind, kind):
    vendor, client = behind(kind)
    call = {"id": "functions.find:0" + "x" * 70, "function": {"name": "find", "arguments": '{"step": 1'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": "Be kind."},
        QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [call], "reasoning_content": "Hm."},
        {"role": "tool", "tool_call_id": call["id"], "content": [IMAGE]},
        {"role": "system", "content": "It is late."},
    ]
    tuning = {"temperature": 0.2, "seed": 1, "user": "u" * 176, "reasoning_effort": "high"}
    fields = {"parallel_tool_calls": False, "tool_choice": "auto", "response_format": {"type": "json_object"}}
    vendor.script = Say("{}")
    for _ in range(2):
        assert (
            chat(client, messages, tools=TOOLS, **tuning, **fields)["choices"][0]["message"]["content"]
            == "{}"
        )
    sent = json.dumps(vendor.calls[-1].body)
    assert "AAAA" in sent and "It is late." in sent and "u" * 65 not in sent
    assert len(vendor.refused) == (kind is not Gemini)  # for `temperature`, once


@pytest.mark.parametrize("kind", [Claude, Gpt, Gemini])
def test_a_field_of_unknown_price_is_refused_and_a_dear_tier_is_not_sent(behind, kind):
    vendor, client = behind(kind)
    assert chat(client, model=MODEL, tools=TOOLS, speed="fast")["error"]["param"] == "speed"
    assert "field_left_out" in codes(chat(client, model=MODEL, tools=TOOLS, service_tier="priority")["modi"])
    [call] = vendor.calls
    assert call.body.get("service_tier") == {Claude: "standard_only", Gpt: "default", Gemini: None}[kind]


@pytest.mark.parametrize("kind", [Claude, Gpt, Gemini])
def test_a_cap_that_ends_inside_a_tool_call_is_a_cut(behind, kind):
    _, client = behind(kind, Say("Sure.", tool_call=("find", json.dumps({"step": [0] * 99}))))
    assert chat(client, tools=TOOLS, max_tokens=20)["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("kind", [Claude, Gpt])
def test_a_tool_call_streams_in_the_pieces_that_it_is_written_in(behind, kind):
    _, client = behind(kind, STEP)
    body = {"model": "modi", "input": "Hi", "tools": [{"type": "function", **FUNCTION}], "stream": True}
    events = events_of(client.post("/v1/responses", json=body))
    deltas = [data["delta"] for name, data in events if name == "response.function_call_arguments.delta"]
    assert deltas == ['{"st', 'ep":', " 1}"]


@pytest.mark.parametrize(
    ("kind", "say", "counts"),
    [
        (
            Claude,
            Say(status=400, error={"message": "prompt is too long: 210000 tokens > 200000 maximum"}),
            210_000,
        ),
        (
            Gemini,
            Say(
                status=400,
                error={"message": "The input token count (210000) exceeds the maximum allowed (200000)."},
            ),
            210_000,
        ),
        (
            Gpt,
            Say(raw=[{"type": "response.created"}, {"type": "error", "code": "context_length_exceeded"}]),
            None,
        ),
    ],
)
def test_an_overflow_is_one_free_error(behind, kind, say, counts):
    _, client = behind(kind, say, context=200_000)
    error = chat(client, tools=TOOLS)["error"]
    assert (error["code"], error["context"], error["budget"]["spent"]) == (
        "context_length_exceeded",
        200_000,
        0,
    )
    assert error["prompt_tokens"] == counts or not counts


def test_a_stream_that_breaks_keeps_its_reservation(behind):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 20, "output_tokens": 1}}}
    _, client = behind(Claude, Say(raw=[start, {"type": "error", "error": {"type": "overloaded_error"}}]))
    error = chat(client, max_tokens=1000, max_stages=1)["error"]
    assert error["candidates"][0]["cost"]["usd"] > 1000 * 10 / 1e6


@pytest.mark.parametrize(
    ("kind", "event", "problem"),
    [
        (Claude, {"type": "message_delta", "delta": {"stop_reason": "pause_turn"}}, "pause_turn"),
        (Gemini, {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "MALFORMED"),
        (
            Gpt,
            {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "steered"}}},
            "steered",
        ),
        (
            Gpt,
            {"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}},
            "out of credit",
        ),
        (Gpt, {"type": "response.completed", "response": {"status": "cancelled"}}, "cancelled"),
        (Claude, {"type": "content_block_delta", "delta": {"signature": "x"}}, "not in the form"),
    ],
)
def test_an_ending_that_is_not_known_to_be_whole_is_a_failure(behind, kind, event, problem):
    _, client = behind(kind, Say(raw=[event]))
    error = chat(client, tools=TOOLS)["error"]
    assert (error["candidates"][0]["status"], problem in error["message"]) == ("failed", True)


def test_a_cache_of_an_hour_is_priced_at_twice_the_input():
    keys = {"url": "https://api.anthropic.com", "usd_per_million": {"input": 4, "output": 20}}
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    models = [ModelConfig(name="any", extra_body=body, **keys) for body in ({}, hour)]
    assert [each.usd_per_million.cache_write for each in models] == [5, 8]


def test_geminis_rate_limit_says_how_long_to_wait(behind):
    _, client = behind(
        Gemini, Say(status=429, error={"message": "quota", "details": [{"retryDelay": "34s"}]})
    )
    assert chat(client)["error"]["retry_after_s"] == 34


def test_an_older_claude_gets_a_thinking_budget_below_its_cap(behind):
    vendor, client = behind(type("Older", (Claude,), {"thinks_adaptively": False}))
    for cap in (4000, 100):
        chat(client, model=MODEL, reasoning_effort="high", max_tokens=cap)
    assert [call.body["thinking"].get("budget_tokens") for call in vendor.calls] == [3000, None]


def test_a_schema_that_claude_cannot_enforce_is_given_in_words_and_its_stop_string_is_named(behind):
    vendor, client = behind(Claude, Say("5"))
    for schema in ({"type": "integer"}, {"type": "integer", "minimum": 1}):
        assert chat(client, response_format={"type": "json_schema", "json_schema": {"schema": schema}})[
            "choices"
        ]
    assert "output_config" in vendor.calls[0].body and "minimum" in vendor.calls[1].body["system"][0]["text"]
    body = {"model": "modi", "messages": [QUESTION], "max_tokens": 99, "stop_sequences": ["END"]}
    assert client.post("/v1/messages", json=body).json()["stop_sequence"] == "END"


# Cache marks


def test_a_clients_marks_go_on_at_the_lifetime_that_is_priced_and_four_at_most(behind):
    long_mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    messages = [QUESTION | {"content": [{"type": "text", "text": str(n), **long_mark} for n in range(6)]}]
    for extra_body, mark, marked in (({}, MARK, "0345"), (long_mark, long_mark, "045")):
        vendor, client = behind(Claude, extra_body=extra_body)
        assert ("field_left_out" in codes(chat(client, messages)["modi"])) == (not extra_body)
        sent = [block for block in vendor.calls[0].blocks if "cache_control" in block]
        assert sent == [{"type": "text", "text": text, **mark} for text in marked]


def test_marks_are_added_only_where_they_pay(behind):
    vendor, client = behind(Claude, STEP)

    def share_of_the_price_with_no_cache():
        calls, vendor.calls = vendor.calls, []
        return (
            sum(c.usd for c in calls)
            / sum(2.5 * c.prompt_tokens + 10 * c.completion_tokens for c in calls)
            * 1e6
        )

    for number in range(5):
        chat(client, [{"role": "system", "content": f"{number} " * 500}, QUESTION])
    assert share_of_the_price_with_no_cache() == pytest.approx(1)
    for number in range(10):
        chat(
            client,
            [{"role": "system", "content": "Help. " * 500}, {"role": "user", "content": f"{number} " * 99}],
        )
    assert vendor.calls[-1].written_tokens == 0
    assert share_of_the_price_with_no_cache() < 0.5
    history = [QUESTION | {"content": "Find it. " * 500}]
    for _ in range(10):
        chat_step(client, history, keeps=True)
    assert share_of_the_price_with_no_cache() < 0.5


# Setting up


@pytest.mark.parametrize("kind", VENDORS)
def test_init_and_check_set_each_one_up(stack, tmp_path, monkeypatch, kind):
    def able(call):
        if "tools" in call.body:
            return Say("", tool_call=("get_weather", '{"city": "Paris"}'))
        return Say('{"city": "Paris"}' if "Rome" in str(call.body) else "Red")

    vendor, path = stack.enter_context(kind(able).running()), tmp_path / "pool.yaml"
    monkeypatch.setenv("KEY", KEY)
    flags = ["--provider", kind.name, "--api-key-env", "KEY", "--model", MODEL, "--out", str(path)]
    assert CliRunner().invoke(app, ["init", f"127.0.0.1:{vendor.port}", *flags]).exit_code == 0
    [entry] = yaml.safe_load(path.read_text())["models"]
    expected = {"url": vendor.url, "provider": kind.name, "model": MODEL, "logprobs": False}
    assert entry.items() >= (expected | dict.fromkeys(("tools", "response_format", "images"), True)).items()
    path.write_text(json.dumps({"models": [entry_for(vendor, **entry, context=100_000)]}))
    result = CliRunner().invoke(app, ["check", "--config", str(path)])
    assert (result.exit_code, result.stdout.count("\n")) == (0, 1), result.stdout
    assert "context 100000" in result.stdout


@pytest.mark.parametrize(
    ("url", "provider", "base"),
    [
        ("https://api.anthropic.com", "anthropic", "https://api.anthropic.com/v1"),
        (
            "https://r.services.ai.azure.com/anthropic/",
            "anthropic",
            "https://r.services.ai.azure.com/anthropic/v1",
        ),
        ("https://eu.api.openai.com/v1", "openai", None),
        ("https://r.openai.azure.com/", "azure", "https://r.openai.azure.com/openai/v1"),
        ("https://r.cognitiveservices.azure.com/openai/v1/", "azure", None),
        (
            "https://generativelanguage.googleapis.com",
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta",
        ),
        ("https://generativelanguage.googleapis.com/v1beta/openai", None, None),
        ("https://api.openai.com.example.test/v1", None, None),
    ],
)
def test_an_address_tells_its_provider(url, provider, base):
    model = ModelConfig(name="any", url=url)
    assert (model.provider, model.url) == (provider, [base or url.rstrip("/")])


def test_the_address_of_an_azure_deployment_names_its_model():
    url = "https://r.openai.azure.com/openai/deployments/mine/chat/completions?api-version=2025-01-01-preview"
    model = ModelConfig(name="any", url=url)
    assert (model.url, model.model_id) == (["https://r.openai.azure.com/openai/v1"], "mine")


def test_a_response_that_a_proxy_calls_completed_is_cut_if_its_status_says_so(behind):
    response = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    events = [{"type": "response.output_text.delta", "delta": "The answer is"}]
    _, client = behind(Gpt, Say(raw=[*events, {"type": "response.completed", "response": response}]))
    assert chat(client, tools=TOOLS)["choices"][0]["finish_reason"] == "length"


def test_gemini_is_given_no_video_or_document_as_an_image(behind):
    vendor, client = behind(Gemini)
    for address in ("a.test/film.mp4", "a.test/book.pdf?x=.png", "www.youtube.com/watch?v=1", "youtu.be/1"):
        content = [{"type": "image_url", "image_url": {"url": f"https://{address}"}}]
        assert chat(client, [QUESTION | {"content": content}])["error"]["param"] == "image_url"
    assert not vendor.calls


@pytest.mark.parametrize("model", ["modi", MODEL])
@pytest.mark.parametrize(
    ("kind", "given", "sent"),
    [("adaptive", None, "high"), ("adaptive", "low", "low"), ("disabled", "low", None)],
)
def test_claude_thinks_or_not_as_a_message_asks(behind, model, kind, given, sent):
    vendor, client = behind(Claude)
    body = {"model": model, "messages": [QUESTION], "thinking": {"type": kind}}
    client.post("/v1/messages", json=body | {"output_config": {"effort": given}}).raise_for_status()
    [call] = vendor.calls
    assert (call.body["thinking"]["type"], call.body.get("output_config", {}).get("effort")) == (kind, sent)


@pytest.mark.parametrize("model", ["modi", MODEL])
def test_a_claude_that_always_thinks_answers_a_message_that_disables_thinking(behind, model):
    refusal = Say(status=400, error={"message": "thinking.type.disabled is not supported; use adaptive."})
    _, client = behind(Claude, lambda call: refusal if "thinking" in call.body else Say())
    body = {"model": model, "messages": [QUESTION], "thinking": {"type": "disabled"}}
    assert client.post("/v1/messages", json=body).is_success
