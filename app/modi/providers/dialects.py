"""The kinds of server: how each is recognized, asked and priced. Nothing else tests a provider's name."""

from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import urlsplit

from modi.config import ProviderName
from modi.core.conversation import Conversation
from modi.providers import transport

# Whose template bounds a prompt that is not counted: an open model's, OpenAI's, or another provider's.
Bound = Literal["bytes", "openai", "hosted"]

_OPEN_MODEL_FIELDS = frozenset({"top_k", "min_p", "repetition_penalty", "chat_template_kwargs"})
_OPENAI_FIELDS = frozenset(
    {"verbosity", "service_tier", "safety_identifier", "reasoning_effort"}
    | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
)
# The options that only some servers take.
EXTENSIONS = _OPEN_MODEL_FIELDS | _OPENAI_FIELDS
# The routes that count a prompt, and the key of the count or the tokens. llama.cpp's needs a second call.
COUNT_KEYS = {"/tokenize": "count", "/apply-template": "tokens", "/chat_tokenize": "tokenize_response"}
_CAPPED_HOSTS = (
    *(".openai.com", ".azure.com", ".anthropic.com", ".googleapis.com", ".amazonaws.com", ".api.aws"),
    *(".deepseek.com", ".mistral.ai", ".moonshot.ai", ".groq.com", ".cerebras.ai", ".fireworks.ai"),
    *(".together.xyz", ".together.ai", ".deepinfra.com", ".openrouter.ai", ".huggingface.co"),
)
_CONTEXT_KEYS = (
    *("max_model_len", "context_length", "context_window", "max_context_length", "max_total_tokens"),
    *("max_input_tokens", "inputTokenLimit"),
)


@dataclass(frozen=True, slots=True)
class Dialect:
    name: ProviderName
    # Finding it
    owners: tuple[str, ...] = ()  # its `owned_by` in the list of models
    signature: tuple[str, str] | None = None  # or a route of its own, and a key of that route's reply
    has_health_route: bool = True
    models_path: str = "/models"
    lists_what_it_serves: bool = True
    output_limit_key: str | None = None  # in that list
    # Asking it
    protocols: tuple[str, ...] = ("chat",)  # a call takes the first that suits it
    key_header: str | None = None  # None: the key is a bearer token
    fixed_headers: tuple[tuple[str, str], ...] = ()
    cap_field: str = "max_tokens"
    extensions: frozenset[str] = _OPEN_MODEL_FIELDS | {"reasoning_effort"}
    running_usage: bool = True  # it can put a count on every chunk
    keeps_alive: bool = True  # a connection outlives a stream
    developer_role: bool = False  # and it takes instructions anywhere in a conversation
    content_parts: bool = True
    top_p_above_zero: bool = False
    top_p_below_one: bool = False
    named_tool_choice: bool = True
    allowed_tools: bool = False
    logprobs_with_tools: bool = True
    stop_as_list: bool = False
    format_as_grammar: bool = False
    thinking_key: str | None = None  # where both its chat and its count read an earlier turn's thinking
    standard_tier: str | None = None  # named in each call, or the account's own setting would decide
    # Pricing it
    counts: tuple[str, ...] = ("/tokenize",)  # the routes of COUNT_KEYS to try
    bound: Bound = "bytes"
    image_tokens: int = 16_384  # the most for one image; here, that of Qwen's vision models
    spare_context: int = 0  # tokens that prompt and cap must leave free
    default_max_tokens: int | None = None  # where its models write less than their context holds
    passes_with_format: int = 1
    hosted: bool = False  # it may think unseen, and write on after a hang-up

    def num_passes(self, conversation: Conversation) -> int:
        """How many times it may generate for one call, each time up to the cap."""
        return self.passes_with_format if conversation.output_format else 1

    def headers(self, api_key: str | None) -> dict[str, str]:
        own = {self.key_header: api_key} if self.key_header and api_key else {}
        return transport.headers_for(None if own else api_key) | own | dict(self.fixed_headers)


