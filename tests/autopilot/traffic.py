"""Made-up support chat, in which only a judge can tell a good answer from a bad one."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

from tests.support.databases import ask, bearer
from tests.support.loop import eventually

# A wide target and an ample allowance, so that a hundred samples show the promise.
SETTINGS = {"default_target": {"quality_loss": 0.05}, "baseline_model": "large"}
AMPLE_SPEND = {"spend": 100}


def is_judging(call):
    return call.prompt.startswith("Compare two answers")


class Traffic:
    """The cheap models are good unless the topic is among `hard`."""

    def __init__(self, worker):
        self.worker, self.hard, self._numbers = worker, set(), itertools.count()
        worker.script = self.say

    def say(self, call):
        if is_judging(call):
            first, second = re.findall(r"(good|poor) advice", call.prompt)
            return "Tie" if first == second else "A" if first == "good" else "B"
        is_good = call.model == "large" or call.prompt.split()[0] not in self.hard
        return f"This is {'good' if is_good else 'poor'} advice from {call.model}, in over eight words."

    def send(self, client, count, topic="bells", name="search", **fields):
        """The replies, once autopilot has done all that they made due."""

        def one(number):
            return ask(client, name, prompt=f"{topic} question {number}", workload=topic, **fields).json()

        with ThreadPoolExecutor(4) as clients:
            replies = list(clients.map(one, itertools.islice(self._numbers, count)))
        eventually(lambda: not status(client, name)["busy"], 180)
        return replies


def status(client, name="search"):
    client.get("/health")  # a request is observed just after its reply has gone
    return client.get("/autopilot", headers=bearer(name)).json()


def workload(client, topic="bells", name="search"):
    return next(each for each in status(client, name)["workloads"] if each["workload"] == topic)


def share_cheap(replies):
    return sum(reply["model"] != "large" for reply in replies) / len(replies)
