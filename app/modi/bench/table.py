"""Quality against spent cost for each setting, with bootstrap intervals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from modi.bench.outcome import column
from modi.bench.settings import EVERYONE, Setting
from modi.budget.cost import Unit
from modi.routing.folder import Scale
from modi.routing.targets import Single, best_mix

NUM_RESAMPLES = 1000
LEVEL = 0.95


class Basis(NamedTuple):
    unit: Unit  # of every share
    baseline: str
    scale: Scale


class Interval(BaseModel):
    value: float
    low: float
    high: float


class Row(BaseModel):
    label: str
    setting: Setting
    quality: Interval  # from 0 to 1; no answer, or a cut one, counts as 0
    gain: Interval  # over the best model, record by record
    baseline_gain: Interval  # the same, over the baseline
    over_mix: float  # over the best random mix of single models that costs the same
    cost_share: Interval  # of policy `all`
    baseline_share: Interval  # of the baseline's cost
    saving: float  # of the baseline's cost; a record with no answer, or a cut one, saves nothing
    flops: float  # a request
    usd: float
    stages: float
    seconds: float | None  # a request, where the records have times
    slow_seconds: float | None  # their 95th percentile
    failed_share: float  # no answer, or a cut one
    written_share: float  # the text is a fuser's own


class Table(BaseModel):
    num_records: int
    unit: Unit
    best_model: str
    baseline: str
    mix: list[str]  # the single models worth mixing, cheapest first
    rows: list[Row]

    def row(self, setting: Setting) -> Row:
        return next(row for row in self.rows if row.setting == setting)

    def row_of(self, model: str) -> Row:
        return self.row(Setting(policy="model", model=model))


class _Resampler(NamedTuple):
    weights: np.ndarray  # how often each record is drawn, in each resample

    def ratio(self, values: np.ndarray, bases: np.ndarray | None = None) -> Interval:
        """The sum of `values` over that of `bases`; with none, their mean."""
        bases = np.ones(len(values)) if bases is None else bases.clip(1e-12)
        ratios = self.weights @ values / (self.weights @ bases)
        low, high = np.quantile(ratios, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return Interval(value=values.sum() / bases.sum(), low=low, high=high)


def make_table(outcomes: Mapping[Setting, np.ndarray], basis: Basis) -> Table:
    quality = {each: np.nan_to_num(basis.scale.quality(column(outcomes[each], "score"))) for each in outcomes}
    cost = {each: column(outcomes[each], basis.unit) for each in outcomes}
    singles = {each.model: Single(cost[each].mean(), quality[each].mean()) for each in outcomes if each.model}
    mix = best_mix(singles)
    best, baseline = (Setting(policy="model", model=name) for name in (mix[-1], basis.baseline))
    size, alone = len(quality[best]), cost[baseline]
    resampler = _Resampler(np.random.default_rng(0).multinomial(size, [1 / size] * size, NUM_RESAMPLES) * 1.0)
    rows = []
    for setting, values in outcomes.items():
        score, flops, usd, num_stages, written, seconds = values.T
        saved, is_timed = alone - cost[setting], not np.isnan(seconds).all()
        mixed = np.interp(cost[setting].mean(), *np.transpose([singles[name] for name in mix]))
        row = Row(
            label=setting.label,
            setting=setting,
            quality=resampler.ratio(quality[setting]),
            gain=resampler.ratio(quality[setting] - quality[best]),
            baseline_gain=resampler.ratio(quality[setting] - quality[baseline]),
            over_mix=quality[setting].mean() - mixed,
            cost_share=resampler.ratio(cost[setting], cost[EVERYONE]),
            baseline_share=resampler.ratio(cost[setting], alone),
            saving=np.where(np.isnan(score), saved.clip(max=0), saved).sum() / alone.sum()
            if alone.any()
            else 0,
            flops=flops.mean(),
            usd=usd.mean(),
            stages=num_stages.mean(),
            seconds=float(np.nanmean(seconds)) if is_timed else None,
            slow_seconds=float(np.nanquantile(seconds, 0.95)) if is_timed else None,
            failed_share=np.isnan(score).mean(),
            written_share=written.mean(),
        )
        rows.append(row)
    return Table(
        num_records=size, unit=basis.unit, best_model=mix[-1], baseline=basis.baseline, mix=mix, rows=rows
    )
