"""`make paper MIXINSTRUCT=FOLDER`: sample, score, train, run the methods, score them and print the table."""

import asyncio
import json
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.paper.methods import run_methods
from benchmarks.paper.table import results_table
from modi.cli.main import main as run_reporting_errors
from modi.config import FuserConfig, RankerConfig
from modi.data.records import read_records, write_records
from modi.errors import InputError
from modi.pool_file import load_config
from modi.runtime.checkpoints import best_device, is_downloaded

POOL_FILE = Path(__file__).with_name("pool.yaml")
ENCODER, FUSER = "microsoft/deberta-v3-large", "llm-blender/gen_fuser_3b"
RANKER, BART = "llm-blender/PairRM-hf", "facebook/bart-large-cnn"
# Upper bounds, at four bytes a parameter.
DOWNLOAD_GB = {ENCODER: 1.8, FUSER: 11.4, RANKER: 1.8, BART: 1.7}

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command()
def paper(
    mixinstruct: Annotated[Path, typer.Argument(help="The folder with llm-blender/mix-instruct's files.")],
    out: Annotated[Path, typer.Option(help="Where the work is kept.")] = Path("build/paper"),
    train_records: Annotated[int, typer.Option(min=10, help="Prompts to train on.")] = 10_000,
    test_records: Annotated[int, typer.Option(min=2, help="Prompts to test on.")] = 5_000,
    cost_share: Annotated[float, typer.Option(min=0.1, help="The budget, of LLM-Blender's FLOPs.")] = 0.2,
    encoder: Annotated[str, typer.Option(help="The predictor's encoder.")] = ENCODER,
    fuser: Annotated[str, typer.Option(help="GEN-FUSER.")] = FUSER,
    ranker: Annotated[str, typer.Option(help="LLM-Blender's ranker.")] = RANKER,
    bart: Annotated[str, typer.Option(help="BARTScore's checkpoint.")] = BART,
) -> None:
    """Run the MODI paper's experiment. Run it again to resume."""
    train_source, test_source = (_split_file(mixinstruct, split) for split in ("train", "test"))
    models = {"encoder": encoder, "fuser": fuser, "ranker": ranker, "bart": bart}
    sizes = {"train_records": train_records, "test_records": test_records, "cost_share": cost_share}
    _claim(out, {"mixinstruct": str(mixinstruct.resolve()), **sizes, **models})
    _announce(models)

    train, test, router, results = (
        out / name for name in ("train.jsonl", "test.jsonl", "router", "results.jsonl")
    )
    config = load_config(POOL_FILE)
    names = [model.name for model in config.models]
    config.router, config.fuser, config.ranker = router, FuserConfig(model=fuser), RankerConfig(model=ranker)
    scorer = f"--scorer=bartscore:{bart}"
    steps: dict[str, Callable[[], None]] = {
        "sample-test": lambda: _sample(test_source, test, test_records, names),
        "sample-train": lambda: _sample(train_source, train, train_records, names),
        "score-train": lambda: _modi("score", train, scorer),
        "train": lambda: _modi("train", train, f"--out={router}", f"--encoder={encoder}"),
        "methods": lambda: asyncio.run(run_methods(config, train, test, cost_share, results)),
        "score-results": lambda: _modi("score", results, scorer),
    }
    for number, (name, step) in enumerate(steps.items(), 1):
        done = out / f"{name}.done"
        typer.echo(f"\nStep {number} of {len(steps)}: {name}{', done before' if done.exists() else ''}")
        if not done.exists():
            step()
            done.touch()

    table = results_table(list(read_records(results)), names)
    if substitutes := [each for each in dict.fromkeys(models.values()) if each not in DOWNLOAD_GB]:
        table += f"\nNot comparable with the published figures: this run used {', '.join(substitutes)}.\n"
    (out / "table.md").write_text(table, encoding="utf-8")
    typer.echo(f"\n{table}\nWrote {out / 'table.md'}.")


def _split_file(folder: Path, split: str) -> Path:
    path = folder / f"{split}_data_prepared.jsonl"
    if not path.is_file():
        raise InputError(
            f"{path} is missing; get it with `hf download llm-blender/mix-instruct --repo-type dataset "
            f"--local-dir {folder}`"
        )
    return path


def _claim(out: Path, settings: dict[str, object]) -> None:
    """Refuses a folder whose finished steps were made with other settings."""
    path = out / "settings.json"
    earlier = json.loads(path.read_bytes()) if any(out.glob("*.done")) else settings
    if changed := [f"{name} {earlier[name]}" for name in settings if earlier[name] != settings[name]]:
        raise InputError(f"{out} holds a run with {', '.join(changed)}; remove it, or give another --out")
    out.mkdir(parents=True, exist_ok=True)
    if not any(out.glob("*.done")):
        path.write_text(json.dumps(settings, indent=2))


def _announce(models: dict[str, str]) -> None:
    typer.echo("This uses four models, and downloads from Hugging Face those that are not on disk:")
    for role, model in models.items():
        size = f", up to {DOWNLOAD_GB[model]} GB" if model in DOWNLOAD_GB else ""
        typer.echo(f"  {role}: {model} ({'on disk' if is_downloaded(model) else f'to download{size}'})")
    typer.echo("We found no licence for the weights of GEN-FUSER or PairRM.")
    typer.echo("The eleven pool models are not downloaded: their answers are in MixInstruct.")
    if best_device().type != "cuda":
        typer.echo("warning: there is no GPU, and at full size this is far too slow on a CPU.")


def _sample(source: Path, out: Path, size: int, models: list[str]) -> None:
    """A seeded sample with the pool's answers and no scores.

    MixInstruct's own scores may come from other BART weights, so a fused answer's would not compare.
    """
    usable, found = [], set()
    for place, record in enumerate(read_records(source)):
        found |= (names := {answer.model for answer in record.candidates})
        if names >= set(models) and record.conversation.text.strip() and (record.reference or "").strip():
            usable.append(place)
    if not usable:
        missing = ", ".join(sorted(set(models) - found)) or "every model at once"
        raise InputError(f"{source} has no answers of {missing}; {POOL_FILE} lists the names")
    chosen = set(random.Random(0).sample(usable, min(size, len(usable))))
    records = [record for place, record in enumerate(read_records(source)) if place in chosen]
    for record in records:
        record.metric = None
        record.candidates = [
            answer.model_copy(update={"score": None})
            for answer in record.candidates
            if answer.model in models
        ]
    write_records(out, records)
    typer.echo(f"Took {len(records):,} of the {len(usable):,} records with a reference and every answer.")


def _modi(*arguments: str | Path) -> None:
    """In a process of its own, which gives the GPU's memory back."""
    if status := subprocess.call([sys.executable, "-m", "modi", *arguments, f"--config={POOL_FILE}"]):
        raise typer.Exit(status)


if __name__ == "__main__":
    run_reporting_errors(app)
