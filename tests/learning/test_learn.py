"""From no router to a lower bill, in one running service."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest
from typer.testing import CliRunner

from modi.cli.main import app
from modi.data.records import read_records
from modi.pool_file import load_config
from modi.server.teams import learned_router
from tests.support.databases import ask
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.quiz import make_quiz
from tests.support.service import pool_of, service
from tests.support.worker import Say


class Traffic:
    """Plays recorded prompts to the service, and recorded answers from the worker."""

    def __init__(self, client, worker):
        self.client, self._answers, self._seed = client, {}, 0
        worker.script = self._say

    def _say(self, seen):
        answer = self._answers[seen.prompt][seen.model]
        return Say(answer["text"], logprob=answer.get("mean_logprob", -0.1))

    def play(self, records):
        """The mean quality and the bill, beside those of always asking `large`."""
        self._answers |= {each["prompt"]: {a["model"]: a for a in each["candidates"]} for each in records}
        with ThreadPoolExecutor(4) as clients:
            replies = list(clients.map(lambda each: ask(self.client, prompt=each["prompt"]).json(), records))
        answers = [self._answers[each["prompt"]] for each in records]
        served = fmean(each[reply["model"]]["score"] for each, reply in zip(answers, replies, strict=True))
        cost = sum(r["used"]["usd"] for r in replies) / sum(r["baseline"]["cost"]["usd"] for r in replies)
        return served - fmean(each["large"]["score"] for each in answers), cost


def traffic_of(count, seed):
    """`large` is always right, and `small` is where it is sure."""
    records = make_quiz(count, seed)
    for small, _, large in (each["candidates"] for each in records):
        large["score"] = 1.0
        small["score"] = float(small["mean_logprob"] > math.log(0.8))
        small["text"] = large["text"] if small["score"] else "7"
    for _, medium, large in (each["candidates"] for each in records):
        medium["score"] = float(medium["text"] == large["text"])
    return [each | {"prompt": f"{each['prompt']} ({seed})"} for each in records]


@pytest.fixture
def pool_file(tmp_path, worker):
    # Here every disagreement with `large` is a loss, which is several times what training assumes.
    target = {"quality_loss": 0.001}
    (tmp_path / "pool.yaml").write_text(
        json.dumps(pool_of(worker.url, database="modi.db", capture={"share": 1}, default_target=target))
    )
    return tmp_path / "pool.yaml"


@pytest.fixture
def traffic(pool_file, stack, worker, monkeypatch):
    monkeypatch.setattr(learned_router, "POLL_S", 0.05)
    return Traffic(stack.enter_context(service(load_config(pool_file))), worker)


@pytest.fixture
def learn(pool_file, traffic, worker):
    def run(*flags):
        eventually(lambda: not any(call.open for call in worker.calls))
        result = CliRunner().invoke(
            app, ["learn", "-c", str(pool_file), *map(str, flags)], catch_exceptions=False
        )
        print(result.stdout)
        return result.stdout

    return run


def wait_for_router(client, number):
    eventually(lambda: counted(client, "modi_learned_router") == number, 60)


@pytest.mark.slow
def test_traffic_teaches_a_router_that_saves_and_a_worse_one_is_not_promoted(traffic, learn, encoder):
    client = traffic.client
    assert traffic.play(traffic_of(400, seed=1)) == (0, pytest.approx(1))
    assert "would be promoted" in learn("--encoder", encoder, "--dry-run")
    assert "Promoted router 1" in learn("--encoder", encoder)
    wait_for_router(client, 1)
    gain, cost = traffic.play(traffic_of(200, seed=2))
    assert gain >= -0.01
    assert cost < 0.7
    assert client.get("/quality").json()["agreement"] >= 0.98

    # For a while the small model is sure of wrong answers. A router trained on that trusts it less.
    confused = traffic_of(300, seed=3)
    for each in confused:
        each["candidates"][0]["text"] = "7"
    traffic.play(confused)
    assert client.get("/quality").json()["below_target"]
    traffic.play(traffic_of(320, seed=4))
    assert "Nothing was promoted: it " in learn("--encoder", encoder)

    assert "in service" in learn("--history")
    learn("--rollback")
    wait_for_router(client, 0)
    assert ask(client, prompt=confused[0]["prompt"]).json()["predictor"] == "priors"


@pytest.mark.slow
def test_a_little_traffic_trains_nothing_but_is_judged_once_and_exported(traffic, learn, worker, tmp_path):
    traffic.play(traffic_of(5, seed=1))
    eventually(lambda: traffic.client.get("/quality").json()["samples"] == 5)
    assert "Nothing was promoted: 5 requests are captured" in learn()
    worker.script, num_calls = "Rating: 10", len(worker.calls)
    for name in ("one.jsonl", "two.jsonl"):
        learn("--judge", "large", "--export", tmp_path / name)
        assert [a.score for each in read_records(tmp_path / name) for a in each.candidates] == [1] * 15
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
    assert len(worker.calls) == num_calls + 15
