"""What `modi bench` found, overall and by source."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from modi.bench.settings import Setting
from modi.bench.table import LEVEL, Basis, Table, make_table
from modi.bench.verdict import verdict
from modi.routing.folder import Scale

FEW_RECORDS = 100


class Report(BaseModel):
    format: int = 1
    level: float = LEVEL
    scale: Scale
    overall: Table
    by_source: dict[str, Table]
    notes: list[str]
    verdict: list[str]


def make_report(
    outcomes: Mapping[Setting, np.ndarray], sources: Sequence[str | None], basis: Basis, notes: list[str]
) -> Report:
    overall, by_source = make_table(outcomes, basis), {}
    for source in sorted(set(filter(None, sources))) if len(set(sources)) > 1 else ():
        rows = [index for index, each in enumerate(sources) if each == source]
        by_source[source] = make_table({setting: values[rows] for setting, values in outcomes.items()}, basis)
    if len(sources) < FEW_RECORDS:
        notes = [*notes, f"With only {len(sources)} records, the best rows may be so by luck."]
    if (best := overall.row_of(overall.best_model)).baseline_gain.low > 0:
        notes = [
            *notes,
            f"{best.label} scores clearly above the baseline here; consider it for `baseline_model`.",
        ]
    notes = notes + [
        f"{row.label} never wrote an answer: it failed, or the budget left it no room."
        for row in overall.rows
        if row.setting.fuser and not row.written_share
    ]
    return Report(
        scale=basis.scale, overall=overall, by_source=by_source, notes=notes, verdict=verdict(overall)
    )
