"""The figures of docs/routing-results.md. Routers learn from two thirds of the records and serve the rest.

python -m benchmarks.router_quality measure RECORDS POOL_FILE --json mmlu.json
python -m benchmarks.router_quality show MMLU=mmlu.json ... --plot docs/images/quality-vs-cost.png
"""

import argparse
import asyncio
import hashlib
from pathlib import Path

import numpy as np

from modi.bench.cases import Cases
from modi.bench.neighbours import nearest_neighbour_outcomes, neighbours_scores
from modi.bench.plot import save_plot
from modi.bench.replay import open_replayer
from modi.bench.report import Basis, Row, Table, make_table
from modi.bench.settings import DEFAULT, EVERYONE, Setting
from modi.config import PoolConfig
from modi.data.records import Record, read_records
from modi.pool_file import load_config
from modi.routing.recipe import Recipe
from modi.routing.training import fit_router
from modi.runtime.progress import Reporter

NUM_FOLDS = 3
COSTS = (0.2, 0.35, 0.5, 0.7)
FRACTIONS = (0.1, 0.35)
OURS = [DEFAULT, *(Setting(policy="auto", cost=cost) for cost in COSTS)]
OTHERS = [
    *(Setting(policy=policy, cost=cost) for policy in ("frugalgpt", "hybrid-llm") for cost in COSTS),
    *(Setting(policy=policy, fraction=fraction) for policy in ("auto", "knapsack") for fraction in FRACTIONS),
]


def in_order(path: Path, most: int) -> list[Record]:
    return sorted(read_records(path), key=lambda each: hashlib.sha256(each.id.encode()).digest())[:most]


async def measure(
    taught: list[Record], tested: list[Record], config: PoolConfig, num_taught: int | None
) -> Table:
    """With `num_taught`, only that many records teach each router, and only `auto` is replayed."""
    models, folds = [model.name for model in config.models], []
    for fold in range(NUM_FOLDS):
        lessons = [record for index, record in enumerate(taught) if index % NUM_FOLDS != fold]
        cases, settings = Cases(tested[fold::NUM_FOLDS], models, []), OURS[::3]
        if num_taught:
            lessons = lessons[fold * len(lessons) // NUM_FOLDS :][:num_taught]
        else:
            is_sized = all(model.params for model in config.models)
            settings = [each for each in OURS + OTHERS if is_sized or not each.fraction]
        router = fit_router(lessons, config, recipe=Recipe(freeze_encoder=True)).router
        async with open_replayer(config, router, cases) as replayer:
            outcomes = await replayer.replay(cases.records, [*settings, EVERYONE], lambda count: None)
        basis = Basis(replayer.unit, replayer.picking.pool.baseline.name, router.manifest.scale)
        if router.predictor.encoder and not num_taught:
            forecasts = neighbours_scores(lessons, cases, router.predictor.encoder, Reporter())
            outcomes |= nearest_neighbour_outcomes(forecasts, models, outcomes, COSTS, basis)
        folds.append(outcomes)
    shared = [setting for setting in folds[0] if all(setting in fold for fold in folds)]
    return make_table({setting: np.vstack([fold[setting] for fold in folds]) for setting in shared}, basis)


def cell(row: Row | None) -> str:
    return f"{100 * row.baseline_gain.value:+.1f} at {row.baseline_share.value:.0%}" if row else ""


def show(tables: dict[str, Table]) -> None:
    by_label = [{row.label: row for row in table.rows if not row.setting.model} for table in tables.values()]
    print(f"| | {' | '.join(tables)} |\n|---|{'--:|' * len(tables)}")
    for label in dict.fromkeys(label for rows in by_label for label in rows):
        print(f"| {label} | {' | '.join(cell(rows.get(label)) for rows in by_label)} |")
    for title, table in tables.items():
        gain, best = table.row(DEFAULT).baseline_gain, table.row_of(table.baseline)
        print(f"\n{title}: {best.label} scores {best.quality.value:.1%}; {gain.low:+.1%} to {gain.high:+.1%}")
        print(f"  stages by default: {table.row(DEFAULT).stages:.1f}")
        for policy in dict.fromkeys(row.setting.policy for row in table.rows if row.setting.cost):
            over_mix = [
                row.over_mix for row in table.rows if row.setting.policy == policy and row.setting.cost
            ]
            print(f"  {policy}: {100 * np.mean(over_mix):+.1f} points over the mix")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    measuring, showing = commands.add_parser("measure"), commands.add_parser("show")
    measuring.add_argument("records", type=Path)
    measuring.add_argument("config", type=Path)
    measuring.add_argument("--json", type=Path, required=True)
    measuring.add_argument("--most", type=int, default=3000, help="records")
    measuring.add_argument(
        "--train-on", type=Path, help="the same records with other scores, such as agreement"
    )
    measuring.add_argument("--num-taught", type=int, help="records in each training")
    showing.add_argument("tables", nargs="+", metavar="TITLE=FILE")
    showing.add_argument("--plot", type=Path)
    options = parser.parse_args()
    if options.command == "measure":
        taught, tested = (
            in_order(path or options.records, options.most) for path in (options.train_on, None)
        )
        table = asyncio.run(measure(taught, tested, load_config(options.config), options.num_taught))
        options.json.write_text(table.model_dump_json())
        return show({options.records.name: table})
    named = (each.split("=", 1) for each in options.tables)
    tables = {title: Table.model_validate_json(Path(path).read_bytes()) for title, path in named}
    if options.plot:
        save_plot(tables, options.plot)
    return show(tables)


if __name__ == "__main__":
    main()
