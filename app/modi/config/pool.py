"""The pool file as a whole."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from modi.config.fields import Count, Name
from modi.config.keys import CAPTURE, KeyConfig, Quota, check_keys
from modi.config.models import EmbeddingConfig, FuserConfig, ModelConfig, Prices, RankerConfig
from modi.config.service import (
    AutopilotConfig,
    CacheConfig,
    CaptureConfig,
    DatabaseLocation,
    SamplingConfig,
    ServerConfig,
    StorageConfig,
)
from modi.errors import ConfigError
from modi.request import (
    DEFAULT_MIN_GAIN,
    DEFAULT_TARGET,
    MAX_STAGES,
    Budget,
    Integer,
    Number,
    Options,
    Strict,
    Target,
)

BUILT_IN_PRESETS = {
    "paper": Options(policy="knapsack", fuser="gen-fuser"),
    "llm-blender": Options(policy="all", fuser="gen-fuser", ranker=True),
}
ENSEMBLE_NAME = "modi"


def _url_as_entry(given: object) -> object:
    return {"url": given} if isinstance(given, str) else given


class PoolConfig(Strict):
    models: Annotated[list[ModelConfig], Field(min_length=1)]
    """The pool."""
    embedding_models: list[EmbeddingConfig] = []
    """The models that `/v1/embeddings` passes requests to."""
    router: Path | None = None
    """A folder written by `modi train`, relative to the pool file."""
    router_is_optional: bool = False
    """Serve without the router until its folder exists."""
    router_usd_per_million: Prices | None = None
    """The price of the router's encoder. Default: free."""
    fuser: Annotated[FuserConfig | None, BeforeValidator(_url_as_entry)] = None
    """GEN-FUSER. An address alone stands for `{url: ...}`."""
    ranker: RankerConfig | None = None
    """A model that scores answers, for fuser `select` and the preset `llm-blender`."""
    synthesizer: str | None = None
    """The pool model that merges answers. If set, fuser `auto` uses it for answers with no vote."""
    answer_pattern: re.Pattern[str] | None = None
    """A regular expression that finds the final answer for `vote`: its first group, or the whole match."""
    default_budget: Budget | None = None
    """For requests that give no budget. Default: room for whole answers."""
    default_target: Target | None = None
    """For requests that give no `budget`, `target` or `min_gain`. Default: `{quality_loss: 0.005}`, unless
    this file sets `min_gain`."""
    presets: dict[Name, Options] = {}
    """Named defaults for request fields."""
    baseline_model: str | None = None
    """The model that you would call without modi. Default: the best one in the router's training, else the
    one with the highest `quality`, else the largest."""
    nominal_answer_tokens: Count = 256
    """The answer length behind `fraction` budgets, and the expected length until a router is trained."""
    min_answer_tokens: Count = 16
    """A model is asked only if it can be given this many tokens."""
    max_answer_tokens: Count = 4096
    """The cap on an answer with no `max_tokens`. A named budget or model lifts it to a known context."""
    max_stages: Annotated[Integer, Field(ge=1, le=MAX_STAGES)] = 4
    """For requests that give no `max_stages`."""
    min_gain: Annotated[Number, Field(ge=0, le=1)] = DEFAULT_MIN_GAIN
    """For requests that give no `min_gain`."""
    timeout_s: Annotated[Number, Field(gt=0, le=3600)] = 120
    """For requests that give no `timeout_s`. It does not end a stream whose text is flowing."""
    max_wait_s: Annotated[Number, Field(gt=0, le=3600)] = 10
    """For streams that give no `max_wait_s`. It ends the holding, but then waits for the best model."""
    api_keys: list[KeyConfig] = []
    """If any are listed, every route that does work needs one."""
    database: DatabaseLocation = None
    """A SQLite file, relative to the pool file, or a `postgresql://` address. Absent: nothing is stored."""
    storage: StorageConfig = StorageConfig()
    """What the database keeps, and for how long."""
    autopilot: AutopilotConfig | None = None
    """Learn from samples of the traffic where cheaper models lose nothing. It stores their text."""
    capture: CaptureConfig | None = None
    """In place of `autopilot`: store a share of requests, for `modi learn`. With neither, no text is kept."""
    cache: CacheConfig | None = None
    """Answer a key's exact repeat at temperature 0 from memory, for free. Absent: no answer is kept."""
    server: ServerConfig = ServerConfig()
    """Limits of the HTTP service."""

    _file: Path | None = PrivateAttr(None)
    _awaited_router: Path | None = PrivateAttr(None)

    @property
    def named_router(self) -> Path | None:
        """The router's folder, even if it is optional and not there yet."""
        return self.router or self._awaited_router

    def do_without_router(self) -> None:
        self.router, self._awaited_router = None, self.router

    def read_from(self, file: Path) -> Self:
        self._file = file
        return self

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def sampling(self) -> SamplingConfig | None:
        return self.autopilot or self.capture

    @property
    def quotas_by_key(self) -> dict[str, list[Quota]]:
        of_capture = {CAPTURE: self.sampling.quotas} if self.sampling else {}
        return {key.name: key.quotas for key in self.api_keys} | of_capture

    @contextmanager
    def blame(self, key: str, fix: str = "") -> Iterator[None]:
        """Name the file and the key in any ConfigError raised inside."""
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"{self._file or 'pool'}: {key}: {error.message} {fix}".rstrip()) from error

    @property
    def all_presets(self) -> dict[str, Options]:
        """The pool file's presets, and the built-in ones whose names no model has taken."""
        names = {model.name for model in self.models}
        return {name: each for name, each in BUILT_IN_PRESETS.items() if name not in names} | self.presets

    @property
    def usual_target(self) -> Target | None:
        return self.default_target or (None if "min_gain" in self.model_fields_set else DEFAULT_TARGET)

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        taken = {ENSEMBLE_NAME, *self.all_presets}
        if ENSEMBLE_NAME in self.presets:
            raise ValueError(f"presets.{ENSEMBLE_NAME}: that name means the ensemble itself; choose another")
        entries: list[tuple[str, ModelConfig | EmbeddingConfig]] = [
            (f"{key}[{index}]", model)
            for key in ("models", "embedding_models")
            for index, model in enumerate(getattr(self, key))
        ]
        for where, model in entries:
            if model.name in taken:
                raise ValueError(
                    f"{where}.name: {model.name!r} already names a model, a preset or the ensemble; "
                    "choose another, and list replicas under one `url`"
                )
            taken.add(model.name)
        check_keys(self.api_keys, sorted(taken))
        return self

    @model_validator(mode="after")
    def _has_a_database_where_needed(self) -> Self:
        if self.autopilot and self.capture:
            raise ValueError(
                "capture: autopilot takes its own samples; remove it, and move any `quotas` there"
            )
        if self.sampling and not self.database:
            name = "autopilot" if self.autopilot else "capture"
            raise ValueError(f"{name}: samples need a database; add `database: modi.db`")
        for index, key in enumerate(self.api_keys):
            if key.quotas and not self.database:
                raise ValueError(f"api_keys[{index}].quotas: they need a database; add `database: modi.db`")
        return self

    @model_validator(mode="after")
    def _references_resolve(self) -> Self:
        names = [model.name for model in self.models]
        references = [("synthesizer", self.synthesizer), ("baseline_model", self.baseline_model)]
        references.append(("autopilot.judge", self.autopilot.judge if self.autopilot else None))
        for preset_name, preset in self.presets.items():
            references += [(f"presets.{preset_name}.models", name) for name in preset.models or ()]
            if preset.fuser == "gen-fuser" and self.fuser is None:
                raise ValueError(f"presets.{preset_name}.fuser: gen-fuser needs a `fuser` entry; add one")
            if preset.ranker and self.ranker is None:
                raise ValueError(f"presets.{preset_name}.ranker: it needs a `ranker` entry; add one")
        for key, name in references:
            if name is not None and name not in names:
                raise ValueError(f"{key}: {name!r} is not in the pool; use one of {', '.join(names)}")
        return self

    @model_validator(mode="after")
    def _money_budgets_have_prices(self) -> Self:
        budgets: list[tuple[str, Budget | Quota | None, list[str] | None]] = [
            ("default_budget", self.default_budget, None)
        ]
        budgets += [
            (f"presets.{name}.budget", each.budget, each.models) for name, each in self.presets.items()
        ]
        for index, key in enumerate(self.api_keys):
            budgets.append((f"api_keys[{index}].default_budget", key.default_budget, None))
            budgets.append((f"api_keys[{index}].max_budget", key.max_budget, None))
            named = key.models if {*(key.models or ())} <= {model.name for model in self.models} else None
            budgets += [(f"api_keys[{index}].quotas", quota, named) for quota in key.quotas]
        sampler = "autopilot" if self.autopilot else "capture"
        budgets += [(f"{sampler}.quotas", quota, None) for quota in self.quotas_by_key.get(CAPTURE, ())]
        for where, budget, names in budgets:
            for index, model in enumerate(self.models):
                if budget and budget.usd and not model.usd_per_million and (not names or model.name in names):
                    raise ValueError(
                        f"{where}: it is in money, but {model.name!r} has no price; "
                        f"add models[{index}].usd_per_million: {{input: ..., output: ...}}"
                    )
        return self
