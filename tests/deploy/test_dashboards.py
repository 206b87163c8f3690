"""Real traffic, scraped by a real Prometheus, read back through every panel's own query."""

import json
import math
import re
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from deploy.grafana.__main__ import FILES
from tests.deploy.everything import WITH_EVERYTHING, use_everything
from tests.deploy.prometheus import Prometheus, running_prometheus
from tests.support.databases import keep_clear_of_midnight
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.service import AMPLE, free_port, pool_of, service
from tests.support.worker import Say, Worker

pytestmark = pytest.mark.slow

TEAMS = ("search", "support")
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in FILES}
PANELS = {
    panel["title"]: panel for each in DASHBOARDS.values() for panel in each["panels"] if "targets" in panel
}
REQUESTS = [
    {"prompt": "plain", "budget": {"fraction": 0.3}},
    {"prompt": "plain", "budget": {"usd": 1e-4}, "policy": "single"},
    {"prompt": "plain", "budget": AMPLE, "policy": "all", "fuser": "synthesize"},
    {"prompt": "large fails", "budget": AMPLE, "policy": "all", "fuser": "vote"},
    {"prompt": "blank", "budget": AMPLE, "models": ["medium"]},
    {"prompt": "plain", "max_tokens": 2},
    {"prompt": "overrun", "budget": {"flops": 2e11}, "models": ["small"]},
    {"prompt": "plain", "budget": {"flops": 1}},
    {"prompt": "plain", "policy": "none such"},
]


def script(call):
    return {
        "large fails": Say(end="error" if call.model == "large" else "finish"),
        "blank": Say(" "),
        "endless": Say(wait=3600),
        "overrun": Say("word" * 300, extra_tokens=40),
    }.get(call.prompt, Say())


@dataclass
class Traffic:
    prometheus: Prometheus
    start: float
    end: float
    replies: list  # (team, body), in that period

    def query(self, expr, key=".*", over_time=False, job="modi"):
        variables = {
            "$job": job,
            "$key": key,
            "$__range": f"{round(1000 * (self.end - self.start))}ms",
            "$__rate_interval": "1m",
        }
        expr = re.sub(r"\$\w+", lambda name: variables[name[0]], expr)
        return self.prometheus.query(expr, self.end, self.start if over_time else None)

    def shown(self, title, key=".*", column=None):
        """A panel's values by their series' label; one figure is under ''."""
        [target] = [each for each in PANELS[title]["targets"] if column in (None, each["legendFormat"])]
        return {"".join(labels.values()): value for labels, [value] in self.query(target["expr"], key)}

    def bills(self, *teams):
        bills = [(team, body.get("error", body)) for team, body in self.replies if team in (teams or TEAMS)]
        return [(team, bill) for team, bill in bills if "cost" in bill]


def as_team(team):
    return {"authorization": f"Bearer {team}-secret"}


def send(client):
    replies = [
        (team, client.post("/generate", json=request, headers=as_team(team)).json())
        for team in ("search", "search", "support", "stranger")
        for request in REQUESTS
    ]
    client.get("/health")  # a request is counted just after its reply has gone
    return replies


@pytest.fixture(scope="module")
def periods(tmp_path_factory):
    """Two replicas serve before they are first scraped; later one restarts under the same name."""
    keep_clear_of_midnight(240)
    with ExitStack() as stack:
        prometheus = stack.enter_context(running_prometheus(tmp_path_factory.mktemp("prometheus")))
        url, dead = stack.enter_context(Worker(script).running()).url, f"http://127.0.0.1:{free_port()}/v1"
        keys = [{"name": team, "key": f"{team}-secret"} for team in TEAMS]
        # However long this fixture takes, the endless request must not count as stalled.
        pool = pool_of(url, {"small": {"url": [dead, url]}}, api_keys=keys, timeout_s=3600)
        steady, start = stack.enter_context(service(pool)), time.time()
        endless, key = {"prompt": "endless", "stream": True}, as_team("search")
        stack.enter_context(steady.stream("POST", "/generate", json=endless, headers=key))
        with service(pool) as doomed:
            early = send(steady) + send(doomed)
            prometheus.scrape(a=steady, b=doomed)
            middle = prometheus.quiet_moment()
            late = send(steady) + send(doomed)
            prometheus.catch_up()
            prometheus.scrape(a=steady)
        # It counts past its predecessor before its first scrape, so no counter is seen to fall.
        restarted = stack.enter_context(service(pool))
        late += send(restarted) + send(restarted) + send(restarted)
        database = str(tmp_path_factory.mktemp("database") / "modi.db")
        stored = stack.enter_context(service(pool_of(url, database=database, **WITH_EVERYTHING)))
        for _ in range(2):  # a rate needs a scrape before and after
            use_everything(stored)
            eventually(lambda: counted(stored, "modi_quota_used"))  # it is read only every few seconds
            prometheus.scrape(a=steady, b=restarted, **{"modi-stored": stored})
        prometheus.catch_up()  # so that a whole step of a range query follows the last change
        end = prometheus.quiet_moment()
        yield {
            "whole": Traffic(prometheus, start, end, early + late),
            "recent": Traffic(prometheus, middle, end, late),
        }


