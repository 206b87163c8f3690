import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import typer
import yaml
from typer.testing import CliRunner

from modi.cli.ask import parse_budget
from modi.cli.main import app
from modi.pool_file import load_config
from tests.support.loop import eventually
from tests.support.service import AMPLE, pool_of
from tests.support.worker import Say, Worker

MODI = [sys.executable, "-m", "modi"]


def modi(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def pool_file(tmp_path, worker):
    (tmp_path / "pool.yaml").write_text(yaml.safe_dump(pool_of(worker.url)))
    return tmp_path / "pool.yaml"


def test_budgets_are_read_as_people_write_them():
    spellings = ["20%", "$0.002", "0.002 USD", "5e12", "5 TFLOPs"]
    assert list(map(parse_budget, spellings)) == [
        {"fraction": 0.2},
        *[{"usd": 0.002}] * 2,
        *[{"flops": 5e12}] * 2,
    ]
    with pytest.raises(typer.BadParameter, match="no unit"):
        parse_budget("0.2")


def test_ask_prints_the_answer_as_text_and_the_bill_apart(pool_file, worker):
    worker.script = "[red]Four\x1b]0;title\x07"
    result = modi("ask", "2 + 2?", "--config", pool_file, "--budget", "20%")
    assert result.stdout == "[red]Four]0;title\n"
    assert "Spent" in result.stderr


def test_asks_bill_lists_a_fuser_that_has_a_price_and_no_size(tmp_path, worker):
    no_size = {"params": None, "layers": None, "hidden_size": None}
    pool = pool_of(worker.url, {"large": no_size}, synthesizer="large")
    (tmp_path / "pool.yaml").write_text(yaml.safe_dump(pool))
    flags = "--policy", "all", "--fuser", "synthesize", "--budget", "1usd"
    bill = modi("ask", "2 + 2?", "--config", tmp_path / "pool.yaml", *flags).stderr
    rows, _, summary = bill.strip().partition("\nSpent $")
    amounts = {row.split()[0]: float(row.rpartition("$")[2]) for row in rows.splitlines()}
    assert amounts.keys() == {"small", "medium", "large", "fuser"}
    assert sum(amounts.values()) == pytest.approx(float(summary.split()[0]), rel=0.01)


def test_ask_uses_a_running_service_and_passes_its_errors_on(serve):
    url = serve(api_keys=[{"name": "a", "key": "k"}]).base_url
    assert (
        json.loads(modi("ask", "2 + 2?", "--url", url, "--api-key", "k", "--json").stdout)["text"]
        == "The answer is 4."
    )
    assert "API key is needed" in modi("ask", "2 + 2?", "--url", url).exception.message


def test_init_writes_a_file_that_check_passes_and_never_overwrites(tmp_path, worker, stack):
    worker.contexts = {"llama3.1:8b": 4096, "qwen3:30b-a3b": 8192}
    replica = stack.enter_context(Worker(contexts={"llama3.1:8b": 4096}).running())
    path = tmp_path / "pool.yaml"
    assert modi("init", worker.url, f"127.0.0.1:{replica.port}", "--out", path).exit_code == 0
    assert [(m.name, m.params, m.url) for m in load_config(path).models] == [
        ("llama3.1:8b", 8e9, [worker.url, replica.url]),
        ("qwen3:30b-a3b", 3e9, [worker.url]),
    ]
    result = modi("check", "--config", path)
    assert (result.exit_code, [line.split()[0] for line in result.stdout.splitlines()]) == (0, ["ok"] * 3)
    assert "--force" in modi("init", worker.url, "--out", path).exception.message


def test_check_names_each_workers_fault_and_its_fix(pool_file, worker):
    worker.script = {
        "small": Say(status=404),
        "medium": Say("word " * 99, extra_tokens=2),
        "large": Say(end="no-usage"),
    }
    result = modi("check", "--config", pool_file)
    assert result.exit_code == 1
    assert all(text in result.stdout for text in ("HTTP 404", "token_margin: 2", "reports no usage"))


@pytest.mark.slow
def test_serving_beyond_loopback_needs_a_key_or_a_flag(pool_file):
    result = subprocess.run(
        [*MODI, "serve", "-c", pool_file, "--host", "0.0.0.0"], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    assert result.stderr.startswith("error: --host 0.0.0.0")
    assert "--allow-no-key" in result.stderr


@pytest.mark.slow
def test_sigterm_lets_a_request_in_progress_finish_and_logs_are_json(pool_file, worker):
    worker.script = Say(wait=1)
    command = [*MODI, "serve", "-c", pool_file, "--port", "0"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process,
        ThreadPoolExecutor(1) as thread,
    ):
        try:
            url = json.loads(process.stderr.readline())["message"].removeprefix("serving on ")
            body = {"prompt": "2 + 2?", "budget": AMPLE, "policy": "single"}
            pending = thread.submit(httpx2.post, f"{url}/generate", json=body, timeout=30)
            eventually(lambda: worker.calls)
            process.send_signal(signal.SIGTERM)
            assert pending.result().json()["text"] == "The answer is 4."
            assert process.wait(30) == 0
        finally:
            process.kill()
        request, stopped = map(json.loads, process.stderr)
    assert (request["calls"], stopped["message"]) == (["large:ok"], "stopped")


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("modi.cli.main", {"pydantic", "numpy", "fastapi"}),
        ("modi.server.run", {"torch", "transformers", "scipy", "matplotlib"}),
    ],
)
def test_heavy_libraries_load_only_when_needed(module, heavy):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
    )
    assert not heavy & set(loaded.split())
