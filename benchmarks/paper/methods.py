"""Runs each method through modi's engine: the pool's answers are replayed, and the other models are live."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from modi.bench.cases import recording_of
from modi.cli.common import show_progress
from modi.config import PoolConfig
from modi.core.conversation import typical_tokens
from modi.data.records import Record, RecordedAnswer, read_records, write_records
from modi.engine.listener import Listener
from modi.ensemble import Ensemble
from modi.errors import NoAnswerError
from modi.pool import SharedParts, open_pool
from modi.providers.recorded import RecordedProvider, playing
from modi.reply import Bill
from modi.request import GenerateRequest

METHODS = LLM_BLENDER, RANDOM, MODI, CAPPED = "LLM-Blender", "Random subset", "MODI", "MODI with a hard cap"
NO_CAP = 1e30
# They run side by side, which fills the fuser's batches, and are saved together.
RECORDS_PER_PART = 32


@dataclass(frozen=True, slots=True)
class _Methods:
    with_predictor: Ensemble
    without_predictor: Ensemble  # the baselines neither use it nor pay for it
    cost_share: float

    async def add_answers(self, record: Record, seed: int) -> None:
        """Gives each single model's answer its `flops`, and appends an answer for each method."""
        playing.set(recording := recording_of(record))
        members = self.with_predictor.pool.members
        for answer in record.candidates:
            answer.flops = members[answer.model].cost.of_usage(recording.answers[answer.model].usage).flops
        blended = await _answer(self.without_predictor, LLM_BLENDER, record, NO_CAP, preset="llm-blender")
        budget = self.cost_share * blended.flops
        record.candidates += [
            blended,
            await _answer_uncapped(
                self.without_predictor, RANDOM, record, budget, policy="random", seed=seed
            ),
            await _answer_uncapped(self.with_predictor, MODI, record, budget, preset="paper"),
            await _answer(self.with_predictor, CAPPED, record, budget, preset="paper"),
        ]


async def _answer_uncapped(
    ensemble: Ensemble, method: str, record: Record, budget: float, **options: Any
) -> RecordedAnswer:
    """As in the paper: the budget chooses the subset by its expected cost, and no answer is then cut."""
    route = await ensemble.route(_request(record, budget, **options))
    subset = [call.model for call in route.stages[0].calls]
    answer = await _answer(ensemble, method, record, NO_CAP, policy="all", models=subset)
    answer.flops += route.budget.spent - answer.predictor_flops  # the predictor counts once
    return answer


async def _answer(
    ensemble: Ensemble, method: str, record: Record, cap: float, **options: Any
) -> RecordedAnswer:
    bill = _BillListener()
    try:
        reply = await ensemble.generate(_request(record, cap, **options), listener=bill)
        text, is_fused = reply.text, reply.fuser == "gen-fuser"
    except NoAnswerError:  # every model asked gave an empty answer, and so does the method
        text, is_fused = "", False
    return RecordedAnswer(
        model=method,
        text=text,
        flops=bill.last.budget.spent,
        predictor_flops=bill.last.cost.predictor.flops,
        asked=[each.model for each in bill.last.candidates],
        fused=is_fused,
        warnings=[each.message for each in bill.last.notices if each.code == "fusion_failed"],
    )


class _BillListener(Listener):
    """Gets the bill even of a request that ends with no answer."""

    last: Bill

    def on_bill(self, bill: Bill) -> None:
        self.last = bill


def _request(record: Record, budget: float, **options: Any) -> GenerateRequest:
    return GenerateRequest(
        messages=record.chat_messages, budget={"flops": budget}, fuser="gen-fuser", timeout_s=3600, **options
    )


async def run_methods(config: PoolConfig, train: Path, test: Path, cost_share: float, out: Path) -> None:
    """Writes the test records with the methods' answers to `out`. It resumes from the parts beside it."""
    records, folder = list(read_records(test)), out.with_suffix(".parts")
    folder.mkdir(exist_ok=True)
    parts = {start: folder / f"{start}.jsonl" for start in range(0, len(records), RECORDS_PER_PART)}
    # With no predictor, an answer is expected to be as long as the training answers are on average.
    lengths = (typical_tokens(answer.text) for record in read_records(train) for answer in record.candidates)
    config = config.model_copy(update={"nominal_answer_tokens": round(fmean(lengths))})
    shared = {"providers": {m.name: RecordedProvider(m.name) for m in config.models}, "parts": SharedParts()}
    async with (
        open_pool(config, **shared) as routed,
        open_pool(config.model_copy(update={"router": None}), **shared) as unrouted,
    ):
        methods = _Methods(Ensemble(routed), Ensemble(unrouted), cost_share)
        with show_progress() as reporter:
            advance = reporter.task("Ranking and fusing", len(records))
            for start, path in parts.items():
                part = records[start : start + RECORDS_PER_PART]
                if not path.exists():
                    await asyncio.gather(*map(methods.add_answers, part, range(start, start + len(part))))
                    write_records(path, part)
                advance(len(part))
    write_records(out, (record for path in parts.values() for record in read_records(path)))
