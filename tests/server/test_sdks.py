"""The real clients on their defaults, each through a chat, a stream, a two-step tool loop and a schema."""

import gc
import json

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.shared import ErrorObject
from pydantic import BaseModel, TypeAdapter

from tests.support.providers import Vllm, entry_for
from tests.support.service import service
from tests.support.worker import Say

QUESTION = "What is 2 + 2?"
HI = [{"role": "user", "content": QUESTION}]
ANSWER = "The answer is 4."
SUM = "Add 1 and 2, then add 4."
SUM_ANSWER = "The sum is 7."
PAIR = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}


class Result(BaseModel):
    value: int


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def model_that_thinks(call):
    body = call.body
    tools = [each["function"]["name"] for each in body.get("tools", ())]
    results = [each["content"] for each in body["messages"] if each["role"] == "tool"]
    if "add" in tools and len(results) < 2:
        arguments = {"a": int(results[0]), "b": 4} if results else {"a": 1, "b": 2}
        return Say("", thinking="I must add.", tool_call=("add", json.dumps(arguments)))
    if "add" in tools:
        return f"The sum is {results[1]}."
    if tools:
        return Say("", tool_call=(tools[0], '{"value": 4}'))
    return Say('{"value": 4}' if "response_format" in body else ANSWER, thinking="Two and two.")


@pytest.fixture(scope="module")
def provider():
    with Vllm().running() as worker:
        models = [entry_for(worker, name=name, tools=True, response_format=True) for name in ("one", "two")]
        with service({"models": models, "api_keys": [{"name": "team", "key": "k"}]}) as client:
            yield worker, str(client.base_url).rstrip("/")
    gc.collect()  # else a dropped async client closes itself by a task on a later test's loop


@pytest.fixture(autouse=True)
def worker(provider, monkeypatch):
    """Only the URL and the key change."""
    worker, url = provider
    worker.script = model_that_thinks
    for provider, base in (("OPENAI", f"{url}/v1"), ("ANTHROPIC", url)):
        monkeypatch.setenv(f"{provider}_BASE_URL", base)
        monkeypatch.setenv(f"{provider}_API_KEY", "k")
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    agents.set_tracing_disabled(True)
    return worker


@pytest.fixture(params=["modi", "one"])
def model(request):
    return request.param


def test_openai_chat(model):
    chats = openai.OpenAI(_strict_response_validation=True).chat.completions
    assert chats.create(model=model, messages=HI).choices[0].message.content == ANSWER
    with chats.stream(model=model, messages=HI) as stream:
        assert stream.get_final_completion().choices[0].message.content == ANSWER
    assert chats.parse(model=model, messages=HI, response_format=Result).choices[0].message.parsed.value == 4
    messages, tools = [{"role": "user", "content": SUM}], [{"type": "function", "function": {"name": "add"}}]
    while (
        message := chats.create(model=model, messages=messages, tools=tools).choices[0].message
    ).tool_calls:
        [call] = message.tool_calls
        result = add(**json.loads(call.function.arguments))
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": str(result)}]
    assert message.content == SUM_ANSWER


def test_openai_responses(model):
    responses = openai.OpenAI(_strict_response_validation=True).responses
    reply = responses.create(model=model, input=QUESTION, instructions="Be brief.")
    assert (reply.output_text, reply.output[0].content[0].text) == (ANSWER, "Two and two.")
    assert responses.parse(model=model, input=QUESTION, text_format=Result).output_parsed.value == 4
    items, tools = (
        [{"role": "user", "content": SUM}],
        [{"type": "function", "name": "add", "parameters": PAIR}],
    )
    for _ in range(3):
        with responses.stream(model=model, input=items, tools=tools) as stream:
            reply = stream.get_final_response()
        items += reply.output
        if (call := reply.output[-1]).type == "function_call":
            result = str(add(**json.loads(call.arguments)))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    assert reply.output_text == SUM_ANSWER


