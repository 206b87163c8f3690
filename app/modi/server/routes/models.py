"""/v1/models."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter

from modi.server.context import CurrentExchange
from modi.server.routes.client_api import model_names, model_not_found

router = APIRouter(prefix="/v1", tags=["OpenAI"])
_STARTED = datetime.now(UTC).replace(microsecond=0)


@router.get("/models")
async def list_models(exchange: CurrentExchange) -> dict[str, Any]:
    """`modi`, the presets and the pool's models, each with its `context_length`."""
    models = [await retrieve_model(name, exchange) for name in model_names(exchange)]
    return {"object": "list", "data": models, "has_more": False}


@router.get("/models/{name:path}")
async def retrieve_model(name: str, exchange: CurrentExchange) -> dict[str, Any]:
    if name not in model_names(exchange):
        raise model_not_found(name, exchange)
    pool = exchange.ensemble.pool
    members = {**pool.members, **(pool.embeddings.members if pool.embeddings else {})}
    preset = pool.config.all_presets.get(name)
    names = [name] if name in members else (preset and preset.models) or pool.members
    # An ensemble has the longest of its models' contexts, since a prompt goes only where it fits.
    context = max(filter(None, (members[each].context for each in names)), default=None)
    model = {"id": name, "object": "model", "created": int(_STARTED.timestamp()), "owned_by": "modi"}
    model |= {"context_length": context, "max_model_len": context}  # OpenRouter's name and vLLM's
    if b"anthropic-version" in exchange.headers:
        model |= {"type": "model", "display_name": name, "created_at": _STARTED.isoformat()}
        model |= {"lifecycle": "active", "max_input_tokens": context}
    return model
