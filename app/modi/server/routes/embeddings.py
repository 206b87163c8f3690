"""OpenAI's embeddings API."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import Field, StrictInt

from modi.core.conversation import Conversation
from modi.engine.resolve import resolve
from modi.request import Budget, GenerateRequest, Integer, Number, Sendable, Strict
from modi.runtime.threads import off_loop_if_large
from modi.server.context import CurrentExchange
from modi.server.errors import HttpError
from modi.server.routes.client_api import Label, refusal
from modi.server.writers import bill_of, to_json

router = APIRouter(prefix="/v1", tags=["OpenAI"])

MAX_INPUTS = 2048
_FOR_THE_WORKER = {"input", "encoding_format", "dimensions", "input_type", "truncate_prompt_tokens"}


class EmbeddingsRequest(Strict):
    model: Label
    """One of the pool file's `embedding_models`."""
    input: Annotated[str | list[Any], Sendable]
    """A text or a list of token ids, or a list of either."""
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[Integer, Field(ge=1, le=10**6)] | None = None
    input_type: Label | None = None
    truncate_prompt_tokens: Annotated[StrictInt, Field(ge=-1, le=10**9)] | None = None
    user: Label | None = None
    """The application's end user, for `/usage`. It is not sent to the model."""
    budget: Budget | None = None
    timeout_s: Annotated[Number, Field(gt=0, le=3600)] | None = None


def _is_tokens(given: object) -> bool:
    return isinstance(given, list) and set(map(type, given)) == {int}


def _inputs(given: str | list[Any]) -> list[Any]:
    inputs = [given] if isinstance(given, str) or _is_tokens(given) else given
    if not 0 < len(inputs) <= MAX_INPUTS or not all(isinstance(x, str) or _is_tokens(x) for x in inputs):
        raise refusal("input", f"must be a text or a list of token ids, or a list of 1 to {MAX_INPUTS} such")
    return inputs


@router.post("/embeddings", response_model=None)
async def embeddings(body: EmbeddingsRequest, exchange: CurrentExchange) -> bytes:
    """The named model's embeddings, with the bill under `modi`."""
    inputs = await off_loop_if_large(exchange.body_size, _inputs, body.input)
    if not (pool := exchange.ensemble.pool.embeddings) or body.model not in pool.members:
        names = ", ".join(pool.members) if pool else "none yet"
        message = f"model: {body.model[:80]!r} is not among the pool file's embedding_models ({names})"
        raise HttpError(404, "model_not_found", message, param="model")
    options: dict[str, Any] = {"budget": body.budget, "user": body.user, "timeout_s": body.timeout_s}
    asked = GenerateRequest.model_construct(models=[body.model], policy="single", fuser="vote", **options)
    resolved = resolve(asked, exchange.caller({}, is_named=True), pool, Conversation.of_prompt(""))
    fields = {name: value for name, value in body if name in _FOR_THE_WORKER and value is not None}
    found, reply = await exchange.ensemble.embed(resolved, inputs, fields, exchange)
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), reply.prompt_tokens)
    whole = {"object": "list", "data": found["data"], "model": body.model, "usage": usage}
    return to_json(whole | {"modi": bill_of(reply)})
