"""Reads what a server says of itself: its models, their contexts, and so which dialect it speaks."""

from typing import Any

from modi.providers.dialects import DIALECTS, GENERIC, Dialect
from modi.providers.endpoint import Endpoint

_CONTEXT_KEYS = (
    "max_model_len",
    "context_length",
    "context_window",
    "max_context_length",
    "max_total_tokens",
)


def listed_models(body: dict[str, Any]) -> list[dict[str, Any]]:
    data = body.get("data")
    return [entry for entry in data if isinstance(entry, dict)] if isinstance(data, list) else []


def entry_for(model_id: str, entries: list[dict[str, Any]]) -> dict[str, Any]:
    """llama.cpp answers to any name, so a lone entry is the model's."""
    return next((each for each in entries if each.get("id") == model_id or len(entries) == 1), {})


def context_of(entry: dict[str, Any]) -> int | None:
    meta = entry.get("meta")
    given = [*map(entry.get, _CONTEXT_KEYS), meta.get("n_ctx") if isinstance(meta, dict) else None]
    return next((each for each in given if type(each) is int and each > 0), None)


async def recognize(endpoint: Endpoint, entry: dict[str, Any]) -> Dialect:
    """From a model's entry in the list, or else from a route that only one kind of server has."""
    for dialect in DIALECTS.values():
        if entry.get("owned_by") in dialect.owners:
            return dialect
    for dialect in DIALECTS.values():
        if dialect.signature:
            path, key = dialect.signature
            status, body = await endpoint.fetch(endpoint.root + path)
            if status == 200 and key in body:
                return dialect
    return GENERIC
