import pytest
import yaml
from typer.testing import CliRunner

from modi.cli.main import app
from modi.data.records import read_records
from modi.pool_file import load_config
from modi.request import Target
from modi.routing.folder import read_router
from modi.routing.training.train import expected_saving
from tests.support.service import pool_of
from tests.support.worker import Say

PROSE = "Rivers shape the land over many thousands of years, and people settle beside them."


@pytest.fixture
def tune(tmp_path, worker, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("modi.data.client.RETRY_WAITS_S", ())
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/pool.yaml").write_text(yaml.safe_dump(pool_of(worker.url)))

    def run(*flags, count=40, text=None):
        (tmp_path / "p.csv").write_text(
            text or "prompt\n" + "".join(f"add these {n}\n" for n in range(count))
        )
        command = ["tune", "p.csv", "--config", "etc/pool.yaml", "--encoder", "hashed"]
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
    assert record.metric == "pairwise:large"
    assert {each.model for each in record.candidates if each.self_check} == {"small", "medium"}
    assert result.stdout.index("at most") < result.stdout.index("answered") < result.stdout.index("Target")
    with (tmp_path / "etc/pool.yaml").open("a") as file:
        file.write(result.stdout.rpartition("\n\n")[2])
    pool = load_config(tmp_path / "etc/pool.yaml")
    assert (pool.router.resolve(), pool.baseline_model) == (tmp_path.resolve() / "router", "large")


def test_a_dry_run_states_every_cost_and_spends_nothing(tune, worker, tmp_path):
    lines = tune("--dry-run", "--judge", "large").stdout.splitlines()
    assert [line.split()[7] for line in lines if "as judge" in line] == ["80"]
    assert lines[-1].split()[:2] == ["total", "280"] and "$" in lines[-1]
    assert not worker.calls and not (tmp_path / "records.jsonl").exists()


def test_mixed_logs_are_labelled_each_in_its_own_way_with_no_flag(tune, worker, tmp_path):
    def say(call):
        if call.prompt.startswith("Compare two answers"):
            return "Tie"
        is_chat = call.body["messages"][0]["content"] == "Chat."
        return f"{PROSE} Yours, {call.model}." if is_chat else str(4 + (call.model == "small"))

    worker.script = say
    rows = "".join(f"{'Chat.' if n % 2 else 'Count.'},question {n}\n" for n in range(40))
    lines = tune("--no-self-check", text=f"system,prompt\n{rows}").stdout.splitlines()
    report = {line.split()[0]: line.split()[1:] for line in lines if line.startswith(("Chat.", "Count."))}
    assert report == {"Chat.": ["20", "20", "+0.0", "+0.0"], "Count.": ["20", "0", "-100.0", "+0.0"]}
    assert len(worker.calls) == 120 + 40 and (tmp_path / "router").is_dir()
    assert tune("--no-self-check", text=f"system,prompt\n{rows}").exit_code == 0
    assert len(worker.calls) == 160


def test_with_no_labels_a_disagreement_is_a_whole_loss(tune, worker, tmp_path):
    """The baseline is always right, and nothing shows the 3% of prompts on which the others are not."""

    def say(call):
        return f"The answer is {4 + (call.model != 'large' and int(call.prompt.split()[-1]) % 33 == 0)}."

    worker.script = say
    assert tune("--no-self-check", count=330).exit_code == 0
    router, pool = read_router(tmp_path / "router"), load_config(tmp_path / "etc/pool.yaml")
    assert expected_saving(router, pool, Target(cost=0.01)).loss == pytest.approx(0.03, abs=0.005)
    assert expected_saving(router, pool).loss <= 0.005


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
