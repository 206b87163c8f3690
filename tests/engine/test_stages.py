"""Stages, driven by a scripted router and policy, so that only the engine is under test."""

import gc
import math
import threading
import weakref
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import pytest

from modi.config import PoolConfig
from modi.core.cost import FREE
from modi.core.ledger import Limit
from modi.engine.caller import Caller
from modi.engine.listener import Listener
from modi.engine.resolve import resolve
from modi.ensemble import AccountingHooks, Ensemble
from modi.errors import BudgetTooSmallError
from modi.pool import open_pool
from modi.request import GenerateRequest
from modi.routing.plan import Plan, Policy
from modi.routing.router import Scores
from modi.signals import read_answer
from modi.signals.self_check import SELF_CHECK
from tests.support.service import pool_of
from tests.support.worker import Say


class BySureness:
    """A router that forecasts the priors, and scores an answer by how sure its model was."""

    reads_logprobs, is_neural, warnings, tables = True, False, (), {}
    prediction_cost = scoring_cost = FREE

    def __init__(self, priors):
        self.prediction = replace(priors, from_router=True)

    def read(self, conversation):
        return self

    async def predict(self):
        return self.prediction

    async def score(self, answers):
        signals = {each.model: each.signals for each in answers}
        return Scores(
            {
                model: each.get("self_check") or math.exp(each.get("mean_logprob", -9))
                for model, each in signals.items()
            }
        )


def small_then_large(given):
    """Accepts a sure answer, has a doubtful one checked, and otherwise goes on."""
    options = {each.model: each for each in given.options}
    if not given.answers:
        return Plan({options["small"]: 500})
    best = max(given.answers, key=lambda answer: answer.score)
    if 0.5 < best.score < 0.8 and given.check_price(SELF_CHECK, best):
        return Plan(checks=[(SELF_CHECK, best)])
    return Plan({options["large"]: 500} if best.score < 0.8 and "large" in options else {})


class Pieces(Listener, list):
    def on_text(self, piece):
        self.append(piece)


@asynccontextmanager
async def opened(worker, hooks=None):
    async with open_pool(PoolConfig.model_validate(pool_of(worker.url))) as pool:
        yield Ensemble(pool, hooks)


async def cascade(worker, **fields):
    async with opened(worker) as ensemble:
        request, pieces = resolve(GenerateRequest(prompt="Why?", **fields), Caller(), ensemble.pool), Pieces()
        request = replace(
            request,
            policy=Policy(small_then_large, staged=True),
            router=BySureness(ensemble.pool.priors),
            target=None,
        )
        return await ensemble.answer(request, pieces), pieces


async def test_a_sure_answer_ends_the_request_and_its_thinking_does_not_count(worker):
    worker.script = Say("Four.", thinking="Is it five?", logprob=-0.1)
    reply, pieces = await cascade(worker, stream=True)
    assert (reply.model, reply.candidates[0].mean_logprob, pieces) == ("small", pytest.approx(-0.1), [])


@pytest.mark.parametrize(("num_words", "is_on_loop"), [(5, True), (50, False)])
async def test_a_long_answer_is_read_off_the_event_loop(worker, monkeypatch, num_words, is_on_loop):
    threads = []

    def watched(*arguments):
        threads.append(threading.current_thread())
        return read_answer(*arguments)

    monkeypatch.setattr("modi.engine.predict.read_answer", watched)
    monkeypatch.setattr("modi.runtime.threads.LARGE_SIZE", 100)
    worker.script = Say("word " * num_words, logprob=-0.1)
    reply, _ = await cascade(worker)
    assert (reply.model, reply.candidates[0].mean_logprob) == ("small", pytest.approx(-0.1))
    assert [each is threading.current_thread() for each in threads] == [is_on_loop]


async def test_a_listener_that_keeps_the_state_is_freed_without_the_collector(worker, stack):
    class Keeper(Listener):
        def on_start(self, state):
            self.state = state

    async with opened(worker) as ensemble:
        gc.disable()
        stack.callback(gc.enable)
        keeper = Keeper()
        is_kept = weakref.ref(keeper)
        await ensemble.answer(resolve(GenerateRequest(prompt="Why?"), Caller(), ensemble.pool), keeper)
        del keeper
        assert is_kept() is None


async def test_the_cheap_stage_is_held_back_and_the_last_is_streamed(worker):
    worker.script = {"small": Say("Five.", logprob=-3), "large": Say("It is four.")}
    reply, pieces = await cascade(worker, stream=True)
    assert (reply.text, pieces) == ("It is four.", ["It i", "s fo", "ur."])


def test_a_slow_cheap_stage_gives_way_to_the_best_model_within_max_wait(worker, steady_loop):
    worker.script = {"small": Say("word" * 400, pace=0.05, logprob=-0.1)}
    reply, pieces = steady_loop.call(partial(cascade, worker, stream=True, max_wait_s=2))
    assert (reply.model, "".join(pieces)) == ("large", "The answer is 4.")
    assert {each.model: each.status for each in reply.candidates}["small"] == "cancelled"


def test_at_max_wait_whatever_is_flowing_is_sent(worker, steady_loop):
    worker.script = {"small": Say("word" * 20, pace=0.2, logprob=-0.1), "large": Say(wait=60)}
    reply, pieces = steady_loop.call(partial(cascade, worker, stream=True, max_wait_s=1.5))
    assert (reply.model, "".join(pieces)) == ("small", "word" * 20) and len(pieces) > 1


@pytest.mark.parametrize(("verdict", "winner"), [("Yes", "small"), ("No", "large")])
async def test_a_self_check_is_billed_and_decides_whether_to_go_on(worker, verdict, winner):
    def script(call):
        if call.body["max_tokens"] == 1:
            return Say(verdict, logprob=-0.05)
        return Say(f"Says {call.model}.", logprob=-0.4 if call.model == "small" else -0.1)

    worker.script = script
    reply, _ = await cascade(worker)
    check = reply.candidates[1]
    assert (reply.model, check.purpose, check.stage, check.cost.flops > 0) == (winner, "self_check", 1, True)
    assert [each["content"] for each in worker.calls[1].body["messages"][:2]] == ["Why?", "Says small."]


async def test_a_worker_that_refuses_logprobs_is_asked_without_them(worker):
    worker.script = lambda call: Say(status=400 if "logprobs" in call.body else 200)
    reply, _ = await cascade(worker)
    assert [each.status for each in reply.candidates] == ["ok", "ok"]


class Tight(AccountingHooks):
    def __init__(self, amount):
        self.amount, self.bills = amount, []

    async def hold(self, request, quote):
        return Limit("flops", self.amount)

    def record(self, request, bill):
        self.bills.append(bill)


async def test_accounting_hooks_can_lower_the_limit_and_hear_of_every_ending(worker):
    hooks = Tight(1e12)
    async with opened(worker, hooks) as ensemble:
        reply = await ensemble.generate(GenerateRequest(prompt="Why?"))
        hooks.amount = 1
        with pytest.raises(BudgetTooSmallError):
            await ensemble.generate(GenerateRequest(prompt="Why?"))
    assert (reply.budget.limit, hooks.bills) == (1e12, [reply, None])


async def test_a_program_gets_its_logprobs_as_a_list(worker):
    worker.script, caller = Say("4", logprob=-0.5), Caller(model_options={"logprobs": True})
    async with opened(worker) as ensemble:
        reply = await ensemble.generate(GenerateRequest(prompt="Why?"), caller)
    assert type(reply.logprobs) is list
    assert [(each["token"], each["logprob"]) for each in reply.logprobs] == [("4", -0.5)]
