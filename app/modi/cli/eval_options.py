"""The options of the `modi eval` commands, in groups. It imports little, so that help is quick."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from modi.cli.common import ConfigOption


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of options as one parameter. Typer is shown its fields instead."""
    parameters, kinds = signature(command).parameters, command.__annotations__
    groups = {name: kind for name, kind in kinds.items() if isinstance(kind, type) and is_dataclass(kind)}

    @wraps(command)
    def grouped(**options: object) -> None:
        for name, group in groups.items():
            options[name] = group(**{field.name: options.pop(field.name) for field in fields(group)})
        command(**options)

    flat: list[Parameter] = []
    for name, parameter in parameters.items():
        flat += signature(groups[name]).parameters.values() if name in groups else [parameter]
    grouped.__annotations__ = {each.name: each.annotation for each in flat}
    vars(grouped)["__signature__"] = Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    return grouped


def given(**options: object) -> dict[str, object]:
    """The options that the user set; the rest keep the defaults of the request or of the file."""
    return {name: value for name, value in options.items() if value is not None and value != []}


def _columns(roles: str) -> object:
    return Option("--column", metavar="ROLE=NAME", help=f"Name a column; may be repeated. Roles: {roles}.")


_QUESTION_ROLES = "question, reference, choices (a column of lists, or several: A,B,C), id, subtask, context"
_SCORE_ROLES = "prompt, question, score, model, subtask, ignore; template and template_id for --prompts"

QuestionColumns = Annotated[list[str] | None, _columns(f"{_QUESTION_ROLES}, system")]
Header = Annotated[str | None, Option(metavar="A,B", help="The columns' names, if the table has no header.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.")]
Answers = Annotated[
    Literal["letter", "text", "index", "number"] | None,
    Option(help="How references name an option, if the file leaves it open. An index counts from 0."),
]
Earlier = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="Another model's scores on this benchmark, to learn from; may be repeated."),
]
ByFile = Annotated[
    list[str] | None,
    Option(
        "--for",
        metavar="FILE:OPTION=VALUE",
        help="A choice for one file of scores, such as qwen.csv:scale=0,100; may be repeated. Options: "
        "scale, metric, filter, sheet, rows, header, columns.ROLE, model, skip.",
    ),
]
Seed = Annotated[int | None, Option(min=0, help="The same seed gives the same result. Default: 0.")]


@dataclass
class FigureOptions:
    """Fields of the request for an estimate or a plan."""

    quantiles: Annotated[
        list[float] | None,
        Option("--quantile", "-q", help="May be repeated. Default: 0.05, 0.25, 0.5, 0.75 and 0.95."),
    ] = None
    level: Annotated[float | None, Option(help="The chance that an interval holds. Default: 0.9.")] = None
    seed: Seed = None


@dataclass
class EstimateOptions(FigureOptions):
    target: Annotated[
        Literal["these_questions", "new_questions", "new_prompts"] | None,
        Option(help="These prompts on these questions (the default), or further ones like them."),
    ] = None
    baseline: Annotated[
        str | None, Option(help="The prompt to compare the others with. Default: the one named original.")
    ] = None
    max_regression: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="X",
            help="Exit 0 if no prompt is more than X below the baseline, 3 if one is, 4 if that is unsure.",
        ),
    ] = None


@dataclass
class PlanOptions(FigureOptions):
    cells: Annotated[
        int | None, Option(min=1, help="How many more cells to evaluate. Default: the forecast for --width.")
    ] = None
    width: Annotated[
        float | None,
        Option(min=0.001, max=1, help="Forecast the cells after which no quantile's interval is wider."),
    ] = None
    usd_per_cell: Annotated[float | None, Option(min=0, help="What a cell costs, for the forecast.")] = None
    baseline: Annotated[
        str | None, Option(help="Plan for leads over this prompt: all get the same questions.")
    ] = None
    goal: Annotated[
        Literal["distribution", "best"], Option(help="Learn the distribution, or find the best prompt.")
    ] = "distribution"


