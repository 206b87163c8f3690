"""`modi eval run` and `modi eval best`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli import eval_options as shared
from modi.cli.common import ConfigOption, printable
from modi.cli.eval_report import Output, exit_by_verdict, forecast_text, warn
from modi.cli.progress import cost_text, progress_bars

if TYPE_CHECKING:
    from modi.prompteval import Comparison, Estimate
    from modi.prompteval.requests import Goal
    from modi.studies.setup import Setup
    from modi.studies.study import Cell, Study

NUM_SHOWN_PROMPTS = 3
MAX_PRICED_CELLS = 5_000  # The cost of a larger run is scaled up from this many.


def evaluate(
    context: typer.Context,
    templates: shared.Templates,
    questions: shared.Questions,
    cells: Annotated[
        int | None, typer.Option(min=1, help="Stop at this many scored cells a model, counting earlier runs.")
    ] = None,
    width: Annotated[
        float | None,
        typer.Option(min=0.001, max=1, help="For run: stop when no quantile's interval is wider."),
    ] = None,
    models: shared.Models = None,
    scorer: shared.ScorerName = None,
    judge: shared.Judge = None,
    reference: shared.Reference = None,
    columns: shared.StudyColumns = None,
    header: shared.Header = None,
    sheet: shared.Sheet = None,
    answers: shared.Answers = None,
    system: shared.System = None,
    out: shared.Log = Path("eval.jsonl"),
    config: ConfigOption = None,
    max_tokens: shared.MaxTokens = 1024,
    temperature: shared.Temperature = 0,
    concurrency: shared.Concurrency = 16,
    timeout: shared.Timeout = 900,
    dry_run: shared.DryRun = False,
    earlier: shared.Earlier = None,
    target: shared.Target = None,
    baseline: shared.Baseline = None,
    max_regression: shared.MaxRegression = None,
    quantiles: shared.Quantiles = None,
    level: shared.Level = None,
    seed: shared.Seed = None,
    as_json: shared.AsJson = False,
    form: shared.Form = "text",
    reports: shared.Reports = None,
    plot: shared.Plot = None,
    top: shared.Top = 5,
) -> None:
    """Both commands take the same options, and differ in which cells they choose."""
    import asyncio

    from modi.data.client import AskSettings
    from modi.data.question_files import ROLES
    from modi.errors import InputError
    from modi.pool_file import load_config
    from modi.prompteval.files.reading import Reading
    from modi.prompteval.files.scores import read_earlier
    from modi.prompteval.files.templates import ROLES as TEMPLATE_ROLES
    from modi.studies.material import read_material
    from modi.studies.setup import Setup, open_logs
    from modi.studies.study import Study
    from modi.tables import Layout

    is_search = context.command.name == "best"
    if is_search and (cells is None or width or max_regression is not None):
        raise InputError(
            "a search for the best template stops at --cells, not at --width or --max-regression"
        )
    if width and max_regression is not None:
        raise InputError("a run stops at a --width or at the verdict of --max-regression; give one of them")
    if is_search and len(set(models or ())) > 1:
        raise InputError("a search for the best template is for one --model")
    if cells is None and width is None and max_regression is None:
        raise InputError("say when to stop, with --cells, --width or --max-regression")
    output = Output(as_json, form, reports or (), plot, top)
    output.check([templates, questions, out, *(earlier or ())])
    settings = AskSettings(max_tokens, concurrency, timeout, {"temperature": temperature})
    setup = Setup(load_config(config), models or [], scorer, judge, settings)
    named = [*(columns or ()), *([f"reference={reference}"] if reference else [])]
    layout, logs = (
        Layout.parse(named, (*TEMPLATE_ROLES, *ROLES), header, sheet),
        open_logs(out, list(setup.models)),
    )
    material = read_material(templates, questions, layout, answers, logs.values())
    options = shared.given(quantiles=quantiles, level=level, target=target, baseline=baseline)
    options |= shared.given(max_regression=max_regression, earlier=read_earlier(earlier or (), Reading()))
    by_model = {model: setup.settings_of(model, system) for model in logs}
    goal: Goal = "best" if is_search else "distribution"
    study = Study(material, logs, goal, cells, width, system, seed or 0, options, by_model)
    setup.check(study)
    warn(material.warnings)
    if dry_run:
        return _preview(study, setup)
    for line in _forecasts(study, setup):
        typer.echo(line, err=True)
    result = asyncio.run(_evaluate(study, setup))
    output.write(result, {name: template.text for name, template in material.templates.items()})
    if is_search and not as_json and form == "text":
        _print_winner(study, *result.models.values())
    return exit_by_verdict(result)


def _priced_cells(study: "Study") -> list["Cell"]:
    return (study.next_cells(min(study.max_cells, MAX_PRICED_CELLS)) or study.tried())[:MAX_PRICED_CELLS]


def _forecasts(study: "Study", setup: "Setup") -> Iterator[str]:
    for model in study.logs if study.width else ():
        if (forecast := study.forecast(model)) and forecast.cells:
            prompts = [study.messages(cell) for cell in _priced_cells(study)]
            num_tokens, typical, _ = setup.cost_of(model, prompts, forecast.cells)
            price = f"{cost_text(typical)} at {num_tokens} tokens an answer"
            yield printable(f"{model}: {forecast_text(forecast, price)}")


def _preview(study: "Study", setup: "Setup") -> None:
    cells = _priced_cells(study)
    for cell in list({prompt: (prompt, question) for prompt, question in cells}.values())[:NUM_SHOWN_PROMPTS]:
        typer.echo(
            printable(f"--- template {cell[0]}, question {cell[1]}\n{study.messages(cell)[-1]['content']}\n")
        )
    prompts = [study.messages(cell) for cell in cells]
    may_stop_early = study.width or study.max_regression is not None
    for model, log in study.logs.items():
        num_calls = max(0, study.max_cells - sum(cell in log.answers for cell in study.tried()))
        num_tokens, typical, most = setup.cost_of(model, prompts, num_calls)
        typer.echo(
            printable(
                f"{'Up to ' if may_stop_early else ''}{num_calls:,} calls to {model}: "
                f"{cost_text(typical)} at {num_tokens} tokens an answer, and at most {cost_text(most)}."
            )
        )
    for line in _forecasts(study, setup):
        typer.echo(line)
    if setup.judge:
        typer.echo(printable(f"The judge {setup.judge} is also asked once for each answer."))


async def _evaluate(study: "Study", setup: "Setup") -> "Comparison":
    from modi.studies.run import Runner

    async with setup.started(study) as clients:
        with progress_bars() as bars:
            total = study.max_cells
            tasks = {
                model: bars.add_task(
                    printable(model), total=total, completed=min(len(study.scored(model)), total)
                )
                for model in clients
            }
            runner = Runner(
                study,
                clients,
                setup.marker,
                setup.settings.concurrency,
                lambda model: bars.advance(tasks[model]),
            )
            result = await runner.run()
    spent = "; ".join(f"{client.member.name} {cost_text(client.spent)}" for client in setup.clients)
    paths = ", ".join(str(log.path) for log in study.logs.values())
    typer.echo(printable(f"Spent: {spent}. Answers and scores are in {paths}."), err=True)
    return result


def _print_winner(study: "Study", result: "Estimate") -> None:
    winner = max(result.prompts, key=lambda prompt: prompt.estimate)
    heading = f"Template {winner.id} leads, with a {winner.p_best:.0%} chance of being the best:"
    typer.echo(printable(f"\n{heading}\n{study.material.templates[winner.id].text}"))
