"""`modi eval`: how much a model's score depends on the wording of the prompt."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from modi.cli import eval_options as shared
from modi.cli.common import ConfigOption, echo, warn
from modi.cli.eval_options import given, with_groups
from modi.errors import InputError

if TYPE_CHECKING:
    from modi.prompteval.files.scores import ModelScores

app = typer.Typer(
    no_args_is_help=True, help="Measure how much a model's score depends on the prompt's wording."
)

FACTORS = ("separator", "spacing", "case", "option_labels", "option_separator", "order")
_FILES = "tables, promptfoo results, or logs of lm-evaluation-harness or Inspect or their folder."


@app.command()
def vary(
    prompt: Annotated[str, Argument(help=r"Your template, in which \n is a new line; or a file with it.")],
    count: Annotated[int, Option(min=2, max=2000, help="How many templates, yours among them.")] = 30,
    keep: Annotated[
        list[str] | None, Option(help=f"A factor to leave as written; may be repeated: {', '.join(FACTORS)}.")
    ] = None,
    paraphrases: Annotated[int, Option(min=0, max=50, help="How many rewordings to ask --model for.")] = 0,
    model: Annotated[str | None, Option(help="The pool model that rewords. Default: the only one.")] = None,
    config: ConfigOption = None,
    out: Annotated[Path | None, Option(help="A new .csv, .json or .jsonl file. Default: print them.")] = None,
    seed: shared.Seed = None,
) -> None:
    """Make variants of one template that keep its meaning, balanced over the factors that they differ in."""
    from modi.studies.variants import check_template, make_variants
    from modi.tables import read_text

    _check_new(out)
    if out and out.suffix.lower() not in (".csv", ".json", ".jsonl"):
        raise InputError("--out takes a .csv, .json or .jsonl file")
    if unknown := [name for name in keep or () if name not in FACTORS]:
        raise InputError(f"--keep takes {', '.join(FACTORS)}, not {unknown[0]!r}")
    if os.path.isfile(prompt):  # noqa: PTH113 (unlike Path, it takes a text of any length)
        template = read_text(Path(prompt)).removesuffix("\n")
    else:
        template = re.sub(r"\\n(?![a-z]{2})", "\n", prompt)  # Not before small letters, as in LaTeX's \neq.
    check_template(template)
    wordings = _paraphrases(template, paraphrases, config, model, seed or 0) if paraphrases else []
    variants = make_variants(template, count, seed or 0, wordings, keep or ())
    if len(variants.texts) < count:
        warn(f"This template has only {len(variants.texts)} variants; --paraphrases gives more.")
    _write(variants.file_text(out.suffix if out else ".jsonl"), out)
    factors = ", ".join(next(iter(variants.factors.values())))
    echo(f"{len(variants.texts)} templates that differ in {factors}.", err=True)


def _paraphrases(template: str, count: int, config: Path | None, model: str | None, seed: int) -> list[str]:
    import asyncio

    from modi.pool_file import load_config
    from modi.studies.paraphrases import paraphrase

    found = asyncio.run(paraphrase(template, count, load_config(config), model, seed))
    for number, text in enumerate(found, 1):
        echo(f"--- paraphrase {number}\n{text}\n", err=True)
    shortfall = f"Only {len(found)} of {count} paraphrases were usable. " if len(found) < count else ""
    warn(f"{shortfall}Read the paraphrases: their placeholders were checked, but not their meaning.")
    return found


@app.command()
@with_groups
def estimate(
    files: Annotated[list[Path], Argument(help=f"Scores, a file for each model: {_FILES}")],
    *,
    method: Annotated[
        Literal["bayes", "rasch", "mean"] | None,
        Option(help="bayes (the default) has intervals; rasch is the paper's; mean is its baseline."),
    ] = None,
    wanted: shared.EstimateOptions,
    embed: Annotated[bool, Option("--embed", help="Use sentence embeddings of the templates.")] = False,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Use embeddings fine-tuned on --earlier.")] = False,
    reading: shared.ReadingOptions,
    merge: Annotated[bool, Option("--merge", help="The files are parts of one evaluation.")] = False,
    output: shared.OutputOptions,
) -> None:
    """Estimate the distribution of scores over prompts from a sample of them."""
    from modi.cli.eval_report import check_outputs, show
    from modi.prompteval import EstimateRequest, compare
    from modi.studies.embedding import embed_templates

    check_outputs(output, [*files, *(reading.earlier or ()), reading.prompts, reading.questions])
    read, options = _read(files, reading, merge)
    text_features = "fine-tuned" if fine_tune else "embeddings" if embed else None
    options |= given(**vars(wanted), method=method, text_features=text_features)
    requests = {name: scores.request(EstimateRequest, **options) for name, scores in read.items()}
    comparison = compare(requests, embed_templates)
    templates: dict[int | str, str] = {}
    for name, scores in read.items():
        comparison.models[name].warnings[:0] = scores.warnings
        templates |= dict(zip(scores.fields["prompts"], scores.fields.get("prompt_texts", ()), strict=False))
    show(comparison, templates, output)


@app.command()
@with_groups
def plan(
    files: Annotated[list[Path] | None, Argument(help=f"The scores so far, if any: {_FILES}")] = None,
    *,
    wanted: shared.PlanOptions,
    form: Annotated[
        Literal["json", "csv", "lm-eval"] | None,
        Option("--format", help="lm-eval is for the harness's --samples. Default: by --out, else json."),
    ] = None,
    out: Annotated[Path | None, Option(help="A new file to write. Default: standard output.")] = None,
    reading: shared.ReadingOptions,
) -> None:
    """Choose the cells to evaluate next."""
    from modi import prompteval
    from modi.cli.eval_report import forecast_text
    from modi.prompteval.files.plans import plan_text
    from modi.studies.embedding import embed_templates

    _check_new(out)
    if out and out.suffix.lower() in (".xlsx", ".parquet"):
        raise InputError(f"a plan is written as CSV or JSON, so name a .csv or .json file, not {out.name}")
    merge = len(files or ()) > 1 or reading.sheet is not None  # A workbook's sheets are not merged unasked.
    read, options = _read(files or [], reading, merge)
    if len(read) > 1:
        names = ", ".join(read)
        raise InputError(f"a plan is for one model, but the scores are of {names}; choose with --model")
    [scores] = read.values()
    request = scores.request(prompteval.PlanRequest, **options, **given(**vars(wanted)))
    result = prompteval.plan(request, embed_templates)
    result.warnings[:0] = scores.warnings
    text = plan_text(result, form or ("csv" if out and out.suffix.lower() == ".csv" else "json"), scores)
    warn(*result.warnings)
    if result.forecast:
        price = None if result.forecast.usd is None else f"${result.forecast.usd:,.2f}"
        echo(forecast_text(result.forecast, price), err=True)
    _write(text, out)


@app.command()
@with_groups
def run(live: shared.RunOptions, wanted: shared.EstimateOptions, output: shared.OutputOptions) -> None:
    """Evaluate a balanced sample of templates x questions on pool models. Run it again to resume."""
    from modi.cli.eval_live import evaluate

    evaluate(live, wanted, output, is_search=False)


@app.command()
@with_groups
def best(live: shared.RunOptions, wanted: shared.EstimateOptions, output: shared.OutputOptions) -> None:
    """Find a model's best template, spending --cells on those that may still win. Run it again to resume."""
    from modi.cli.eval_live import evaluate

    evaluate(live, wanted, output, is_search=True)


