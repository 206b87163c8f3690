import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from modi.pool_file import load_config
from tests.deploy.programs import ROOT, SECRETS, compose_services, flags_of, run


def workers_of(compose):
    return {name: service for name, service in compose.items() if name.startswith("vllm-")}


def test_it_does_not_start_until_each_secret_is_set():
    for missing in SECRETS:
        env = {"PATH": os.environ["PATH"], **SECRETS, missing: ""}
        result = run("docker-compose", "--env-file", ".env.example", "config", env=env)
        assert result.returncode != 0 and missing in result.stderr


def test_the_example_lists_every_variable_with_its_default():
    used = re.findall(r"\$\{(\w+):(?:-([^}]*)|\?)", (ROOT / "docker-compose.yml").read_text())
    assert set(used) == set(re.findall(r"^(\w+)=(.*)$", (ROOT / ".env.example").read_text(), re.M))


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
    assert pool.fuser.url == "http://fuser:8000" and pool.fuser.model == flags_of(compose["fuser"])["--model"]


def pool_served_by(services, monkeypatch):
    environment = services["api"]["environment"]
    for name in environment.keys() - {"HF_HUB_CACHE"}:
        monkeypatch.setenv(name, environment[name])
    return load_config(ROOT / "deploy" / Path(environment.get("MODI_POOL", "pool.yaml")).name)


def test_one_command_starts_the_whole_design(monkeypatch):
    services = compose_services()
    workers = {"vllm-gemma", "vllm-granite", "vllm-qwen", "fuser"}
    assert services.keys() == {"api", *workers, "postgres", "prometheus", "grafana"}
    pool = pool_served_by(services, monkeypatch)
    assert (pool.fuser.url, pool.default_budget) == ("http://fuser:8000", None)
    assert urlsplit(pool.database.get_secret_value()).hostname == "postgres"
    api, postgres = services["api"], services["postgres"]
    assert "build" in api and api["environment"]["PGPASSWORD"] == postgres["environment"]["POSTGRES_PASSWORD"]


def test_the_fuser_can_be_left_out(monkeypatch):
    services = compose_services(COMPOSE_FILE="docker-compose.yml:deploy/compose.no-fuser.yml")
    assert services.keys() == compose_services().keys() - {"fuser"}
    assert pool_served_by(services, monkeypatch).fuser is None


def test_on_24_gb_two_of_the_same_models_have_the_gpu_to_themselves(compose, pool, monkeypatch):
    services = compose_services(
        COMPOSE_FILE="docker-compose.yml:deploy/compose.24gb.yml", COMPOSE_PROFILES="train"
    )
    small = pool_served_by(services, monkeypatch)
    assert small.models == pool.models[:2] and small.fuser is None
    workers = {urlsplit(model.url[0]).hostname for model in small.models}
    assert {name for name, service in services.items() if service.get("deploy")} == workers
    assert services["api"]["build"]["dockerfile"] == "Dockerfile"
    any_share = {"--gpu-memory-utilization": ""}
    for name in workers:
        assert flags_of(services[name]) | any_share == flags_of(compose[name]) | any_share


def test_every_worker_can_serve_a_coding_agent(compose, manifests):
    pods = [each["spec"]["template"]["spec"] for each in manifests if each["kind"] == "Deployment"]
    containers = [pod["containers"][0] for pod in pods if "vllm" in pod["containers"][0]["image"]]
    workers = [*workers_of(compose).values(), *({"command": each["args"]} for each in containers)]
    assert len(workers) == 6
    first_prompt, tool_steps, answer = 16_000, 12_000, 4_096
    for flags in map(flags_of, workers):
        assert int(flags["--max-model-len"]) >= first_prompt + tool_steps + answer
        assert {"--enable-auto-tool-choice", "--tool-call-parser", "--enable-prompt-tokens-details"} <= {
            *flags
        }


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
