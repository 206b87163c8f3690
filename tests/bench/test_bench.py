import json
from statistics import fmean

import pytest
from typer.testing import CliRunner

from modi.bench.run import LiveFusion, run_bench
from modi.bench.settings import LLM_BLENDER, Setting
from modi.cli.main import app
from modi.errors import InputError
from modi.runtime.progress import Reporter
from tests.support.fuser import fuser_serving
from tests.support.rankers import build_pair_rm
from tests.support.service import pool_of
from tests.support.world import BAD_POEM, GOOD_POEM, config_of, make_records, write_lines


async def bench(tmp_path, records, url, fractions=(1,), live=None, **settings):
    path = write_lines(tmp_path / "records.jsonl", records)
    return await run_bench(path, config_of(url, **settings), fractions, [0.5], 1000, Reporter(), live)


@pytest.mark.slow
def test_the_command_replays_unseen_prompts_and_ends_with_the_saving(tmp_path, records, router, worker):
    (tmp_path / "pool.yaml").write_text(json.dumps(pool_of(worker.url)))
    marked = [{**each, "source": f"[red]$\\bad{{{each['source']}$"} for each in records]
    arguments = [write_lines(tmp_path / "$\\bad{$.jsonl", marked), "--config", tmp_path / "pool.yaml"]
    arguments += [
        "--router",
        router,
        "--fraction",
        1,
        "--cost",
        0.5,
        "--json",
        tmp_path / "b.json",
        "--plot",
        tmp_path / "b.png",
    ]
    output = CliRunner().invoke(app, ["bench", *map(str, arguments)], catch_exceptions=False).stdout
    report = json.loads((tmp_path / "b.json").read_text())
    rows = {row["label"]: row for row in report["overall"]["rows"]}

    assert report["overall"]["num_records"] == 68 and "382 records are left out" in output
    assert rows["auto, fraction 1"]["gain"]["low"] > 0
    assert rows["auto, fraction 1"]["quality"]["value"] <= rows["oracle"]["quality"]["value"]
    assert rows["auto, fraction 1"]["cost_share"]["high"] < rows["all"]["cost_share"]["value"] == 1
    assert "matches your " in output.splitlines()[-1] and "saves" in output.splitlines()[-1]
    for policy in ("auto", "frugalgpt", "hybrid-llm", "nearest-neighbour"):
        assert rows[f"{policy}, target cost 0.5"]["baseline_share"]["value"] < 0.65
    assert rows["nearest-neighbour, target cost 0.5"]["over_mix"] > 0.05
    assert len(report["by_source"]) == 3 and "[red]$\\bad{sums$" in output
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    assert worker.calls == []


async def test_figures_are_the_recorded_ones_and_a_cut_answer_scores_nothing(tmp_path, worker):
    poems = make_records(30)[2::3]
    table = (await bench(tmp_path, poems, worker.url, fractions=(0.02,))).overall
    alone = [table.row(Setting(policy="model", model=name)) for name in ("small", "medium", "large")]
    assert alone[1].quality.value == pytest.approx(fmean(each["candidates"][1]["score"] for each in poems))
    assert table.row(Setting(policy="all")).flops == pytest.approx(sum(row.flops for row in alone))
    starved = table.row(Setting(policy="single", fraction=0.02))
    assert (starved.quality.value, starved.failed_share) == (0, 1) and starved.flops > 0


async def test_priced_models_are_compared_in_money_and_cut_answers_save_nothing(tmp_path, worker):
    dear_small = {"small": {"usd_per_million": {"input": 50, "output": 50}}}
    records = make_records(30)[2::3]
    report = await bench(
        tmp_path, records, worker.url, (0.02, 0.1), changes=dear_small, baseline_model="large"
    )
    small, starved = (
        report.overall.row_of("small"),
        report.overall.row(Setting(policy="single", fraction=0.02)),
    )
    assert small.flops < report.overall.row_of("large").flops and small.saving < -10
    assert starved.failed_share == 1 and starved.saving <= 0
    assert "small" not in report.overall.mix and "a thousand requests" in " ".join(report.verdict)


async def test_priced_models_need_no_params_and_recorded_times_give_latency(tmp_path, worker):
    records = make_records(6)
    for candidate in (each for record in records for each in record["candidates"]):
        candidate["seconds"] = {"small": 1, "medium": 2, "large": 4}[candidate["model"]]
    report = await bench(tmp_path, records, worker.url, changes={"large": {"params": None}})
    assert (
        report.overall.row(Setting(policy="all")).seconds == 4 and report.overall.row_of("small").seconds == 1
    )
    assert "`params` is unknown for large" in " ".join(report.notes)


