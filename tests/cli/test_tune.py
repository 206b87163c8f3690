import pytest
import yaml
from typer.testing import CliRunner

from modi.cli.main import app
from modi.data.records import read_records
from modi.pool_file import load_config
from tests.support.service import pool_of
from tests.support.worker import Say

PROSE = "Rivers shape the land over many thousands of years, and people settle beside them."


@pytest.fixture
def tune(tmp_path, worker, encoder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("modi.data.client.RETRY_WAITS_S", ())
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/pool.yaml").write_text(yaml.safe_dump(pool_of(worker.url)))

    def run(*flags, count=40):
        (tmp_path / "p.csv").write_text("prompt\n" + "".join(f"add these {n}\n" for n in range(count)))
        command = ["tune", "p.csv", "--config", "etc/pool.yaml", "--encoder", str(encoder)]
        return CliRunner().invoke(app, [*command, *flags])

    return run


def sure_when_right(call):
    if call.body["max_tokens"] == 1:
        return Say("Yes", logprob=-0.1)
    number = int(call.prompt.split()[-1])
    if call.model == "medium" and number == 7:
        return Say(status=400)  # one prompt that is always refused must not hold up the rest
    is_wrong = call.model == "small" and number % 4 == 0
    return Say(f"The answer is {number + is_wrong}.", logprob=-2 if is_wrong else -0.01)


@pytest.mark.slow
def test_prompts_alone_become_a_router_and_a_stopped_run_resumes(tune, worker, tmp_path):
    worker.script = lambda call: Say(status=400) if call.model == "medium" else sure_when_right(call)
    assert "run this again" in tune().exception.message
    worker.script, worker.calls = sure_when_right, []
    result = tune()
    assert result.exit_code == 0 and "going on without them" in result.stderr
    assert {call.model for call in worker.calls} == {"medium"}
    assert sum(call.prompt != "add these 7" for call in worker.calls) == 2 * 39
    record = next(read_records(tmp_path / "records.jsonl"))
    assert record.metric == "agreement:large"
    assert {each.model for each in record.candidates if each.self_check} == {"small", "medium"}
    assert result.stdout.index("at most") < result.stdout.index("answered") < result.stdout.index("Target")
    with (tmp_path / "etc/pool.yaml").open("a") as file:
        file.write(result.stdout.rpartition("\n\n")[2])
    pool = load_config(tmp_path / "etc/pool.yaml")
    assert (pool.router.resolve(), pool.baseline_model) == (tmp_path.resolve() / "router", "large")


def test_a_dry_run_states_every_cost_and_spends_nothing(tune, worker, tmp_path):
    lines = tune("--dry-run", "--judge", "large").stdout.splitlines()
    assert [line.split()[3] for line in lines if "as judge" in line] == ["120"]
    assert lines[-1].split()[:2] == ["total", "320"] and "$" in lines[-1]
    assert not worker.calls and not (tmp_path / "records.jsonl").exists()


def test_prose_stops_the_run_early_and_a_judge_completes_it(tune, worker, tmp_path):
    worker.script = lambda call: "Rating: 7" if call.prompt.startswith("Rate") else PROSE
    assert "--judge" in tune().exception.message
    assert [call.model for call in worker.calls] == ["large"] * 30
    assert tune("--judge", "large", "--no-self-check").exit_code == 0
    assert len(worker.calls) == 240 and (tmp_path / "router").is_dir()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--limit", "3"], "needs 10 prompts"),
        (["--scorer", "bleu"], "no scorer is named"),
        (["--scorer", "token-f1"], "needs a reference"),
        (["--judge", "nobody"], "not in the pool"),
        (["--out", "etc"], "etc"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(tune, worker, flags, cause):
    assert cause in tune(*flags).exception.message
    assert not worker.calls