@dataclass
class ReadingOptions:
    """How to read score files."""

    prompts: Annotated[
        str | None,
        Option(
            metavar="N|A,B|FILE", help="All the prompts: their number, ids, or templates, whose texts help."
        ),
    ] = None
    questions: Annotated[
        str | None,
        Option(metavar="N|FILE", help="All the questions, evaluated or not: their number, or a table."),
    ] = None
    earlier: Earlier = None
    metric: Annotated[str | None, Option(help="The metric to read, if a file has several.")] = None
    filter: Annotated[str | None, Option(help="The filter to read, if a log has several.")] = None
    providers: Annotated[
        list[str] | None, Option("--provider", help="The provider to read; repeat it to compare several.")
    ] = None
    scale: Annotated[
        tuple[float, float],
        Option(metavar="LOW HIGH", show_default="0 1", help="The range of the marks, such as 1 5."),
    ] = (0, 1)
    rows: Annotated[
        Literal["prompts", "questions"] | None,
        Option(help="What the rows of a wide table are, if its header does not say."),
    ] = None
    sheet: Sheet = None
    columns: Annotated[list[str] | None, _columns(f"{_SCORE_ROLES}; id for --questions")] = None
    header: Header = None
    by_file: ByFile = None
    tasks: Annotated[
        str | None,
        Option(metavar="PATTERN", help="How a harness's tasks are named, such as mmlu_{prompt}_{subtask}."),
    ] = None
    models: Annotated[list[str] | None, Option("--model", help="Read only this model; may be repeated.")] = (
        None
    )
    repeats: Annotated[
        bool, Option("--repeats", help="Several scores for a cell are of one model: average them.")
    ] = False


@dataclass
class RunOptions:
    """What to ask live models, and when to stop."""

    templates: Annotated[
        Path, Argument(help="A table with a `template` column, a JSON list, or a folder of text files.")
    ]
    questions: Annotated[Path, Argument(help="A table with a column for each placeholder, and `reference`.")]
    cells: Annotated[
        int | None, Option(min=1, help="Stop at this many scored cells a model, counting earlier runs.")
    ] = None
    width: Annotated[
        float | None, Option(min=0.001, max=1, help="For run: stop when no quantile's interval is wider.")
    ] = None
    models: Annotated[
        list[str] | None,
        Option("--model", help="The pool model to evaluate; repeat it to compare. Default: the only one."),
    ] = None
    scorer: Annotated[
        str | None, Option(help="final-answer (the default), token-f1, json-f1, judge or FILE.py:FUNCTION.")
    ] = None
    judge: Annotated[str | None, Option(help="The pool model that rates, for scorer judge.")] = None
    reference: Annotated[
        str | None, Option(help="The column of references. Default: reference or answer.")
    ] = None
    columns: Annotated[list[str] | None, _columns(f"template, template_id; {_QUESTION_ROLES}, system")] = None
    header: Header = None
    sheet: Sheet = None
    answers: Answers = None
    system: Annotated[str | None, Option(help="A system message to send before every prompt.")] = None
    out: Annotated[
        Path, Option(help="The log to write and resume from. Several models get one each, named after it.")
    ] = Path("eval.jsonl")
    config: ConfigOption = None
    max_tokens: Annotated[int, Option(min=1, help="The cap on each answer.")] = 1024
    temperature: Annotated[float, Option(min=0, max=2, help="Passed to the model.")] = 0
    concurrency: Annotated[int, Option(min=1, max=1024, help="Calls in flight.")] = 16
    timeout: Annotated[int, Option(min=1, help="Seconds that one call may take.")] = 900
    dry_run: Annotated[bool, Option("--dry-run", help="Show filled prompts and the cost, and stop.")] = False
    earlier: Earlier = None
    by_file: ByFile = None


@dataclass
class OutputOptions:
    as_json: Annotated[bool, Option("--json", help="Print the service's reply as JSON.")] = False
    form: Annotated[
        Literal["text", "markdown", "csv", "latex"], Option("--format", help="How to print the tables.")
    ] = "text"
    reports: Annotated[
        list[Path] | None,
        Option(
            "--report", help="Also write the result to an .html, .md, .csv or .tex file; may be repeated."
        ),
    ] = None
    plot: Annotated[Path | None, Option(help="Draw the distribution and its band as PNG, SVG or PDF.")] = None
    top: Annotated[int, Option(min=0, help="List this many best prompts, and as many of the worst.")] = 5