async def test_where_nothing_saves_the_closing_sentences_say_so_and_nothing_else(tmp_path, worker):
    records = make_records(9)
    for candidate in (each for record in records for each in record["candidates"]):
        candidate["score"] = float(candidate["model"] == "large")
    *others, last = (await bench(tmp_path, records, worker.url)).verdict
    assert last.startswith("No setting tried costs less than your best model, large")
    assert "saves nothing" in others[-1]


async def test_by_pairwise_scores_a_loss_is_a_whole_one_and_a_win_makes_up_for_it(tmp_path, worker):
    scores = {"small": [0, 1, 1, 1], "medium": [0, 2, 2, 1], "large": [1, 1, 1, 1]}
    records = [{**each, "metric": "pairwise:large"} for each in make_records(4)]
    for index, record in enumerate(records):
        for answer in record["candidates"]:
            answer["score"] = scores[answer["model"]][index]
    table = (await bench(tmp_path, records, worker.url, baseline_model="large")).overall
    assert [table.row_of(model).baseline_gain.value for model in scores] == [-0.25, 0.25, 0]


async def test_live_fusion_scores_the_text_that_is_written(tmp_path, worker):
    records = [{**each, "reference": "1234", "metric": "final-answer"} for each in make_records(6)]
    worker.script = lambda seen: "The answer is 1234."
    report = await bench(tmp_path, records, worker.url, live=LiveFusion(), synthesizer="large")
    fused = report.overall.row(Setting(policy="all", fuser="synthesize"))
    assert fused.quality.value == fused.written_share == 1 and fused.cost_share.value > 1
    assert {call.model for call in worker.calls} == {"large"}
    assert "synthesize scores +" in report.verdict[0]


@pytest.mark.parametrize("metric", ["pairwise:large", "agreement:large"])
@pytest.mark.parametrize(("written", "quality"), [("The answer is 1234.", 1), ("The answer is 7.", 0)])
async def test_live_fusion_compares_with_the_baselines_recorded_answer(
    tmp_path, worker, metric, written, quality
):
    finals = {"small": 1, "medium": 2, "large": 1234}
    answers = [{"model": m, "text": f"The answer is {n}.", "score": n == 1234} for m, n in finals.items()]
    records = [{"id": n, "prompt": f"Sum {n}", "metric": metric, "candidates": answers} for n in range(4)]
    worker.script = lambda seen: written
    report = await bench(tmp_path, records, worker.url, live=LiveFusion(), synthesizer="medium")
    fused = report.overall.row(Setting(policy="all", fuser="synthesize"))
    assert (fused.quality.value, fused.written_share) == (quality, 1)


async def test_live_fusion_puts_prose_to_the_judge_beside_the_baselines(tmp_path, worker):
    records = [{**each, "metric": "pairwise:large"} for each in make_records(9)[2::3]]
    prose = "A river of my own making runs on and on,\nthrough a valley that nobody has seen."
    worker.script = lambda seen: "Tie" if seen.model == "small" else prose
    report = await bench(tmp_path, records, worker.url, live=LiveFusion(judge="small"), synthesizer="medium")
    assert report.overall.row(Setting(policy="all", fuser="synthesize")).quality.value == 1
    judged = [call.prompt for call in worker.calls if call.model == "small"]
    assert judged and all(prose in each and (GOOD_POEM in each or BAD_POEM in each) for each in judged)


@pytest.mark.slow
async def test_live_fusion_runs_a_real_fuser_and_llm_blender(tmp_path, worker):
    ranker = {"model": str(build_pair_rm(tmp_path))}
    records = [{**each, "reference": "1234", "metric": "token-f1"} for each in make_records(1)]
    async with fuser_serving() as url:
        report = await bench(
            tmp_path, records, worker.url, live=LiveFusion(), fuser={"url": url}, ranker=ranker
        )
    fused = report.overall.row(Setting(policy="all", fuser="gen-fuser"))
    assert fused.written_share == 1 and fused.flops > report.overall.row(Setting(policy="all")).flops
    blender = report.overall.row(LLM_BLENDER)
    assert (blender.label, blender.written_share) == ("llm-blender", 1) and blender.flops > 0
    assert worker.calls == []


async def test_records_that_cannot_be_compared_say_why(tmp_path, worker):
    records = make_records(6)
    with pytest.raises(InputError, match="--scorer"):
        await bench(tmp_path, records, worker.url, live=LiveFusion())
    gaps = [{**each, "candidates": [each["candidates"][index % 3]]} for index, each in enumerate(records)]
    with pytest.raises(InputError, match="fills the gaps"):
        await bench(tmp_path, gaps, worker.url)
    assert "6 records are left out" in (await bench(tmp_path, gaps + records, worker.url)).notes[0]
