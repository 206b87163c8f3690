"""The pool file's schema. `modi.pool_file` reads one from disk."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator, model_validator

from modi.core.periods import Period, QuotaUnit
from modi.errors import ConfigError
from modi.request import (
    DEFAULT_MIN_GAIN,
    DEFAULT_TARGET,
    MAX_STAGES,
    Amount,
    Budget,
    Integer,
    Number,
    Options,
    Strict,
    Target,
)

ENSEMBLE_NAME = "modi"
ANONYMOUS = "anonymous"
CAPTURE = "(capture)"  # the key, and the route, of the calls that sample requests
JUDGE = "(judge)"  # the route of that key's calls to the judge
DEFAULT_FUSER = "llm-blender/gen_fuser_3b"
BUILT_IN_PRESETS = {
    "paper": Options(policy="knapsack", fuser="gen-fuser"),
    "llm-blender": Options(policy="all", fuser="gen-fuser", ranker=True),
}


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its message quotes a part of the address, which may be a password
        is_valid = False
    if not is_valid or parts.query:
        raise ValueError("must be an address such as http://127.0.0.1:8000/v1")
    if parts.username:
        raise ValueError("must not hold credentials, which would show in logs; use api_key")
    return url.rstrip("/")


def _header_safe(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", secret.get_secret_value()):
        raise ValueError("must be printable ASCII with no spaces, and not empty")
    return secret


def _file_or_postgresql(location: SecretStr) -> SecretStr | None:
    text = location.get_secret_value().strip().removeprefix("sqlite:///")
    scheme, is_url, _ = text.partition("://")
    if text == ":memory:" or (is_url and scheme not in ("postgresql", "postgres", "postgresql+psycopg")):
        raise ValueError("must be a file such as modi.db, or postgresql://USER:PASSWORD@HOST/NAME")
    # Taken for a file's name, a mistyped address would show its password in messages.
    if not is_url and re.search(r"^postgres[\w+]*:|password\s*=|:.*@", text):
        raise ValueError("write the address as postgresql://USER:PASSWORD@HOST/NAME")
    return SecretStr(text) if text else None


Url = Annotated[str, AfterValidator(_http_url)]
Urls = Annotated[list[Url], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Secret = Annotated[SecretStr, AfterValidator(_header_safe)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Count = Annotated[Integer, Field(ge=1)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Dollars = Annotated[Number, Field(ge=0)]
Days = Annotated[Number, Field(gt=0, le=36500)]

# Models.

ProviderName = Literal[
    "vllm", "llama.cpp", "ollama", "sglang", "tgi", "openai", "azure", "anthropic", "gemini", "generic"
]
# The providers that are spoken to in their own protocol, and the addresses that are known to be theirs.
VENDORS = {
    "anthropic": r"api\.anthropic\.com(/v1)?|.*/anthropic(/v1)?",
    "openai": r"([^/]+\.)?api\.openai\.com(/.*)?",
    "azure": r"[^/]+\.(openai|cognitiveservices|services\.ai)\.azure\.com(/openai(/.*)?)?",
    "gemini": r"generativelanguage\.googleapis\.com(/v1[a-z]*)?",
}
_REMOTE_KEYS = ("provider", "tools", "response_format", "images", "api_key")
_UNCAPPED_HOSTS = (".x.ai", ".aliyuncs.com")
_RESERVED_BODY_KEYS = {
    *("model", "messages", "stream", "stream_options", "tools"),
    *("max_tokens", "max_completion_tokens", "n_predict", "n", "n_cmpl", "best_of", "use_beam_search"),
}


def _vendor_at(url: str) -> str | None:
    address = f"{urlsplit(url).hostname}{urlsplit(url).path.rstrip('/')}"
    return next((name for name, pattern in VENDORS.items() if re.fullmatch(pattern, address)), None)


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
    input: Dollars
    """Dollars for a million prompt tokens."""
    output: Dollars = 0
    """Dollars for a million answer tokens."""


class LongPromptPrices(Prices):
    above: Count
    """A call whose prompt has more tokens is billed wholly at these prices. Cache prices rise as `input`."""


class ModelPrices(Prices):
    output: Dollars
    """Dollars for a million answer tokens."""
    cached_input: Dollars | None = None
    """Dollars for a million prompt tokens that the worker reports as cached. Default: `input`."""
    cache_write: Dollars | None = None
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
    quality: Share | None = None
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
    first_token_timeout_s: Positive | None = None
    """Seconds with no first token after which a call has stalled. Default: a quarter of `timeout_s`;
    none for a hosted model, which may think in silence."""
    idle_timeout_s: Positive | None = None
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
            found = set(map(_vendor_at, urls))
        except ValueError:  # the field's own check words it
            return given
        provider = given.get("provider") or (found.pop() if len(found) == 1 else None)
        if provider == "azure" and (deployment := re.search("/openai/deployments/([^/?]+)", urls[0])):
            given = {**given, "model": given.get("model") or deployment[1]}
        return {**given, "provider": provider, "url": [_base_url(url, provider) for url in urls]}

    @model_validator(mode="after")
    def _suits_its_server(self) -> Self:
        for key in ["background"] if self.url else _REMOTE_KEYS:
            if getattr(self, key):
                raise ValueError(f"{key} is for a model {'without' if self.url else 'with'} a url; remove it")
        if self.provider not in VENDORS:
            return self
        for ability in {"tools", "response_format"} - self.model_fields_set:
            setattr(self, ability, True)
        if self.provider in ("anthropic", "gemini") and "logprobs" not in self.model_fields_set:
            self.logprobs = False
        if (prices := self.usd_per_million) and prices.cache_write is None and self.provider != "gemini":
            # What Anthropic and OpenAI charge for writing to the cache, against the price of input.
            mark = self.extra_body.get("cache_control")
            factor = 2.0 if isinstance(mark, dict) and mark.get("ttl") == "1h" else 1.25
            self.usd_per_million = prices.model_copy(update={"cache_write": factor * prices.input})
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


# API keys.


class Quota(Strict):
    usd: Amount | None = None
    """Money, from each model's prices."""
    flops: Amount | None = None
    """Floating-point operations."""
    tokens: Count | None = None
    """Prompt and answer tokens of every call to a pool model."""
    requests: Count | None = None
    """Requests for an answer. A preview by `/route` does not count."""
    per: Period
    """The calendar period, in UTC, after which the count starts again."""

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if [self.usd, self.flops, self.tokens, self.requests].count(None) != 3:
            raise ValueError("give exactly one of usd, flops, tokens and requests")
        return self

    @cached_property
    def unit(self) -> QuotaUnit:
        units: tuple[QuotaUnit, ...] = get_args(QuotaUnit)
        return next(unit for unit in units if getattr(self, unit))

    @property
    def amount(self) -> float:
        return float(getattr(self, self.unit))


