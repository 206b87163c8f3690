"""The containers' own commands as plain processes, on loopback, with small models in place of the pool's."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
import yaml

from modi.data.records import read_records
from modi.routing.recipe import SENTENCE_ENCODER
from tests.deploy.programs import ROOT
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.service import AMPLE, free_port

DOCKERFILE = (ROOT / "Dockerfile.gpu").read_text()
DOCKERFILES = [DOCKERFILE, (ROOT / "Dockerfile").read_text()]
HEALTH_CHECK, SERVE = map(json.loads, re.findall(r"CMD (\[.*\])", DOCKERFILE))
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
SUBSTITUTES = {"0.0.0.0": "127.0.0.1", "llm-blender/gen_fuser_3b": "google/flan-t5-small"}
PROSE = "Paris lies on the Seine, and it is known for its museums and for its food."


def here(command, port):
    for real, substitute in (SUBSTITUTES | {"8000": str(port)}).items():
        command = [word.replace(real, substitute) for word in command]
    return command


def is_healthy(port, env):
    return subprocess.run(here(HEALTH_CHECK, port), env=env, capture_output=True).returncode == 0


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def container(command, port, env):
    """Yields a function that waits until it is healthy, and gives a client. It must stop well on SIGTERM."""
    headers = {"authorization": f"Bearer {env['MODI_API_KEY']}"}
    with (
        subprocess.Popen(here(command, port), env=env) as process,
        httpx2.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=600, trust_env=False
        ) as client,
    ):

        def when_healthy():
            eventually(lambda: process.poll() is not None or is_listening(port), seconds=300)
            assert client.get("/health").is_success
            eventually(lambda: is_healthy(port, env), seconds=300)  # Docker also tries again
            return client

        try:
            yield when_healthy
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture
def fuser_port():
    return free_port()


@pytest.fixture
def env(tmp_path, worker, fuser_port):
    pool = re.sub(r"http://vllm-\S+", worker.url, (ROOT / "deploy/pool.yaml").read_text())
    (tmp_path / "pool.yaml").write_text(pool)
    return os.environ | {
        "PATH": os.pathsep.join([str(ROOT / "deploy"), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "MODI_POOL": str(tmp_path / "pool.yaml"),
        "MODI_DATA": str(tmp_path),
        "MODI_API_KEY": "a-key",
        "MODI_METRICS_PORT": str(free_port()),
        "FUSER_URL": f"http://127.0.0.1:{fuser_port}",
        "DATABASE_URL": str(tmp_path / "modi.db"),
    }


@pytest.mark.slow
def test_the_api_starts_with_no_router_and_takes_up_the_one_that_the_job_trains(
    env, worker, fuser_port, tmp_path
):
    from tests.support.tiny_deberta import build_deberta

    worker.script = lambda call: PROSE if "Paris" in call.prompt else f"The answer is {len(call.model) % 2}."
    rows = [f"Is {number} odd?,{number % 2}" for number in range(30)]
    (tmp_path / "prompts.csv").write_text("\n".join(["prompt,reference", *rows]))
    request = {"prompt": "Describe Paris.", "budget": AMPLE, "preset": "paper", "max_tokens": 24}
    request["timeout_s"] = 600  # the fuser is a real model, on a CPU that may be busy
    port = free_port()

    with container(SERVICES["fuser"]["command"], fuser_port, env) as fuser:
        assert not is_healthy(port, env)
        with container(SERVE, port, env) as api:
            assert api().post("/route", json=request).json()["predictor"] == "priors"
            job = [*SERVICES["train"]["entrypoint"], tmp_path / "prompts.csv", "final-answer"]
            subprocess.run([*job, "--encoder", build_deberta(tmp_path / "deberta")], env=env, check=True)
            fuser()
            client = api()
            client.metrics_url = f"http://127.0.0.1:{env['MODI_METRICS_PORT']}/metrics"
            eventually(lambda: client.get("/pool").json()["router"], seconds=300)
            reply = client.post("/generate", json=request).json()
            assert reply["predictor"] == "router"
            client.get("/health")  # a request is counted just after its reply has gone
            for model, stage in (("(router)", "predictor"), ("(gen-fuser)", "fuser")):
                billed = reply["cost"][stage]["flops"]
                assert 0 < billed == counted(client, "modi_flops_total", model=model, stage=stage)


@pytest.mark.slow
def test_the_job_can_have_a_pool_model_judge_prompts_with_no_reference(env, worker, tmp_path):
    worker.script = lambda call: "Blue." if call.prompt == "Name a colour." else "Rating: 10"
    (tmp_path / "prompts.csv").write_text("prompt\nName a colour.")
    # `--help` goes to `modi train`, and spares the test a second training.
    subprocess.run(["train.sh", tmp_path / "prompts.csv", "judge:gemma-4-12b", "--help"], env=env, check=True)
    [record] = read_records(tmp_path / "scored-judge-gemma-4-12b.jsonl")
    assert [answer.score for answer in record.candidates] == [1, 1, 1]


def test_the_job_says_how_to_call_it(env):
    result = subprocess.run(["train.sh", "prompts.csv"], env=env, capture_output=True, text=True)
    assert result.returncode == 2 and "PROMPTS SCORER" in result.stderr


def test_vllm_is_checked_as_the_image_checks_itself():
    assert SERVICES["vllm-gemma"]["healthcheck"]["test"] == ["CMD", "python3", *HEALTH_CHECK[1:]]


def test_the_small_image_starts_as_the_large_one_does_and_holds_the_default_encoder():
    assert list(map(json.loads, re.findall(r"CMD (\[.*\])", DOCKERFILES[1]))) == [HEALTH_CHECK, SERVE]
    assert f"ARG ENCODER={SENTENCE_ENCODER}\n" in DOCKERFILES[1]


@pytest.mark.parametrize("dockerfile", DOCKERFILES, ids=["gpu", "cpu"])
def test_the_build_context_holds_what_the_image_copies_and_no_more(dockerfile):
    lines = re.findall(r"^COPY (?!--from)(?:--\S+ )?(.*) \S+$", dockerfile, re.M)
    copied = set(" ".join(lines).split())
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / path).exists() for path in copied)


def test_the_image_gets_the_build_of_torch_that_has_cuda():
    assert re.search(r"^torch==[\d.]+$", (ROOT / "constraints.txt").read_text(), re.M)
