"""A pool file's models and fuser."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from modi.config.fields import Count, Name, Secret, Url, Urls
from modi.request import Integer, Number, Strict

DEFAULT_FUSER = "llm-blender/gen_fuser_3b"
ProviderName = Literal["vllm", "llama.cpp", "ollama", "sglang", "tgi", "openai", "generic"]

_RESERVED_BODY_KEYS = {
    *("model", "messages", "stream", "stream_options", "tools"),
    *("max_tokens", "max_completion_tokens", "n_predict", "n", "n_cmpl", "best_of", "use_beam_search"),
}
_REMOTE_KEYS = ("provider", "tools", "response_format", "images", "api_key")
_OPENAI_HOSTS = (".api.openai.com", ".openai.azure.com")
_UNCAPPED_HOSTS = (".x.ai", ".aliyuncs.com")


def is_openai(url: str) -> bool:
    return f".{urlsplit(url).hostname}".endswith(_OPENAI_HOSTS)


class Prices(Strict):
    input: Annotated[Number, Field(ge=0)]
    """Dollars for a million prompt tokens."""
    output: Annotated[Number, Field(ge=0)] = 0
    """Dollars for a million answer tokens."""


class ModelPrices(Prices):
    output: Annotated[Number, Field(ge=0)]
    """Dollars for a million answer tokens."""
    cached_input: Annotated[Number, Field(ge=0)] | None = None
    """Dollars for a million prompt tokens that the worker reports as cached. Default: `input`."""
    cache_write: Annotated[Number, Field(ge=0)] | None = None
    """Dollars for a million prompt tokens written to the cache. A call reserves this where it is above
    `input`. Default: 1.25 times `input` for provider `anthropic`, and else `input`."""

    @model_validator(mode="after")
    def _cached_is_no_dearer(self) -> Self:
        if (self.cached_input or 0) > self.input:
            raise ValueError("cached_input must not be above input, which is what a call reserves")
        return self


class ModelConfig(Strict):
    name: Name
    """The model's name in requests, replies, records and metrics."""
    url: Urls = []
    """An OpenAI-compatible base URL, or a list of replicas. Absent: run in this process."""
    provider: ProviderName | None = None
    """The kind of server, which sets how calls are worded. Default: what it says of itself."""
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
    """Sent to the worker as a bearer token."""
    token_margin: Annotated[Integer, Field(ge=0)] = 0
    """Extra tokens reserved on each call, for a worker that runs past its cap."""
    thinks_past_cap: bool | None = None
    """Its provider bills thinking beyond `max_tokens`, so a call reserves the whole context. Default: true
    for Grok and on Alibaba's API, unless it has a `token_margin`. It turns true once a bill shows it."""
    first_token_timeout_s: Annotated[Number, Field(gt=0)] | None = None
    """Seconds with no first token after which a call has stalled. Default: a quarter of `timeout_s`;
    none for a hosted model, which may think in silence."""
    idle_timeout_s: Annotated[Number, Field(gt=0)] | None = None
    """The same, between tokens."""
    logprobs: bool = True
    """Ask for log-probabilities where the router has a use for them."""
    extra_body: dict[str, Any] = {}
    """Added to every call's body, for example to switch thinking off."""
    usd_per_million: ModelPrices | None = None
    """Prices, needed for budgets in money."""
    tools: bool = False
    """The worker can call tools. Default: true for provider `openai`."""
    response_format: bool = False
    """The worker honours `response_format`. Default: true for provider `openai`."""
    images: bool = False
    """The model reads images."""
    image_tokens: Count | None = None
    """The most tokens that one image is billed as, which a call reserves. Default: by provider."""
    developer_role: bool | None = None
    """The model knows the role `developer`; if not, it gets `system`. Default: true for `openai`."""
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

    def may_be_sent(self, ability: str, is_named: bool) -> bool:
        """Where a client names this model, its worker has the say, unless the pool file rules it out."""
        return getattr(self, ability) or (
            is_named and bool(self.url) and ability not in self.model_fields_set
        )

    @model_validator(mode="after")
    def _openai_needs_no_marks(self) -> Self:
        if self.provider is None and self.url and all(map(is_openai, self.url)):
            self.provider = "openai"
        if self.provider == "openai":
            for ability in {"tools", "response_format"} - self.model_fields_set:
                setattr(self, ability, True)
        return self

    @model_validator(mode="after")
    def _keys_suit_the_backend(self) -> Self:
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
