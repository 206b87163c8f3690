"""A pool file's models and fuser."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from modi.config.fields import Count, Name, Secret, Url, Urls
from modi.request import Integer, Number, Strict

DEFAULT_FUSER = "llm-blender/gen_fuser_3b"
ProviderName = Literal[
    "vllm", "llama.cpp", "ollama", "sglang", "tgi", "openai", "azure", "anthropic", "gemini", "generic"
]
# The providers that are spoken to in their own protocol.
VENDORS = ("openai", "azure", "anthropic", "gemini")
# What Anthropic and OpenAI charge for writing to the cache, against the price of input; and for an hour.
CACHE_WRITE_FACTOR, HOUR_CACHE_WRITE_FACTOR = 1.25, 2.0

_RESERVED_BODY_KEYS = {
    *("model", "messages", "stream", "stream_options", "tools"),
    *("max_tokens", "max_completion_tokens", "n_predict", "n", "n_cmpl", "best_of", "use_beam_search"),
}
_REMOTE_KEYS = ("provider", "tools", "response_format", "images", "api_key")
_VENDOR_ADDRESSES: dict[ProviderName, str] = {
    "anthropic": r"api\.anthropic\.com(/v1)?|.*/anthropic(/v1)?",
    "openai": r"([^/]+\.)?api\.openai\.com(/.*)?",
    "azure": r"[^/]+\.(openai|cognitiveservices|services\.ai)\.azure\.com(/openai(/.*)?)?",
    "gemini": r"generativelanguage\.googleapis\.com(/v1[a-z]*)?",
}
_UNCAPPED_HOSTS = (".x.ai", ".aliyuncs.com")


def vendor_at(url: str) -> ProviderName | None:
    """The provider that an address is known to belong to."""
    parts = urlsplit(url)
    address = f"{parts.hostname}{parts.path.rstrip('/')}"
    return next((name for name, pattern in _VENDOR_ADDRESSES.items() if re.fullmatch(pattern, address)), None)


def _base_url(url: str, provider: object) -> str:
    """Where a provider's routes begin, from the address that its portal or its SDK shows."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    if provider == "azure" and (not path or "/openai" in path):
        return parts._replace(path=path.partition("/openai")[0] + "/openai/v1", query="").geturl()
    if provider == "anthropic":
        return parts._replace(path=path.removesuffix("/v1") + "/v1").geturl()
    if provider == "gemini":
        return parts._replace(path=path.removesuffix("/openai") or "/v1beta").geturl()
    return url


class Prices(Strict):
    input: Annotated[Number, Field(ge=0)]
    """Dollars for a million prompt tokens."""
    output: Annotated[Number, Field(ge=0)] = 0
    """Dollars for a million answer tokens."""


class LongPromptPrices(Prices):
    above: Count
    """A call whose prompt has more tokens is billed wholly at these prices. Cache prices rise as `input`."""


class ModelPrices(Prices):
    output: Annotated[Number, Field(ge=0)]
    """Dollars for a million answer tokens."""
    cached_input: Annotated[Number, Field(ge=0)] | None = None
    """Dollars for a million prompt tokens that the worker reports as cached. Default: `input`."""
    cache_write: Annotated[Number, Field(ge=0)] | None = None
    """Dollars for a million prompt tokens written to the cache. A call reserves this where it is above
    `input`. Default: 1.25 times `input` for `anthropic`, `openai` and `azure`, and else `input`."""
    long_prompt: LongPromptPrices | None = None
    """The dearer prices that some providers have for long prompts."""

    @model_validator(mode="after")
    def _the_dearest_is_reserved(self) -> Self:
        if (long := self.long_prompt) and (long.input < self.input or long.output < self.output):
            raise ValueError("long_prompt needs an input and an output that are not below the usual ones")
        if (self.cached_input or 0) > self.input:
            raise ValueError("cached_input must not be above input, which is what a call reserves")
        return self


