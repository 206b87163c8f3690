"""`modi train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli.common import ConfigOption, echo, print_rows, show_progress
from modi.routing.recipe import DEFAULT_ENCODER, FROZEN_WINDOW, SENTENCE_ENCODER, TUNED_WINDOW, Recipe

if TYPE_CHECKING:
    from modi.config import PoolConfig
    from modi.routing.folder import TrainedRouter

_SHOWN_COSTS = (0.2, 0.35, 0.5, 0.7, 1.0)
_CHEAPEST = f"`hashed`, unless {SENTENCE_ENCODER} routes clearly better."
_ENCODER_HELP = f"Hub id, folder or `hashed`. Default: {DEFAULT_ENCODER}; if frozen, {_CHEAPEST}"
_WINDOW_HELP = f"Most tokens read of a prompt. Default: {TUNED_WINDOW}; if frozen, {FROZEN_WINDOW}."
FrozenEncoderOption = Annotated[
    str | None, typer.Option(help=f"Hub id, folder or `hashed`; it stays frozen. Default: {_CHEAPEST}")
]


def train(
    records: Annotated[Path, typer.Argument(help="Scored records, or a MixInstruct file.")],
    out: Annotated[Path, typer.Option(help="The router folder to write. A router there is replaced.")],
    config: ConfigOption = None,
    encoder: Annotated[str | None, typer.Option(help=_ENCODER_HELP)] = None,
    freeze_encoder: Annotated[
        bool, typer.Option("--freeze-encoder", help="Train only the heads: minutes on a CPU.")
    ] = False,
    window: Annotated[int | None, typer.Option(min=8, help=_WINDOW_HELP)] = None,
    validation_share: Annotated[
        float, typer.Option(min=0.01, max=0.5, help="Prompts held out, to stop early and for `modi bench`.")
    ] = Recipe.validation_share,
    epochs: Annotated[int, typer.Option(min=1, help="The most passes of fine-tuning.")] = Recipe.epochs,
    batch_size: Annotated[
        int, typer.Option(min=1, help="Prompts in a fine-tuning step.")
    ] = Recipe.batch_size,
    learning_rate: Annotated[
        float, typer.Option(min=0, max=1, help="The encoder's, in fine-tuning.")
    ] = Recipe.learning_rate,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Fixes the split and the training.")] = 0,
) -> None:
    """Train a router for your pool on scored records."""
    from modi.data.records import read_records
    from modi.pool_file import load_config
    from modi.routing.training.train import fit_router

    pool = load_config(config)
    recipe = Recipe(
        encoder, freeze_encoder, window, validation_share, epochs, batch_size, learning_rate, seed
    )
    with show_progress() as reporter:
        router = fit_router(read_records(records), pool, out, recipe, reporter)
    _print_validation(router)
    print_savings(router, pool)
    echo(f"Wrote {out}. Next: modi bench {records} --router {out}{f' --config {config}' if config else ''}")


def print_savings(router: "TrainedRouter", pool: "PoolConfig") -> None:
    """Print some points of the curve of quality against cost, and then the default's."""
    from modi.request import Target
    from modi.routing.training.train import expected_saving

    if (saving := expected_saving(router, pool)) is None:
        echo(
            "There is no curve of quality against cost, so a target picks one model for each prompt. A curve "
            "needs every model's size or price, and records that the baseline and the others all answered."
        )
        return
    rows = [
        (f"cost: {share:g}", f"{each.cost:.0%}", f"{-100 * each.loss:+z.1f}", f"{200 * each.error:.1f}")
        for share in _SHOWN_COSTS
        if (each := expected_saving(router, pool, Target(cost=share)))
    ]
    print_rows((f"Target, against {saving.baseline}", "spent", "points", "±"), rows)
    if saving.cost == 1 and not saving.loss:
        echo(
            f"By default it asks {saving.baseline} alone: the records show no cheaper way to its quality. "
            "More records may; or name a `target` to trade some quality for cost."
        )
        return
    unit = "cost" if saving.unit == "usd" else "FLOPs"
    quality = f"scores {-100 * saving.loss:+z.1f} points against it (± {200 * saving.error:.1f})"
    if saving.is_agreement:
        quality = f"agrees with it on {1 - saving.loss:.1%} of prompts"
    spending = f"saves {1 - saving.cost:.0%} of" if saving.cost < 1 else f"spends {saving.cost:.0%} of"
    echo(f"By default it {spending} the {unit} of asking {saving.baseline} alone, and {quality}.")


def _print_validation(router: "TrainedRouter") -> None:
    figures = router.manifest.validation
    rows = [
        ("always the best model", figures.constant_quality),
        ("the model forecast to be best", figures.routed_quality),
        ("the answer scored highest, of all", figures.selected_quality),
        ("a perfect pick", figures.oracle_quality),
    ]
    header = (f"On {figures.num_records:,} records, each by fits without it", "quality")
    print_rows(header, [(label, f"{100 * quality:.1f}") for label, quality in rows])
    echo(
        f"Quality forecasts are off by {figures.quality_error:.3f}, and each model's mean by "
        f"{figures.constant_error:.3f} (root mean square).\n"
        f"{figures.length_coverage:.0%} of answers are within their forecast's 90th percentile of length."
    )
    if not figures.beats_constant:
        echo(
            "The router's quality forecasts are no better than a constant for each model. It still knows "
            "those means and the answers' lengths; more records, or more varied ones, may help."
        )
    if router.manifest.encoder is None:
        echo("The encoder adds nothing to the forecasts, so the router will not load it.")
    else:
        echo(f"The router's encoder is {router.manifest.encoder.name}.")
