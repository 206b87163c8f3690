"""A router on disk: `manifest.json`, `weights.safetensors` and, if it is the router's own, `encoder/`."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from modi.core.cost import Unit
from modi.errors import ConfigError, InputError, explain
from modi.routing import migration
from modi.routing.answer_scorer import AnswerScorer, Calibration, Network
from modi.routing.cascades import Cascades
from modi.routing.encoders import HASHED, Encoder, HashedEncoder
from modi.routing.predictor import Predictor
from modi.routing.table import CascadeTable, Curve, Margins

if TYPE_CHECKING:
    from modi.routing.transformer import Transformer

FORMAT = 3
MANIFEST, WEIGHTS, ENCODER = "manifest.json", "weights.safetensors", "encoder"
_PARTS = (ENCODER, WEIGHTS, MANIFEST)
# What transformers saves of a model and its tokenizer.
_ENCODER_FILE = re.compile(
    r"(config|tokenizer(_config)?|special_tokens_map|added_tokens|vocab)\.json|(vocab|merges)\.txt"
    r"|model[-.\w]*\.(safetensors|index\.json)|\w[.\w]*\.model|chat_template\.jinja"
)
Tensors = dict[str, np.ndarray]


class _Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Scale(_Stored):
    """Maps a metric onto quality, which runs from 0 to 1."""

    metric: str | None = None
    low: float = 0.0
    high: float = 1.0

    def quality(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray((scores - self.low) / (self.high - self.low)).clip(0, 1)


class EncoderEntry(_Stored):
    """How to load the encoder. All but the name is for a neural one."""

    name: str
    fine_tuned: bool = False  # if so, its weights are in the folder and the paper's head follows it
    window: int = Field(512, ge=8)
    pooling: Literal["cls", "mean"] = "mean"
    num_layers: int | None = Field(None, ge=1)  # None: all
    history_share: float = Field(0, ge=0, lt=1)
    eight_bit: bool = False

    def transformer(self, folder: str | None = None) -> "Transformer":
        from modi.routing.transformer import Transformer

        return Transformer(
            folder or self.name, self.pooling, self.window, self.num_layers, self.history_share
        )


class TableEntry(_Stored):
    """What a cascade table holds beside its tensors."""

    models: list[str]
    labels_are_agreement: bool
    typical_cost: float = Field(gt=0)
    curves: dict[str, list[int]]  # for each policy, the limits on stages that have one
    margins: Margins

    @classmethod
    def of(cls, table: CascadeTable) -> Self:
        curves = {policy: list(by_stages) for policy, by_stages in table.curves.items()}
        return cls(**{name: getattr(table, name) for name in cls.model_fields} | {"curves": curves})


class Validation(_Stored):
    """Figures on records that the part in question was not fitted to. Qualities run from 0 to 1."""

    num_records: int
    quality_error: float  # root mean square
    constant_error: float  # the same, of each model's mean
    beats_constant: bool  # by more than two standard errors
    length_coverage: float  # the share of answers within their forecast's 90th percentile
    constant_quality: float  # of the model with the highest mean
    routed_quality: float  # of the model forecast to be best
    selected_quality: float  # of the answer scored highest, when all have answered
    oracle_quality: float


class Manifest(_Stored):
    format: int = FORMAT
    modi_version: str
    models: list[str] = Field(min_length=1)
    model_ids: dict[str, str] = {}  # the pool file's `model` for each name, at training
    reads: Literal["full_text", "text"] = "full_text"  # of a `Conversation`
    encoder: EncoderEntry | None  # None: none told anything
    signals: list[str]
    scale: Scale
    num_records: int
    validation: Validation
    tables: dict[Unit, TableEntry] = {}
    checksums: dict[str, str] = {}  # SHA-256, by path in the folder

    @property
    def best_model(self) -> str | None:
        """The one that did best in training, if that made a cascade table."""
        return next((table.models[0] for table in self.tables.values()), None)

    @model_validator(mode="after")
    def _models_are_distinct(self) -> Self:
        if len(set(self.models)) < len(self.models):
            raise ValueError("models: a name is repeated")
        return self


@dataclass(frozen=True, slots=True)
class TrainedRouter:
    manifest: Manifest
    predictor: Predictor
    answer_scorer: AnswerScorer
    tables: Mapping[Unit, CascadeTable]  # none if too few records had answers of the same models
    trained_on: np.ndarray  # fingerprints of prompts, which `modi bench` leaves out


def fingerprint(prompt: str) -> int:
    return int.from_bytes(hashlib.blake2b(prompt.encode(errors="replace"), digest_size=8).digest())


def read_router(folder: Path) -> TrainedRouter:
    manifest = read_manifest(folder)
    num_models = len(manifest.models)
    for name, checksum in manifest.checksums.items():
        if not (folder / name).is_file() or _checksum(folder / name) != checksum:
            raise ConfigError(
                f"{folder / name} is damaged: it is not the file that training wrote; "
                "copy it again, or train the router again"
            )
    try:
        tensors = migration.current_tensors(load_file(folder / WEIGHTS), manifest.format, num_models)
        calibration = Calibration(manifest.signals, **_under("calibration", tensors))
        router = TrainedRouter(
            manifest,
            Predictor(_read_encoder(folder, manifest, tensors), **_under("predictor", tensors)),
            AnswerScorer(tensors["scorer.reader"], calibration, Network(**_under("network", tensors))),
            {unit: _read_table(unit, entry, tensors) for unit, entry in manifest.tables.items()},
            tensors["trained_on"],
        )
        # A trial finds weights that do not fit, and spares the first request the warming up.
        trial = router.predictor(["trial"], [router.predictor.tokenize("trial")])
        if trial.quality.shape != (1, num_models) or not np.isfinite(trial).all():
            raise ValueError("it gives no forecast for some of the manifest's models")
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(
            f"{folder / WEIGHTS} is damaged or does not fit its encoder ({error}); train the router again"
        ) from error
    return router


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        document = json.loads(path.read_bytes())
        version = document.get("format") if isinstance(document, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise ConfigError(
                f"{folder} is a router of format {version}, and this release of modi reads up to {FORMAT}; "
                "upgrade modi, or train the router again"
            )
        return Manifest.model_validate(migration.current_manifest(document, version))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}; give a folder that `modi train` wrote") from error
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise ConfigError(f"{path} is damaged ({cause}); train the router again") from error


def _read_encoder(folder: Path, manifest: Manifest, tensors: Tensors) -> Encoder | None:
    if (entry := manifest.encoder) is None or entry.name == HASHED:
        return HashedEncoder() if entry else None
    is_own = (folder / ENCODER).exists() or entry.fine_tuned
    encoder = entry.transformer(str(folder / ENCODER) if is_own else None).freeze(entry.eight_bit)
    if entry.fine_tuned:
        encoder.load_head(_under("head", tensors), len(manifest.models))
    return encoder


def _read_table(unit: Unit, entry: TableEntry, tensors: Tensors) -> CascadeTable:
    curves = {
        policy: {each: Curve(**_under(f"curve.{unit}.{policy}.{each}", tensors)) for each in stages}
        for policy, stages in entry.curves.items()
    }
    parts: dict[str, Any] = dict(entry) | _under(f"table.{unit}", tensors) | {"curves": curves}
    return CascadeTable(unit, cascades=Cascades(**_under(f"cascades.{unit}", tensors)), **parts)


def _under(prefix: str, tensors: Tensors) -> dict[str, Any]:
    start = f"{prefix}."
    return {name.removeprefix(start): each for name, each in tensors.items() if name.startswith(start)}


def write_router(folder: Path, router: TrainedRouter) -> None:
    """Replaces a router's own files and nothing else. If that fails, the router that was there stays."""
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".training.", dir=folder) as scratch, ExitStack() as undo:
        new, old = Path(scratch), Path(tempfile.mkdtemp(dir=scratch))
        _write_files(new, router)
        # The old files move out and the new ones in, and a failure moves them all back.
        for (source, target), name in product([(folder, old), (new, folder)], _PARTS):
            if (source / name).exists():
                (source / name).rename(target / name)
                undo.callback((target / name).rename, source / name)
        undo.pop_all()


