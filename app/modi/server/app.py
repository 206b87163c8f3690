"""Puts the service together."""

from typing import TYPE_CHECKING, Any

from fastapi import FastAPI
from pydantic import BaseModel
from starlette.middleware import Middleware

from modi import __version__
from modi.ensemble import Ensemble
from modi.errors import ConfigError
from modi.pool import Pool
from modi.request import GenerateRequest
from modi.server.errors import DOCUMENTED_ERRORS, ERROR_HANDLERS
from modi.server.middleware.gateway import gateway_middleware
from modi.server.middleware.shortcut import Endpoint, ShortcutMiddleware
from modi.server.routes import (
    chat,
    console,
    evaluation,
    generation,
    messages,
    responses,
    score_files,
    status,
    usage,
)
from modi.server.routes.chat.request import ChatRequest
from modi.server.routes.chat.route import chat_completions
from modi.server.telemetry.metrics import Metrics
from modi.server.unsent_bills import UnsentBills

if TYPE_CHECKING:
    from modi.server.teams.teams import Teams

_BUSIEST: dict[str, tuple[type[BaseModel], Endpoint]] = {
    "/generate": (GenerateRequest, generation.generate),
    "/v1/chat/completions": (ChatRequest, chat_completions),
}


class Service(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Middleware checks keys before any route runs, so no route declares the scheme itself."""
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}] if self.state.ensemble.pool.config.api_keys else []
        return schema


def create_app(pool: Pool) -> FastAPI:
    """For a fixed pool with no database. `api.service.open_service` gives the whole service."""
    if any(pool.config.quotas_by_key.values()):
        raise ConfigError("Quotas are kept only by an app from modi.server.service.open_service.")
    return build_app(Ensemble(pool), Metrics(pool))


def build_app(
    ensemble: Ensemble, metrics: Metrics, teams: "Teams | None" = None, local_only: bool = False
) -> FastAPI:
    unsent = UnsentBills()
    app = Service(
        title="modi",
        summary="The best answer a pool of open language models can give within a hard budget.",
        version=__version__,
        redoc_url=None,
        redirect_slashes=False,
        responses=DOCUMENTED_ERRORS,
        exception_handlers=ERROR_HANDLERS,
        middleware=[
            *gateway_middleware(ensemble, metrics, (teams or unsent).on_end, local_only),
            Middleware(ShortcutMiddleware, _BUSIEST),
        ],
    )
    app.state.ensemble, app.state.metrics = ensemble, metrics
    app.state.teams, app.state.unsent = teams, unsent
    for routes in (generation, chat, responses, messages, evaluation, score_files, status, usage, console):
        app.include_router(routes.router)
    return app
