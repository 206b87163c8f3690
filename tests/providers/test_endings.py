"""How a call ends: whole, cut, broken, out of tokens or out of credit."""

import pytest

from modi.data.records import RecordedAnswer
from modi.providers import replica
from tests.support.messages import user_message
from tests.support.service import events_of, pool_of, service
from tests.support.steady import steady_loop  # noqa: F401
from tests.support.worker import Say, Worker

FUNCTION = {"name": "find", "parameters": {"type": "object"}}
ROUTES = {
    "/v1/chat/completions": {"messages": user_message("Hi"), "max_tokens": 4},
    "/v1/messages": {"messages": user_message("Hi"), "max_tokens": 4},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 4},
}
TOOLS = (
    {"type": "function", "function": FUNCTION},
    {"name": "find", "input_schema": {"type": "object"}},
    {"type": "function", **FUNCTION},
)
ONLY_THINKS = Say("", finish_reason="length", usage={"completion_tokens": 4})


@pytest.fixture
def worker():
    with Worker().running() as running:
        yield running


@pytest.fixture
def client(worker, monkeypatch):
    monkeypatch.setattr(replica, "FIRST_REST_S", 600)  # so that a failing model is not tried again meanwhile
    with service(pool_of(worker.url, {"large": {"tools": True}})) as running:
        yield running


def generate(client, prompt="Hi", **fields):
    return client.post("/generate", json={"prompt": prompt, "policy": "single", **fields})


@pytest.mark.parametrize("reason", ["aborted", "insufficient_system_resource", "repetition", "new_word"])
def test_after_an_unknown_finish_reason_another_model_is_asked(client, worker, reason):
    worker.script = {"large": Say("The answer is", finish_reason=reason)}
    reply = generate(client).json()
    assert reply["text"] == Say().text
    assert reply["candidates"][0]["status"] == "failed"
    assert reason in reply["candidates"][0]["error"]


def test_a_recorded_answer_is_whole_only_if_known_to_be():
    reasons = {
        None: True,
        "stop": True,
        "eos_token": True,
        "aborted": False,
        "max_tokens": False,
        "content_filter": False,
    }
    assert {
        each: RecordedAnswer(model="m", text="Hi", finish_reason=each).is_whole for each in reasons
    } == reasons


def test_other_servers_words_for_an_ending_are_understood(client, worker):
    meanings = {
        "eos_token": "stop",
        "COMPLETE": "stop",
        "STOP": "stop",
        "MAX_TOKENS": "length",
        "model_length": "length",
        "SAFETY": "content_filter",
    }
    for word, meaning in meanings.items():
        worker.script = Say(finish_reason=word)
        assert generate(client, models=["large"]).json()["finish_reason"] == meaning


@pytest.mark.parametrize("model", ["large", "modi"])
@pytest.mark.parametrize("end", ["finish", "no-usage"])
def test_a_cap_filled_inside_a_tool_call_is_a_cut(client, worker, model, end):
    worker.script = Say("", tool_call=("find", '{"sku":"A-1234567"}'), finish_reason="tool_calls", end=end)
    chat, message, response = (
        client.post(route, json={"model": model, "tools": [tool], **body}).json()
        for (route, body), tool in zip(ROUTES.items(), TOOLS, strict=True)
    )
    endings = chat["choices"][0]["finish_reason"], message["stop_reason"], response["status"]
    assert endings == ("length", "max_tokens", "incomplete")


def test_a_tool_call_that_just_fits_is_whole(client, worker):
    worker.script = Say("", tool_call=("find", '{"sku":"A1"}'))
    body = {"model": "large", "tools": [TOOLS[0]], **ROUTES["/v1/chat/completions"]}
    assert (
        client.post("/v1/chat/completions", json=body).json()["choices"][0]["finish_reason"] == "tool_calls"
    )
    assert worker.calls[0].completion_tokens == 4


def test_thinking_that_uses_the_tokens_up_is_not_a_fault_to_retry(client, worker):
    worker.script = ONLY_THINKS
    replies = [generate(client)] + [
        client.post(at, json={"model": "modi", **body}) for at, body in ROUTES.items()
    ]
    assert [each.status_code for each in replies] == [422, 400, 400, 400]
    assert {each.json()["error"]["code"] for each in replies} == {"no_answer"}
    worker.script = lambda call: ONLY_THINKS if call.model == "large" else Say(status=500)
    assert generate(client).status_code == 502


@pytest.mark.parametrize("say", [ONLY_THINKS, Say(thinking="Hm. " * 9)])
def test_it_ends_a_responses_stream_with_a_code_that_stops_codex(client, worker, say):
    worker.script = say
    body = {"model": "modi", "models": ["large"], "stream": True, **ROUTES["/v1/responses"]}
    events = events_of(client.post("/v1/responses", json=body))
    assert (events[0][0], events[-1][0]) == ("response.created", "response.failed")
    response = events[-1][1]["response"]
    assert (response["error"]["code"], response["modi"]["code"]) == ("invalid_prompt", "no_answer")


@pytest.mark.parametrize(
    "say",
    [
        Say(status=429, error={"code": "insufficient_quota"}),
        Say(status=429, error={"type": "exceeded_current_quota_error"}),
        Say(status=402, error={"message": "Insufficient Balance"}),
        Say(status=400, error={"message": "Your credit balance is too low to access the API."}),
        Say(raw=['{"error": {"code": "insufficient_quota"}}']),
    ],
)
def test_a_model_with_no_credit_is_failing_and_costs_nothing(client, worker, say):
    worker.script = {"large": say}
    reply = generate(client, models=["large"])
    assert (reply.status_code, reply.json()["error"]["budget"]["spent"]) == (502, 0)
    assert "out of credit" in reply.text and "retry-after" not in reply.headers
    assert "model_failing" in [each["code"] for each in generate(client).json()["notices"]]
    assert "out of credit" in client.get("/pool").text


def test_a_refusal_that_quotes_a_client_on_credit_leaves_the_model_healthy(client, worker):
    worker.script = Say(status=400, error={"message": "Bad value: 'insufficient credit'"})
    assert generate(client, models=["large"]).json()["error"]["code"] == "worker_refused"
    assert "out of credit" not in client.get("/pool").text
