import openai
import pytest

from tests.support.service import AMPLE
from tests.support.worker import Say

HI = [{"role": "user", "content": "What is 2 + 2?"}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
ABLE = {name: {"tools": True, "response_format": True} for name in ("small", "medium")}


@pytest.fixture
def api(serve):
    presets = {"everyone": {"policy": "all", "budget": AMPLE}}
    client = serve(
        ABLE, presets=presets, default_budget={"fraction": 0.3}, api_keys=[{"name": "a", "key": "k"}]
    )
    with openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="k") as api:
        yield api


def test_lists_the_ensemble_the_presets_and_the_models(api):
    assert [model.id for model in api.models.list()] == ["modi", "everyone", "small", "medium", "large"]
    assert api.models.retrieve("small").id == "small"


def test_usage_is_the_answers_own_and_the_bill_is_under_one_key(api, worker):
    reply = api.chat.completions.create(model="everyone", messages=HI)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("The answer is 4.", "stop")
    assert reply.usage.prompt_tokens == worker.calls[0].prompt_tokens
    assert reply.modi["usage"]["prompt_tokens"] == sum(call.prompt_tokens for call in worker.calls)
    assert list(reply.model_extra) == ["modi"]
    assert len(reply.modi["candidates"]) == 3


def test_a_pool_model_goes_straight_through_unless_a_budget_is_given(api, worker):
    worker.script = "word " * 1000
    assert api.chat.completions.create(model="large", messages=HI).choices[0].message.content == worker.script
    cut = api.chat.completions.create(model="large", messages=HI, extra_body={"budget": {"flops": 2e12}})
    assert cut.choices[0].finish_reason == "length"
    assert [call.model for call in worker.calls] == ["large", "large"]


def test_max_completion_tokens_reaches_the_worker_as_max_tokens(api, worker):
    api.chat.completions.create(model="small", messages=HI, max_completion_tokens=3, presence_penalty=0.5)
    assert worker.calls[0].body.items() >= {"max_tokens": 3, "presence_penalty": 0.5}.items()


def test_a_stream_is_one_models_tokens_then_usage(api, worker):
    options = {"stream": True, "stream_options": {"include_usage": True}, "extra_body": {"budget": AMPLE}}
    *chunks, last = api.chat.completions.create(model="modi", messages=HI, **options)
    pieces = [chunk.choices[0].delta.content for chunk in chunks]
    assert pieces == ["", "The ", "answ", "er i", "s 4.", None]
    assert (chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == ("stop", 4)
    assert (last.modi["policy"], len(worker.calls)) == ("auto", 1)


def test_a_preset_can_ask_for_an_ensemble_in_a_stream(api):
    chunks = list(api.chat.completions.create(model="everyone", messages=HI, stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "The answer is 4."
    assert len(chunks[-1].modi["candidates"]) == 3


def test_tools_go_only_to_able_models_and_come_back_unchanged(api, worker):
    worker.script = {
        "small": Say("", tool_call=("add", '{"b":2,"a":2}')),
        "medium": Say("", tool_call=("add", '{"a": 2, "b": 2}')),
    }
    whole = api.chat.completions.create(model="everyone", messages=HI, tools=TOOLS)
    assert {(call.model, call.body["tools"] == TOOLS) for call in worker.calls} == {
        ("small", True),
        ("medium", True),
    }
    assert len({each["final_answer"] for each in whole.modi["candidates"]}) == 1
    with api.chat.completions.stream(model="medium", messages=HI, extra_body={"tools": TOOLS}) as stream:
        streamed = stream.get_final_completion()
    for choice in (whole.choices[0], streamed.choices[0]):
        [call] = choice.message.tool_calls
        assert (call.id, call.function.name, call.function.arguments) == (
            "call-medium",
            "add",
            '{"a": 2, "b": 2}',
        )
        assert choice.finish_reason == "tool_calls"
    result = {"role": "tool", "tool_call_id": call.id, "content": "4"}
    api.chat.completions.create(model="medium", messages=[*HI, whole.choices[0].message, result], tools=TOOLS)
    assert worker.calls[-1].body["messages"][-1] == result


def test_a_formatted_answer_is_never_rewritten(serve, worker):
    worker.script = lambda call: f"Some prose by {call.model}, which has no final answer in it at all. " * 3
    body = {
        "model": "modi",
        "messages": HI,
        "response_format": {"type": "json_object"},
        "policy": "all",
        "budget": AMPLE,
    }
    client = serve(ABLE, synthesizer="medium")
    assert client.post("/v1/chat/completions", json=body).json()["modi"]["fuser"] == "select"
    assert client.post("/v1/chat/completions", json={**body, "fuser": "synthesize"}).status_code == 400


def test_an_unknown_model_is_not_found(api):
    with pytest.raises(openai.NotFoundError, match="gpt-4"):
        api.chat.completions.create(model="gpt-4", messages=HI)


def test_tools_reach_a_named_model_unless_the_pool_file_rules_them_out(serve):
    client, body = serve({"small": {"tools": False}}), {"messages": HI, "tools": TOOLS}
    replies = [
        client.post("/v1/chat/completions", json={"model": m, **body}) for m in ("large", "small", "modi")
    ]
    assert [each.status_code for each in replies] == [200, 400, 400]


@pytest.mark.parametrize("stream", [False, True])
def test_the_client_does_not_spend_the_budget_again_after_an_error(api, worker, stream):
    worker.script = " "
    with pytest.raises(openai.InternalServerError):
        api.chat.completions.create(model="small", messages=HI, stream=stream)
    assert len(worker.calls) == 1