GENERIC = Dialect("generic", counts=("/tokenize", "/apply-template"), spare_context=1)
# A generic server that wants a key and money, and cannot count.
HOSTED = replace(
    GENERIC,
    has_health_route=False,
    running_usage=False,
    bound="hosted",
    image_tokens=36_000,  # OpenAI refuses over 30,000 patches, and bills 1.2 tokens for each
    default_max_tokens=8192,
    hosted=True,
)
_VENDOR = replace(HOSTED, counts=(), spare_context=0, default_max_tokens=32_768)
OPENAI = replace(
    _VENDOR,
    name="openai",
    owners=("system", "openai-internal"),
    protocols=("responses", "chat"),
    cap_field="max_completion_tokens",
    extensions=_OPENAI_FIELDS,
    developer_role=True,
    allowed_tools=True,
    standard_tier="default",
    bound="openai",
)
_VENDORS = (
    OPENAI,
    replace(OPENAI, name="azure", owners=(), lists_what_it_serves=False),
    replace(
        _VENDOR,
        name="anthropic",
        models_path="/models?limit=1000",
        output_limit_key="max_tokens",
        protocols=("anthropic",),
        key_header="x-api-key",
        fixed_headers=(("anthropic-version", "2023-06-01"),),  # the later one refuses `temperature`
        extensions=frozenset({"top_k", "reasoning_effort", "safety_identifier"}),
        standard_tier="standard_only",
        image_tokens=5000,
    ),
    replace(
        _VENDOR,
        name="gemini",
        models_path="/models?pageSize=1000",
        output_limit_key="outputTokenLimit",
        protocols=("gemini",),
        key_header="x-goog-api-key",
        extensions=frozenset({"top_k", "reasoning_effort"}),
        image_tokens=5000,
    ),
)
_SELF_HOSTED = (
    Dialect("vllm", owners=("vllm",), top_p_above_zero=True, thinking_key="reasoning"),
    Dialect(
        "llama.cpp",
        owners=("llamacpp",),
        keeps_alive=False,  # though its headers say so
        running_usage=False,
        named_tool_choice=False,
        logprobs_with_tools=False,
        thinking_key="reasoning_content",
        counts=("/apply-template",),
    ),
    Dialect(
        "sglang",
        owners=("sglang",),
        has_health_route=False,  # its /health generates a token
        top_p_above_zero=True,
        spare_context=128,  # for speculative decoding's draft tokens
    ),
    Dialect(
        "ollama",
        signature=("/api/version", "version"),
        has_health_route=False,
        extensions=frozenset({"reasoning_effort"}),
        running_usage=False,
        content_parts=False,  # it makes a message of each part
        named_tool_choice=False,
        thinking_key="reasoning",
        counts=(),
        passes_with_format=2,  # a model thinks freely, and then starts again with the format enforced
    ),
    Dialect(
        "tgi",
        signature=("/info", "max_total_tokens"),
        extensions=frozenset(),
        running_usage=False,
        content_parts=False,
        top_p_above_zero=True,
        top_p_below_one=True,
        stop_as_list=True,
        format_as_grammar=True,
        counts=("/chat_tokenize",),
    ),
)
DIALECTS = {dialect.name: dialect for dialect in (*_SELF_HOSTED, *_VENDORS, GENERIC)}


def keeps_its_cap(url: str) -> bool:
    """Whether thinking counts against the cap there. A local address is the operator's own server."""
    host = urlsplit(url).hostname or ""
    return transport.is_local(host) or f".{host}".endswith(_CAPPED_HOSTS)


def is_gateway(url: str, entries: list[dict[str, Any]]) -> bool:
    """Whether a local server lists a provider's models. LiteLLM calls all of its models OpenAI's."""
    is_relayed = any(each.get("owned_by") in ("openai", "xai") for each in entries)
    return is_relayed and transport.is_local(urlsplit(url).hostname or "")


def listed_models(body: dict[str, Any]) -> list[dict[str, Any]]:
    """The entries of a server's list of models, each with an `id`."""
    listed = body.get("data", body.get("models"))
    entries = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    return [each | {"id": str(each.get("id", each.get("name")))} for each in entries]


def is_listed_as(model_id: str, listed_id: str) -> bool:
    """Whether a listed id is the model's. Google lists `models/ID`, and takes either spelling."""
    return listed_id in (model_id, f"models/{model_id}")


def entry_for(model_id: str, entries: list[dict[str, Any]]) -> dict[str, Any]:
    """The model's entry in a server's list. llama.cpp answers to any name, so a lone entry counts."""
    return next((each for each in entries if is_listed_as(model_id, each["id"]) or len(entries) == 1), {})


def context_of(entry: dict[str, Any]) -> int | None:
    meta = entry.get("meta")
    given = [*map(entry.get, _CONTEXT_KEYS), meta.get("n_ctx") if isinstance(meta, dict) else None]
    return next((each for each in given if type(each) is int and each > 0), None)


async def recognize(endpoint: transport.Endpoint, entry: dict[str, Any]) -> Dialect:
    """A server's dialect: from a model's entry in its list, or else from a route that only one has."""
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
