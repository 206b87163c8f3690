"""`modi eval`: how much a model's score depends on the wording of the prompt."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from modi.cli import eval_live
from modi.cli import eval_options as shared
from modi.cli.common import warn
from modi.cli.eval_report import Output, exit_by_verdict, forecast_text

if TYPE_CHECKING:
    from modi.prompteval.files.scores import ModelScores
    from modi.tables import Layout

app = typer.Typer(
    no_args_is_help=True, help="Measure how much a model's score depends on the wording of the prompt."
)

_FILES = "tables, promptfoo results, or logs of lm-evaluation-harness or Inspect or their folder."

app.command()(eval_live.vary)


@app.command()
def estimate(
    files: Annotated[list[Path], typer.Argument(help=f"Scores, a file for each model: {_FILES}")],
    method: Annotated[
        Literal["bayes", "rasch", "mean"] | None,
        typer.Option(help="bayes (the default) has intervals; rasch is the paper's; mean is its baseline."),
    ] = None,
    target: shared.Target = None,
    baseline: shared.Baseline = None,
    max_regression: shared.MaxRegression = None,
    quantiles: shared.Quantiles = None,
    level: shared.Level = None,
    prompts: shared.AllPrompts = None,
    questions: shared.AllQuestions = None,
    earlier: shared.Earlier = None,
    embed: Annotated[bool, typer.Option("--embed", help="Use sentence embeddings of the templates.")] = False,
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Use embeddings that are fine-tuned on --earlier.")
    ] = False,
    metric: shared.Metric = None,
    filter_name: shared.Filter = None,
    providers: shared.Providers = None,
    scale: shared.Scale = (0, 1),
    rows: shared.Rows = None,
    sheet: shared.Sheet = None,
    columns: shared.Columns = None,
    header: shared.Header = None,
    by_file: shared.ByFile = None,
    tasks: shared.Tasks = None,
    models: shared.ScoredModels = None,
    repeats: shared.Repeats = False,
    merge: Annotated[bool, typer.Option("--merge", help="The files are parts of one evaluation.")] = False,
    seed: shared.Seed = None,
    as_json: shared.AsJson = False,
    form: shared.Form = "text",
    reports: shared.Reports = None,
    plot: shared.Plot = None,
    top: shared.Top = 5,
) -> None:
    """Estimate the distribution of scores over prompts from a sample of them."""
    from modi.prompteval import EstimateRequest, compare
    from modi.studies.embedding import embed_templates

    output = Output(as_json, form, reports or (), plot, top)
    output.check([*files, *(earlier or ()), *(Path(each) for each in (prompts, questions) if each)])
    choices = shared.given(metric=metric, filter=filter_name, providers=providers, models=models, tasks=tasks)
    choices |= {"scale": scale, "rows": rows, "merge": merge, "repeats": repeats}
    layout = _layout(columns, header, sheet)
    read, options = _read(files, earlier or [], prompts, questions, layout, by_file or [], choices)
    text_features = "fine-tuned" if fine_tune else "embeddings" if embed else None
    options |= shared.given(method=method, target=target, quantiles=quantiles, level=level, seed=seed)
    options |= shared.given(baseline=baseline, max_regression=max_regression, text_features=text_features)
    requests = {name: scores.request(EstimateRequest, **options) for name, scores in read.items()}
    comparison = compare(requests, embed_templates)
    templates: dict[int | str, str] = {}
    for name, scores in read.items():
        comparison.models[name].warnings[:0] = scores.warnings
        templates |= dict(zip(scores.fields["prompts"], scores.fields.get("prompt_texts", ()), strict=False))
    output.write(comparison, templates)
    exit_by_verdict(comparison)


@app.command()
def plan(
    files: Annotated[list[Path] | None, typer.Argument(help=f"The scores so far, if any: {_FILES}")] = None,
    cells: Annotated[
        int | None,
        typer.Option(min=1, help="How many more cells to evaluate. Default: the forecast for --width."),
    ] = None,
    width: Annotated[
        float | None,
        typer.Option(
            min=0.001, max=1, help="Forecast the cells after which no quantile's interval is wider."
        ),
    ] = None,
    usd_per_cell: Annotated[
        float | None, typer.Option(min=0, help="What a cell costs, for the forecast's price.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Plan for leads over this prompt: all get the same questions.")
    ] = None,
    quantiles: shared.Quantiles = None,
    level: shared.Level = None,
    goal: Annotated[
        Literal["distribution", "best"], typer.Option(help="Learn the distribution, or find the best prompt.")
    ] = "distribution",
    prompts: shared.AllPrompts = None,
    questions: shared.AllQuestions = None,
    earlier: shared.Earlier = None,
    form: Annotated[
        Literal["json", "csv", "lm-eval"] | None,
        typer.Option(
            "--format", help="lm-eval is for the harness's --samples. Default: by --out, else json."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new file to write. Default: standard output.")] = None,
    metric: shared.Metric = None,
    filter_name: shared.Filter = None,
    providers: shared.Providers = None,
    scale: shared.Scale = (0, 1),
    rows: shared.Rows = None,
    sheet: shared.Sheet = None,
    columns: shared.Columns = None,
    header: shared.Header = None,
    by_file: shared.ByFile = None,
    tasks: shared.Tasks = None,
    models: shared.ScoredModels = None,
    repeats: shared.Repeats = False,
    seed: shared.Seed = None,
) -> None:
    """Choose the cells to evaluate next."""
    from modi import prompteval
    from modi.errors import InputError
    from modi.prompteval.files.plans import plan_text
    from modi.studies.embedding import embed_templates

    if out and out.exists():  # It may be an earlier plan with its scores filled in.
        raise InputError(f"{out} exists; remove it, or choose another --out")
    merge = len(files or ()) > 1 or sheet is not None  # A workbook's sheets are not merged unasked.
    choices = shared.given(metric=metric, filter=filter_name, providers=providers, models=models, tasks=tasks)
    choices |= {"scale": scale, "rows": rows, "merge": merge, "repeats": repeats}
    layout = _layout(columns, header, sheet)
    read, options = _read(files or [], earlier or [], prompts, questions, layout, by_file or [], choices)
    if len(read) > 1:
        raise InputError(
            f"a plan is for one model, but the scores are of {', '.join(read)}; choose with --model"
        )
    [scores] = read.values()
    options |= shared.given(cells=cells, goal=goal, width=width, usd_per_cell=usd_per_cell, seed=seed)
    options |= shared.given(baseline=baseline, quantiles=quantiles, level=level)
    request = scores.request(prompteval.PlanRequest, **options)
    result = prompteval.plan(request, embed_templates)
    result.warnings[:0] = scores.warnings
    text = plan_text(result, form or ("csv" if out and out.suffix.lower() == ".csv" else "json"), scores)
    warn(*result.warnings)
    if result.forecast:
        price = None if result.forecast.usd is None else f"${result.forecast.usd:,.2f}"
        typer.echo(forecast_text(result.forecast, price), err=True)
    if out:
        out.write_text(text, encoding="utf-8")
    else:
        typer.echo(text, nl=False)


def _layout(columns: list[str] | None, header: str | None, sheet: str | None) -> "Layout":
    from modi.prompteval.files import reading, templates
    from modi.tables import Layout

    return Layout.parse(columns, (*reading.ROLES, *templates.ROLES, "id"), header, sheet)


def _read(
    files: list[Path],
    earlier: list[Path],
    prompts: str | None,
    questions: str | None,
    layout: "Layout",
    by_file: list[str],
    reading: dict[str, Any],
) -> tuple[dict[str, "ModelScores"], dict[str, object]]:
    """Each model's scores, and the field `earlier` if there are such files."""
    from modi.data.question_files import read_question_ids
    from modi.prompteval.files.reading import ROLES, Reading, parse_file_choices
    from modi.prompteval.files.scores import read_earlier, read_scores
    from modi.prompteval.files.templates import read_templates
    from modi.tables import Layout, to_id

    if prompts and prompts.isdecimal():
        reading["prompts"] = int(prompts)
    elif prompts and "," in prompts and not Path(prompts).exists():
        reading["prompts"] = [to_id(name) for name in prompts.split(",") if name.strip()]
    elif prompts:
        templates = read_templates(Path(prompts), layout)
        reading |= {"prompts": list(templates.texts), "texts": templates.texts, "factors": templates.factors}
    if questions and questions.isdecimal():
        reading["questions"] = int(questions)
    elif questions:
        subtasks = read_question_ids(Path(questions), Layout(layout.only("id").columns))
        reading["questions"] = list(subtasks)
        reading["subtasks"] = {name: each for name, each in subtasks.items() if each}
    reading["by_file"] = parse_file_choices(by_file, [*files, *earlier])
    whole = Reading(layout=layout.only(*ROLES), **reading)
    return read_scores(files, whole), shared.given(earlier=read_earlier(earlier, whole))


for _name, _job in (
    ("run", "Evaluate a balanced sample of templates x questions on pool models."),
    ("best", "Find the best template for a pool model, spending --cells on those that may still win."),
):
    app.command(_name, help=f"{_job} Run it again to resume.")(eval_live.evaluate)