class ModelConfig(Strict):
    name: Name
    """The model's name in requests, replies, records and metrics."""
    url: Urls = []
    """A base URL, or a list of replicas. Absent: run in this process."""
    provider: ProviderName | None = None
    """The kind of server, which sets the protocol. Default: by its address, or what it says of itself."""
    model: str | None = None
    """Hub id, folder or served name. Default: `name`."""
    params: Annotated[Number, Field(ge=1)] | None = None
    """Non-embedding parameters (active ones, for a mixture of experts). Default: from the model's config.
    A remote model with prices can do without."""
    layers: Count | None = None
    """With `hidden_size`, adds the cost of attention."""
    hidden_size: Count | None = None
    """The model's width."""
    quality: Annotated[Number, Field(ge=0, le=1)] | None = None
    """The prior used when no router knows the model. Default: rises with size."""
    tokenizer: str | None = None
    """Hub id or folder of a tokenizer with the chat template, to count prompts without asking the worker."""
    context: Count | None = None
    """Most tokens of prompt plus answer. Default: what the worker reports."""
    max_output_tokens: Count | None = None
    """The most that it is asked to write."""
    api_key: Secret | None = None
    """Sent as a bearer token, or in the provider's own header."""
    token_margin: Annotated[Integer, Field(ge=0)] = 0
    """Extra tokens reserved on each call, for a worker that runs past its cap."""
    thinks_past_cap: bool | None = None
    """Its provider bills thinking beyond `max_tokens`, so a call reserves the whole context. Default: true
    for Grok and for hosts not known to be safe, unless it has a `token_margin`. A bill can turn it true."""
    first_token_timeout_s: Annotated[Number, Field(gt=0)] | None = None
    """Seconds with no first token after which a call has stalled. Default: a quarter of `timeout_s`;
    none for a hosted model, which may think in silence."""
    idle_timeout_s: Annotated[Number, Field(gt=0)] | None = None
    """The same, between tokens. Default: a quarter of `timeout_s`; all of it for a hosted model."""
    logprobs: bool = True
    """Ask for log-probabilities where the router has a use for them."""
    extra_body: dict[str, Any] = {}
    """Added to every call's body, for example to switch thinking off."""
    usd_per_million: ModelPrices | None = None
    """Prices, needed for budgets in money."""
    tools: bool = False
    """The worker can call tools. Default: true for `openai`, `azure`, `anthropic` and `gemini`."""
    response_format: bool = False
    """The worker honours `response_format`. Default: true for `openai`, `azure`, `anthropic` and `gemini`."""
    images: bool = False
    """The model reads images."""
    image_tokens: Count | None = None
    """The most tokens that one image is billed as, which a call reserves. Default: by provider."""
    developer_role: bool | None = None
    """It knows the role `developer`; if not, it gets `system`. Default: true for `openai` and `azure`."""
    thinks_first: bool = False
    """The chat template opens a think tag, so all text before the closing tag is thinking."""
    background: bool = False
    """For a model in this process: serve without it until it has downloaded and loaded."""

    @property
    def model_id(self) -> str:
        return self.model or self.name

    @property
    def is_paid(self) -> bool:
        return bool(self.api_key and self.usd_per_million)

    @property
    def is_known_to_think_past_cap(self) -> bool:
        if self.thinks_past_cap is not None or self.token_margin:
            return bool(self.thinks_past_cap)
        if "non-reasoning" in self.model_id or self.extra_body.get("enable_thinking") is False:
            return False
        is_grok = bool(self.api_key) and "grok" in self.model_id.lower()
        return is_grok or any(f".{urlsplit(url).hostname}".endswith(_UNCAPPED_HOSTS) for url in self.url)

    @property
    def takes_cache_marks(self) -> bool:
        """Whether `cache_control` is sent. A gateway gets it only where the pool file gives its price."""
        is_priced = self.usd_per_million is not None and self.usd_per_million.cache_write is not None
        return self.provider == "anthropic" or (is_priced and self.provider not in VENDORS)

    @property
    def needs_cache_marks(self) -> bool:
        """Whether it caches nothing without them."""
        return self.provider == "anthropic" or (self.takes_cache_marks and "claude" in self.model_id.lower())

    def may_be_sent(self, ability: str, is_named: bool) -> bool:
        """Where a client names this model, its worker has the say, unless the pool file rules it out.

        Images need the pool file's word, since some servers drop them in silence.
        """
        is_open = bool(self.url) and ability != "images" and ability not in self.model_fields_set
        return getattr(self, ability) or (is_named and is_open)

    @model_validator(mode="before")
    @classmethod
    def _with_a_vendors_address(cls, given: Any) -> Any:
        """Take the provider and its base URL from the address, and on Azure also the deployment's name."""
        urls = given.get("url") if isinstance(given, dict) else None
        urls = [urls] if isinstance(urls, str) else urls
        if not (urls and isinstance(urls, list) and all(isinstance(url, str) for url in urls)):
            return given
        try:
            found = set(map(vendor_at, urls))
        except ValueError:  # the field's own check words it
            return given
        provider = given.get("provider") or (found.pop() if len(found) == 1 else None)
        if provider == "azure" and (deployment := re.search("/openai/deployments/([^/?]+)", urls[0])):
            given = {**given, "model": given.get("model") or deployment[1]}
        return {**given, "provider": provider, "url": [_base_url(url, provider) for url in urls]}

    @model_validator(mode="after")
    def _with_a_vendors_defaults(self) -> Self:
        if self.provider in VENDORS:
            gives_logprobs = self.provider in ("openai", "azure")
            defaults = {"tools": True, "response_format": True} | (
                {} if gives_logprobs else {"logprobs": False}
            )
            for ability in defaults.keys() - self.model_fields_set:
                setattr(self, ability, defaults[ability])
            if (prices := self.usd_per_million) and prices.cache_write is None and self.provider != "gemini":
                mark = self.extra_body.get("cache_control")
                is_long = isinstance(mark, dict) and mark.get("ttl") == "1h"
                factor = HOUR_CACHE_WRITE_FACTOR if is_long else CACHE_WRITE_FACTOR
                self.usd_per_million = prices.model_copy(update={"cache_write": factor * prices.input})
        return self

    @model_validator(mode="after")
    def _keys_suit_the_url(self) -> Self:
        for key in ("background",) if self.url else _REMOTE_KEYS:
            if getattr(self, key):
                raise ValueError(f"{key} is for a model {'without' if self.url else 'with'} a url; remove it")
        return self

    @field_validator("extra_body")
    @classmethod
    def _keeps_the_cap(cls, body: dict[str, Any]) -> dict[str, Any]:
        if reserved := sorted(_RESERVED_BODY_KEYS & body.keys()):
            raise ValueError(f"remove {', '.join(reserved)}: modi controls that to keep the budget")
        return body