def _write_files(folder: Path, router: TrainedRouter) -> None:
    scorer, entry = router.answer_scorer, router.manifest.encoder
    # A tensor's name is its part's and its field's, so renaming a field needs a new format.
    parts: dict[str, Any] = {"predictor": router.predictor, "scorer": scorer}
    parts |= {"calibration": scorer.calibration, "network": scorer.network}
    for unit, table in router.tables.items():
        parts |= {f"table.{unit}": table, f"cascades.{unit}": table.cascades}
        for policy, curves in table.curves.items():
            parts |= {f"curve.{unit}.{policy}.{stages}": curve for stages, curve in curves.items()}
    tensors = {"trained_on": router.trained_on}
    for prefix, part in parts.items():
        for field in fields(part):
            if isinstance(value := getattr(part, field.name), np.ndarray):
                tensors[f"{prefix}.{field.name}"] = np.ascontiguousarray(value)
    if entry and router.predictor.is_neural:
        encoder = cast("Transformer", router.predictor.encoder)
        if encoder.head:
            tensors |= {f"head.{key}": value.numpy() for key, value in encoder.head.state_dict().items()}
        # An encoder from a local folder is copied too, so that the router can move to another machine.
        if entry.fine_tuned or Path(entry.name).is_dir():
            encoder.save(folder / ENCODER)
    (folder / WEIGHTS).write_bytes(save(tensors))
    checksums = {}
    for path in sorted(folder.rglob("*.safetensors")):
        shutil.copymode(folder / WEIGHTS, path)  # safetensors writes for the owner alone
        checksums[path.relative_to(folder).as_posix()] = _checksum(path)
    manifest = router.manifest.model_copy(update={"format": FORMAT, "checksums": checksums})
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_destination(folder: Path) -> None:
    """Refuse, before any work, a place that cannot be written or that is used for something else."""
    names = {path.name for path in folder.iterdir() if path.name[0] != "."} if folder.is_dir() else set()
    is_free_or_a_router = folder.is_dir() and (not names or {MANIFEST, WEIGHTS} <= names <= set(_PARTS))
    is_own_encoder = all(_ENCODER_FILE.fullmatch(path.name) for path in (folder / ENCODER).glob("*"))
    if folder.exists() and not (is_free_or_a_router and is_own_encoder):
        raise InputError(
            f"{folder} holds something other than a router, which would be lost; choose another --out"
        )
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    tempfile.TemporaryFile(dir=nearest).close()