def _distinct(quotas: list[Quota]) -> list[Quota]:
    if len({(quota.unit, quota.per) for quota in quotas}) < len(quotas):
        raise ValueError("two quotas have the same unit and period; keep one")
    return quotas


Quotas = Annotated[list[Quota], AfterValidator(_distinct)]


class KeyConfig(Strict):
    name: Name
    """Shown in logs and metrics in place of the key. Keys of one name share their quotas and records."""
    key: Secret
    """What the client sends as a bearer token, or `sha256:` and that token's digest in hexadecimal."""
    default_budget: Budget | None = None
    """For this key's requests that give no budget."""
    max_budget: Budget | None = None
    """Holds on every request of this key, besides the request's own budget."""
    quotas: Quotas = []
    """The most that it may use in a period, over all replicas. Needs a `database`."""
    max_concurrent: Count | None = None
    """Its requests in progress at once, on each replica. Default: as many as leave others room."""
    models: Annotated[list[str], Field(min_length=1)] | None = None
    """What it may ask for: `modi`, presets and pool models. Default: all."""
    expires: datetime | None = None
    """From this date or time on it is refused. UTC, unless an offset is given."""
    admin: bool = False
    """It may read and score every key's requests."""
    capture: bool = True
    """If false, its prompts and answers are never stored."""

    @field_validator("expires", mode="wrap")
    @classmethod
    def _in_utc(cls, given: Any, parse: Callable[[Any], datetime | None]) -> datetime | None:
        if isinstance(given, int | float) or str(given).isdigit():
            raise ValueError("must be a date such as 2027-06-01")
        moment = parse(given)
        return moment.replace(tzinfo=UTC) if moment and not moment.tzinfo else moment

    @property
    def digest(self) -> bytes:
        secret = self.key.get_secret_value()
        hashed = re.fullmatch(r"sha256:([0-9a-fA-F]{64})", secret)
        return bytes.fromhex(hashed[1]) if hashed else hashlib.sha256(secret.encode()).digest()

    def allows(self, name: str) -> bool:
        return self.models is None or name in self.models

    def restricted_to(self, other: "KeyConfig") -> "KeyConfig":
        """This key, allowed only what both entries allow."""
        loosest_first = sorted([*self.quotas, *other.quotas], key=lambda quota: -quota.amount)
        # Budgets in two units cannot be compared, so there the one in force stays.
        cap, other_cap = self.max_budget, other.max_budget
        if cap is None or (other_cap and all((b or 0) <= (dict(cap)[unit] or 0) for unit, b in other_cap)):
            cap = other_cap
        changes = {
            "admin": self.admin and other.admin,
            "capture": self.capture and other.capture,
            "expires": min(filter(None, (self.expires, other.expires)), default=None),
            "max_concurrent": min(filter(None, (self.max_concurrent, other.max_concurrent)), default=None),
            "models": other.models if self.models is None else list(filter(other.allows, self.models)),
            "quotas": list({(quota.unit, quota.per): quota for quota in loosest_first}.values()),
            "max_budget": cap,
        }
        return self.model_copy(update=changes)


