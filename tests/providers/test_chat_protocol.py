"""What Chat Completions workers are sent of agents' conversations, and what is read from their refusals."""

import json

import pytest

from modi.providers import refusals
from tests.providers.test_vendors import FUNCTION, IMAGE, MARK, QUESTION, TOOLS, chat, chat_step
from tests.support import quiz
from tests.support.providers import MODEL, PRICES, OpenAi, entry_for
from tests.support.service import MODELS, events_of, service
from tests.support.worker import Say

CALL = {"index": 0, "id": "call_1", "function": {"name": "find", "arguments": "{}"}}
EARLIER = [
    QUESTION,
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "No."},
]


@pytest.fixture
def hosted(stack, worker):
    worker.counts_as = None
    return lambda **keys: stack.enter_context(service({"models": [entry_for(worker, tools=True, **keys)]}))


def streaming(*deltas):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append(
        {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "completion_tokens": 9}}
    )
    return Say(raw=list(map(json.dumps, chunks)))


def refusing(message, status=400):
    return Say(status=status, error={"message": message})


SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
DETAIL = {"type": "reasoning.text", "index": 0}


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        ([{"reasoning_content": "Hm."}, {"tool_calls": [CALL]}], {"reasoning_content": "Hm."}),
        (
            [{"tool_calls": [CALL | SIGNED]}],
            {"tool_calls": [{"id": "call_1", "type": "function", "function": CALL["function"], **SIGNED}]},
        ),
        (
            [
                *(
                    {"reasoning": text, "reasoning_details": [DETAIL | {"text": text}]}
                    for text in ("H", "m.")
                ),
                {"reasoning_details": [DETAIL | {"signature": "c2ln"}], "tool_calls": [CALL]},
            ],
            {"reasoning_details": [DETAIL | {"text": "Hm.", "signature": "c2ln"}]},
        ),
    ],
    ids=["DeepSeek", "Gemini", "OpenRouter"],
)
def test_what_a_tool_loop_needs_back_comes_back(hosted, worker, deltas, expected, keeps):
    client, history, worker.script = hosted(), [QUESTION], streaming(*deltas)
    for _ in range(2):
        chat_step(client, history, keeps)
    assert worker.calls[1].body["messages"][1].items() >= expected.items()


@pytest.mark.parametrize(
    ("needed", "message"),
    [
        ("reasoning_content", "The `reasoning_content` in the thinking mode must be passed back to the API."),
        ("skip_thought_signature", "Function call is missing a thought_signature in functionCall parts."),
    ],
)
def test_a_loop_that_another_model_began_gets_placeholders(hosted, worker, needed, message):
    worker.script = lambda call: Say() if needed in str(call.body) else refusing(message)
    client = hosted()
    assert all(chat(client, EARLIER, tools=TOOLS, model=MODEL)["choices"] for _ in range(2))
    assert len(worker.calls) == 3


def test_openai_is_asked_by_chat_where_a_proxy_serves_nothing_else(stack):
    provider = stack.enter_context(OpenAi().running())
    paths, provider.counted = [], lambda path, body: paths.append(path)
    client = stack.enter_context(service({"models": [entry_for(provider, provider="openai")]}))
    assert all(chat(client, tools=TOOLS)["choices"] for _ in range(2))
    assert paths == ["/v1/responses"]


def test_a_gateway_gets_cache_marks_only_with_their_price_and_its_writes_are_billed(hosted, worker):
    messages = [QUESTION | {"content": [{"type": "text", "text": "Hi", **MARK}]}]
    worker.script = Say(usage={"prompt_tokens": 1000, "prompt_tokens_details": {"cache_write_tokens": 800}})
    chat(hosted(), messages)
    bill = chat(hosted(usd_per_million=PRICES | {"cache_write": 5}), messages)["modi"]
    assert [call.body["messages"] for call in worker.calls] == [[QUESTION | {"content": "Hi"}], messages]
    assert bill["budget"]["spent"] == pytest.approx((200 * 2.5 + 800 * 5 + 40) / 1e6)


def test_late_instructions_and_moving_marks_leave_the_prefix_as_it_was(client, worker):
    def marked(role, text):
        return {"role": role, "content": [{"type": "text", "text": text, **MARK}]}

    start = [{"role": "system", "content": "A"}, {"role": "developer", "content": "B"}]
    later = [
        {"role": "assistant", "content": "E"},
        {"role": "developer", "content": "F"},
        marked("user", "G"),
    ]
    chat(client, [*start, marked("user", "C"), marked("system", "D")], model="large")
    unmarked = [{"role": "user", "content": "C"}, {"role": "system", "content": "D"}]
    chat(client, [*start, *unmarked, *later], model="large")
    first, second = (call.body["messages"] for call in worker.calls)
    assert [each["role"] for each in second] == ["system", "user", "assistant", "user"]
    assert second[:2] == first and "<system>\\nD" in str(first)


def test_an_image_goes_only_to_a_model_that_reads_images_and_is_never_fetched(serve, worker):
    address = {"type": "image_url", "image_url": {"url": f"{worker.url}/cat.png"}}
    messages = [QUESTION | {"content": [address]}]
    client = serve({"small": {"images": True, "tools": True}})
    assert "images: true" in chat(client, messages, model="large")["error"]["message"]
    num_counts = worker.num_counts
    assert chat(client, messages, budget={"usd": 1})["modi"]["model"] == "small"
    assert (worker.calls[0].body["messages"], worker.num_counts) == (messages, num_counts)
    chat(client, [*EARLIER[:2], EARLIER[2] | {"content": [IMAGE]}], tools=TOOLS)
    result, shown = worker.calls[1].body["messages"][2:]
    assert (result["content"], shown["role"], shown["content"][1]) == ("", "user", IMAGE)


