"""What the three client APIs read and write, beyond a plain chat."""

import json
import socket
from contextlib import ExitStack

import pytest

from modi.core import opaque
from modi.core.answer import Answer, Usage
from modi.core.chat_format import MAX_IMAGE_BYTES, MAX_IMAGES
from modi.core.conversation import Image, Opaque, Text, Thinking, ToolCall
from modi.ensemble import Ensemble
from modi.server import middleware
from tests.support.bills import codes
from tests.support.images import PNG, PNG_URL
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.service import MODELS, events_of
from tests.support.worker import Say

CHAT, MESSAGES, RESPONSES = DOORS = ["/v1/chat/completions", "/v1/messages", "/v1/responses"]
HI = [{"role": "user", "content": "Hi"}]
OBJECT = {"type": "object"}
ADD = {
    CHAT: {"type": "function", "function": {"name": "add"}},
    MESSAGES: {"name": "add", "input_schema": OBJECT},
    RESPONSES: {"type": "function", "name": "add"},
}
ABLE = {name: {"tools": True, "response_format": True} for name in MODELS}
SIGNED = Opaque("large", {"signature": "abc"})


@pytest.fixture
def client(serve):
    return serve(ABLE | {"medium": ABLE["medium"] | {"images": True, "image_tokens": 100}})


@pytest.fixture
def read(monkeypatch):
    """The requests that the engine was given."""
    requests, answer = [], Ensemble.answer

    async def noting(self, request, listener):
        requests.append(request)
        return await answer(self, request, listener)

    monkeypatch.setattr(Ensemble, "answer", noting)
    return requests


def post(client, path, messages=HI, headers=None, **fields):
    body = {"input" if path == RESPONSES else "messages": messages} | (
        {"model": "modi"} if "v1" in path else {}
    )
    return client.post(path, json=body | fields, headers=headers)


def stream(client, path, **fields):
    lines = post(client, path, stream=True, **fields).text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def argument_pieces(events):
    for event in events:
        if event.get("type") in (
            "response.function_call_arguments.delta",
            "response.custom_tool_call_input.delta",
        ):
            yield event["delta"]
        elif event.get("type") == "content_block_delta":
            yield event["delta"].get("partial_json", "")
        for choice in event.get("choices", ()):
            yield from (call["function"]["arguments"] for call in choice["delta"].get("tool_calls", ()))


def image_message(path, url):
    part = {"type": "image_url", "image_url": {"url": url}}
    if path == RESPONSES:
        part = {"type": "input_image", "image_url": url}
    elif path == MESSAGES:
        kind, _, data = url.removeprefix("data:").partition(";base64,")
        source = {"type": "base64", "media_type": kind, "data": data} if data else {"type": "url", "url": url}
        part = {"type": "image", "source": source}
    return {"role": "user", "content": [part]}


@pytest.mark.parametrize("path", [*DOORS, "/generate"])
def test_an_image_reaches_a_model_that_reads_images(client, worker, path):
    assert post(client, path, [image_message(path, PNG_URL)]).status_code == 200
    [call] = worker.calls
    assert (call.model, call.body["messages"][0]["content"][0]["image_url"]["url"]) == ("medium", PNG_URL)


def test_an_images_address_is_passed_on_and_not_fetched(client, worker):
    with socket.create_server(("127.0.0.1", 0)) as site:
        url = f"http://127.0.0.1:{site.getsockname()[1]}/dot.png"
        assert post(client, CHAT, [image_message(CHAT, url)]).status_code == 200
        site.setblocking(False)
        with pytest.raises(BlockingIOError):
            site.accept()
    assert url in json.dumps(worker.calls[0].body)


@pytest.mark.parametrize("path", [*DOORS, "/generate"])
def test_a_bad_image_and_one_too_many_are_refused_by_name(client, worker, path):
    urls = ["file:///dot.png", "dot.png", "data:image/png;base64,?", f"data:image/svg+xml;base64,{PNG}"]
    bodies = [[image_message(path, url)] for url in urls] + [
        [image_message(path, PNG_URL)] * (MAX_IMAGES + 1)
    ]
    for messages in bodies:
        reply = post(client, path, messages)
        assert reply.status_code == (422 if path == "/generate" else 400)
        assert reply.json()["error"]["param"].startswith("input" if path == RESPONSES else "messages")
    assert not worker.calls


