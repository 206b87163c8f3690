import json

import httpx2
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.shared import ErrorObject

from tests.support.service import AMPLE, pool_of, service
from tests.support.worker import Say, Worker

HI = [{"role": "user", "content": "What is 2 + 2?"}]
TAKEN = {
    "reasoning_effort": "low",
    "metadata": {"team": "search"},
    "service_tier": "auto",
    "prompt_cache_key": "k",
    "prompt_cache_retention": "in_memory",
    "prompt_cache_options": {"mode": "implicit"},
    "safety_identifier": "u1",
    "user": "u1",
    "verbosity": "low",
    "prediction": {"type": "content", "content": "4"},
    "store": True,
    "temperature": 0,
    "top_p": 0,
    "seed": 1,
    "stop": ["END"],
    "frequency_penalty": 0.5,
    "presence_penalty": 0.5,
    "logprobs": True,
    "top_logprobs": 1,
    "top_k": 5,
    "chat_template_kwargs": {"enable_thinking": False},
}
IDLE = {
    "logit_bias": {},
    "n": 1,
    "modalities": ["text"],
    "stream_options": {"include_obfuscation": False},
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
    "max_tokens": 50,
    "max_completion_tokens": 50,
}
FOR_ONE_MODEL = {"logit_bias": {"1": 1}, "moderation": {"model": "m"}, "guided_regex": "\\d", "min_tokens": 2}
REFUSED = {
    "n": 2,
    "best_of": 3,
    "use_beam_search": True,
    "n_predict": 9000,
    "chat_template": "{{ 'x' * 9000 }}",
    "audio": {},
    "modalities": ["audio"],
    "web_search_options": {},
    "functions": [{"name": "f"}],
    "function_call": {"name": "f"},
    "Max_Tokens": 9000,
    "budgte": {"usd": 1},
}


@pytest.fixture(scope="module")
def running():
    with Worker().running() as worker, service(pool_of(worker.url)) as client:
        yield worker, client


@pytest.fixture
def worker(running):
    running[0].script, running[0].calls = Say(), []
    return running[0]


@pytest.fixture
def client(running, worker):
    return running[1]


def chat(client, model, **fields):
    return client.post("/v1/chat/completions", json={"model": model, "messages": HI, **fields})


def deltas(response):
    events = [event.data for event in httpx2.EventSource(response)]
    assert events.pop() == "[DONE]"
    return [ChatCompletionChunk.model_validate_json(each).choices[0] for each in events]


def test_every_field_of_the_spec_is_tried_here():
    tried = {"model", "messages", *TAKEN, *IDLE, *FOR_ONE_MODEL, *REFUSED}
    assert CompletionCreateParamsBase.__annotations__.keys() <= tried


def test_a_named_model_gets_its_fields_unchanged(client, worker):
    assert chat(client, "large", **IDLE | TAKEN | FOR_ONE_MODEL).status_code == 200
    assert worker.calls[0].body.items() >= (TAKEN | FOR_ONE_MODEL).items()


def test_the_ensemble_sends_a_model_the_fields_that_it_takes(client, worker):
    ChatCompletion.model_validate(chat(client, "modi", **IDLE | TAKEN).json())
    sent = worker.calls[0].body.keys()
    assert sent >= {"top_k", "reasoning_effort", "chat_template_kwargs", "seed"}
    assert not sent & {"metadata", "store", "prediction", "verbosity"}


def test_what_would_change_the_meaning_or_the_cost_is_refused_by_name(client, worker):
    for model, fields in (("large", REFUSED), ("modi", REFUSED), ("modi", FOR_ONE_MODEL)):
        for name, value in fields.items():
            reply = chat(client, model, **{name: value})
            error = ErrorObject.model_validate(reply.json()["error"])
            assert (reply.status_code, error.param, error.type) == (400, name, "invalid_request_error")
    assert not worker.calls


@pytest.mark.parametrize("value", ['"\\ud800"', "[" * 400 + "]" * 400, "1" + "0" * 30])
def test_a_field_that_cannot_be_sent_on_is_refused(client, value):
    body = json.dumps({"model": "large", "messages": HI})[:-1] + f', "odd": {value}}}'
    reply = client.post("/v1/chat/completions", content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "odd")


def test_text_in_a_field_that_a_template_may_read_is_priced(client):
    assert chat(client, "large", budget={"flops": 1e13}).status_code == 200
    refused = chat(client, "large", budget={"flops": 1e13}, documents=[{"text": "word " * 900}])
    assert refused.json()["error"]["code"] == "budget_too_small"


@pytest.mark.parametrize("model", ["large", "modi"])
@pytest.mark.parametrize(
    "say", [Say("4", thinking="Two and two."), Say("<think>Two and two.</think>4")], ids=["field", "tags"]
)
def test_reasoning_comes_back_before_the_answer(client, worker, model, say):
    worker.script = say
    message = chat(client, model).json()["choices"][0]["message"]
    assert (message["reasoning"], message["content"], message["refusal"]) == ("Two and two.", "4", None)
    *thinking, answer, _ = (choice.delta for choice in deltas(chat(client, model, stream=True))[1:])
    assert ("".join(each.reasoning_content for each in thinking), answer.content) == ("Two and two.", "4")


def test_the_reasoning_and_logprobs_are_the_winners(client, worker):
    worker.script = lambda call: Say(thinking=call.model, logprob=-len(call.model))
    choice = chat(client, "modi", policy="all", budget=AMPLE, logprobs=True).json()["choices"][0]
    assert choice["message"]["reasoning"] == "large"
    assert {token["logprob"] for token in choice["logprobs"]["content"]} == {-5}


def test_raw_logprobs_come_back_with_their_pieces(client, worker):
    worker.script = Say(logprob=-99.5)
    whole = ChatCompletion.model_validate(chat(client, "large", logprobs=True).json()).choices[0]
    assert "".join(token.token for token in whole.logprobs.content) == whole.message.content
    pieces = [
        each for each in deltas(chat(client, "large", logprobs=True, stream=True)) if each.delta.content
    ]
    assert [(each.logprobs.content[0].token, each.logprobs.content[0].logprob) for each in pieces] == [
        (each.delta.content, -99.5) for each in pieces
    ]


def test_a_long_answer_keeps_every_logprob_in_order(client, worker):
    text = " ".join(str(number % 7) for number in range(1234))
    worker.script = Say(text, logprob=-0.5)
    whole = chat(client, "large", logprobs=True, max_tokens=1500).json()["choices"][0]["logprobs"]["content"]
    body = {"model": "large", "input": "Hi", "max_output_tokens": 1500, "stream": True}
    events = client.post("/v1/responses", json=body | {"include": ["message.output_text.logprobs"]}).text
    (item,) = json.loads(events.rpartition("data: ")[2])["response"]["output"]
    for tokens in (whole, item["content"][0]["logprobs"]):
        assert "".join(token["token"] for token in tokens) == text


def test_a_named_model_that_only_thought_says_so(client, worker):
    worker.script = Say(thinking="Hm. " * 99, usage={"completion_tokens_details": {"reasoning_tokens": 20}})
    reply = chat(client, "large", max_tokens=20).json()
    assert (reply["choices"][0]["finish_reason"], reply["choices"][0]["message"]["content"]) == ("length", "")
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 20


@pytest.mark.parametrize("route", ["images/generations", "completions"])
def test_a_route_that_is_left_out_says_so(client, route):
    reply = client.post(f"/v1/{route}", json={})
    assert reply.status_code == 404
    assert f"does not serve /v1/{route.split('/')[0]}" in reply.json()["error"]["message"]
