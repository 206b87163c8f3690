"""The rows of `modi bench`: each is one way to send requests."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from modi.config import PoolConfig
from modi.core.cost import Unit
from modi.request import FuserName, PolicyName

# A router with no curve reads answers only without a target, so it is also tried at these `min_gain`s.
MIN_GAINS = (0.03, 0.1, 0.2, 0.4)
PAPER_FRACTION = 0.2
NO_CAP = 1e30


class Setting(BaseModel, frozen=True):
    policy: PolicyName | Literal["model", "oracle", "nearest-neighbour"]
    fraction: float | None = None
    cost: float | None = None  # a target
    min_gain: float | None = None
    fuser: FuserName | None = None  # given only for one that writes text, and so runs live
    ranker: bool | None = None
    model: str | None = None

    @property
    def terms(self) -> str:
        named = {"fraction": self.fraction, "target cost": self.cost, "min_gain": self.min_gain}
        return ", ".join(f"{name} {value:g}" for name, value in named.items() if value)

    @property
    def label(self) -> str:
        if self == LLM_BLENDER:
            return "llm-blender"
        policy = f"{self.policy} + {self.fuser}" if self.fuser else self.policy
        terms = "default" if self == DEFAULT else self.terms
        return self.model or (f"{policy}, {terms}" if terms else policy)

    def options(self, unit: Unit) -> dict[str, Any]:
        """The request's options. Only `all` is freed from the pool file's default budget."""
        options = self.model_dump(include={"policy", "min_gain", "fuser", "ranker"})
        if self.fraction or self.policy == "all":
            options["budget"] = {"fraction": self.fraction} if self.fraction else {unit: NO_CAP}
        return options | {"target": {"cost": self.cost} if self.cost else None}


DEFAULT = Setting(policy="auto")
EVERYONE = Setting(policy="all")
LLM_BLENDER = Setting(policy="all", fuser="gen-fuser", ranker=True)


def settings_for(
    fractions: Sequence[float], costs: Sequence[float], curves: Collection[str]
) -> list[Setting]:
    """The settings that go through the engine. The other rows are read from the records."""
    fractions, costs = sorted(set(fractions)), sorted(set(costs))
    targeted: list[PolicyName] = ["auto", "frugalgpt", "hybrid-llm"] if "frugalgpt" in curves else ["auto"]
    capped: list[PolicyName] = ["auto", "single", "knapsack", "random"]
    settings = [DEFAULT, *(Setting(policy=policy, cost=cost) for policy in targeted for cost in costs)]
    if fractions and not curves:
        settings += [Setting(policy="auto", fraction=fractions[-1], min_gain=gain) for gain in MIN_GAINS]
    settings += [Setting(policy=policy, fraction=fraction) for policy in capped for fraction in fractions]
    return [*settings, EVERYONE]


def live_settings(config: PoolConfig, has_fractions: bool) -> list[Setting]:
    """The settings in which a fuser writes the answer."""
    settings = []
    for fuser in live_fusers(config):
        if has_fractions:
            settings.append(Setting(policy="knapsack", fraction=PAPER_FRACTION, fuser=fuser))
        settings.append(Setting(policy="all", fuser=fuser))
    return [*settings, LLM_BLENDER] if config.fuser and config.ranker else settings


def live_fusers(config: PoolConfig) -> list[FuserName]:
    """The fusers that the pool file sets up; with none, `synthesize`, which needs no setting up."""
    fusers: list[FuserName] = ["gen-fuser"] if config.fuser else []
    return [*fusers, "synthesize"] if config.synthesizer or not fusers else fusers