def test_a_large_image_passes_up_to_the_limit(client):
    for num_bytes, status in ((3_000_000, 200), (MAX_IMAGE_BYTES + 3, 400)):
        url = "data:image/png;base64," + "A" * (num_bytes // 3 * 4)
        assert post(client, CHAT, [image_message(CHAT, url)]).status_code == status


@pytest.mark.parametrize("path", [CHAT, "/route"])
def test_a_body_of_small_values_is_refused_before_it_is_parsed(client, path):
    assert post(client, path, [{}] * 600_000).json()["error"]["code"] == "body_too_large"


def test_a_tools_image_is_left_out_where_no_model_reads_it(serve, worker):
    call = {"type": "tool_use", "id": "c", "name": "add", "input": {}}
    result = {
        "type": "tool_result",
        "tool_use_id": "c",
        "content": image_message(MESSAGES, PNG_URL)["content"],
    }
    turns = [*HI, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    client = serve(ABLE)
    assert "image_left_out" in codes(post(client, MESSAGES, turns).json()["modi"])
    assert "cannot read images" in worker.calls[0].prompt
    assert post(client, MESSAGES, [image_message(MESSAGES, PNG_URL)]).status_code == 400


@pytest.mark.parametrize("path", DOORS)
def test_a_providers_own_tool_is_left_out_with_a_warning(client, worker, path):
    reply = post(client, path, tools=[{"type": "web_search", "name": "web_search"}, ADD[path]]).json()
    assert "tool_left_out" in codes(reply["modi"])
    assert [each["function"]["name"] for each in worker.calls[0].body["tools"]] == ["add"]


@pytest.mark.parametrize("path", DOORS)
def test_a_settled_models_tool_call_streams_as_it_is_written(client, worker, path):
    worker.script = Say("Adding.", tool_call=("add", '{"a": 1, "b": 2}'))
    pieces = list(filter(None, argument_pieces(stream(client, path, model="large", tools=[ADD[path]]))))
    assert pieces == ['{"a"', ": 1,", ' "b"', ": 2}"]


@pytest.mark.parametrize("path", DOORS)
def test_calls_that_are_written_side_by_side_come_one_after_the_other(client, worker, path):
    def piece(index, arguments, **head):
        call = {
            "index": index,
            "function": {"arguments": arguments, **head},
            **({"id": f"c{index}"} if head else {}),
        }
        return json.dumps({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]})

    end = json.dumps({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]})
    pieces = [piece(0, '{"a"', name="add"), piece(1, '{"b"', name="add"), piece(0, ":1}"), piece(1, ":2}")]
    worker.script = Say(raw=[*pieces, end, "[DONE]"])
    assert (
        "".join(argument_pieces(stream(client, path, model="large", tools=[ADD[path]]))) == '{"a":1}{"b":2}'
    )


