"""Compares the replies with the workers' own bill, the metrics and the database."""

import csv
import math
from collections import Counter
from pathlib import Path
from typing import Any

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.soak.clients import Tally


def audit_workers(bill_file: Path, models: list[dict[str, Any]], quota_usd: float, tally: Tally) -> None:
    by_name, faults = {model["name"]: model for model in models}, Counter[str]()
    billed = {"flops": Counter[int](), "usd": Counter[int]()}
    with bill_file.open() as lines:
        for number, name, num_read, num_written, fault in csv.reader(lines):
            model, prices = by_name[name], by_name[name]["usd_per_million"]
            billed["flops"][int(number)] += 2 * model["params"] * (int(num_read) + int(num_written))
            usd = (prices["input"] * int(num_read) + prices["output"] * int(num_written)) / 1e6
            billed["usd"][int(number)] += usd
            faults[fault] += bool(fault)
    print(f"Scripted faults: {dict(+faults)}")
    for number, (_, unit, amount) in tally.limits.items():
        tally.faults["the workers' bill passed a limit"] += billed[unit][number] > amount * (1 + 1e-9)
    metered = math.fsum(
        billed["usd"][number] for number, (key, *_) in tally.limits.items() if key == "metered"
    )
    print(f"The workers' bill for the key with a quota: {metered / quota_usd:.4%} of it")
    tally.faults["the workers' bill passed the quota"] += metered > quota_usd


def audit_service(urls: list[str], num_reloads: int, tally: Tally) -> None:
    with httpx2.Client(headers={"authorization": "Bearer patient"}, timeout=60, trust_env=False) as client:
        pages = [text_string_to_metric_families(client.get(f"{url}/metrics").text) for url in urls]
        usage = client.get(f"{urls[0]}/usage?since=2000-01-01").json()["total"]
    samples = [sample for page in pages for family in page for sample in family.samples]

    def total(name: str, **labels: str) -> float:
        return math.fsum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    counted, billed = total("modi_flops_total", key="patient"), tally.flops_billed["patient"]
    print(f"FLOPs in the bills: {billed:.9e}; in the metrics: {counted:.9e}; in /usage: {usage['flops']:.9e}")
    print(f"Pool files written: {num_reloads:,}; reloads: {total('modi_reloads_total'):,.0f}")
    faults, num_billed = tally.faults, tally.num_billed["patient"]
    faults["totals differ from the bills"] += not all(
        math.isclose(each, billed) for each in (counted, usage["flops"])
    )
    faults["requests miscounted"] += {total("modi_requests_total", key="patient"), usage["requests"]} != {
        num_billed
    }
    faults["billed twice"] += total("modi_requests_total", key="impatient") > tally.num_sent["impatient"]
    faults["overshoots"] += int(total("modi_overshoots_total"))
    faults["calls left open"] += int(total("modi_worker_calls_in_flight") + total("modi_requests_in_flight"))
