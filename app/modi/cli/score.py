"""`modi score`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli.common import ConfigOption, cost_text, echo, print_rows, show_progress, warn

if TYPE_CHECKING:
    from modi.data.records import Record
    from modi.data.score import Scoring
    from modi.data.store import RecordStore

SCORERS = "final-answer, pairwise, agreement, token-f1, json-f1, bartscore, judge or FILE.py:FUNCTION"


def score(
    records: Annotated[Path, typer.Argument(help="Records, as `modi collect` writes them.")],
    scorer: Annotated[str | None, typer.Option(help=f"{SCORERS}. Default: the records' own metric.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Score a copy afresh. Default: fill in the missing scores in place.")
    ] = None,
    config: ConfigOption = None,
    judge: Annotated[
        str | None, typer.Option(help="The pool model that judges, for the scorers judge and pairwise.")
    ] = None,
    judge_max_tokens: Annotated[int, typer.Option(min=1, help="The cap on each verdict.")] = 1024,
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="Calls in flight to the judge.")] = 16,
) -> None:
    """Label the answers in records. Run it again to resume."""
    from modi.data.score import Scoring, named_scorer, without_scores
    from modi.data.store import open_store, records_by_id
    from modi.errors import InputError
    from modi.pool_file import load_config

    pool = load_config(config)
    if not records.is_file():
        raise InputError(f"{records} is not a file; `modi collect` writes records")
    with open_store(out or records) as store:
        is_copy = out is not None and out.resolve() != records.resolve()
        given = records_by_id(records) if is_copy else store.records
        if not any(record.candidates for record in given.values()):
            raise InputError(f"{records} holds no answers; `modi collect` adds them")
        if (name := named_scorer(scorer, judge, given.values(), pool)) is None:
            raise InputError(f"choose a --scorer: {SCORERS}")
        copies = without_scores(given.values(), store.records) if is_copy else []
        run_scoring(Scoring(pool, name, judge, judge_max_tokens, concurrency), store, copies)
    echo(f"Wrote {out or records}. Next: modi train {out or records} --out router")


def run_scoring(scoring: "Scoring", store: "RecordStore", copies: list["Record"]) -> None:
    from modi.data.score import answers_by_model, mean_score, score_warnings

    with show_progress() as reporter:
        asyncio.run(scoring.run(store, copies, reporter))
    if judge := scoring.client:
        failure = f" Some calls failed: {judge.last_error}" if judge.last_error else ""
        echo(f"The judge cost {cost_text(judge.spent) if any(judge.spent) else 'nothing'}.{failure}")
    rows = []
    for model, answers in answers_by_model(store.records.values()).items():
        num_scored, mean = sum(answer.score is not None for answer in answers), mean_score(answers)
        rows.append((model, num_scored, len(answers) - num_scored, "-" if mean is None else f"{mean:.3f}"))
    print_rows(("model", "scored", "no score", "mean"), rows)
    warn(*score_warnings(store.records.values(), scoring.pool.answer_pattern))