@pytest.fixture(params=["whole", "recent"])
def traffic(request, periods):
    return periods[request.param]


def is_named(bill):
    return [call["model"] for call in bill["candidates"]] == ["medium"]


def exactly(expected):
    return pytest.approx(expected, rel=1e-9, abs=0)


def test_every_query_of_every_panel_has_data_under_its_legend(periods):
    for title, panel in PANELS.items():
        for target in panel["targets"]:
            series = periods["whole"].query(target["expr"], over_time=target["range"], job="modi.*")
            values = [value for _, values in series for value in values]
            is_as_it_should_be = any(values) or (values and title == "Records waiting")
            assert is_as_it_should_be and all(map(math.isfinite, values)), (title, target["legendFormat"])
            named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            assert all(named <= labels.keys() for labels, _ in series), title


@pytest.mark.parametrize(("name", "unit"), [("Money", "usd"), ("FLOPs", "flops")])
@pytest.mark.parametrize("teams", [TEAMS, ("support",)])
def test_cost_panels_equal_the_bills(traffic, name, unit, teams):
    by_key, by_model, by_stage, baseline = Counter(), Counter(), Counter(), Counter()
    for team, bill in traffic.bills(*teams):
        by_key[team] += bill["used"][unit]
        for call in bill["candidates"]:
            by_model[call["model"]] += call["used"][unit]
            by_stage["fuser" if call["purpose"] == "fusion" else "models"] += call["used"][unit]
        if "baseline" in bill:
            baseline[team] += bill["used"][unit] + bill["baseline"]["saved"][unit]
        else:  # the baseline would have failed at the same cost
            baseline[team] += sum(
                c["used"][unit] for c in bill["candidates"] if c["model"] == "large" or is_named(bill)
            )
    saved = {team: baseline[team] - by_key[team] for team in teams}
    key = "|".join(teams)

    assert traffic.shown(f"{name} spent", key) == exactly({"": by_key.total()})
    assert traffic.shown(f"{name} saved", key) == exactly({"": sum(saved.values())})
    share = traffic.shown(f"Share of {name.replace('M', 'm')} saved", key)
    assert share == exactly({"": sum(saved.values()) / baseline.total()})
    assert traffic.shown(f"{name} by key", key) == exactly(by_key)
    assert traffic.shown(f"{name} by model", key) == exactly(by_model)
    assert traffic.shown(f"{name} by stage", key) == exactly(+by_stage)
    assert traffic.shown("Teams", key, name) == exactly(by_key)
    assert traffic.shown("Teams", key, f"{name} saved") == exactly(saved)


def test_counts_equal_the_replies(traffic):
    bills = traffic.bills()
    answers = [(team, bill) for team, bill in bills if "text" in bill]
    errors = [body["error"] for _, body in traffic.replies if "error" in body]

    assert traffic.shown("Teams", column="Answers") == Counter(team for team, _ in answers)
    assert traffic.shown("Teams", column="Cut short") == Counter(
        team for team, bill in answers if bill["finish_reason"] == "length"
    )
    assert traffic.shown("Overshoots") == {"": sum(bill["budget"]["overshoot"] > 0 for _, bill in bills)}
    assert traffic.shown("Unanswered") == exactly({"": 1 - len(answers) / len(bills)})
    assert traffic.shown("Refusals") == Counter(error["code"] for error in errors if "cost" not in error)
    assert traffic.shown("Models asked") == Counter(
        call["model"] for _, bill in bills for call in bill["candidates"]
    )
    assert Counter(traffic.shown("Whose answer was returned")) == Counter(
        bill["model"] or "(fused)" for _, bill in answers
    )
    assert (traffic.shown("API replicas"), traffic.shown("Workers down")) == ({"": 2}, {"": 1})


@pytest.mark.parametrize("uid", DASHBOARDS)
def test_the_variables_offer_the_deployment_and_the_teams(periods, uid):
    offered = {}
    for variable in DASHBOARDS[uid]["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            offered[variable["name"]] = {labels[label] for labels, _ in periods["whole"].query(series)}
    assert offered == {"job": {"modi", "modi-stored"}, "key": {*TEAMS, "anonymous"}}
