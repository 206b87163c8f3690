import pytest

from modi.providers.remote import RemoteProvider
from tests.support.bills import codes, generate, workers_bill
from tests.support.service import events_of
from tests.support.worker import Say, Worker

BUDGETS = {
    "default": {},
    "fraction 1": {"budget": {"fraction": 1}},
    "fraction 2": {"budget": {"fraction": 2}},
}
FAULTS = {
    "hangs": Say(wait=60),
    "stalls": Say("The answer", end="stall"),
    "drops": Say("The answer", end="cut"),
    "errs": Say("The answer", end="error"),
    "500": Say(status=500),
    "late 502": Say(status=502, worked=True),
}
IMPATIENT = {"large": {"first_token_timeout_s": 0.1, "idle_timeout_s": 0.1}}
each_budget = pytest.mark.parametrize("budget", BUDGETS.values(), ids=BUDGETS)


@each_budget
def test_another_model_stands_in_for_a_lone_call_that_fails(serve, worker, budget):
    for fault in FAULTS.values():
        worker.script, worker.calls = {"large": fault}, []
        reply = generate(serve(IMPATIENT), **budget)
        assert (reply["text"], worker.calls[0].model) == ("The answer is 4.", "large")
        unit = reply["budget"]["unit"]
        assert (
            workers_bill(worker.calls, unit)
            <= reply["budget"]["spent"] * (1 + 1e-9)
            <= reply["budget"]["limit"] * (1 + 1e-9)
        )


@each_budget
def test_a_stream_is_handed_to_the_fallback(serve, worker, budget):
    worker.script = {"large": Say(wait=60)}
    events = events_of(serve(IMPATIENT).post("/generate", json={"prompt": "Hi", "stream": True, **budget}))
    assert "".join(data["text"] for name, data in events if name == "delta") == "The answer is 4."


def test_the_last_model_is_reached_when_all_the_others_hang(serve, worker):
    worker.script = {"large": Say(wait=60), "medium": Say(wait=60)}
    assert generate(serve({**IMPATIENT, "medium": IMPATIENT["large"]}))["model"] == "small"


@each_budget
def test_a_fallbacks_answer_does_not_wait_for_the_deadline(client, worker, budget):
    worker.script = {"large": Say(wait=60)}
    reply = generate(client, timeout_s=4, policy="single", **budget)
    seconds = {each["model"]: each["seconds"] for each in reply["candidates"]}
    assert seconds["large"] < 3.2 + seconds[reply["model"]]


def test_a_slow_model_that_is_the_only_one_is_waited_for(serve, worker):
    worker.script = Say(wait=0.3)
    assert generate(serve(IMPATIENT), models=["large"])["text"] == "The answer is 4."


def test_another_replica_stands_in_before_a_weaker_model(serve, worker, stack):
    broken = stack.enter_context(Worker(Say(status=502)).running())
    reply = generate(serve({"large": {"url": [broken.url, worker.url]}}), policy="single")
    assert [(each["model"], each["status"]) for each in reply["candidates"]] == [
        ("large", "failed"),
        ("large", "ok"),
    ]


def test_an_unexpected_error_in_one_call_spares_the_others(client, monkeypatch):
    complete = RemoteProvider.complete

    async def faulty(self, call, transcript):
        await complete(self, call, transcript)
        if self._config.name == "large":
            raise ZeroDivisionError

    monkeypatch.setattr(RemoteProvider, "complete", faulty)
    reply = generate(client, policy="all")
    assert (reply["model"], "call_dropped" in codes(reply)) == ("medium", True)


def test_the_pools_timeout_does_not_end_text_that_is_flowing(serve, worker):
    worker.script = Say("word" * 20, pace=0.15)
    client = serve({"large": {"idle_timeout_s": 30}}, timeout_s=2)
    reply = events_of(client.post("/generate", json={"prompt": "Hi", "stream": True, "models": ["large"]}))[
        -1
    ][1]
    assert (reply["text"], reply["finish_reason"]) == ("word" * 20, "stop")


@pytest.mark.parametrize("stream", [False, True])
def test_a_named_timeout_ends_the_text_as_a_cut_answer(client, worker, stream):
    worker.script = Say("word" * 1000, pace=0.02)
    response = client.post(
        "/generate", json={"prompt": "Hi", "stream": stream, "models": ["large"], "timeout_s": 2}
    )
    reply = events_of(response)[-1][1] if stream else response.json()
    assert (reply["text"][:4], reply["finish_reason"], codes(reply)) == ("word", "length", ["cut_by_timeout"])


def test_a_stream_that_stalls_after_some_text_ends_with_the_cause(serve, worker):
    worker.script = Say(end="stall")
    client = serve({"large": {"idle_timeout_s": 1}})
    name, data = events_of(client.post("/generate", json={"prompt": "Hi", "stream": True}))[-1]
    assert (name, "silent for 1 s" in data["error"]["message"]) == ("error", True)
