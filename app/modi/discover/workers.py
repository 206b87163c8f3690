"""Makes a pool file's entry for each model that the given addresses serve."""

import asyncio
from collections.abc import Collection
from typing import Any, NamedTuple

import aiohttp
from pydantic import ValidationError
from yarl import URL

from modi.config.models import ModelConfig, is_openai
from modi.discover import prices
from modi.discover.sizes import short_name, size_of
from modi.errors import ConfigError, explain
from modi.providers import listing, transport
from modi.providers.abilities import try_abilities
from modi.providers.dialects import DIALECTS, GENERIC, OPENAI, Dialect
from modi.providers.endpoint import Endpoint
from modi.providers.remote import RemoteProvider

TIMEOUT_S = 10
# An address that lists more is a provider's catalogue, from which the user must choose.
MAX_MODELS = 20


class Found(NamedTuple):
    """One model's entry for a pool file, and what its reader should know."""

    entry: dict[str, Any]
    notes: list[str]


async def discover(
    urls: list[str], api_key: str | None, wanted: Collection[str] = (), make_calls: bool = True
) -> list[Found]:
    """One entry for each served model, or each of those `wanted`; one at several addresses has replicas."""
    found: dict[str, Found] = {}
    async with transport.open_session() as session:
        for url in dict.fromkeys(map(_base_url, urls)):
            for listed, dialect in await _served(Endpoint(url, api_key, session), wanted):
                served = str(listed.get("id"))
                if served not in found:
                    found[served] = _described(listed, url, dialect)
                found[served].entry["url"].append(url)
        if missing := [name for name in wanted if name not in found]:
            raise ConfigError(
                f"--model: no address lists {missing[0]!r}. Give its id as /v1/models spells it."
            )
        for each in found.values() if make_calls else ():
            await _add_abilities(each, api_key, session)
    short_names = list(map(short_name, found))
    for each, short in zip(found.values(), short_names, strict=True):
        if short_names.count(short) == 1 and short not in ("modi", "paper"):
            each.entry["name"] = short
        if len(each.entry["url"]) == 1:
            each.entry["url"] = each.entry["url"][0]
    return list(found.values())


def _base_url(url: str) -> str:
    url = (url if "://" in url else f"http://{url}").rstrip("/")
    try:
        ModelConfig(name="any", url=[url])
        if URL(url).password:
            raise ConfigError("A URL holds a password. Put the key in a variable, and pass --api-key-env.")
    except ValidationError as error:
        raise ConfigError(explain(error)) from None
    return url if url.count("/") > 2 else f"{url}/v1"


async def _served(endpoint: Endpoint, wanted: Collection[str]) -> list[tuple[dict[str, Any], Dialect]]:
    url = endpoint.url
    try:
        async with asyncio.timeout(TIMEOUT_S):
            status, body = await endpoint.fetch(f"{url}/models")
            if status in (401, 403):
                raise ConfigError(
                    f"{url} wants a key. Put it in a variable and pass its name as --api-key-env."
                )
            if not (models := listing.listed_models(body)):
                raise ConfigError(
                    f"{url}/models lists no model (HTTP {status}). Give an OpenAI-compatible base URL."
                )
            if not wanted and len(models) > MAX_MODELS:
                raise ConfigError(f"{url} lists {len(models)} models. Name those that you want with --model.")
            chosen = [each for each in models if not wanted or each.get("id") in wanted]
            return [
                (each, OPENAI if is_openai(url) else await listing.recognize(endpoint, each))
                for each in chosen
            ]
    except transport.TRANSPORT_ERRORS as error:
        raise ConfigError(f"Cannot reach {url}: {transport.why_unreachable(error)}.") from error


def _described(listed: dict[str, Any], url: str, dialect: Dialect) -> Found:
    served = str(listed.get("id"))
    entry: dict[str, Any] = {"name": served, "url": [], "provider": dialect.name, "model": served}
    sold = prices.suggested(served, url, dialect.name) if dialect in (OPENAI, GENERIC) else {}
    size, source = ({}, None) if dialect.hosted else size_of(listed)
    notes = [f"The size is from {source}."] if source else []
    if sold:
        notes.append("The prices and any context are from genai-prices; check them against your contract.")
    elif not size:
        notes.append("Fill in `params: 7.0e9`, or `usd_per_million: {input: 1.0, output: 4.0}`.")
    return Found(entry | size | sold, notes)


async def _add_abilities(found: Found, api_key: str | None, session: aiohttp.ClientSession) -> None:
    entry = found.entry
    config = ModelConfig.model_validate(entry | {"api_key": api_key, "developer_role": True})
    provider = RemoteProvider(config, session)
    verdicts = await try_abilities(provider)
    entry["provider"] = provider.dialect.name  # a refused call may have told more than the list did
    if provider.thinks_past_cap:
        entry["thinks_past_cap"] = True
        found.notes.append("It bills thinking beyond its cap, so each call reserves its whole `context`.")
    for ability, verdict in verdicts.items():
        if verdict == "unknown":
            found.notes.append(f"The call that tries `{ability}` failed; `modi check` tries again.")
        elif (ability, verdict) == ("developer_role", "works") and not DIALECTS[entry["provider"]].hosted:
            found.notes.append(
                "Its template takes `developer`; if it was trained on that, set `developer_role: true`."
            )
        else:
            entry[ability] = verdict == "works"