@pytest.mark.parametrize("model", ["modi", "large"])
def test_a_custom_tool_in_a_namespace_takes_free_text(client, worker, model):
    patch = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "s: X"},
    }
    tools = {"type": "additional_tools", "tools": [{"type": "namespace", "name": "files", "tools": [patch]}]}
    text = 'a "b"\n日本 😀\\'
    worker.script = Say("", tool_call=("files__patch", json.dumps({"input": text})))
    events = stream(client, RESPONSES, model=model, input=[tools, *HI], client_metadata={"a": "b"})
    [item] = events[-1]["response"]["output"]
    assert (
        item.items()
        >= {"type": "custom_tool_call", "namespace": "files", "name": "patch", "input": text}.items()
    )
    assert "".join(argument_pieces(events)) == text
    assert "s: X" in json.dumps(worker.calls[0].body["tools"])
    result = {"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "ok"}
    post(client, RESPONSES, [tools, *HI, item, result])
    function = worker.calls[-1].body["messages"][1]["tool_calls"][0]["function"]
    assert (function["name"], json.loads(function["arguments"])) == ("files__patch", {"input": text})


def test_an_item_can_be_referred_to_by_its_own_key_unless_it_was_not_stored(serve, worker):
    keys = [{"name": "a", "key": "a"}, {"name": "b", "key": "b"}, {"name": "c", "key": "c", "capture": False}]
    client = serve(api_keys=keys)

    def follow_up(first_key, key, **fields):
        [item] = post(client, RESPONSES, headers={"x-api-key": first_key}, **fields).json()["output"]
        reference = {"type": "item_reference", "id": item["id"]}
        return post(client, RESPONSES, [*HI, {"id": "rs_gone"}, reference, *HI], {"x-api-key": key})

    assert follow_up("a", "a").status_code == 200
    assert worker.calls[-1].body["messages"][1] == {"role": "assistant", "content": "The answer is 4."}
    for refused in (follow_up("a", "b"), follow_up("a", "a", store=False), follow_up("c", "c")):
        assert (refused.status_code, refused.json()["error"]["param"]) == (400, "input[2]")


@pytest.mark.parametrize("path", DOORS)
@pytest.mark.parametrize("fields", [{}, {"thinking": {"type": "adaptive", "display": "omitted"}}])
def test_opaque_data_goes_to_the_client_and_comes_back(client, read, monkeypatch, path, fields):
    noting = Ensemble.answer

    async def signing(self, request, listener):
        thinking, calls = (Thinking("", SIGNED),), (ToolCall("c", "add", "{}"),)
        answer = Answer("large", "", Usage(1, 1), tool_calls=calls, thinking=thinking)
        return (await noting(self, request, listener)).model_copy(update={"answer": answer})

    monkeypatch.setattr(Ensemble, "answer", signing)
    reply = post(client, path, **fields if path == MESSAGES else {}).json()
    said = reply.get("output") or [
        reply["choices"][0]["message"] if path == CHAT else {"role": "assistant", "content": reply["content"]}
    ]
    assert post(client, path, [*HI, *said, *HI]).status_code == 200
    thinking, *_, call = read[-1].conversation.turns[1].parts
    assert (thinking.opaque, call.id) == (SIGNED, "c")


def test_a_signature_from_elsewhere_is_dropped_and_a_damaged_one_refused(client, read):
    def send(signature):
        said = [
            {"type": "thinking", "thinking": "Hm.", "signature": signature},
            {"type": "text", "text": "4"},
        ]
        return post(client, MESSAGES, [*HI, {"role": "assistant", "content": said}, *HI])

    assert send("EqQBCkYI").status_code == 200
    assert read[0].conversation.turns[1].parts == (Thinking("Hm."), Text("4"))
    assert send(opaque.pack(SIGNED)[:-9]).json()["error"]["param"] == "messages[1]"


def test_claude_codes_request_is_read_without_its_billing_line(client, read):
    mark = {"cache_control": {"type": "ephemeral"}}
    found = {
        "type": "tool_result",
        "tool_use_id": "c",
        "content": [{"type": "tool_reference", "tool_name": "add"}],
    }
    turns = [
        image_message(MESSAGES, PNG_URL),
        {"role": "system", "content": "Late."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "add", "input": {}}]},
        {"role": "user", "content": [found | mark]},
    ]
    for number in range(2):
        line = {"type": "text", "text": f"x-anthropic-billing-header: cc_version=2; cch={number};"}
        system, tools = [line, {"type": "text", "text": "Be brief.", **mark}], [ADD[MESSAGES] | mark]
        assert post(client, MESSAGES, turns, system=system, tools=tools).status_code == 200
    first, second = read
    assert (first.conversation, first.workload) == (second.conversation, second.workload)
    system, user, late, _, result = first.conversation.turns
    assert (system.parts, user.parts, late.role) == ((Text("Be brief.", mark),), (Image(PNG_URL),), "system")
    assert result.extra == first.conversation.tools[0].extra == mark
    assert "add" in result.text


def test_counting_tokens_asks_the_worker_and_generates_nothing(client, worker):
    counted = post(client, f"{MESSAGES}/count_tokens").json()
    assert not worker.calls
    assert counted == {"input_tokens": post(client, MESSAGES).json()["usage"]["input_tokens"]}


