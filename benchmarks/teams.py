"""What a database costs: python -m benchmarks.teams [--database postgresql://...]

The database must be an empty one, made for this run. Throughput needs `wrk`.
"""

import argparse
import random
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

import httpx2

from benchmarks.load import processes
from benchmarks.load.wrk import KEY, load
from modi.core.record_ids import first_id_at
from modi.server.store import records
from modi.server.store.database import Database

CHAT = {"model": "modi", "messages": [{"role": "user", "content": "What is NUMBER plus two?"}]}
QUOTAS = [{"usd": 1e6, "per": "month"}, {"requests": 10**9, "per": "minute"}]
NUM_KEYS, NUM_USERS, NUM_DAYS, BATCH_SIZE = 20, 2000, 30, 5000
MODELS = ("small", "medium", "large")


def throughput(url: str, database: str, seconds: int, rounds: int, loads: list[int]) -> None:
    plain = {"models": processes.three_models(url), "api_keys": [{"name": "benchmark", "key": KEY}]}
    with_quota = {**plain, "database": database, "api_keys": [{**plain["api_keys"][0], "quotas": QUOTAS}]}
    print("| Case | Connections | Requests/s | Share | Median ms | CPU ms |\n|---|--:|--:|--:|--:|--:|")
    with ExitStack() as stack:
        pools = {"no database": plain, "quotas and records": with_quota}
        servers = {name: stack.enter_context(processes.modi(pool)) for name, pool in pools.items()}
        for connections in loads:
            runs = [
                {n: load(each, [CHAT], connections, seconds) for n, each in servers.items()}
                for _ in range(rounds)
            ]
            for name in servers:
                assert not any(each[name].num_errors for each in runs)
                share = median(each[name].per_second / each["no database"].per_second for each in runs)
                per_second, median_ms, _, cpu_ms, _ = map(
                    median, zip(*(each[name] for each in runs), strict=True)
                )
                figures = f"{per_second:,.0f} | {share:.0%} | {median_ms:.1f} | {cpu_ms:.2f}"
                print(f"| {name} | {connections} | {figures} |")


def entry(number: int, started: float, chance: random.Random) -> dict[str, Any]:
    user, model = chance.randrange(NUM_USERS), chance.choice(MODELS)
    group = time.strftime("%Y-%m-%d", time.gmtime(started)), f"team-{user % NUM_KEYS}", f"user-{user}"
    row = dict.fromkeys(
        ("flops", "usd", "saved_flops", "saved_usd", "seconds", "prompt_tokens", "completion_tokens"), 1
    ) | {
        **dict.fromkeys(("id", "route", "asked_for", "outcome"), "-"),
        **{"record_id": f"{first_id_at(started)}{number:020x}", "time": started, "status": 200, "bill": "{}"},
        **{"key": group[1], "user": group[2], "model": model},
    }
    names = {"day": group[0], "key": group[1], "user": group[2], "workload": "", "model": model}
    sums = {"requests": 1, "calls": 1, "prompt_tokens": 100, "completion_tokens": 50}
    return row | {
        "totals": [(names, sums | {"flops": 1e12, "usd": 1e-4, "saved_flops": 1e12, "saved_usd": 1e-4})]
    }


def reports(url: str, database: str, num_records: int) -> None:
    chance, first = random.Random(0), time.time() - NUM_DAYS * 86400
    with closing(Database(database)) as opened:
        for start in range(0, num_records, BATCH_SIZE):
            numbers = range(start, min(num_records, start + BATCH_SIZE))
            opened.call(
                records.add, [entry(n, first + n / num_records * NUM_DAYS * 86400, chance) for n in numbers]
            )
    print(f"\n| Over {num_records:,} records | Rows | Seconds |\n|---|--:|--:|")
    paths = [f"/usage?since=2000-01-01&by={by}" for by in ("key", "day,key,model", "user", "user,model")]
    with processes.modi({"models": processes.three_models(url), "database": database}) as server:
        for path in [
            *paths,
            *(f"/requests?{each}" for each in ("user=user-3", "sort=usd", "search=user-1999")),
        ]:
            replies = [
                httpx2.get(server.url + path, trust_env=False, timeout=60).raise_for_status()
                for _ in range(5)
            ]
            found, seconds = replies[0].json(), median(reply.elapsed.total_seconds() for reply in replies)
            num_rows = len(found.get("rows") or found["requests"])
            print(f"| `{path.replace('since=2000-01-01&', '')}` | {num_rows:,} | {seconds:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", help="Default: a temporary SQLite file.")
    parser.add_argument("--connections", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves throughput out.")
    parser.add_argument("--records", type=int, default=1_000_000, help="0 leaves the reports out.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, processes.worker() as worker:
        url, database = f"{worker.url}/v1", given.database or str(Path(folder, "modi.db"))
        if given.rounds:
            throughput(url, database, given.seconds, given.rounds, given.connections)
        if given.records:
            reports(url, database, given.records)


if __name__ == "__main__":
    main()
