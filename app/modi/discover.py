"""Makes a pool file's entry for each model that the given addresses serve, for `modi init`."""

import asyncio
import contextlib
import re
from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, NamedTuple

import aiohttp
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import StartDateConstraint, TieredPrices
from pydantic import ValidationError
from yarl import URL

from modi.check import try_abilities
from modi.config import ENSEMBLE_NAME, VENDORS, ModelConfig
from modi.errors import ConfigError, explain
from modi.providers import dialects, transport
from modi.providers.dialects import DIALECTS, GENERIC, Dialect
from modi.providers.remote import RemoteProvider
from modi.providers.shape import read_shape

TIMEOUT_S = 10
# An address that lists more is a provider's catalogue, from which the user must choose.
MAX_MODELS = 20
_CHOOSE = "Name those that you want with --model."
_PASS_A_KEY = "Put the key in a variable, and pass --api-key-env."
# The cap must cover an answer that is all thinking.
_UNITS = {
    "input_mtok": "input",
    "output_mtok": "output",
    "output_reasoning_mtok": "output",
    "cache_read_mtok": "cached_input",
    "cache_write_mtok": "cache_write",
}
# Charged on a plain chat, and not by its tokens.
_FEES = ("requests_kcount", "output_citation_mtok", "input_text_messages_kcount")
_SIZE_IN_NAME = re.compile(r"(?<![a-z\d.])(a?)(\d+(?:\.\d+)?)([bm])(?![a-z\d])", re.IGNORECASE)


class Found(NamedTuple):
    """One model's entry for a pool file, and what its reader should know."""

    entry: dict[str, Any]
    notes: list[str]


async def discover(
    urls: list[str],
    api_key: str | None,
    wanted: Collection[str] = (),
    make_calls: bool = True,
    provider: str | None = None,
) -> list[Found]:
    """One entry for each served model, or each of those `wanted`; one at several addresses has replicas."""
    found: dict[str, Found] = {}
    async with transport.open_session() as session:
        for url, address in {each.url[0]: each for each in (_address(url, provider) for url in urls)}.items():
            for listed, dialect in await _served(address, api_key, session, wanted):
                if listed["id"] not in found:
                    found[listed["id"]] = _described(listed, url, dialect)
                found[listed["id"]].entry["url"].append(url)
        for name in wanted:
            if not any(dialects.is_listed_as(name, served) for served in found):
                raise ConfigError(f"--model: no address lists {name!r}. Give its id as /v1/models spells it.")
        taken = [*map(_short_name, found), ENSEMBLE_NAME, "paper"]
        for served, each in found.items():
            if make_calls:
                await _add_abilities(each, api_key, session)
            if taken.count(_short_name(served)) == 1:
                each.entry["name"] = _short_name(served)
            if len(each.entry["url"]) == 1:
                each.entry["url"] = each.entry["url"][0]
    return list(found.values())


def _address(url: str, provider: str | None) -> ModelConfig:
    """An address as a model's entry: its base URL, and the provider and the model where it names them."""
    url = (url if "://" in url else f"http://{url}").rstrip("/")
    if "generativelanguage.googleapis.com" in url:
        provider = provider or "gemini"
    try:
        address = ModelConfig.model_validate({"name": "any", "url": url, "provider": provider})
    except ValidationError as error:
        raise ConfigError(explain(error)) from None
    if URL(url).password:
        raise ConfigError(f"A URL holds a password. {_PASS_A_KEY}")
    return address if address.url[0].count("/") > 2 else address.model_copy(update={"url": [f"{url}/v1"]})


async def _served(
    address: ModelConfig, api_key: str | None, session: aiohttp.ClientSession, wanted: Collection[str]
) -> list[tuple[dict[str, Any], Dialect]]:
    url, known = address.url[0], DIALECTS[address.provider or "generic"]
    named = [({"id": name}, known) for name in ([address.model] if address.model else wanted)]
    if not known.lists_what_it_serves:
        if not named:
            raise ConfigError(f"{url} does not list its deployments. {_CHOOSE}")
        return named
    endpoint = transport.Endpoint(url, known.headers(api_key), session)
    try:
        async with asyncio.timeout(TIMEOUT_S):
            status, body = await endpoint.fetch(url + known.models_path)
            if status in (401, 403) or "API_KEY_INVALID" in str(body.get("error")):
                raise ConfigError(f"{url} wants a key that it knows. {_PASS_A_KEY}")
            models = dialects.listed_models(body)
            if not models and named and known.hosted:
                return named
            if not models:
                advice = "Give its base URL, and perhaps --provider."
                raise ConfigError(f"{url}/models lists no model (HTTP {status}). {advice}")
            if not wanted and len(models) > MAX_MODELS:
                raise ConfigError(f"{url} lists {len(models)} models. {_CHOOSE}")
            return [
                (each, known if address.provider else await dialects.recognize(endpoint, each))
                for each in models
                if not wanted or any(dialects.is_listed_as(name, each["id"]) for name in wanted)
            ]
    except transport.TRANSPORT_ERRORS as error:
        raise ConfigError(f"Cannot reach {url}: {transport.why_unreachable(error)}.") from error


