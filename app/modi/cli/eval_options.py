"""Options that the `modi eval` commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Metric = Annotated[str | None, typer.Option(help="The metric to read, if a file has several.")]
Filter = Annotated[str | None, typer.Option("--filter", help="The filter to read, if a log has several.")]
Providers = Annotated[
    list[str] | None, typer.Option("--provider", help="The provider to read; repeat it to compare several.")
]
Scale = Annotated[
    tuple[float, float],
    typer.Option(metavar="LOW HIGH", show_default="0 1", help="The range of the marks, such as 1 5."),
]
Rows = Annotated[
    Literal["prompts", "questions"] | None,
    typer.Option(help="What the rows of a wide table are, if its header does not say."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="Name a column; may be repeated. Roles: prompt, question, score, model, subtask, ignore; "
        "template and template_id for --prompts; id for --questions.",
    ),
]
Header = Annotated[
    str | None, typer.Option(metavar="A,B", help="The columns' names, if the table has no header.")
]
ByFile = Annotated[
    list[str] | None,
    typer.Option(
        "--for",
        metavar="FILE:OPTION=VALUE",
        help="A choice for one file, such as qwen.csv:scale=0,100; may be repeated. Options: scale, metric, "
        "filter, sheet, rows, header, columns.ROLE, model, skip.",
    ),
]
Tasks = Annotated[
    str | None,
    typer.Option(metavar="PATTERN", help="How a harness's tasks are named, such as mmlu_{prompt}_{subtask}."),
]
ScoredModels = Annotated[
    list[str] | None, typer.Option("--model", help="Read only this model; may be repeated.")
]
Repeats = Annotated[
    bool, typer.Option("--repeats", help="Several scores for a cell are of one model: average them.")
]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
AllPrompts = Annotated[
    str | None,
    typer.Option(
        metavar="N|A,B|FILE", help="All the prompts: their number, ids, or templates, whose texts help."
    ),
]
AllQuestions = Annotated[
    str | None,
    typer.Option(metavar="N|FILE", help="All the questions, evaluated or not: their number, or a table."),
]
Earlier = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE", help="Another model's scores on this benchmark, to learn from; may be repeated."
    ),
]
Target = Annotated[
    Literal["these_questions", "new_questions", "new_prompts"] | None,
    typer.Option(
        help="These prompts on these questions (the default), or further questions or prompts like them."
    ),
]
Baseline = Annotated[
    str | None, typer.Option(help="The prompt to compare the others with. Default: the one named original.")
]
MaxRegression = Annotated[
    float | None,
    typer.Option(
        min=0,
        max=1,
        metavar="X",
        help="Exit 0 if no prompt is more than X below the baseline, 3 if one is, and 4 if that is unsure.",
    ),
]
Quantiles = Annotated[
    list[float] | None,
    typer.Option("--quantile", "-q", help="May be repeated. Default: 0.05, 0.25, 0.5, 0.75 and 0.95."),
]
Level = Annotated[
    float | None, typer.Option(help="The chance that an interval holds the truth. Default: 0.9.")
]
Seed = Annotated[int | None, typer.Option(min=0, help="The same seed gives the same result. Default: 0.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the service's reply as JSON.")]
Form = Annotated[
    Literal["text", "markdown", "csv", "latex"], typer.Option("--format", help="How to print the tables.")
]
Reports = Annotated[
    list[Path] | None,
    typer.Option(
        "--report", help="Also write the result to an .html, .md, .csv or .tex file; may be repeated."
    ),
]
Plot = Annotated[
    Path | None, typer.Option(help="Draw the distribution and its band in a PNG, SVG or PDF file.")
]
Top = Annotated[
    int, typer.Option(min=0, help="List this many of the best prompts, and as many of the worst.")
]

_QUESTION_ROLES = (
    "question, reference, choices (a column of lists, or several: A,B,C), id, subtask, context, system"
)
QuestionColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="ROLE=NAME", help=f"Name a column; may be repeated. Roles: {_QUESTION_ROLES}."
    ),
]
StudyColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help=f"Name a column; may be repeated. Roles: template, template_id; {_QUESTION_ROLES}.",
    ),
]
Answers = Annotated[
    Literal["letter", "text", "index", "number"] | None,
    typer.Option(help="How references name an option, if the file leaves it open. An index counts from 0."),
]


def given(**options: object) -> dict[str, object]:
    """The options that the user set; the rest keep the defaults of the request or of the file."""
    return {name: value for name, value in options.items() if value is not None and value != []}