# The service.


class StorageConfig(Strict):
    keep_days: Days = 90
    """How long the record of each request, and the totals by `user`, are kept. Other totals stay."""
    spool_dir: Path | None = None
    """Where records wait while the database is down. Default: beside a SQLite file, or else in the user's
    data folder."""
    max_buffered_records: Count = 100_000
    """Records that wait in memory if that folder fails too; later ones are dropped, and counted."""
    hold_expiry_s: Annotated[Number, Field(ge=1, le=3600)] = 30
    """The holds of a replica that has not been heard from for this long expire."""


class SamplingConfig(Strict):
    keep_days: Days = 30
    """How long the prompts and answers of sampled requests are kept."""
    quotas: Quotas = []
    """The most that the calls for samples and the judge may use."""


class AutopilotConfig(SamplingConfig):
    spend: Annotated[Number, Field(gt=0, le=100)] = 0.1
    """The most that sampling and judging may add, as a share of what the baseline would have cost."""
    judge: str | None = None
    """The pool model that compares answers that differ. Default: the baseline."""
    shadow: bool = False
    """Learn, and report what would be saved, but change no answer."""


class CaptureConfig(SamplingConfig):
    share: Share = 0.02
    """The share of routed requests that is stored, and also put to the other models."""
    min_agreement: Share | None = None
    """The agreement with the baseline below which to alert. Default: what the requests' targets allow."""


class ServerConfig(Strict):
    max_body_bytes: Count = 32 * 1024 * 1024
    """The largest request body, except on `/eval` routes."""
    max_eval_body_bytes: Count = 32 * 1024 * 1024
    """The largest request body on `/eval` routes."""
    max_requests: Count = 512
    """Requests in progress at once; one more gets a 503."""
    drain_s: Annotated[Integer, Field(ge=0)] = 130
    """Seconds that requests in progress get to finish after SIGTERM."""


class CacheConfig(Strict):
    ttl_s: Positive = 3600
    """Seconds for which an answer is given again."""
    max_mb: Positive = 64
    """Megabytes of memory on each replica. The answers used longest ago make room."""


def _url_as_entry(given: object) -> object:
    return {"url": given} if isinstance(given, str) else given