def test_an_overflow_is_worded_as_each_client_knows_it(serve):
    client = serve({name: {"context": 100} for name in MODELS})
    long = [{"role": "user", "content": "word " * 200}]
    for path in (CHAT, RESPONSES):
        reply = post(client, path, long)
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "context_length_exceeded")
    message = post(client, MESSAGES, long).json()["error"]["message"]
    assert message.startswith("prompt is too long: 260 tokens > 100 maximum")
    name, last = events_of(post(client, RESPONSES, long, stream=True))[-1]
    assert (name, last["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")
    assert post(client, "/generate", long).json()["error"]["code"] == "prompt_too_long"


def test_each_way_to_ask_for_thinking_becomes_an_effort(client, read):
    efforts = [
        ({"reasoning": {"effort": "high"}}, "high"),
        ({"reasoning": {"max_tokens": 2000}}, "low"),
        ({"reasoning": {"exclude": True}}, None),
        ({"thinking": {"type": "enabled"}}, "medium"),
        ({"thinking": {"type": "disabled"}}, "none"),
        ({"think": False}, "none"),
        ({"think": "low", "reasoning_effort": "high"}, "high"),
    ]
    for fields, effort in efforts:
        assert post(client, CHAT, **fields).status_code == 200
        assert read[-1].model_options == ({"reasoning_effort": effort} if effort else {})
    assert post(client, CHAT, think=[1]).json()["error"]["param"] == "think"


def test_the_stop_string_that_a_worker_names_is_the_stop_reason(client, worker):
    choice = {"index": 0, "delta": {"content": "One"}, "finish_reason": "stop", "stop_reason": "END"}
    worker.script = Say(raw=[json.dumps({"choices": [choice]}), "[DONE]"])
    reply = post(client, MESSAGES, stop_sequences=["END"]).json()
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "END")


@pytest.mark.parametrize("models", [None, ["large"]], ids=["held", "live"])
@pytest.mark.parametrize("text", ["```json\n%s\n```\n", "Here it is:\n~~~ JSONC\n%s\n~~~\nAnything else?"])
def test_json_in_a_code_fence_is_the_answer_without_the_fence(client, worker, models, text):
    worker.script, fields = text % '{"n": 4}', {"response_format": {"type": "json_object"}, "models": models}
    assert post(client, CHAT, **fields).json()["choices"][0]["message"]["content"] == '{"n": 4}'
    deltas = [event["choices"][0]["delta"] for event in stream(client, CHAT, **fields)]
    assert "".join(each.get("content", "") for each in deltas) == '{"n": 4}'
    assert len(worker.calls) == 2


@pytest.mark.parametrize("path", DOORS)
def test_no_value_of_the_wrong_type_crashes_a_door(client, path):
    """Each value of a full request is replaced in turn."""
    call = {"id": "c", "call_id": "c", "name": "add"}
    body = {
        CHAT: {
            "messages": [
                image_message(CHAT, PNG_URL),
                {"role": "assistant", "reasoning_details": [{"data": "x"}], "tool_calls": [call]},
            ],
            "tool_choice": ADD[CHAT],
            "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": OBJECT}},
        },
        MESSAGES: {
            "system": [{"type": "text", "text": "S"}],
            "messages": [
                image_message(MESSAGES, PNG_URL),
                {"role": "assistant", "content": [{"type": "tool_use", **call, "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "4"}]},
            ],
            "tool_choice": {"type": "tool", "name": "add"},
            "thinking": {"type": "enabled", "budget_tokens": 9},
            "cache_control": {"type": "ephemeral"},
        },
        RESPONSES: {
            "input": [
                image_message(RESPONSES, PNG_URL),
                {"type": "reasoning", "content": [{"text": "Hm."}], "encrypted_content": "x"},
                {"type": "function_call", **call, "namespace": "n", "arguments": "{}"},
            ],
            "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [ADD[RESPONSES]]},
            "text": {"format": {"type": "json_schema", "schema": OBJECT}, "verbosity": "low"},
        },
    }[path] | {"tools": [ADD[path]]}

    def variants(value):
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        for key in keys:
            for other in (7, None, [[]], {"a": []}, *variants(value[key])):
                changed = value.copy()
                changed[key] = other
                yield changed

    for each in variants(body):
        assert client.post(path, json=each | {"model": "medium"}).status_code in (200, 400), each


def test_large_bodies_in_progress_are_bounded_and_small_ones_still_pass(serve, monkeypatch):
    monkeypatch.setattr(middleware, "LARGE_BODY_BYTES", 500)
    client, long = serve(server={"max_body_bytes": 1000}), [{"role": "user", "content": "x" * 900}]
    head = b"POST /generate HTTP/1.1\r\nhost: localhost\r\ncontent-length: 1000\r\n\r\n"
    with ExitStack() as unfinished:
        for _ in range(middleware.MAX_LARGEST_A_KEY + 1):
            connection = socket.create_connection(("127.0.0.1", client.base_url.port))
            unfinished.enter_context(connection).sendall(head + b" " * 999)
        eventually(lambda: counted(client, "modi_refusals_total", code="overloaded"))
        assert (post(client, CHAT, long).status_code, post(client, CHAT).status_code) == (503, 200)
    eventually(lambda: post(client, CHAT, long).status_code == 200)
