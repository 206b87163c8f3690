"""Starts all that a running service has: its pool, its database if it has one, and the app."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI

from modi.config import PoolConfig
from modi.live_pool import open_live_pool
from modi.server.app import build_app
from modi.server.middleware.tracing import tracing
from modi.server.telemetry.metrics import Metrics
from modi.server.telemetry.reloads import ReloadMetrics


@asynccontextmanager
async def open_service(
    config: PoolConfig, *, load_in_background: bool = False, local_only: bool = False
) -> AsyncIterator[FastAPI]:
    """With `local_only`, a service with no keys answers only to this machine's names."""
    async with AsyncExitStack() as stack:
        database = teams = None
        if config.database:
            from modi.server.teams.teams import Teams, open_database  # SQLAlchemy is loaded only here

            database = await stack.enter_async_context(open_database(config))
        live = await stack.enter_async_context(open_live_pool(config, load_in_background))
        metrics = Metrics(live.ensemble.pool)
        metrics.registry.register(ReloadMetrics(live))
        live.followers.append(metrics.follow)
        if database:
            teams = Teams(database, live, metrics)
            await stack.enter_async_context(teams.running())
        app = build_app(live.ensemble, metrics, teams, local_only)
        app.state.live = live
        await stack.enter_async_context(tracing(app))
        yield app
