"""The soak's requests, and what each reply must satisfy."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson

from benchmarks.load.worker import PROMPT_TOKENS

PROMPTS = ("What is two plus {}?", "Name the capital of region {}.")
WORKER_WAIT_S = 0.02
HANG_UP_EVERY_S = 0.05
# The last of a quota goes to one request at a time, so one may wait until it is told to retry.
QUOTA_REFUSALS = ("quota_exceeded", "quota_busy")
# `small` never fails, so it must answer whenever this much of a budget is left.
SMALL_ANSWER = {"flops": 2e9 * (PROMPT_TOKENS + 16), "usd": (PROMPT_TOKENS * 0.01 + 16 * 0.04) / 1e6}


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    num_sent: Counter[str] = field(default_factory=Counter)  # these four are by key
    num_billed: Counter[str] = field(default_factory=Counter)
    flops_billed: Counter[str] = field(default_factory=Counter)
    usd_billed: Counter[str] = field(default_factory=Counter)
    num_cascades: int = 0  # replies for which the router planned a second stage
    limits: dict[int, tuple[str, str, float]] = field(default_factory=dict)  # key, unit and amount, by id

    def add(self, number: int, key: str, has_budget: bool, has_streamed: bool, reply: dict[str, Any]) -> None:
        bill = reply.get("error", reply)
        outcome = bill.get("code", "answered")
        self.outcomes["broke off after text was sent" if "error" in reply and has_streamed else outcome] += 1
        if "budget" not in bill:
            is_due = has_budget and outcome == "budget_too_small"
            self.faults[outcome] += not (is_due or (key == "metered" and outcome in QUOTA_REFUSALS))
            return
        budget = bill["budget"]
        self.num_billed[key] += 1
        is_staged = any(call["stage"] > 1 for call in bill["candidates"])
        self.num_cascades += is_staged and bill.get("predictor") == "router"
        self.flops_billed[key] += bill["used"]["flops"]
        self.usd_billed[key] += bill["used"]["usd"]
        self.limits[number] = key, budget["unit"], budget["limit"]
        self.faults["spent passed the limit"] += budget["spent"] > budget["limit"]
        if "error" in reply and not has_streamed:
            has_room = budget["limit"] - budget["spent"] > SMALL_ANSWER[budget["unit"]] * 1.001
            # The quota is in money, so it may be what stopped a request that has FLOPs left.
            if key == "metered" and budget["unit"] == "flops":
                return
            self.faults["unanswered with budget left"] += has_room
            self.faults["unanswered at the default budget"] += not has_budget and key == "patient"


def _body(rng: random.Random) -> dict[str, Any]:
    body = {"prompt": rng.choice(PROMPTS).format(rng.randrange(10**6)), "stream": rng.random() < 0.3}
    if rng.random() < 0.4:
        return body
    unit, amount = rng.choice([("flops", 10 ** rng.uniform(10.7, 15)), ("usd", 10 ** rng.uniform(-6.2, -2))])
    return body | {
        "budget": {unit: amount},
        "policy": rng.choice(["auto", "knapsack", "single", "all", "random"]),
    }


async def send(session: aiohttp.ClientSession, key: str, number: int, tally: Tally) -> None:
    rng = random.Random(number)
    body = _body(rng)
    headers = {"authorization": f"Bearer {key}", "x-request-id": str(number)}
    tally.num_sent[key] += 1
    if key == "impatient":
        tally.outcomes["sent by a client that hangs up"] += 1
        for unit, amount in body.get("budget", {}).items():
            tally.limits[number] = key, unit, amount
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(10 ** rng.uniform(-3, 0)),  # at any stage, however busy the service is
                session.post("/generate", json=body, headers=headers) as response,
            ):
                await response.read()
        await asyncio.sleep(HANG_UP_EVERY_S)
        return
    async with session.post("/generate", json=body, headers=headers) as response:
        text = await response.read()
    last_event = text.rpartition(b"\ndata: ")[2] if response.content_type == "text/event-stream" else text
    tally.add(number, key, "budget" in body, b"event: delta" in text, orjson.loads(last_event))
