import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from modi.pool_file import load_config
from tests.deploy.programs import ROOT, SECRETS, compose_services, run


def flags_of(service):
    return dict(flag.partition("=")[::2] for flag in service["command"][1:])


def workers_of(compose):
    return {name: service for name, service in compose.items() if name.startswith("vllm-")}


def test_it_does_not_start_until_each_secret_is_set():
    for missing in SECRETS:
        env = {"PATH": os.environ["PATH"], **SECRETS, missing: ""}
        result = run("docker-compose", "--env-file", ".env.example", "config", env=env)
        assert result.returncode != 0 and missing in result.stderr


def test_the_example_lists_every_variable_with_its_default():
    used = re.findall(r"\$\{(\w+):(?:-([^}]*)|\?)", (ROOT / "docker-compose.yml").read_text())
    assert {*used, ("COMPOSE_PROFILES", "")} == set(
        re.findall(r"^(\w+)=(.*)$", (ROOT / ".env.example").read_text(), re.M)
    )


def test_no_worker_is_published_and_nothing_beyond_loopback(compose):
    published = {name: port["host_ip"] for name, each in compose.items() for port in each.get("ports", ())}
    assert published == dict.fromkeys(("api", "prometheus", "grafana"), "127.0.0.1")


def test_images_are_pinned(compose):
    images = [service["image"] for service in compose.values() if service.get("pull_policy") != "never"]
    assert len(images) == 6 and all(re.search(r":v?\d+(\.\d+)+$", image) for image in images)


def test_the_pool_file_describes_the_workers(compose, pool):
    workers = workers_of(compose)
    assert {(model.url[0], model.model_id) for model in pool.models} == {
        (f"http://{name}:8000/v1", service["command"][0]) for name, service in workers.items()
    }
    for model in pool.models:
        assert model.tools == ("--tool-call-parser" in flags_of(workers[urlsplit(model.url[0]).hostname]))
    assert pool.fuser.url == "http://fuser:8000" and pool.fuser.model in compose["fuser"]["command"]


def test_by_default_there_is_no_fuser_and_no_budget(pool, monkeypatch):
    services = compose_services()
    assert "fuser" not in services and "build" in services["api"]
    for name, value in services["api"]["environment"].items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("HF_HUB_CACHE")
    pool = load_config(ROOT / "deploy/pool.yaml")
    assert (pool.fuser, pool.default_budget) == (None, None)
    assert urlsplit(pool.database.get_secret_value()).hostname == "postgres"
    assert (
        services["api"]["environment"]["PGPASSWORD"]
        == services["postgres"]["environment"]["POSTGRES_PASSWORD"]
    )


def test_on_24_gb_two_of_the_same_models_have_the_gpu_to_themselves(compose, pool):
    services = compose_services(
        COMPOSE_FILE="docker-compose.yml:deploy/compose.24gb.yml", COMPOSE_PROFILES="train,fuser"
    )
    small = load_config(ROOT / "deploy" / Path(services["api"]["environment"]["MODI_POOL"]).name)
    assert small.models == pool.models[:2] and small.fuser is None
    workers = {urlsplit(model.url[0]).hostname: model for model in small.models}
    assert {name for name, service in services.items() if service.get("deploy")} == workers.keys()
    assert services["api"]["build"]["dockerfile"] == "Dockerfile"
    shares = []
    for name, model in workers.items():
        flags, memory = flags_of(services[name]), "--gpu-memory-utilization"
        assert flags | {memory: ""} == flags_of(compose[name]) | {memory: ""}
        shares.append(float(flags[memory]))
        assert 24e9 * shares[-1] > 2 * model.params + 4e9
    assert sum(shares) <= 0.9


def test_the_shares_hold_the_weights_and_leave_room_for_the_fuser_and_the_router(compose, pool):
    shares = {
        service["command"][0]: float(flags_of(service)["--gpu-memory-utilization"])
        for service in workers_of(compose).values()
    }
    assert sum(shares.values()) <= 0.65
    assert all(80e9 * shares[model.model_id] > 2 * model.params + 4e9 for model in pool.models)


def test_the_users_of_the_gpu_start_one_after_another_and_share_a_cache(compose):
    chain = ["api"]
    while needs := compose[chain[-1]].get("depends_on"):
        [(name, how)] = [each for each in needs.items() if each[0] != "postgres"]
        assert how["condition"] == "service_healthy"
        chain.append(name)
    on_gpu = {name for name, service in compose.items() if "deploy" in service}
    assert on_gpu == {*chain, "train"} and chain[1] in compose["train"]["depends_on"]
    for name in on_gpu:
        cache = compose[name]["environment"]["HF_HUB_CACHE"]
        assert ("models", cache) in [(each["source"], each["target"]) for each in compose[name]["volumes"]]


def test_the_api_has_time_to_drain(compose, pool):
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", compose["api"]["stop_grace_period"]).groups()
    assert 60 * int(minutes) + int(seconds) > pool.server.drain_s


def test_every_mounted_file_exists(compose):
    mounts = [mount for service in compose.values() for mount in service["volumes"]]
    assert {Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind"} == {True}


def test_prometheus_and_grafana_point_at_services_that_exist(compose):
    def read(path):
        return yaml.safe_load((ROOT / "deploy" / path).read_text())

    def on_host(path):
        [mount] = [each for each in compose["grafana"]["volumes"] if path.startswith(each["target"])]
        return Path(mount["source"] + path.removeprefix(mount["target"]))

    prometheus = read("prometheus/prometheus.yml")
    targets = {each for job in prometheus["scrape_configs"] for each in job["static_configs"][0]["targets"]}
    api = f"api:{compose['api']['environment']['MODI_METRICS_PORT']}"
    assert targets == {api, *(f"{name}:8000" for name in ("fuser", *workers_of(compose)))}
    [source] = read("grafana/provisioning/datasources/prometheus.yaml")["datasources"]
    assert source["url"] == "http://prometheus:9090"
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]
    [provider] = read("grafana/provisioning/dashboards/modi.yaml")["providers"]
    home = on_host(compose["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home in on_host(provider["options"]["path"]).glob("*.json")