class EmbeddingConfig(Strict):
    name: Name
    """The model's name in requests and records."""
    url: Annotated[Urls, Field(min_length=1)]
    """An OpenAI-compatible base URL, or a list of replicas."""
    model: str | None = None
    """Its served name. Default: `name`."""
    api_key: Secret | None = None
    """Sent to the worker."""
    params: Annotated[Number, Field(ge=1)] | None = None
    """Non-embedding parameters, needed for budgets and quotas in FLOPs."""
    usd_per_million: Prices | None = None
    """Its price, as `input`; needed for budgets and quotas in money."""


class FuserConfig(Strict):
    url: Url | None = None
    """A running `modi-fuser` server. Absent: run in this process."""
    model: str = DEFAULT_FUSER
    """Hub id or folder of the GEN-FUSER to run in this process."""
    top_k: Annotated[Integer, Field(ge=2, le=8)] = 3
    """How many of the best answers it reads."""
    usd_per_million: Prices | None = None
    """Prices. Default: free."""


class RankerConfig(Strict):
    model: str
    """Hub id or folder of a reward model, a cross-encoder or PairRM. It runs in this process."""
    max_tokens: Annotated[Integer, Field(ge=64)] = 2048
    """The most that it reads in one pass, where its own window is longer."""
    usd_per_million: Prices | None = None
    """The price of the tokens that it reads, as `input`. Default: free."""
