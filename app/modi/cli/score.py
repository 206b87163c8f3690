"""`modi score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli.common import ConfigOption, cost_text, echo, print_rows, printable, progress_bars, warn

if TYPE_CHECKING:
    from modi.config import PoolConfig
    from modi.data.records import Record
    from modi.data.scorers import RecordScorer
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
    import asyncio

    from modi.data.pairwise import pairwise_baseline
    from modi.data.score import named_scorer, own_scorer, without_scores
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
        own = own_scorer(given.values())
        name = named_scorer(scorer or (own if not judge or pairwise_baseline(own) else None), judge, pool)
        if name is None:
            raise InputError(f"choose a --scorer: {SCORERS}")
        copies = without_scores(given.values(), store.records) if is_copy else []
        asyncio.run(run_scorer(name, pool, store, copies, judge, judge_max_tokens, concurrency))
        print_scores(store, pool)
    echo(f"Wrote {out or records}. Next: modi train {out or records} --out router")


async def run_scorer(
    name: str,
    pool: "PoolConfig",
    store: "RecordStore",
    copies: list["Record"],
    judge: str | None,
    max_tokens: int,
    concurrency: int,
) -> None:
    from functools import partial

    from modi.data.client import AskSettings, open_clients
    from modi.data.pairwise import PairwiseScorer, pairwise_baseline
    from modi.data.score import ask_judge, load_scorer

    baseline = pairwise_baseline(name)
    if (judge := judge or baseline) is None:
        return await _score(load_scorer(name, None, pool.answer_pattern), store, copies, concurrency)
    async with open_clients(
        pool, [judge], AskSettings(max_tokens, concurrency, options={"temperature": 0})
    ) as (client,):
        ask = partial(ask_judge, client)
        scorer = PairwiseScorer(baseline, ask, pool.answer_pattern) if baseline else load_scorer(name, ask)
        await _score(scorer, store, copies, concurrency)
    failure = f" Some calls failed: {client.last_error}" if client.last_error else ""
    return echo(f"The judge cost {cost_text(client.spent)}.{failure}")


async def _score(
    scorer: "RecordScorer", store: "RecordStore", copies: list["Record"], concurrency: int
) -> None:
    from functools import partial

    from modi.data.score import scorable, score_records

    ready, problems = scorable((store.records | {each.id: each for each in copies}).values(), scorer)
    if problems:
        warn(f"{len(problems)} records are left out, such as {problems[0]}")
    store.replace(copies)
    with progress_bars() as bars:
        task = bars.add_task(
            printable(scorer.metric), total=sum(len(scorer.unscored(record)) for record in ready)
        )
        await score_records(ready, scorer, store, concurrency, partial(bars.advance, task))


def print_scores(store: "RecordStore", pool: "PoolConfig") -> None:
    from modi.data.score import score_warnings, scores_by_model

    records = store.records.values()
    print_rows(
        ("model", "scored", "no score", "mean"),
        [
            (model, each.num_scored, each.num_unscored, "-" if each.mean is None else f"{each.mean:.3f}")
            for model, each in scores_by_model(records).items()
        ],
    )
    warn(*score_warnings(records, pool.answer_pattern))
