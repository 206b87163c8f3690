"""What a caller may ask of the engine."""

from functools import cached_property
from typing import Annotated, Any, Literal, NotRequired, Self

import orjson
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    model_validator,
    with_config,
)
from typing_extensions import TypedDict

from modi.core.chat_format import check_limits, read_chat
from modi.core.conversation import Conversation

PolicyName = Literal["auto", "knapsack", "single", "all", "random", "frugalgpt", "hybrid-llm"]
FuserName = Literal["auto", "gen-fuser", "vote", "select", "synthesize"]

MAX_MESSAGES = 10_000  # an agent's context fills first, which it can recover from
MAX_CONTENT_PARTS = 2048
MAX_KEYS = 200
MAX_STAGES = 16
DEFAULT_MIN_GAIN = 0.002


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


Number = Annotated[float, BeforeValidator(_not_boolean)]
Integer = Annotated[int, BeforeValidator(_not_boolean)]
Amount = Annotated[Number, Field(ge=1e-30, le=1e30)]
StopText = Annotated[str, Field(min_length=1, max_length=1000)]


class Strict(BaseModel):
    """Refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _has_few_keys(cls, given: Any) -> Any:
        """Refuse too many keys at once, since an error would be built for every unknown one."""
        if isinstance(given, dict) and len(given) > MAX_KEYS:
            raise ValueError(f"it has over {MAX_KEYS} fields")
        return given


class Budget(Strict):
    """A hard cap, in exactly one unit."""

    flops: Amount | None = None
    """Floating-point operations."""
    usd: Amount | None = None
    """Money, from each model's prices."""
    fraction: Amount | None = None
    """That share of asking every model in the pool for a nominal answer and fusing."""

    @model_validator(mode="before")
    @classmethod
    def _positive(cls, given: Any) -> Any:
        for unit, amount in given.items() if isinstance(given, dict) else ():
            if isinstance(amount, int | float) and not amount > 0:
                raise ValueError(f"{unit} must be a number above zero")
        return given

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if [self.flops, self.usd, self.fraction].count(None) != 2:
            raise ValueError("give exactly one of flops, usd and fraction")
        return self


class Target(Strict):
    """What to spend on average, against asking `baseline_model` alone. Exactly one of these."""

    cost: Annotated[Number, Field(ge=1e-6, le=1e6)] | None = None
    """Spend at most this share of what the baseline would cost; it may be above 1."""
    quality_loss: Annotated[Number, Field(ge=0, le=1)] | None = None
    """Spend the least that stays within this much of the baseline's quality, which runs from 0 to 1."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.cost is None) == (self.quality_loss is None):
            raise ValueError("give exactly one of cost and quality_loss")
        return self


DEFAULT_TARGET = Target(quality_loss=0.005)


class Options(Strict):
    """The fields of a request that a preset can also set."""

    budget: Budget | None = None
    """The hard cap. Default: the API key's default, then the pool file's, then room for whole answers."""
    target: Target | None = None
    """What to spend on average, within the cap. With no `budget` or `min_gain` either: `default_target`."""
    policy: PolicyName | None = None
    """How the models are chosen. Default: `auto`."""
    fuser: FuserName | None = None
    """How several answers become one. Default: `auto`."""
    ranker: StrictBool | None = None
    """Whether the pool's ranker scores the answers first. Default: wherever `select` picks one."""
    models: Annotated[list[str], Field(min_length=1, max_length=1000, fail_fast=True)] | None = None
    """The pool models to choose from. Default: all."""
    max_stages: Annotated[Integer, Field(ge=1, le=MAX_STAGES)] | None = None
    """The most rounds of calls. Default: the pool file's `max_stages`; streamed prose with a target takes
    one call."""
    min_gain: Annotated[Number, Field(ge=0, le=1)] | None = None
    """The quality, from 0 to 1, that policy `auto` must expect for the price of the dearest model.
    Raise it to spend less under the same cap. Default: the pool file's `min_gain`."""
    max_tokens: Annotated[Integer, Field(ge=1, le=10**9)] | None = None
    """An upper limit on each answer; the budget may set a lower one."""
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    """Passed to the models."""
    top_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    """Passed to the models."""
    stop: Annotated[list[StopText], Field(max_length=16, fail_fast=True)] | StopText | None = None
    """Texts that end an answer; passed to the models."""
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**63)] | None = None
    """Passed to the models; also fixes policy `random`."""
    timeout_s: Annotated[Number, Field(gt=0, le=3600)] | None = None
    """Seconds until the reply is due. Default: the pool file's `timeout_s`."""
    workload: Annotated[str, Field(pattern=r"^[\w .:/-]{1,80}$")] | None = None
    """The name of the kind of request that this is, for autopilot. Default: found from the system prompt, the
    tools and the schema."""
    stream: bool | None = None
    """Send server-sent events."""
    max_wait_s: Annotated[Number, Field(gt=0, le=3600)] | None = None
    """For a stream: the most seconds for which text is held back while answers are judged.
    Default: the pool file's `max_wait_s`."""

    @model_validator(mode="after")
    def _one_way_to_save(self) -> Self:
        if self.target and self.min_gain is not None:
            raise ValueError("target and min_gain both say how much to spend; give one")
        return self


ContentParts = Annotated[list[dict[str, Any]], Field(max_length=MAX_CONTENT_PARTS, fail_fast=True)]


@with_config(extra="allow")
class ChatMessage(TypedDict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: NotRequired[str | ContentParts | None]


def _sendable(value: Any) -> Any:
    try:
        orjson.dumps([[[[[[[[value]]]]]]]])  # as deep as it may lie in a conversation
    except orjson.JSONEncodeError as error:
        raise ValueError(f"cannot be sent on as JSON: {error}") from error
    return value


Sendable = AfterValidator(_sendable)


def _text_or_images(message: ChatMessage) -> ChatMessage:
    content = message.get("content")
    if content is None and message["role"] != "assistant":
        raise ValueError("content is required")
    for part in content if isinstance(content, list) else ():
        if part.get("type") == "refusal":  # no chat template knows of those
            part.update(type="text", text=part.pop("refusal", None))
        if part.get("type") != "image_url" and (
            part.get("type") != "text" or not isinstance(part.get("text"), str)
        ):
            kind = str(part.get("type"))[:40]
            raise ValueError(f"content parts must be `image_url`, or text with a `text` string, not {kind!r}")
    return message


Messages = Annotated[
    list[Annotated[ChatMessage, AfterValidator(_text_or_images), Sendable]],
    Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True),
]


class GenerateRequest(Options):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"prompt": "What is the capital of France?", "budget": {"fraction": 0.5}}]
        }
    )

    prompt: Annotated[str, Sendable] | None = None
    """One user message. Give this or `messages`."""
    messages: Messages | None = None
    """A conversation in OpenAI's form, with text and images."""
    user: Annotated[str, Field(max_length=1000)] | None = None
    """The application's end user, for `/usage`. It is not sent to the models."""
    preset: str | None = None
    """A named set of defaults from the pool file, `paper` or `llm-blender`."""

    @model_validator(mode="after")
    def _has_a_prompt(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give exactly one of prompt and messages")
        if self.conversation.is_blank:
            raise ValueError("prompt is blank" if self.messages is None else "messages hold no text")
        check_limits(self.conversation, "prompt" if self.messages is None else "messages")
        return self

    @cached_property
    def conversation(self) -> Conversation:
        return (
            Conversation.of_prompt(self.prompt or "") if self.messages is None else read_chat(self.messages)
        )
