"""What `modi bench` found: quality against cost for each setting, with intervals, and a verdict."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from modi.bench.replay import Outcomes
from modi.bench.settings import DEFAULT, EVERYONE, Setting
from modi.core.cost import Unit
from modi.data.pairwise import pairwise_baseline
from modi.routing.folder import Scale
from modi.routing.targets import Single, best_mix

NUM_RESAMPLES = 1000
LEVEL = 0.95
NEAR = 0.01  # in quality
LEAST_SAVING = 0.005
FEW_RECORDS = 100


class Basis(NamedTuple):
    unit: Unit  # of every share
    baseline: str
    scale: Scale

    def quality(self, scores: np.ndarray) -> np.ndarray:
        """Pairwise scores stand as they are, so that a win makes up for a loss, as in training."""
        return scores if pairwise_baseline(self.scale.metric) else self.scale.quality(scores)


class BootstrapInterval(BaseModel):
    value: float
    low: float
    high: float


class BenchRow(BaseModel):
    label: str
    setting: Setting
    quality: BootstrapInterval  # from 0 to 1, or to 2 by `pairwise`; no answer, or a cut one, counts as 0
    gain: BootstrapInterval  # over the best model, record by record
    baseline_gain: BootstrapInterval  # the same, over the baseline
    over_mix: float  # over the best random mix of single models that costs the same
    cost_share: BootstrapInterval  # of policy `all`
    baseline_share: BootstrapInterval  # of the baseline's cost
    saving: float  # of the baseline's cost; a record with no answer, or a cut one, saves nothing
    flops: float  # a request
    usd: float
    stages: float
    seconds: float | None  # a request, where the records have times
    slow_seconds: float | None  # their 95th percentile
    failed_share: float  # no answer, or a cut one
    written_share: float  # the text is a fuser's own


class BenchTable(BaseModel):
    num_records: int
    unit: Unit
    best_model: str
    baseline: str
    mix: list[str]  # the single models worth mixing, cheapest first
    rows: list[BenchRow]

    def row(self, setting: Setting) -> BenchRow:
        return next(row for row in self.rows if row.setting == setting)

    def row_of(self, model: str) -> BenchRow:
        return self.row(Setting(policy="model", model=model))


def make_table(outcomes: Outcomes, basis: Basis) -> BenchTable:
    quality = {each: np.nan_to_num(basis.quality(outcomes[each]["score"])) for each in outcomes}
    cost = {each: outcomes[each][basis.unit] for each in outcomes}
    singles = {each.model: Single(cost[each].mean(), quality[each].mean()) for each in outcomes if each.model}
    mix = best_mix(singles)
    best, baseline = (Setting(policy="model", model=name) for name in (mix[-1], basis.baseline))
    size, alone = len(quality[best]), cost[baseline]
    # How often each record is drawn, in each resample.
    draws = np.random.default_rng(0).multinomial(size, [1 / size] * size, NUM_RESAMPLES) * 1.0

    def ratio(values: np.ndarray, bases: np.ndarray | None = None) -> BootstrapInterval:
        """The sum of `values` over that of `bases`; with none, their mean."""
        bases = np.ones(size) if bases is None else bases.clip(1e-12)
        low, high = np.quantile(draws @ values / (draws @ bases), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return BootstrapInterval(value=values.sum() / bases.sum(), low=low, high=high)

    def row(setting: Setting, values: np.ndarray) -> BenchRow:
        own, spent, failed = quality[setting], cost[setting], np.isnan(values["score"])
        saved = np.where(failed, (alone - spent).clip(max=0), alone - spent)
        seconds = values["seconds"][~np.isnan(values["seconds"])]
        return BenchRow(
            label=setting.label,
            setting=setting,
            quality=ratio(own),
            gain=ratio(own - quality[best]),
            baseline_gain=ratio(own - quality[baseline]),
            over_mix=own.mean() - np.interp(spent.mean(), *np.transpose([singles[name] for name in mix])),
            cost_share=ratio(spent, cost[EVERYONE]),
            baseline_share=ratio(spent, alone),
            saving=saved.sum() / alone.sum() if alone.any() else 0,
            flops=values["flops"].mean(),
            usd=values["usd"].mean(),
            stages=values["num_stages"].mean(),
            seconds=seconds.mean() if len(seconds) else None,
            slow_seconds=np.quantile(seconds, 0.95) if len(seconds) else None,
            failed_share=failed.mean(),
            written_share=values["written"].mean(),
        )

    rows = [row(setting, values) for setting, values in outcomes.items()]
    return BenchTable(
        num_records=size, unit=basis.unit, best_model=mix[-1], baseline=basis.baseline, mix=mix, rows=rows
    )


def verdict(table: BenchTable) -> Iterator[str]:
    """The closing sentences: on live fusion, on asking every model, on the default, and on the best row."""
    everyone, default, baseline = table.row(EVERYONE), table.row(DEFAULT), table.row_of(table.baseline)
    for row in (row for row in table.rows if row.setting.fuser and not row.setting.fraction):
        name = row.label if row.setting.ranker else row.setting.fuser
        gain = 100 * (row.quality.value - everyone.quality.value)
        yield f"On all the answers, {name} scores {gain:+z.1f} points against picking one."
    autos = [row for row in table.rows if row.setting.policy == "auto"]
    as_good = [row for row in autos if row.quality.value >= everyone.quality.value - 1e-9]
    match = min(as_good, key=lambda row: row.cost_share.value, default=None)
    if match and match.cost_share.value < 1:
        yield f"{_how(match)} matches asking every model for {match.cost_share.value:.0%} of that cost."

    role = "your best model" if table.baseline == table.best_model else "your baseline"
    against = f"{role}, {baseline.label} ({100 * baseline.quality.value:.1f})"
    near = [row for row in autos if row.saving >= LEAST_SAVING and row.baseline_gain.value >= -NEAR]
    level = [row for row in near if row.baseline_gain.value >= -1e-9]
    chosen = max(level or near, key=lambda row: row.saving, default=None)
    if chosen is not default:
        yield f"{_how(default)} is at {_points(default)} against {role}, and {_spending(default, table)}."
    if chosen is None:
        yield f"No setting tried costs less than {against}, and stays within a point of it."
    else:
        relation = "matches" if level else "comes within a point of"
        yield f"{_how(chosen)} {relation} {against}, at {_points(chosen)}, and {_spending(chosen, table)}."


def _spending(row: BenchRow, table: BenchTable) -> str:
    unit = "cost" if table.unit == "usd" else "FLOPs"
    if abs(row.saving) < LEAST_SAVING:
        text = "saves nothing"
    else:
        text = f"saves {row.saving:.0%} of its {unit}" if row.saving > 0 else f"spends {-row.saving:.0%} more"
    if table.unit == "usd":
        text += f" ({dollars(row)} a thousand requests, against {dollars(table.row_of(table.baseline))})"
    return text


def dollars(row: BenchRow) -> str:
    """The cost of a thousand requests, as text."""
    amount = 1000 * row.usd
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.3g}"


def _how(row: BenchRow) -> str:
    return f"With {row.setting.terms}, auto" if row.setting.terms else "By default, auto"


def _points(row: BenchRow) -> str:
    gain = row.baseline_gain
    return f"{100 * gain.value:+z.1f} points ({100 * gain.low:+z.1f} to {100 * gain.high:+z.1f})"


class BenchReport(BaseModel):
    format: int = 1
    level: float = LEVEL
    scale: Scale
    overall: BenchTable
    by_source: dict[str, BenchTable]
    notes: list[str]
    verdict: list[str]


def make_report(
    outcomes: Outcomes, sources: Sequence[str | None], basis: Basis, notes: list[str]
) -> BenchReport:
    overall, by_source = make_table(outcomes, basis), {}
    for source in sorted(set(filter(None, sources))) if len(set(sources)) > 1 else ():
        rows = [index for index, each in enumerate(sources) if each == source]
        by_source[source] = make_table({setting: values[rows] for setting, values in outcomes.items()}, basis)
    if len(sources) < FEW_RECORDS:
        notes.append(f"With only {len(sources)} records, the best rows may be so by luck.")
    if (best := overall.row_of(overall.best_model)).baseline_gain.low > 0:
        notes.append(
            f"{best.label} scores clearly above the baseline here; consider it for `baseline_model`."
        )
    for row in (row for row in overall.rows if row.setting.fuser and not row.written_share):
        notes.append(f"{row.label} never wrote an answer: it failed, or the budget left it no room.")
    closing = list(verdict(overall))
    return BenchReport(scale=basis.scale, overall=overall, by_source=by_source, notes=notes, verdict=closing)
