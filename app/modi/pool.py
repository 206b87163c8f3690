"""A running pool: the models of a pool file with their providers, its router and its fuser."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import aiohttp

from modi.config import EmbeddingConfig, ModelConfig, PoolConfig
from modi.core.cost import CostModel
from modi.errors import ConfigError
from modi.fusion.fusers import Fuser, Synthesize
from modi.fusion.gen_fuser import GenFuser
from modi.fusion.ranker import Ranker
from modi.providers.base import Provider
from modi.providers.remote import RemoteProvider
from modi.providers.shape import read_shape
from modi.providers.transport import open_session
from modi.routing.folder import read_manifest
from modi.routing.options import Prediction, prior_forecast, prior_quality
from modi.routing.router import Router, load_router
from modi.routing.targets import SpendTrackers
from modi.runtime.threads import load

# Hosted 8B models ask about $0.20 for a million answer tokens.
PARAMS_PER_DOLLAR = 4e10
STALL_TIME_SHARE = 0.25
NO_SIZE_ADVICE = "Give `params` here, or a `model` that can be loaded."
Part = TypeVar("Part")

logger = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class PoolModel:
    config: ModelConfig
    cost: CostModel
    provider: Provider

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def context(self) -> int | None:
        """The smaller of what the pool file says and what the worker reports."""
        return _smaller(self.config.context, self.provider.context)

    @property
    def max_output_tokens(self) -> int | None:
        return _smaller(self.config.max_output_tokens, self.provider.max_output_tokens)

    @property
    def prior_quality(self) -> float:
        return _prior_quality(self.config, self.cost)

    @property
    def gives_logprobs(self) -> bool:
        return self.config.logprobs and self.provider.gives_logprobs

    def stall_times(self, pool: PoolConfig) -> tuple[float, float]:
        """The seconds of silence that count as a stall: before the first token, and between tokens."""
        default = STALL_TIME_SHARE * pool.timeout_s if self.config.url else math.inf
        # A hosted model may think in silence, also after it has begun to write.
        first, idle = (math.inf, pool.timeout_s) if self.provider.dialect.hosted else (default, default)
        return self.config.first_token_timeout_s or first, self.config.idle_timeout_s or idle

    async def close(self) -> None:
        await self.provider.close()


def _smaller(one: int | None, other: int | None) -> int | None:
    return min(one, other) if one and other else one or other


class Pool:
    def __init__(self, config: PoolConfig, members: Sequence[PoolModel]) -> None:
        self.config = config
        self.members = {member.name: member for member in members}
        self.priors = Prediction(
            {m.name: prior_forecast(m.prior_quality, config.nominal_answer_tokens) for m in members}
        )
        self.baseline = self.members[baseline_name(config, lambda model: self.members[model.name].cost)]
        self.predictor: Router | None = None
        # Set by autopilot: the router for a key's name and a workload, or None while the baseline answers.
        self.workload_routers: Callable[[str | None, str], Router | None] | None = None
        self.gen_fuser: GenFuser | None = None
        self.ranker: Ranker | None = None
        self.embeddings: Pool | None = None  # of the `embedding_models`
        self.num_requests = 0
        self.spend_trackers = SpendTrackers()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Count a request as using the pool, which then stays open even if it is replaced."""
        self.num_requests += 1
        try:
            yield
        finally:
            self.num_requests -= 1

    def synthesizer_among(self, members: Sequence[PoolModel]) -> Synthesize:
        """Fuser `synthesize`, by the pool file's synthesizer if among them, else by the best that is up."""
        config = self.config
        writer = max(members, key=lambda m: (m.name == config.synthesizer, m.provider.ready, m.prior_quality))
        return Synthesize(writer.name, writer.cost, config.nominal_answer_tokens)

    @property
    def writing_fuser(self) -> Fuser | None:
        """The fuser that a fraction budget pays for, whatever a request picks."""
        if self.gen_fuser or not self.config.synthesizer:
            return self.gen_fuser
        return self.synthesizer_among(list(self.members.values()))

    @property
    def usable_presets(self) -> list[str]:
        return [
            name
            for name, preset in self.config.all_presets.items()
            if (preset.fuser != "gen-fuser" or self.gen_fuser) and (not preset.ranker or self.ranker)
        ]

    @property
    def ready(self) -> bool:
        return any(member.provider.ready for member in self.members.values())


def size_of(cost: CostModel) -> float:
    """A model's parameters; where they are not known, those of an open model of that price."""
    return cost.params or max(PARAMS_PER_DOLLAR * cost.usd_per_million_output, 1)


def cost_model(config: ModelConfig) -> CostModel:
    """A model's costs, from the pool file, or from the model's own config where the file gives no size."""
    size = config.params or 0, config.layers or 0, config.hidden_size or 0
    prices = config.usd_per_million
    needs_size = not (prices and config.url)
    may_be_open = "/" in config.model_id.removeprefix("models/") or Path(config.model_id).is_dir()
    if config.params is None and (needs_size or may_be_open):
        try:
            shape = read_shape(config.model_id)
            size = shape.params, config.layers or shape.layers, config.hidden_size or shape.hidden_size
        except ConfigError:
            if needs_size:
                raise
            logger.warning("%s has no known size, so budgets in FLOPs leave it out.", config.name)
    if not prices:
        return CostModel(*size)
    cache, tier = (prices.cached_input, prices.cache_write), None
    if long := prices.long_prompt:
        cached, written = (price and price * long.input / (prices.input or 1) for price in cache)
        tier = long.above, CostModel(*size, long.input, long.output, cached, written)
    return CostModel(*size, prices.input, prices.output, *cache, tier)