class PoolConfig(Strict):
    models: Annotated[list[ModelConfig], Field(min_length=1)]
    """The pool."""
    embedding_models: list[EmbeddingConfig] = []
    """The models that `/v1/embeddings` passes requests to."""
    router: Path | None = None
    """A folder written by `modi train`, relative to the pool file."""
    router_is_optional: bool = False
    """Serve without the router until its folder exists."""
    router_usd_per_million: Prices | None = None
    """The price of the router's encoder. Default: free."""
    fuser: Annotated[FuserConfig | None, BeforeValidator(_url_as_entry)] = None
    """GEN-FUSER. An address alone stands for `{url: ...}`."""
    ranker: RankerConfig | None = None
    """A model that scores answers, for fuser `select` and the preset `llm-blender`."""
    synthesizer: str | None = None
    """The pool model that merges answers. If set, fuser `auto` uses it for answers with no vote."""
    answer_pattern: re.Pattern[str] | None = None
    """A regular expression that finds the final answer for `vote`: its first group, or the whole match."""
    default_budget: Budget | None = None
    """For requests that give no budget. Default: room for whole answers."""
    default_target: Target | None = None
    """For requests that give no `budget`, `target` or `min_gain`. Default: `{quality_loss: 0.005}`, unless
    this file sets `min_gain`."""
    presets: dict[Name, Options] = {}
    """Named defaults for request fields."""
    baseline_model: str | None = None
    """The model that you would call without modi. Default: the best one in the router's training, else the
    one with the highest `quality`, else the largest."""
    nominal_answer_tokens: Count = 256
    """The answer length behind `fraction` budgets, and the expected length until a router is trained."""
    min_answer_tokens: Count = 16
    """A model is asked only if it can be given this many tokens."""
    max_answer_tokens: Count = 4096
    """The cap on an answer with no `max_tokens`. A named budget or model lifts it to a known context."""
    max_stages: Annotated[Integer, Field(ge=1, le=MAX_STAGES)] = 4
    """For requests that give no `max_stages`."""
    min_gain: Share = DEFAULT_MIN_GAIN
    """For requests that give no `min_gain`."""
    timeout_s: Annotated[Number, Field(gt=0, le=3600)] = 120
    """For requests that give no `timeout_s`. It does not end a stream whose text is flowing."""
    max_wait_s: Annotated[Number, Field(gt=0, le=3600)] = 10
    """For streams that give no `max_wait_s`. It ends the holding, but then waits for the best model."""
    api_keys: list[KeyConfig] = []
    """If any are listed, every route that does work needs one."""
    database: Annotated[SecretStr, AfterValidator(_file_or_postgresql)] | None = None
    """A SQLite file, relative to the pool file, or a `postgresql://` address. Absent: nothing is stored."""
    storage: StorageConfig = StorageConfig()
    """What the database keeps, and for how long."""
    autopilot: AutopilotConfig | None = None
    """Learn from samples of the traffic where cheaper models lose nothing. It stores their text."""
    capture: CaptureConfig | None = None
    """In place of `autopilot`: store a share of requests, for `modi learn`. With neither, no text is kept."""
    cache: CacheConfig | None = None
    """Answer a key's exact repeat at temperature 0 from memory, for free. Absent: no answer is kept."""
    server: ServerConfig = ServerConfig()
    """Limits of the HTTP service."""

    _file: Path | None = None
    _awaited_router: Path | None = None

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def named_router(self) -> Path | None:
        """The router's folder, even if it is optional and not there yet."""
        return self.router or self._awaited_router

    @property
    def sampling(self) -> SamplingConfig | None:
        return self.autopilot or self.capture

    @property
    def opted_out_keys(self) -> set[str]:
        """The names of the keys whose text may not be stored."""
        return {key.name for key in self.api_keys if not key.capture}

    @property
    def quotas_by_key(self) -> dict[str, list[Quota]]:
        of_capture = {CAPTURE: self.sampling.quotas} if self.sampling else {}
        return {key.name: key.quotas for key in self.api_keys} | of_capture

    @contextmanager
    def blame(self, key: str, fix: str = "") -> Iterator[None]:
        """Name the file and the key in any ConfigError raised inside."""
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"{self._file or 'pool'}: {key}: {error.message} {fix}".rstrip()) from error

    @property
    def all_presets(self) -> dict[str, Options]:
        """The pool file's presets, and the built-in ones whose names no model has taken."""
        names = {model.name for model in self.models}
        return {name: each for name, each in BUILT_IN_PRESETS.items() if name not in names} | self.presets

    @property
    def usual_target(self) -> Target | None:
        return self.default_target or (None if "min_gain" in self.model_fields_set else DEFAULT_TARGET)

    def read_from(self, file: Path) -> Self:
        """Make its paths relative to that file, so that it works from any directory."""

        def beside(path: Path | str) -> Path:
            return file.parent / Path(path).expanduser()

        def folder_or_hub_id(name: str) -> str:
            return str(beside(name)) if name.startswith((".", "~")) or beside(name).is_dir() else name

        self._file, self.router = file, self.router and beside(self.router)
        if self.router and self.router_is_optional and not self.router.exists():
            self.router, self._awaited_router = None, self.router
        if self.database and "://" not in (location := self.database.get_secret_value()):
            self.database = SecretStr(str(beside(location)))
        self.storage.spool_dir = self.storage.spool_dir and beside(self.storage.spool_dir)
        if self.fuser:
            self.fuser.model = folder_or_hub_id(self.fuser.model)
        if self.ranker:
            self.ranker.model = folder_or_hub_id(self.ranker.model)
        for model in self.models:
            model.tokenizer = model.tokenizer and folder_or_hub_id(model.tokenizer)
            model.model = model.model if model.url else folder_or_hub_id(model.model_id)
        return self

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        for fault in chain(self._name_faults(), self._key_faults(), self._other_faults()):
            raise ValueError(fault)
        return self

    def _name_faults(self) -> Iterator[str]:
        if ENSEMBLE_NAME in self.presets:
            yield f"presets.{ENSEMBLE_NAME}: that name means the ensemble itself; choose another"
        taken = {ENSEMBLE_NAME, *self.all_presets}
        for section in ("models", "embedding_models"):
            for index, model in enumerate(getattr(self, section)):
                if model.name in taken:
                    yield (
                        f"{section}[{index}].name: {model.name!r} already names a model, a preset or the "
                        "ensemble; choose another, and list replicas under one `url`"
                    )
                taken.add(model.name)
        known = ", ".join(sorted(taken))
        for index, key in enumerate(self.api_keys):
            for name in sorted({*(key.models or ())} - taken):
                yield f"api_keys[{index}].models: {name!r} is not known; use one of {known}"

    def _key_faults(self) -> Iterator[str]:
        first_of_name: dict[str, KeyConfig] = {}
        first_of_digest: dict[bytes, int] = {}
        names = {model.name for model in self.models}
        for index, key in enumerate(self.api_keys):
            where = f"api_keys[{index}]"
            if first_of_digest.setdefault(key.digest, index) != index:
                yield f"{where}.key: repeats an earlier key; give each its own"
            if key.name == CAPTURE:
                yield f"{where}.name: {CAPTURE} stands for capture's own spending; choose another"
            if key.quotas != first_of_name.setdefault(key.name, key).quotas:
                yield f"{where}.quotas: keys named {key.name!r} share their quotas; give each the same"
            if key.quotas and not self.database:
                yield f"{where}.quotas: they need a database; add `database: modi.db`"
            yield from self._unpriced(f"{where}.default_budget", [key.default_budget])
            yield from self._unpriced(f"{where}.max_budget", [key.max_budget])
            reached = key.models if names.issuperset(key.models or ()) else None
            yield from self._unpriced(f"{where}.quotas", key.quotas, reached)

    def _other_faults(self) -> Iterator[str]:
        sampler = "autopilot" if self.autopilot else "capture"
        if self.autopilot and self.capture:
            yield "capture: autopilot takes its own samples; remove it, and move any `quotas` there"
        if self.sampling and not self.database:
            yield f"{sampler}: samples need a database; add `database: modi.db`"
        yield from self._unknown("synthesizer", self.synthesizer)
        yield from self._unknown("baseline_model", self.baseline_model)
        yield from self._unknown("autopilot.judge", self.autopilot.judge if self.autopilot else None)
        yield from self._unpriced("default_budget", [self.default_budget])
        yield from self._unpriced(f"{sampler}.quotas", self.quotas_by_key.get(CAPTURE, []))
        for name, preset in self.presets.items():
            if preset.fuser == "gen-fuser" and self.fuser is None:
                yield f"presets.{name}.fuser: gen-fuser needs a `fuser` entry; add one"
            if preset.ranker and self.ranker is None:
                yield f"presets.{name}.ranker: it needs a `ranker` entry; add one"
            yield from self._unknown(f"presets.{name}.models", *preset.models or ())
            yield from self._unpriced(f"presets.{name}.budget", [preset.budget], preset.models)

    def _unknown(self, where: str, *names: str | None) -> Iterator[str]:
        known = [model.name for model in self.models]
        for name in names:
            if name is not None and name not in known:
                yield f"{where}: {name!r} is not in the pool; use one of {', '.join(known)}"

    def _unpriced(
        self, where: str, limits: Sequence[Budget | Quota | None], names: list[str] | None = None
    ) -> Iterator[str]:
        """A limit in money needs a price for each model that it covers: those named, or else all."""
        for index, model in enumerate(self.models if any(each and each.usd for each in limits) else ()):
            if not model.usd_per_million and (not names or model.name in names):
                fix = f"add models[{index}].usd_per_million: {{input: ..., output: ...}}"
                yield f"{where}: it is in money, but {model.name!r} has no price; {fix}"