def test_anthropic(model):
    messages, fields = anthropic.Anthropic(_strict_response_validation=True).messages, {"max_tokens": 500}
    assert messages.create(model=model, messages=HI, system="Be brief.", **fields).content[0].text == ANSWER
    with messages.stream(model=model, messages=HI, thinking={"type": "adaptive"}, **fields) as stream:
        assert "".join(stream.text_stream) == ANSWER
        whole = stream.get_final_message()
    assert (whole.content[0].thinking, whole.stop_reason) == ("Two and two.", "end_turn")
    assert whole.usage.input_tokens > whole.usage.output_tokens == 7
    assert messages.parse(model=model, messages=HI, output_format=Result, **fields).parsed_output.value == 4
    turns, fields["tools"] = [{"role": "user", "content": SUM}], [{"name": "add", "input_schema": PAIR}]
    with messages.stream(model=model, messages=turns, **fields) as stream:
        reply = stream.get_final_message()
    while reply.stop_reason == "tool_use":
        [call] = reply.content
        result = {"type": "tool_result", "tool_use_id": call.id, "content": str(add(**call.input))}
        turns += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
        reply = messages.create(model=model, messages=turns, **fields)
    assert reply.content[0].text == SUM_ANSWER


async def test_openai_agents():
    def agent(model="modi", **fields):
        return agents.Agent(name="helper", instructions="Be brief.", model=model, **fields)

    assert (await agents.Runner.run(agent(), QUESTION)).final_output == ANSWER
    assert (await agents.Runner.run(agent(output_type=Result), QUESTION)).final_output.value == 4
    adder = agent("one", tools=[agents.function_tool(add)])
    assert (await agents.Runner.run(adder, SUM)).final_output == SUM_ANSWER
    run = agents.Runner.run_streamed(adder, SUM)
    events = [each.data async for each in run.stream_events() if each.type == "raw_response_event"]
    assert "".join(each.delta for each in events if each.type == "response.output_text.delta") == SUM_ANSWER


@pytest.mark.parametrize("prefix", ["openai", "openai-chat", "anthropic"])
async def test_pydantic_ai(prefix, model):
    name = f"{prefix}:{model}"
    assert (await pydantic_ai.Agent(name, instructions="Be brief.").run(QUESTION)).output == ANSWER
    async with pydantic_ai.Agent(name).run_stream(QUESTION) as run:
        assert "".join([piece async for piece in run.stream_text(delta=True)]) == ANSWER
    assert (await pydantic_ai.Agent(name, tools=[add]).run(SUM)).output == SUM_ANSWER
    assert (await pydantic_ai.Agent(name, output_type=Result).run(QUESTION)).output.value == 4


@pytest.mark.parametrize("fields", [{}, {"use_responses_api": True}], ids=["chat", "responses"])
def test_langchain(model, fields):
    chat, adder = ChatOpenAI(model=model, **fields), tool(add)
    assert chat.invoke(QUESTION).text == "".join(chunk.text for chunk in chat.stream(QUESTION)) == ANSWER
    assert chat.with_structured_output(Result).invoke(QUESTION).value == 4
    messages = [HumanMessage(SUM)]
    while (reply := chat.bind_tools([adder]).invoke(messages)).tool_calls:
        messages += [reply, adder.invoke(reply.tool_calls[0])]
    assert reply.text == SUM_ANSWER


