"""A service that has every metric, given a database."""

from tests.support.databases import ask, key
from tests.support.loop import eventually
from tests.support.metrics import scrape

WITH_EVERYTHING = {
    "api_keys": [key("search", quotas=[{"usd": 1, "per": "month"}])],
    "capture": {"share": 1, "min_agreement": 0.9},
    "cache": {},
}


def use_everything(client):
    ask(client, policy="single", stream=True).raise_for_status()
    for _ in range(2):
        ask(client, temperature=0).raise_for_status()
    eventually(lambda: "modi_workload_loss{" in scrape(client), seconds=120)
