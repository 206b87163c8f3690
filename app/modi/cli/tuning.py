"""The steps of `modi tune` up to training. Whatever can be refused is refused before much is spent."""

import asyncio
import random
from collections.abc import Collection, Sequence

import typer

from modi.cli.collecting import answer_lengths, print_estimate, run_collection
from modi.cli.common import printable
from modi.cli.score import JUDGE_MAX_TOKENS, named_scorer, print_scores, run_scorer
from modi.config import PoolConfig
from modi.data.client import AskSettings, chosen_models
from modi.data.collect import Work, merged, work_left
from modi.data.estimate import verdicts_estimate
from modi.data.records import Record
from modi.data.score import choose_scorer, load_scorer, own_scorer, refuse_other_metrics
from modi.data.scorers import agreement_baseline
from modi.data.store import RecordStore
from modi.errors import InputError
from modi.pool import baseline_name
from modi.routing.training.dataset import MIN_RECORDS

NUM_TRIAL_PROMPTS = 30
MAX_FAILED_SHARE = 0.05


class Tuning:
    def __init__(
        self,
        pool: PoolConfig,
        prompts: Sequence[Record],
        store: RecordStore,
        settings: AskSettings,
        scorer: str | None,
        judge: str | None,
        self_check: bool,
    ) -> None:
        self._pool, self._store, self._settings, self._judge = pool, store, settings, judge
        self._records = merged(prompts, store.records)
        everything = (store.records | {record.id: record for record in self._records}).values()
        if len(everything) < MIN_RECORDS:
            raise InputError(f"training needs {MIN_RECORDS} prompts or more, and a few hundred to save much")
        if len(pool.models) < 2:
            raise InputError("the pool has one model, so there is nothing cheaper to choose; add another")
        self._scorer = named_scorer(scorer, judge, pool) or own_scorer(everything)
        self._baseline = pool.baseline_model or self.agreed_with or baseline_name(pool)
        self._check_scorer(everything)
        # Nothing would be saved by doubting the baseline.
        self._self_checking = [m.name for m in pool.models if self_check and m.name != self._baseline]

    @property
    def agreed_with(self) -> str | None:
        """The model whose answers count as right, if the scorer is `agreement`."""
        return agreement_baseline(self._scorer)

    def print_cost(self) -> None:
        answer, judging = answer_lengths(self._pool, self._settings.max_tokens), {}
        if self._judge:
            (judge,), names = chosen_models(self._pool, [self._judge]), [m.name for m in self._pool.models]
            verdicts = verdicts_estimate(judge, self._records, names, answer, JUDGE_MAX_TOKENS)
            judging[f"{judge.name}, as judge"] = verdicts
        typer.echo(f"Tuning on {len(self._records):,} prompts.")
        print_estimate(self._pool, self._work_left(), answer, judging)

    def collect_and_score(self) -> None:
        self._store.replace(self._records)
        pattern, concurrency = self._pool.answer_pattern, self._settings.concurrency
        if self._scorer is None:
            self._try_baseline()
            self._scorer, reason = choose_scorer(self._records, self._baseline, pattern)
            typer.echo(printable(f"Scoring by {self._scorer}: {reason}."))
        elif self.agreed_with:
            self._try_baseline()
            load_scorer(self._scorer, None, pattern).check_records(self._records)
        self._collect(self._work_left(), len(self._records))
        asyncio.run(
            run_scorer(self._scorer, self._pool, self._store, [], self._judge, JUDGE_MAX_TOKENS, concurrency)
        )
        print_scores(self._store, self._pool)

    def _check_scorer(self, records: Collection[Record]) -> None:
        if self._scorer is None:
            if any(answer.score is not None for record in records for answer in record.candidates):
                raise InputError(
                    "the records already have scores, by a scorer that they do not name; "
                    "give it as --scorer, or use them as they are with `modi train`"
                )
        elif self._judge:
            refuse_other_metrics(records, "judge")
        else:
            if self.agreed_with not in (None, self._baseline):
                raise InputError(f"scorer {self._scorer} does not suit the pool file's baseline_model")
            chosen_models(self._pool, [self._baseline])
            scorer = load_scorer(self._scorer, None, self._pool.answer_pattern)
            refuse_other_metrics(records, scorer.metric)
            scorer.check_reference(next((record.reference for record in records if record.reference), None))

    def _try_baseline(self) -> None:
        """The baseline answers a few prompts first, so that the need for a judge shows early."""
        trial = random.Random(0).sample(self._records, min(NUM_TRIAL_PROMPTS, len(self._records)))
        works = work_left(trial, self._pool.models)
        self._collect([work for work in works if work.model.name == self._baseline], len(trial))

    def _work_left(self) -> list[Work]:
        return work_left(self._records, self._pool.models, self._self_checking)

    def _collect(self, works: list[Work], num_prompts: int) -> None:
        max_failures = int(MAX_FAILED_SHARE * num_prompts)
        asyncio.run(run_collection(self._pool, works, self._store, self._settings, max_failures))
        self._records = [self._store.records[record.id] for record in self._records]
