"""How each kind of server departs from OpenAI's chat API. Nothing else tests a provider's name."""

from dataclasses import dataclass

from modi.config.models import ProviderName
from modi.core.conversation import Conversation
from modi.providers.tokens import Bound

_OPEN_MODEL_FIELDS = frozenset({"top_k", "min_p", "repetition_penalty", "chat_template_kwargs"})
_OPENAI_FIELDS = frozenset(
    {"verbosity", "service_tier", "safety_identifier"}
    | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
)
# The fields that only some servers take.
EXTENSIONS = _OPEN_MODEL_FIELDS | _OPENAI_FIELDS | {"reasoning_effort"}


@dataclass(frozen=True, slots=True)
class Dialect:
    name: ProviderName
    # Finding it
    owners: tuple[str, ...] = ()  # its `owned_by` in /v1/models
    signature: tuple[str, str] | None = None  # or a route of its own, and a key of that route's reply
    health_path: str | None = "/health"
    # Asking it
    cap_field: str = "max_tokens"
    extensions: frozenset[str] = _OPEN_MODEL_FIELDS | {"reasoning_effort"}
    running_usage: bool = True  # it can put a count on every chunk
    keeps_alive: bool = True  # a connection outlives a stream
    developer_role: bool = False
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
    counts: tuple[str, ...] = ("tokenize",)  # the ways of `WorkerCounter` to try
    bound: Bound = "bytes"  # on a prompt that is not counted
    spare_context: int = 0  # tokens that prompt and cap must leave free
    default_max_tokens: int | None = None  # where its models write less than their context holds
    passes_with_format: int = 1
    hosted: bool = False  # it may think unseen, and write on after a hang-up

    def num_passes(self, conversation: Conversation) -> int:
        """How many times it may generate for one call, each time up to the cap."""
        return self.passes_with_format if conversation.output_format else 1


GENERIC = Dialect("generic", counts=("tokenize", "apply_template"), spare_context=1)
# A generic server that wants a key and money, and cannot count.
HOSTED = Dialect(
    "generic",
    health_path=None,
    running_usage=False,
    counts=GENERIC.counts,
    bound="hosted",
    spare_context=1,
    default_max_tokens=8192,
    hosted=True,
)
OPENAI = Dialect(
    "openai",
    owners=("system", "openai-internal"),
    health_path=None,
    cap_field="max_completion_tokens",
    extensions=_OPENAI_FIELDS | {"reasoning_effort"},
    running_usage=False,
    developer_role=True,
    allowed_tools=True,
    counts=(),
    standard_tier="default",
    bound="openai",
    default_max_tokens=32768,
    hosted=True,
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
        counts=("apply_template",),
    ),
    Dialect(
        "sglang",
        owners=("sglang",),
        health_path=None,  # its /health generates a token
        top_p_above_zero=True,
        spare_context=128,  # for speculative decoding's draft tokens
    ),
    Dialect(
        "ollama",
        signature=("/api/version", "version"),
        health_path=None,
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
        counts=("chat_tokenize",),
    ),
)
DIALECTS = {dialect.name: dialect for dialect in (*_SELF_HOSTED, OPENAI, GENERIC)}