@pytest.mark.parametrize(
    ("say", "status", "stop_reason"),
    [
        (Say("No.", text_field="refusal"), "completed", "refusal"),
        (Say("word " * 99, logprob=-1), "incomplete", "max_tokens"),
        (Say("Half", finish_reason="content_filter"), "incomplete", "refusal"),
        (Say("Sure.", thinking="Hm.", tool_call=("add", "{}")), "completed", "tool_use"),
        (Say("", tool_call=("add", '{"a"')), "completed", "end_turn"),
    ],
    ids=["refused", "cut", "filtered", "all three", "broken arguments"],
)
def test_every_ending_validates_and_streams_as_it_comes_whole(worker, say, status, stop_reason):
    worker.script, client = say, openai.OpenAI()
    ChatCompletion.model_validate_json(
        client.chat.completions.with_raw_response.create(model="one", messages=HI).text
    )
    fields = {
        "model": "one",
        "input": "Hi",
        "max_output_tokens": 20,
        "include": ["message.output_text.logprobs"],
    }
    whole = Response.model_validate_json(client.responses.with_raw_response.create(**fields).text)
    streamed = client.responses.create(**fields, stream=True)
    events = [TypeAdapter(ResponseStreamEvent).validate_python(each.to_dict()) for each in streamed]
    assert [each.sequence_number for each in events] == list(range(len(events)))
    assert (whole.status, events[-1].type) == (status, f"response.{status}")
    last, ids = events[-1].response, {"id", "call_id"}
    assert [each.model_dump(exclude=ids) for each in last.output] == [
        each.model_dump(exclude=ids) for each in whole.output
    ]

    messages = anthropic.Anthropic(_strict_response_validation=True).messages
    message = messages.create(model="one", messages=HI, max_tokens=20)
    with messages.stream(model="one", messages=HI, max_tokens=20) as stream:
        final = stream.get_final_message()
    assert (message.stop_reason, final.stop_reason) == (stop_reason, stop_reason)
    if stop_reason == "end_turn":  # a call that has been streamed cannot become text once it turns out broken
        return
    assert [block.to_dict(exclude_none=True) for block in final.content] == [
        block.to_dict() for block in message.content
    ]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": [{"id": "msg_1"}]}, "input[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0]"),
        ({"input": [{"type": "function_call"}]}, "input[0]"),
        ({"input": [{"role": "user", "content": 3}]}, "input[0]"),
        ({"tools": [{"type": "local_shell"}]}, "tools[0]"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
    ],
)
def test_responses_refuses_by_name(fields, param):
    with pytest.raises(openai.BadRequestError) as raised:
        openai.OpenAI().responses.create(**{"model": "modi", "input": "Hi"} | fields)
    assert ErrorObject.model_validate(raised.value.body).param == param


@pytest.mark.parametrize(
    ("key", "fields", "error", "kind"),
    [
        ("wrong", {}, anthropic.AuthenticationError, "authentication_error"),
        ("k", {"model": "claude"}, anthropic.NotFoundError, "not_found_error"),
        ("k", {"messages": [*HI, {"role": "assistant", "content": "It"}]}, anthropic.BadRequestError, None),
        (
            "k",
            {"messages": [{"role": "user", "content": [{"type": "image"}]}]},
            anthropic.BadRequestError,
            None,
        ),
    ],
)
def test_anthropics_errors_have_its_shape(key, fields, error, kind):
    with pytest.raises(error) as raised:
        anthropic.Anthropic(api_key=key).messages.create(
            **{"model": "modi", "messages": HI, "max_tokens": 9} | fields
        )
    assert anthropic.types.ErrorResponse.model_validate(raised.value.body).error.type == (
        kind or "invalid_request_error"
    )


def test_a_stream_that_breaks_raises_in_each_client(worker):
    worker.script = Say(end="error")
    with pytest.raises(openai.APIError, match="broke off"):
        list(openai.OpenAI().responses.create(model="one", input="Hi", stream=True))
    with pytest.raises(anthropic.APIStatusError, match="broke off"):
        list(anthropic.Anthropic().messages.create(model="one", messages=HI, max_tokens=9, stream=True))


def test_anthropic_lists_the_models():
    models = anthropic.Anthropic(_strict_response_validation=True).models.list()
    assert [(each.id, each.max_input_tokens) for each in models][:2] == [("modi", 2048), ("one", 2048)]