def baseline_name(config: PoolConfig, cost_of: Callable[[ModelConfig], CostModel] = cost_model) -> str:
    """The model that savings, targets and labels refer to.

    It is `baseline_model`, else the best one in the router's training, else the one with the highest prior.
    """
    if config.baseline_model:
        return config.baseline_model
    if config.router:
        with suppress(ConfigError):  # loading the router reports it, and training may be about to replace it
            if (best := read_manifest(config.router).best_model) in {model.name for model in config.models}:
                return str(best)
    return max(config.models, key=lambda model: _prior_quality(model, cost_of(model))).name


def _prior_quality(model: ModelConfig, cost: CostModel) -> float:
    return prior_quality(size_of(cost)) if model.quality is None else model.quality


class SharedParts:
    """The parts of a pool that the next one may take over, so that a reload loads only what has changed."""

    def __init__(self) -> None:
        self._uses: list[tuple[object, Any]] = []  # settings and their part, once for each pool that has it

    @asynccontextmanager
    async def use(self, settings: object, make: Callable[[], Awaitable[Part]]) -> AsyncIterator[Part]:
        """The part with these settings, made if no pool has it, and closed when the last lets go."""
        part: Any = next((part for each, part in self._uses if each == settings), None) or await make()
        self._uses.append((settings, part))
        try:
            yield part
        finally:
            self._uses.remove((settings, part))
            if (settings, part) not in self._uses:
                await part.close()


def stamp(path: Path | None) -> object:
    """A value that changes when the file does, or any file in the folder."""
    if path is None:
        return None
    try:
        files = filter(Path.exists, path.glob("[!.]*")) if path.is_dir() else [path]
        return {file: attrgetter("st_ino", "st_size", "st_mtime_ns")(file.stat()) for file in files}
    except OSError:
        return None


@asynccontextmanager
async def open_pool(
    config: PoolConfig,
    *,
    load_in_background: bool = False,
    unloaded: Collection[str] = (),
    providers: Mapping[str, Provider] | None = None,
    parts: SharedParts | None = None,
) -> AsyncIterator[Pool]:
    """Start everything that a pool file describes, and stop it afterwards.

    With `load_in_background`, models marked `background` finish loading after this returns.
    In-process models named in `unloaded` never load, but still count in a fraction budget.
    `providers` replace those of the models that they name.
    Pools that are given the same `parts` share whatever has the same settings.
    """
    parts, stack = parts or SharedParts(), AsyncExitStack()
    unstarted: set[str] = set()

    async def part(settings: object, make: Callable[..., Awaitable[Part]], *arguments: object) -> Part:
        return await stack.enter_async_context(parts.use(settings, partial(make, *arguments)))

    async def connect() -> aiohttp.ClientSession:
        return open_session()

    async def make_member(model: ModelConfig) -> PoolModel:
        cost = await asyncio.to_thread(cost_model, model)
        if model.url or model.name not in unloaded:
            unstarted.add(model.name)
        provider = (providers or {}).get(model.name) or _provider(model, session, load_in_background)
        return PoolModel(model, cost, provider)

    async def start(member: PoolModel) -> None:
        with config.blame(f"models[{members.index(member)}]"):
            await member.provider.start()

    async with stack:
        session, members = await part("session", connect), []
        for index, model in enumerate(config.models):
            with config.blame(f"models[{index}].params", NO_SIZE_ADVICE):
                members.append(await part(model, make_member, model))
        pool = Pool(config, members)
        if embedders := [await part(each, _embedder, each, session) for each in config.embedding_models]:
            pool.embeddings = Pool(config.model_copy(update={"baseline_model": embedders[0].name}), embedders)
        if config.router:
            model_ids, priors = {model.name: model.model_id for model in config.models}, pool.priors.forecasts
            settings = stamp(config.router), config.router, priors, config.router_usd_per_million, model_ids
            with config.blame("router"):
                pool.predictor = await part(settings, load, load_router, config.router, config, priors)

        # Probes run side by side; models load in turn, the ones that nobody waits for last.
        new = [member for member in members if member.name in unstarted]
        probes = [start(member) for member in new if member.config.url]
        # All must end before a failure is raised, or one would start to watch a pool that is closed.
        for error in filter(None, await asyncio.gather(*probes, return_exceptions=True)):
            raise error
        for member in sorted(new, key=lambda member: member.config.background):
            if not member.config.url:
                await start(member)

        if config.fuser:
            with config.blame("fuser"):
                pool.gen_fuser = await part(config.fuser, GenFuser.open, config.fuser, session)
        if config.ranker:
            with config.blame("ranker"):
                pool.ranker = await part(config.ranker, load, Ranker, config.ranker)
        yield pool


async def _embedder(config: EmbeddingConfig, session: aiohttp.ClientSession) -> PoolModel:
    price = config.usd_per_million.input if config.usd_per_million else 0
    prices = config.usd_per_million and {"input": price, "output": 0}
    model = ModelConfig.model_validate(config.model_dump(exclude_unset=True) | {"usd_per_million": prices})
    member = PoolModel(model, CostModel(config.params or 0, 0, 0, price), RemoteProvider(model, session))
    await member.provider.start()
    return member


def _provider(config: ModelConfig, session: aiohttp.ClientSession, load_in_background: bool) -> Provider:
    if config.url:
        return RemoteProvider(config, session)
    from modi.providers.local.provider import LocalProvider

    return LocalProvider(config, load_in_background=load_in_background)
