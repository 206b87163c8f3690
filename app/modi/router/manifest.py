"""What a router folder says about itself."""

import hashlib
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from modi.budget.cost import Unit

FORMAT = 2


def fingerprint(prompt: str) -> int:
    return int.from_bytes(hashlib.blake2b(prompt.encode(errors="replace"), digest_size=8).digest())


class _Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Scale(_Stored):
    """Maps a metric onto quality, which runs from 0 to 1."""

    metric: str | None = None
    low: float = 0.0
    high: float = 1.0

    def quality(self, scores: np.ndarray) -> np.ndarray:
        qualities: np.ndarray = ((scores - self.low) / (self.high - self.low)).clip(0, 1)
        return qualities


class EncoderEntry(_Stored):
    name: str
    fine_tuned: bool  # if so, its weights are in the folder and the paper's head follows it
    window: int = Field(ge=8)
    pooling: Literal["cls", "mean"]
    num_layers: int | None = Field(None, ge=1)  # None: all
    favours_last_turn: bool = False
    eight_bit: bool = False


class PlaybookEntry(_Stored):
    """What a playbook holds beside its tensors."""

    models: list[str]
    labels_are_agreement: bool
    typical_cost: float = Field(gt=0)
    curves: dict[str, list[int]]  # for each policy, the limits on stages that have one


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
    encoder: EncoderEntry | None  # None: it told nothing, so it is never loaded
    scale: Scale
    num_records: int
    validation: Validation
    playbooks: dict[Unit, PlaybookEntry] = {}
    checksums: dict[str, str] = {}  # SHA-256, by path in the folder

    @model_validator(mode="after")
    def _models_are_distinct(self) -> Self:
        if len(set(self.models)) < len(self.models):
            raise ValueError("models: a name is repeated")
        return self
