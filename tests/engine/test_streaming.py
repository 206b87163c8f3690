import asyncio

from modi.server import writers
from modi.server.context import Exchange
from tests.support.service import AMPLE, events_of
from tests.support.worker import Say

STREAM = {"prompt": "What is 2 + 2?", "budget": AMPLE, "stream": True}
SINGLE = {**STREAM, "policy": "single"}


def test_an_ensemble_sends_the_plan_each_candidate_as_it_ends_the_answer_and_the_bill(client, worker):
    worker.script = {"small": Say(wait=3), "medium": Say(wait=1.5)}
    events = events_of(client.post("/generate", json={**STREAM, "policy": "all"}))
    assert [name for name, _ in events] == ["plan", "candidate", "candidate", "candidate", "answer", "bill"]
    assert [data["model"] for name, data in events if name == "candidate"] == ["large", "medium", "small"]
    assert events[-2][1]["text"] == "The answer is 4."
    assert events[-1][1]["budget"]["spent"] > 0


def test_one_models_tokens_arrive_while_it_is_still_writing(client, worker):
    worker.script = Say("word " * 100, pace=0.05)
    with client.stream("POST", "/generate", json=SINGLE) as response:
        lines = response.iter_lines()
        assert "event: delta" in lines
        assert worker.calls[0].open


def test_streamed_text_leaves_thinking_out_and_adds_up_to_the_answer(client, worker):
    worker.script = "<think>Five?</think>\n\nIt is four."
    events = events_of(client.post("/generate", json=SINGLE))
    assert "".join(data["text"] for name, data in events if name == "delta") == "It is four."
    assert events[-1][1]["text"] == "It is four."


def test_a_blank_model_is_replaced_before_anything_is_sent(client, worker):
    worker.script = {"large": " \n"}
    events = events_of(client.post("/generate", json=SINGLE))
    assert "".join(data["text"] for name, data in events if name == "delta") == "The answer is 4."


def test_a_stream_that_breaks_after_text_ends_in_an_error_with_the_bill(client, worker):
    worker.script = {"large": Say(end="error")}
    name, data = events_of(client.post("/generate", json=SINGLE))[-1]
    assert (name, data["error"]["code"], len(worker.calls)) == ("error", "no_answer", 1)
    assert data["error"]["budget"]["spent"] > 0


def test_a_refusal_keeps_its_status(client):
    assert client.post("/generate", json={**STREAM, "budget": {"flops": 1}}).status_code == 422


def test_a_silent_stream_is_kept_alive(client, worker, monkeypatch):
    monkeypatch.setattr(writers, "KEEP_ALIVE_S", 0.02)
    worker.script = Say(wait=0.5)
    response = client.post("/generate", json=SINGLE)
    assert "\n: ping\n" in response.text
    assert events_of(response)[-1][1]["text"] == "The answer is 4."


def test_a_flowing_stream_has_no_pings_when_its_headers_go_out_late(client, worker, monkeypatch):
    send = Exchange.send

    async def send_late(self, message):
        await asyncio.sleep(0.25)
        await send(self, message)

    monkeypatch.setattr(Exchange, "send", send_late)
    worker.script = Say(pace=0.1)
    assert ": ping" not in client.post("/generate", json=SINGLE).text
