"""Requests while workers fail and the pool file changes: python -m benchmarks.soak [--requests 1000000]

Exits with 1 if the workers' bill passes a budget or the quota, if a request goes unanswered that could have
been answered, if memory or connections grow, or if the metrics or the database differ from the bills.
SIGTERM ends the run early, and what was sent is still audited.
"""

import argparse
import asyncio
import random
import signal
import sys
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack
from itertools import cycle, takewhile
from pathlib import Path

import aiohttp
import yaml

from benchmarks.load import processes
from benchmarks.soak.audit import audit_service, audit_workers
from benchmarks.soak.clients import WORKER_WAIT_S, Tally, send
from benchmarks.soak.footprint import Footprint
from benchmarks.soak.router import train_router

CLIENTS = ["patient"] * 46 + ["impatient"] * 4 + ["metered"] * 14  # by their keys
FAULT_SHARE = 0.005
KILL_EVERY_S, RELOAD_EVERY_S = 10, 3
NUM_REPLICAS = 2
# The quota is raised only once it has run out, by enough for some hundreds of requests.
QUOTA_STEP_USD, REFUSALS_A_STEP = 3e-4, 200


class Deployment:
    """Replicas on one database, and four workers: `small`, which never fails, `medium`, and `large` twice."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.bill_file, self._folder = folder / "bill.csv", folder
        self.workers = {processes.free_port(): stack.enter_context(ExitStack()) for _ in range(4)}
        self.num_kills = self.num_reloads = 0
        small, medium, *large = (f"{self._start_worker(port).url}/v1" for port in self.workers)
        self.models = [
            each | {"model": each["name"]} for each in processes.three_models(small, medium, large)
        ]
        for model in self.models[1:]:
            model.update(token_margin=20, first_token_timeout_s=1, idle_timeout_s=1)
        train_router(self.models, folder)
        self._write_pool_file(num_refused=0)
        self.replicas = [
            stack.enter_context(processes.modi_on(folder / "pool.yaml")) for _ in range(NUM_REPLICAS)
        ]

    def _start_worker(self, port: int) -> processes.Server:
        options = 0 if port == next(iter(self.workers)) else FAULT_SHARE, self.bill_file
        return self.workers[port].enter_context(
            processes.worker(WORKER_WAIT_S, port, options, "faulty_worker")
        )

    def _write_pool_file(self, num_refused: int) -> None:
        self.quota_usd = QUOTA_STEP_USD * (1 + num_refused // REFUSALS_A_STEP)
        keys = [{"name": name, "key": name} for name in ("patient", "impatient")]
        keys.append(
            {"name": "metered", "key": "metered", "quotas": [{"usd": self.quota_usd, "per": "month"}]}
        )
        self.models[1]["max_output_tokens"] = 4000 + self.num_reloads % 2  # so that its provider is replaced
        draft = self._folder / "draft.yaml"
        pool = {"models": self.models, "api_keys": keys, "database": "modi.db", "router": "router"}
        draft.write_text(yaml.safe_dump(pool))
        draft.replace(self._folder / "pool.yaml")

    async def keep_reloading(self, tally: Tally, done: asyncio.Event) -> None:
        while not done.is_set():
            self.num_reloads += 1
            tally.faults["the bills passed the quota"] += tally.usd_billed["metered"] > self.quota_usd
            self._write_pool_file(tally.outcomes["quota_exceeded"])
            for replica in self.replicas:
                replica.process.send_signal(signal.SIGHUP)
            await asyncio.sleep(RELOAD_EVERY_S)

    async def keep_killing(self, done: asyncio.Event) -> None:
        rng = random.Random(1)
        while not done.is_set():
            port = rng.choice(list(self.workers)[1:])
            self.workers[port].close()
            self.num_kills += 1
            await asyncio.sleep(rng.uniform(0, 1))
            await asyncio.to_thread(self._start_worker, port)
            await asyncio.sleep(KILL_EVERY_S)


async def soak(deployment: Deployment, num_requests: int) -> Tally:
    tally, done, footprint = Tally(), asyncio.Event(), Footprint(deployment.replicas)
    numbers = takewhile(lambda _: not done.is_set(), range(1, num_requests + 1))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, done.set)

    async def client(session: aiohttp.ClientSession, key: str) -> None:
        for number in numbers:
            if number % (num_requests // 10) == 0:
                print(
                    f"{number:,} requests: {footprint.measure()}; faults: {dict(+tally.faults)}", flush=True
                )
            await send(session, key, number, tally)

    started = time.monotonic()
    async with asyncio.TaskGroup() as chaos, AsyncExitStack() as stack:
        sessions = [
            await stack.enter_async_context(aiohttp.ClientSession(each.url)) for each in deployment.replicas
        ]
        chaos.create_task(deployment.keep_killing(done))
        chaos.create_task(deployment.keep_reloading(tally, done))
        await asyncio.gather(*map(client, cycle(sessions), CLIENTS))
        seconds, num_sent = time.monotonic() - started, tally.num_sent.total()
        print(f"{num_sent:,} requests in {seconds:.0f} s, with {deployment.num_kills} workers killed:")
        done.set()
    print(", ".join(f"{name}: {count:,}" for name, count in tally.outcomes.most_common()))
    await asyncio.sleep(8)  # idle connections to the workers expire
    footprint.audit(tally)
    tally.faults["no cascade went past its first stage"] += not tally.num_cascades
    tally.faults["the quota never ran out"] += not tally.outcomes["quota_exceeded"]
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    num_requests = parser.parse_args().requests
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        deployment = Deployment(stack, Path(folder))
        tally = asyncio.run(soak(deployment, num_requests))
        audit_service([each.url for each in deployment.replicas], deployment.num_reloads, tally)
        audit_workers(deployment.bill_file, deployment.models, deployment.quota_usd, tally)
    print(f"Faults: {dict(+tally.faults) or 'none'}")
    sys.exit(bool(+tally.faults))


if __name__ == "__main__":
    main()