def _described(listed: dict[str, Any], url: str, dialect: Dialect) -> Found:
    served = listed["id"].removeprefix("models/") if dialect.hosted else listed["id"]
    entry: dict[str, Any] = {"name": served, "url": [], "provider": dialect.name, "model": served}
    sold = suggested_prices(served, url, dialect.name) if dialect.hosted or dialect is GENERIC else {}
    size, source = ({}, None) if dialect.hosted else _size_of(listed)
    notes = [f"The size is from {source}."] if source else []
    if sold:
        notes.append("The prices and any context are from genai-prices; check them against your contract.")
    elif not size:
        notes.append("Fill in `params: 7.0e9`, or `usd_per_million: {input: 1.0, output: 4.0}`.")
    return Found(entry | size | sold, notes)


async def _add_abilities(found: Found, api_key: str | None, session: aiohttp.ClientSession) -> None:
    entry, notes = found
    config = ModelConfig.model_validate(entry | {"api_key": api_key, "developer_role": True})
    provider = RemoteProvider(config, session)
    if provider.dialect is GENERIC:  # it may be a gateway
        await provider.probe()
    verdicts = await try_abilities(provider)
    entry["provider"] = provider.dialect.name  # a refused call may have told more than the list did
    if provider.thinks_past_cap:
        entry["thinks_past_cap"] = True
        notes.append("It bills thinking beyond its cap, so each call reserves its whole `context`.")
    elif provider.cap_is_unproven and provider.may_be_paid and "unknown" not in verdicts.values():
        entry["thinks_past_cap"] = False
    for ability, verdict in verdicts.items():
        if verdict == "unknown":
            notes.append(f"The call that tries `{ability}` failed; `modi check` tries again.")
        elif (ability, verdict) == ("developer_role", "works") and entry["provider"] not in VENDORS:
            notes.append("Its template takes `developer`; if trained on that, set `developer_role: true`.")
        else:
            entry[ability] = verdict == "works"


def _short_name(served: str) -> str:
    return served.rstrip("/").rpartition("/")[2].removesuffix(".gguf")


def _size_of(listed: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """A model's size, and its source: the worker if it tells, else the model's config, else its name."""
    if isinstance(meta := listed.get("meta"), dict) and meta.get("n_params"):
        params = meta["n_params"] - meta.get("n_vocab", 0) * meta.get("n_embd", 0)
        return {"params": params}, "the worker; for a mixture of experts, give the active count"
    source = str(listed.get("root") or listed.get("id"))
    if "/" in source and ":" not in source:
        with contextlib.suppress(ConfigError):
            return read_shape(source)._asdict(), "its config"
    if sizes := _SIZE_IN_NAME.findall(_short_name(source).replace("_", "-")):
        # An "A3B" after the total is the active size of a mixture of experts.
        _, number, scale = min(sizes, key=lambda size: not size[0])
        return {"params": round(float(number) * (1e9 if scale.lower() == "b" else 1e6))}, "its name; check it"
    return {}, None


def suggested_prices(model_id: str, url: str, provider: str) -> dict[str, Any]:
    """Pool-file keys, at the highest prices in the data that ships in `genai-prices`. It uses no network.

    None for an unknown model, or one with other fees.
    """
    snapshot = get_snapshot()
    try:
        seller = snapshot.find_provider(None, None, url).id
    except LookupError:
        seller = "google" if provider == "gemini" else provider
    try:
        _, model = snapshot.find_provider_model(model_id, None, seller, None)
    except LookupError:
        return {}
    rates, long_rates, starts = defaultdict[str, float](float), defaultdict[str, float](float), []
    for prices in _still_to_apply(model.prices):
        if any(getattr(prices, fee, None) for fee in _FEES):
            return {}
        for name, unit in _UNITS.items():
            rate = getattr(prices, name, None)
            if isinstance(rate, TieredPrices):
                starts += [tier.start for tier in rate.tiers]
                long_rates[unit] = max([long_rates[unit], *(float(tier.price) for tier in rate.tiers)])
                rate = rate.base
            if rate is not None:
                rates[unit] = max(rates[unit], float(rate))
    if "input" not in rates or "output" not in rates:
        return {}
    if "cached_input" in rates:
        rates["cached_input"] = min(rates["cached_input"], rates["input"])
    if provider in VENDORS and provider != "gemini":
        rates.setdefault("cache_write", rates["input"])  # it has no surcharge, which the default would assume
    long = {unit: max(rates[unit], long_rates[unit]) for unit in ("input", "output")}
    sold = {**rates, "long_prompt": {"above": min(starts), **long}} if starts else dict(rates)
    return {"usd_per_million": sold} | ({"context": model.context_window} if model.context_window else {})


def _still_to_apply(prices: Any) -> list[Any]:
    """The prices of every hour, and any announced. An entry whose date has come replaces all before it."""
    if not isinstance(prices, list):
        return [prices]
    applying: list[Any] = []
    for each in prices:
        if isinstance(each.constraint, StartDateConstraint) and each.constraint.active(datetime.now(UTC)):
            applying.clear()
        applying.append(each.prices)
    return applying