def test_an_image_is_reserved_at_its_most(hosted):
    body = {"messages": [QUESTION | {"content": [IMAGE] * 3}], "max_tokens": 16}
    route = hosted(images=True, image_tokens=10_000).post("/route", json=body).json()
    assert 30_000 < route["stages"][0]["calls"][0]["max_cost"]["usd"] / 2.5e-6 < 30_300


def test_groq_gets_a_cap_that_fits_its_tokens_for_a_minute(hosted, worker):
    limit = (
        "Request too large for model `m` on tokens per minute (TPM): Limit 8000, Requested {}, please reduce"
    )
    worker.script = lambda call: refusing(limit.format(call.cap + 100), 413) if call.cap > 7900 else Say()
    assert chat(hosted(), model=MODEL)["choices"]
    assert [call.cap for call in worker.calls] == [8192, 7900]


@pytest.mark.parametrize(
    ("message", "counts"),
    [
        ("request (9031 tokens) exceeds the available context size (2048 tokens), try increasing it", (9031, 2048)),  # noqa: E501
        ("You passed 2047 input tokens and requested 2 output tokens. However, the model's context length is only 2048 tokens", (2047, 2048)),  # noqa: E501
        ("This model's maximum context length is 128000 tokens. However, your messages resulted in 130,001 tokens.", (130001, 128000)),  # noqa: E501
        ("This model's maximum context length is 4096 tokens. However, you requested 5000 tokens (4900 in the messages, 100 in the completion).", (4900, 4096)),  # noqa: E501
        ("The input (5000 tokens) is longer than the model's context length (4096 tokens).", (5000, 4096)),
        ("`inputs` tokens + `max_new_tokens` must be <= 2048. Given: 2040 `inputs` tokens and 99 `max_new_tokens`", (2040, 2048)),  # noqa: E501
        ("input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000", (188240, 200000)),
        ("Your input exceeds the context window of this model.", (None, None)),
        ("1 validation error: {'loc': ('body', 'seed'), 'input': 'context length'}", None),
        ("`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`", None),
    ],
)  # fmt: skip
def test_an_overflow_is_known_in_each_servers_words(message, counts):
    assert refusals.refusal(400, {"message": message}).overflow == counts


def test_a_prompt_that_fits_with_a_lower_cap_is_no_overflow(hosted, worker):
    full = "This model's maximum context length is 4096 tokens, and your request has 3000 input tokens"
    worker.script = lambda call: refusing(full) if call.cap > 1096 else Say()
    client = hosted()
    assert all(chat(client, model=MODEL)["choices"] for _ in range(2))
    assert [call.cap for call in worker.calls] == [8192, 1095] * 2


@pytest.mark.parametrize(
    ("key", "value"), [("stop_reason", "END"), ("matched_stop", "END"), ("stop_reason", 2)]
)
def test_the_workers_stop_string_is_named(client, worker, key, value):
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop", key: value}
    worker.script = Say(raw=[json.dumps({"choices": [choice]})])
    body = {"model": "large", "messages": [QUESTION], "max_tokens": 99, "stop_sequences": ["END"]}
    assert client.post("/v1/messages", json=body).json()["stop_sequence"] == (
        value if value == "END" else None
    )


def test_a_streamed_call_has_the_id_and_the_arguments_of_the_reply(serve, worker):
    worker.script = streaming(
        {"tool_calls": [{"index": 0, "id": "call_1", "function": {"name": "find", "arguments": " "}}]}
    )
    body = {
        "model": "modi",
        "input": [{"type": "function_call", "call_id": "call_1", "name": "find", "arguments": "{}"}],
    }
    body["input"].append({"type": "function_call_output", "call_id": "call_1", "output": "No."})
    body |= {"tools": [{"type": "function", **FUNCTION}], "stream": True}
    events = events_of(serve({"large": {"tools": True}}).post("/v1/responses", json=body))
    [added] = [data["item"] for name, data in events if name == "response.output_item.added"]
    [call] = events[-1][1]["response"]["modi"]["candidates"][0]["tool_calls"]
    assert added["call_id"] == call["id"] != "call_1"
    assert [data["delta"] for name, data in events if name.endswith("arguments.delta")] == ["{}"]


def test_a_call_is_not_streamed_while_a_better_model_could_replace_it(serve, worker, quiz_router):
    good = Say("", tool_call=("find", '{"step": 1}'))
    worker.script = lambda call: good if call.model == "large" else Say("", tool_call=("find", '{"step'))
    client = serve({name: {"tools": True} for name in MODELS}, router=quiz_router)
    body = {"model": "modi", "input": quiz.QUESTION.format(7), "tools": [{"type": "function", **FUNCTION}]}
    events = events_of(client.post("/v1/responses", json=body | {"stream": True, "target": {"cost": 0.1}}))
    assert worker.calls[0].model != "large"
    assert (
        "".join(data["delta"] for name, data in events if name.endswith("arguments.delta")) == '{"step": 1}'
    )
