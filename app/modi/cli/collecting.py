"""The estimate, progress and tally of a collection, for `modi collect` and `modi tune`."""

from collections.abc import Mapping, Sequence
from functools import partial

from modi.cli.common import cost_text, print_rows, printable, progress_bars, warn
from modi.config import PoolConfig
from modi.data.client import AskSettings, open_clients, run_all
from modi.data.collect import PendingWork, collect_from
from modi.data.estimate import CostEstimate, Lengths, prompts_estimate, self_checks_estimate, summed
from modi.data.store import RecordStore
from modi.errors import ModiError


def answer_lengths(pool: PoolConfig, max_tokens: int) -> Lengths:
    return Lengths(min(pool.nominal_answer_tokens, max_tokens), max_tokens)


def print_estimate(
    pool: PoolConfig,
    works: Sequence[PendingWork],
    answer: Lengths,
    others: Mapping[str, CostEstimate] | None = None,
) -> None:
    estimates = {}
    for work in works:
        with pool.blame(f"models[{pool.models.index(work.model)}].params"):
            estimates[work.model.name] = prompts_estimate(work.model, work.unanswered, answer)
            estimates[f"{work.model.name}, self-checks"] = self_checks_estimate(work, answer)
        if work.num_unable:
            warn(
                f"{work.model.name} is not asked {work.num_unable:,} prompts, since the pool file does not "
                "say that it takes their `tools` or `response_format`"
            )
    if rows := [(name, each) for name, each in (estimates | dict(others or {})).items() if each.num_calls]:
        rows.append(("total", summed(each for _, each in rows)))
        print_rows(
            ("model", "calls", f"at {answer.typical} tokens an answer", "at most"),
            [(name, each.num_calls, cost_text(each.typical), cost_text(each.most)) for name, each in rows],
        )


async def run_collection(
    pool: PoolConfig,
    works: Sequence[PendingWork],
    store: RecordStore,
    settings: AskSettings,
    max_failures: int = 0,
) -> None:
    """Collect, with progress bars. Raises ModiError if a model fails over `max_failures` prompts."""
    if not (pending := {work.model.name: work for work in works if work.records}):
        return
    async with open_clients(pool, pending, settings) as clients:
        with progress_bars() as bars:
            jobs = []
            for client in clients:
                work = pending[client.member.name]
                task = bars.add_task(printable(work.model.name), total=len(work.records))
                jobs.append(
                    collect_from(client, work, store, settings.concurrency, partial(bars.advance, task))
                )
            results = [
                (c.member.name, c, tally) for c, tally in zip(clients, await run_all(jobs), strict=True)
            ]
    print_rows(
        ("model", "answered", "cut short", "prompt too long", "failed", "spent"),
        [
            (name, t.num_answered, t.num_cut, t.num_too_long, t.num_failed, cost_text(client.spent))
            for name, client, t in results
        ],
    )
    for name, _, tally in results:
        if tally.num_unchecked:
            warn(f"{tally.num_unchecked:,} answers of {name} have no self-check: {tally.why_unchecked}")
    causes = "; ".join(f"{name}: {client.last_error}" for name, client, tally in results if tally.num_failed)
    if any(tally.num_failed > max_failures for _, _, tally in results):
        raise ModiError(f"calls failed ({causes}). The answers are saved; run this again for the rest.")
    if causes:
        warn(f"a few calls failed ({causes}); going on without them")