def _check_new(out: Path | None) -> None:
    """An earlier plan may have its scores filled in, and a log may have answers to earlier templates."""
    if out and out.exists():
        raise InputError(f"{out} exists; remove it, or choose another --out")


def _write(text: str, out: Path | None) -> None:
    if out:
        out.write_text(text, encoding="utf-8")
    else:
        typer.echo(text, nl=False)


def _read(
    files: list[Path], options: shared.ReadingOptions, merge: bool
) -> tuple[dict[str, "ModelScores"], dict[str, object]]:
    """Each model's scores, and the field `earlier` if there are such files."""
    from modi.data.question_files import read_question_ids
    from modi.prompteval.files import templates
    from modi.prompteval.files.reading import ROLES, Reading, parse_file_choices
    from modi.prompteval.files.scores import read_earlier, read_scores
    from modi.tables import Layout, to_id

    prompts, questions, earlier = options.prompts, options.questions, options.earlier or []
    layout = Layout.parse(options.columns, (*ROLES, *templates.ROLES, "id"), options.header, options.sheet)
    plain = ("metric", "filter", "providers", "models", "tasks", "scale", "rows", "repeats")
    choices: dict[str, Any] = given(**{name: vars(options)[name] for name in plain}, merge=merge)
    if prompts and prompts.isdecimal():
        choices["prompts"] = int(prompts)
    elif prompts and "," in prompts and not Path(prompts).exists():
        choices["prompts"] = [to_id(name) for name in prompts.split(",") if name.strip()]
    elif prompts:
        known = templates.read_templates(Path(prompts), layout)
        choices |= {"prompts": list(known.texts), "texts": known.texts, "factors": known.factors}
    if questions and questions.isdecimal():
        choices["questions"] = int(questions)
    elif questions:
        subtasks = read_question_ids(Path(questions), Layout(layout.only("id").columns))
        choices["questions"] = list(subtasks)
        choices["subtasks"] = {name: each for name, each in subtasks.items() if each}
    choices["by_file"] = parse_file_choices(options.by_file or [], [*files, *earlier])
    reading = Reading(**vars(layout.only(*ROLES)), **choices)
    return read_scores(files, reading), given(earlier=read_earlier(earlier, reading))
