"""The alert rules and the manual, against the metrics that the service really has."""

import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from modi.server.gateway import OPEN_PATHS
from modi.server.telemetry.metrics import ROUTES
from tests.deploy.everything import WITH_EVERYTHING, use_everything
from tests.deploy.programs import ROOT, output_of
from tests.support.metrics import scrape

RULES = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
ALERTS = {rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"]}
MANUAL = ROOT / "docs/monitoring.md"


@pytest.fixture
def families(serve, sqlite):
    client = serve(database=sqlite, **WITH_EVERYTHING)
    use_everything(client)
    return list(text_string_to_metric_families(scrape(client)))


def test_prometheus_accepts_its_configuration():
    assert f"{len(ALERTS)} rules found" in output_of(
        "promtool", "check", "config", "deploy/prometheus/prometheus.yml"
    )


@pytest.mark.slow
def test_every_alert_fires_when_it_should():
    cases = "deploy/prometheus/alerts.test.yml"
    assert set(re.findall(r"Modi\w+", (ROOT / cases).read_text())) == ALERTS.keys()
    assert "SUCCESS" in output_of("promtool", "test", "rules", cases)


def test_the_series_that_alerts_watch_exist_before_anything_goes_wrong(families):
    samples = [sample for family in families for sample in family.samples]
    for rule in ALERTS.values():
        for name, selector in re.findall(r"(modi_(?!fuser)\w+)(\{.*?\})?", rule["expr"]):
            for label, values in re.findall(r'(\w+)=~?"(.*?)"', selector) or [("", "")]:
                found = {sample.labels.get(label, "") for sample in samples if sample.name == name}
                assert set(values.split("|")) <= found, (rule["alert"], name, label)


def test_every_route_that_does_work_has_a_label_of_its_own(client):
    paths = {path for path in client.get("/openapi.json").json()["paths"] if "{" not in path}
    assert paths - OPEN_PATHS == set(ROUTES)


def test_the_manual_lists_every_metric_with_its_labels(families):
    real = {
        (
            family.name + "_total" * (family.type == "counter"),
            family.type,
            frozenset(family.samples[0].labels) - {"le", "process"},
        )
        for family in families
        if family.name.startswith("modi_")
    }
    rows = re.findall(r"^\| (`modi_(?!fuser).*?) \| (\w+) \|(.*?)\|", MANUAL.read_text(), re.M)
    words = re.compile(r"\w+").findall
    assert {(n, kind, frozenset(words(labels))) for names, kind, labels in rows for n in words(names)} == real


def test_the_manual_lists_every_alert():
    rows = re.findall(r"^\| `(Modi\w+)` \| (\w+) \|", MANUAL.read_text(), re.M)
    assert dict(rows) == {name: rule["labels"]["severity"] for name, rule in ALERTS.items()}
