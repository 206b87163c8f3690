"""Opens a pool whose models play recorded answers back."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from modi.bench.cases import Cases
from modi.bench.replay import Replayer
from modi.bench.settings import live_fusers
from modi.config import PoolConfig
from modi.data.scorers import Scorer
from modi.ensemble import Ensemble
from modi.errors import InputError
from modi.pool import Pool, open_pool
from modi.providers.recorded import RecordedProvider
from modi.routing.folder import TrainedRouter
from modi.routing.router import Router


@asynccontextmanager
async def open_replayer(
    config: PoolConfig, trained: TrainedRouter | None, cases: Cases, scorer: Scorer | None = None
) -> AsyncIterator[Replayer]:
    """With no `scorer` for the text that fusers write, none of those is started and no worker is called."""
    # A model that has a recorded answer could be sent that prompt's tools and response format.
    able = [model.model_copy(update={"tools": True, "response_format": True}) for model in config.models]
    config = config.model_copy(update={"models": able})
    picking_config = config.model_copy(update={"router": None, "fuser": None, "synthesizer": None})
    providers = {model.name: RecordedProvider(model.name) for model in config.models}
    async with open_pool(picking_config, providers=providers) as picking:
        if trained:
            picking.predictor = Router(trained, config, picking.priors.forecasts)
        # The router may not be the pool file's, and the records may lack the baseline.
        chosen = config.baseline_model or (trained.manifest.best_model if trained else None)
        picking.baseline = picking.members[chosen if chosen in cases.models else cases.best_model]
        try:
            if scorer is None:
                yield Replayer(Ensemble(picking), Ensemble(picking), cases.models, None)
            else:
                async with _open_writing(config, picking, cases.models) as writing:
                    yield Replayer(Ensemble(picking), Ensemble(writing), cases.models, scorer)
        finally:
            if picking.predictor:
                await picking.predictor.close()


@asynccontextmanager
async def _open_writing(config: PoolConfig, picking: Pool, models: Sequence[str]) -> AsyncIterator[Pool]:
    writer = None
    if "synthesize" in live_fusers(config):
        writer = config.synthesizer or max(models, key=lambda name: picking.members[name].prior_quality)
        if writer not in models:
            raise InputError(
                f"synthesizer: the records have no answers of {writer}; `modi collect` adds them"
            )
    recorded = {name: member.provider for name, member in picking.members.items() if name != writer}
    async with open_pool(config.model_copy(update={"router": None}), providers=recorded) as pool:
        if writer:
            member = pool.members[writer]
            if not member.provider.ready:
                raise InputError(f"--live-fusion needs {writer} to merge answers, and its worker is not up")
            pool.members[writer] = replace(member, provider=RecordedProvider(writer, live=member.provider))
        pool.predictor = picking.predictor
        yield pool
