"""The work of `modi eval run` and `best`, which ask live models."""

import asyncio
from collections.abc import Iterator

from modi.cli.common import cost_text, echo, show_progress, warn
from modi.cli.eval_options import EstimateOptions, OutputOptions, RunOptions, given
from modi.cli.eval_report import check_outputs, forecast_text, show
from modi.core.cost import Cost
from modi.data.client import AskSettings
from modi.data.estimate import Lengths, prompts_estimate
from modi.data.question_files import ROLES
from modi.data.records import Record
from modi.errors import InputError
from modi.pool_file import load_config
from modi.prompteval import plan
from modi.prompteval.files.reading import Reading, parse_file_choices
from modi.prompteval.files.scores import read_earlier
from modi.prompteval.files.templates import ROLES as TEMPLATE_ROLES
from modi.studies.marking import Marker
from modi.studies.material import Cell, read_material
from modi.studies.run import Runner, models_named
from modi.studies.study import Study, open_logs
from modi.tables import Layout

NUM_SHOWN_PROMPTS = 3
MAX_PRICED_CELLS = 5_000  # The cost of a larger run is scaled up from this many.


def evaluate(run: RunOptions, wanted: EstimateOptions, output: OutputOptions, is_search: bool) -> None:
    is_gate = wanted.max_regression is not None
    if is_search and (run.cells is None or run.width or is_gate):
        raise InputError("a search for the best template stops at --cells, not --width or --max-regression")
    if run.width and is_gate:
        raise InputError("a run stops at a --width or at the verdict of --max-regression; give one of them")
    if is_search and len(set(run.models or ())) > 1:
        raise InputError("a search for the best template is for one --model")
    if not (run.cells or run.width or is_gate):
        raise InputError("say when to stop, with --cells, --width or --max-regression")
    check_outputs(output, [run.templates, run.questions, run.out, *(run.earlier or ())])
    runner = _runner(run, given(**vars(wanted), width=run.width, goal="best" if is_search else None))
    warn(*runner.study.material.warnings)
    if run.dry_run:
        _preview(runner, may_stop_early=bool(run.width) or is_gate)
        return
    for line in _forecasts(runner):
        echo(line, err=True)
    with show_progress() as reporter:
        asyncio.run(runner.run(reporter))
    clients = filter(None, (*runner.clients.values(), runner.marker.judge_client))
    spent = "; ".join(f"{client.member.name} {cost_text(client.spent)}" for client in clients)
    paths = ", ".join(str(log.path) for log in runner.study.logs.values())
    echo(f"Spent: {spent}. Answers and scores are in {paths}.", err=True)
    result = runner.result()
    texts = {name: template.text for name, template in runner.study.material.templates.items()}
    show(result, texts, output)
    if is_search and not output.as_json and output.form == "text":
        [estimate] = result.models.values()
        winner = max(estimate.prompts, key=lambda prompt: prompt.estimate)
        echo(f"\nTemplate {winner.id} leads, with a {winner.p_best:.0%} chance of being the best:")
        echo(texts[winner.id])


def _runner(run: RunOptions, options: dict[str, object]) -> Runner:
    pool = load_config(run.config)
    models, marker = models_named(pool, run.models or []), Marker(pool, run.scorer, run.judge)
    named = [*(run.columns or ()), *([f"reference={run.reference}"] if run.reference else [])]
    layout = Layout.parse(named, (*TEMPLATE_ROLES, *ROLES), run.header, run.sheet)
    logs = open_logs(run.out, models)
    material = read_material(run.templates, run.questions, layout, run.answers, logs.values())
    material.system = run.system
    marker.check_references(material)
    sampling = {"temperature": run.temperature}
    shared = {"judge": run.judge, "scorer": marker.scorer.metric, "max_tokens": run.max_tokens, **sampling}
    settings = {
        name: {"model": name, "served_model": model.model_id, **shared, "system": run.system}
        for name, model in models.items()
    }
    earlier = run.earlier or []
    reading = Reading(by_file=parse_file_choices(run.by_file or [], earlier))
    options |= {"earlier": read_earlier(earlier, reading)}
    study = Study(material, logs, settings, run.cells, options)
    return Runner(study, pool, marker, AskSettings(run.max_tokens, run.concurrency, run.timeout, sampling))


def _priced_cells(study: Study) -> list[Cell]:
    return (study.new_cells(min(study.max_cells, MAX_PRICED_CELLS)) or study.tried())[:MAX_PRICED_CELLS]


def _prices(runner: Runner, model: str, num_calls: int) -> tuple[str, str]:
    """The cost of that many calls with typical answers, and with the longest."""
    cells, max_tokens = _priced_cells(runner.study), runner.settings.max_tokens
    records = [Record(id="", messages=runner.study.material.messages(cell)) for cell in cells]
    lengths = Lengths(min(runner.pool.nominal_answer_tokens, max_tokens), max_tokens)
    scale = num_calls / len(cells)
    _, *costs = prompts_estimate(models_named(runner.pool, [model])[model], records, lengths)
    typical, most = (cost_text(Cost(scale * cost.flops, scale * cost.usd)) for cost in costs)
    return f"{typical} at {lengths.typical} tokens an answer", most


def _forecasts(runner: Runner) -> Iterator[str]:
    for model, request in runner.study.requests().items():
        forecast = plan(request.model_copy(update={"cells": 1})).forecast if request.width else None
        if forecast and forecast.cells:
            yield f"{model}: {forecast_text(forecast, _prices(runner, model, forecast.cells)[0])}"


def _preview(runner: Runner, may_stop_early: bool) -> None:
    study = runner.study
    question_by_template = dict(_priced_cells(study))
    for template, question in list(question_by_template.items())[:NUM_SHOWN_PROMPTS]:
        prompt = study.material.messages((template, question))[-1]["content"]
        echo(f"--- template {template}, question {question}\n{prompt}\n")
    for model, log in study.logs.items():
        num_calls = max(0, study.max_cells - sum(cell in log.answers for cell in study.tried()))
        typical, most = _prices(runner, model, num_calls)
        calls = f"{'Up to ' if may_stop_early else ''}{num_calls:,} calls"
        echo(f"{calls} to {model}: {typical}, and at most {most}.")
    for line in _forecasts(runner):
        echo(line)
    if runner.marker.judge:
        echo(f"The judge {runner.marker.judge} is also asked once for each answer.")
