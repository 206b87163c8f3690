"""/v1/models."""

import time
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request

from modi.config import ENSEMBLE_NAME, KeyConfig
from modi.pool import Pool
from modi.server.context import ensemble_of, record_of
from modi.server.errors import HttpError

router = APIRouter(prefix="/v1", tags=["OpenAI"])
_STARTED = int(time.time())


@router.get("/models")
async def list_models(request: Request) -> dict[str, Any]:
    """`modi`, the presets and the pool's models, each with its `context_length`."""
    names = model_names(ensemble_of(request).pool, record_of(request).key)
    return {"object": "list", "data": [_model(name, request) for name in names], "has_more": False}


@router.get("/models/{name:path}")
async def retrieve_model(name: str, request: Request) -> dict[str, Any]:
    pool, key = ensemble_of(request).pool, record_of(request).key
    if name not in model_names(pool, key):
        raise model_not_found(name, pool, key)
    return _model(name, request)


def model_names(pool: Pool, key: KeyConfig | None) -> list[str]:
    names = (ENSEMBLE_NAME, *pool.usable_presets, *pool.members)
    names += tuple(pool.embeddings.members) if pool.embeddings else ()
    return [name for name in names if key is None or key.allows(name)]


def model_not_found(name: str, pool: Pool, key: KeyConfig | None) -> HttpError:
    message = f"model: unknown model {name[:80]!r}; use one of {', '.join(model_names(pool, key))}"
    if pool.embeddings and name in pool.embeddings.members:
        message = f"model: {name} makes embeddings; send it to /v1/embeddings"
    return HttpError(404, "model_not_found", message, param="model")


def _model(name: str, request: Request) -> dict[str, Any]:
    context = _context(name, ensemble_of(request).pool)
    # Clients look for the context under OpenRouter's name or vLLM's.
    model = {"id": name, "object": "model", "created": _STARTED, "owned_by": "modi"}
    model |= {"context_length": context, "max_model_len": context}
    if "anthropic-version" in request.headers:
        created_at = datetime.fromtimestamp(_STARTED, UTC).isoformat()
        model |= {"type": "model", "display_name": name, "created_at": created_at, "lifecycle": "active"}
        model["max_input_tokens"] = context
    return model


def _context(name: str, pool: Pool) -> int | None:
    """A name's context length. For an ensemble the longest, since a prompt goes only where it fits."""
    if pool.embeddings and name in pool.embeddings.members:
        return pool.embeddings.members[name].context
    preset = pool.config.all_presets.get(name)
    names = [name] if name in pool.members else (preset and preset.models) or pool.members
    return max(filter(None, (pool.members[each].context for each in names)), default=None)
