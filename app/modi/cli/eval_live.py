"""`modi eval vary`, `run` and `best`: from one prompt to answers from live models."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli import eval_options as shared
from modi.cli.common import ConfigOption, cost_text, echo, printable, progress_bars, warn
from modi.cli.eval_report import Output, exit_by_verdict, forecast_text

if TYPE_CHECKING:
    from modi.prompteval import Comparison, Estimate
    from modi.prompteval.requests import Goal
    from modi.studies.run import Setup
    from modi.studies.study import Cell, Study

FACTORS = ("separator", "spacing", "case", "option_labels", "option_separator", "order")
NUM_SHOWN_PROMPTS = 3
MAX_PRICED_CELLS = 5_000  # The cost of a larger run is scaled up from this many.


def evaluate(
    context: typer.Context,
    templates: Annotated[
        Path,
        typer.Argument(
            help="A table with a `template` column, a JSON list, or a folder with a text file for each."
        ),
    ],
    questions: Annotated[
        Path, typer.Argument(help="A table with a column for each placeholder, and `reference`.")
    ],
    cells: Annotated[
        int | None, typer.Option(min=1, help="Stop at this many scored cells a model, counting earlier runs.")
    ] = None,
    width: Annotated[
        float | None,
        typer.Option(min=0.001, max=1, help="For run: stop when no quantile's interval is wider."),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", help="The pool model to evaluate; repeat it to compare. Default: the only one."
        ),
    ] = None,
    scorer: Annotated[
        str | None,
        typer.Option(help="final-answer (the default), token-f1, json-f1, judge or FILE.py:FUNCTION."),
    ] = None,
    judge: Annotated[str | None, typer.Option(help="The pool model that rates, for scorer judge.")] = None,
    reference: Annotated[
        str | None, typer.Option(help="The column of references. Default: reference or answer.")
    ] = None,
    columns: shared.StudyColumns = None,
    header: shared.Header = None,
    sheet: shared.Sheet = None,
    answers: shared.Answers = None,
    system: Annotated[str | None, typer.Option(help="A system message to send before every prompt.")] = None,
    out: Annotated[
        Path,
        typer.Option(help="The log to write and resume from. Several models get one each, named after it."),
    ] = Path("eval.jsonl"),
    config: ConfigOption = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The cap on each answer.")] = 1024,
    temperature: Annotated[float, typer.Option(min=0, max=2, help="Passed to the model.")] = 0,
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="Calls in flight.")] = 16,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds that one call may take.")] = 900,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show filled prompts and the cost, and stop.")
    ] = False,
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
    """`modi eval run` and `best`, which take the same options and differ in which cells they choose."""
    import asyncio

    from modi.data.client import AskSettings
    from modi.data.question_files import ROLES
    from modi.errors import InputError
    from modi.pool_file import load_config
    from modi.prompteval.files.reading import Reading
    from modi.prompteval.files.scores import read_earlier
    from modi.prompteval.files.templates import ROLES as TEMPLATE_ROLES
    from modi.studies.material import read_material
    from modi.studies.run import Setup, open_logs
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
    layout = Layout.parse(named, (*TEMPLATE_ROLES, *ROLES), header, sheet)
    logs = open_logs(out, list(setup.models))
    material = read_material(templates, questions, layout, answers, logs.values())
    options = shared.given(quantiles=quantiles, level=level, target=target, baseline=baseline)
    options |= shared.given(max_regression=max_regression, earlier=read_earlier(earlier or (), Reading()))
    by_model = {model: setup.settings_of(model, system) for model in logs}
    goal: Goal = "best" if is_search else "distribution"
    study = Study(material, logs, goal, cells, width, system, seed or 0, options, by_model)
    setup.check(study)
    warn(*material.warnings)
    if dry_run:
        return _preview(study, setup)
    for line in _forecasts(study, setup):
        echo(line, err=True)
    result = asyncio.run(_evaluate(study, setup))
    output.write(result, {name: template.text for name, template in material.templates.items()})
    if is_search and not as_json and form == "text":
        _print_winner(study, *result.models.values())
    return exit_by_verdict(result)


def _priced_cells(study: "Study") -> list["Cell"]:
    return (study.next_cells(min(study.max_cells, MAX_PRICED_CELLS)) or study.tried())[:MAX_PRICED_CELLS]


def _forecasts(study: "Study", setup: "Setup") -> Iterator[str]:
    from modi.prompteval import PlanRequest, plan

    for model, request in study.estimate_requests().items() if study.width else ():
        forecast = plan(PlanRequest(**dict(request), cells=1, width=study.width)).forecast
        if forecast and forecast.cells:
            prompts = [study.messages(cell) for cell in _priced_cells(study)]
            num_tokens, typical, _ = setup.cost_of(model, prompts, forecast.cells)
            price = f"{cost_text(typical)} at {num_tokens} tokens an answer"
            yield f"{model}: {forecast_text(forecast, price)}"


def _preview(study: "Study", setup: "Setup") -> None:
    cells = _priced_cells(study)
    for cell in list({prompt: (prompt, question) for prompt, question in cells}.values())[:NUM_SHOWN_PROMPTS]:
        echo(f"--- template {cell[0]}, question {cell[1]}\n{study.messages(cell)[-1]['content']}\n")
    prompts = [study.messages(cell) for cell in cells]
    may_stop_early = study.width or study.max_regression is not None
    for model, log in study.logs.items():
        num_calls = max(0, study.max_cells - sum(cell in log.answers for cell in study.tried()))
        num_tokens, typical, most = setup.cost_of(model, prompts, num_calls)
        echo(
            f"{'Up to ' if may_stop_early else ''}{num_calls:,} calls to {model}: "
            f"{cost_text(typical)} at {num_tokens} tokens an answer, and at most {cost_text(most)}."
        )
    for line in _forecasts(study, setup):
        echo(line)
    if setup.judge:
        echo(f"The judge {setup.judge} is also asked once for each answer.")


async def _evaluate(study: "Study", setup: "Setup") -> "Comparison":
    from modi.studies.run import Runner

    async with setup.started(study):
        with progress_bars() as bars:
            total, tasks = study.max_cells, {}
            for model in study.logs:
                num_done = min(len(study.scored(model)), total)
                tasks[model] = bars.add_task(printable(model), total=total, completed=num_done)
            result = await Runner(study, setup, lambda model: bars.advance(tasks[model])).run()
    clients = filter(None, (*setup.clients.values(), setup.judge_client))
    spent = "; ".join(f"{client.member.name} {cost_text(client.spent)}" for client in clients)
    paths = ", ".join(str(log.path) for log in study.logs.values())
    echo(f"Spent: {spent}. Answers and scores are in {paths}.", err=True)
    return result


def _print_winner(study: "Study", result: "Estimate") -> None:
    winner = max(result.prompts, key=lambda prompt: prompt.estimate)
    heading = f"Template {winner.id} leads, with a {winner.p_best:.0%} chance of being the best:"
    echo(f"\n{heading}\n{study.material.templates[winner.id].text}")


def vary(
    prompt: Annotated[
        str, typer.Argument(help=r"Your template, in which \n is a new line; or a text file with it.")
    ],
    count: Annotated[int, typer.Option(min=2, max=2000, help="How many templates, yours among them.")] = 30,
    keep: Annotated[
        list[str] | None,
        typer.Option(help=f"A factor to leave as written; may be repeated: {', '.join(FACTORS)}."),
    ] = None,
    paraphrases: Annotated[
        int, typer.Option(min=0, max=50, help="How many rewordings to ask --model for.")
    ] = 0,
    model: Annotated[
        str | None, typer.Option(help="The pool model that rewords. Default: the only one.")
    ] = None,
    config: ConfigOption = None,
    out: Annotated[
        Path | None, typer.Option(help="A new .csv, .json or .jsonl file. Default: standard output.")
    ] = None,
    seed: shared.Seed = None,
) -> None:
    """Make variants of one template that keep its meaning, balanced over the factors that they differ in."""
    from modi.errors import InputError
    from modi.studies.variants import check_template, make_variants
    from modi.tables import read_text

    if out and out.exists():  # A log may have answers to the templates in it.
        raise InputError(f"{out} exists; remove it, or choose another --out")
    if out and out.suffix.lower() not in (".csv", ".json", ".jsonl"):
        raise InputError("--out takes a .csv, .json or .jsonl file")
    if unknown := [name for name in keep or () if name not in FACTORS]:
        raise InputError(f"--keep takes {', '.join(FACTORS)}, not {unknown[0]!r}")
    is_file = os.path.isfile(prompt)  # noqa: PTH113 (unlike Path, it takes a text of any length)
    # Not before a small letter, as in LaTeX's \neq.
    template = (
        read_text(Path(prompt)).removesuffix("\n") if is_file else re.sub(r"\\n(?![a-z]{2})", "\n", prompt)
    )
    check_template(template)
    wordings = _paraphrases(template, paraphrases, config, model, seed or 0) if paraphrases else []
    variants = make_variants(template, count, seed or 0, wordings, keep or ())
    if len(variants.texts) < count:
        warn(f"This template has only {len(variants.texts)} variants; --paraphrases gives more.")
    if out:
        out.write_text(variants.file_text(out.suffix), encoding="utf-8")
    else:
        typer.echo(variants.file_text(".jsonl"), nl=False)
    factors = ", ".join(next(iter(variants.factors.values())))
    echo(f"{len(variants.texts)} templates that differ in {factors}.", err=True)


def _paraphrases(template: str, count: int, config: Path | None, model: str | None, seed: int) -> list[str]:
    import asyncio

    from modi.pool_file import load_config
    from modi.studies.paraphrases import paraphrase
    from modi.studies.run import models_named

    pool = load_config(config)
    [chosen] = models_named(pool, [model] if model else [])
    found = asyncio.run(paraphrase(template, count, pool, chosen.name, seed))
    for number, text in enumerate(found, 1):
        echo(f"--- paraphrase {number}\n{text}\n", err=True)
    shortfall = f"Only {len(found)} of {count} paraphrases were usable. " if len(found) < count else ""
    warn(f"{shortfall}Read the paraphrases: their placeholders were checked, but not their meaning.")
    return found
