"""OpenAI's chat request, and its translation into the engine's."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from modi.config import ENSEMBLE_NAME
from modi.core.chat_format import read_chat, with_fields
from modi.core.conversation import Conversation
from modi.engine.caller import Caller
from modi.engine.resolve import ResolvedRequest, resolve
from modi.errors import InputError, describe, explain
from modi.pool import Pool
from modi.request import GenerateRequest, Integer, Messages, Number, Options, Sendable
from modi.server.context import RequestRecord
from modi.server.routes.chat.fields import model_options
from modi.server.routes.chat.models import model_not_found

Penalty = Annotated[Number, Field(ge=-2, le=2)]
JsonObject = Annotated[dict[str, Any], Sendable]
Label = Annotated[str, Field(max_length=1000), Sendable]
MaxTokens = Annotated[Integer, Field(ge=1, le=10**9)]
MAX_FIELDS = 200
_OPTION_NAMES = tuple(Options.model_fields)
_FOR_MODI = frozenset({*_OPTION_NAMES, "model", "messages", "max_completion_tokens", "stream_options"})


class ClientRequest(Options):
    """What the requests of all three APIs share: a model's name, and modi's options as extra body fields."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Annotated[str, Sendable], Annotated[Any, Sendable]]

    model: Label
    """`modi`, a preset's name, or a pool model's name."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        """Clients send every field that they know of, as null where it is not set."""
        if not isinstance(given, dict):
            return given
        if len(given) > MAX_FIELDS:
            raise ValueError(f"it has over {MAX_FIELDS} fields")
        return {key: value for key, value in given.items() if value is not None}

    def as_chat(self, ignoring: frozenset[str], **translated: Any) -> "ChatRequest":
        """Fields that this API does not define go on as they would in a chat."""
        fields = {name: getattr(self, name) for name in ("model", *_OPTION_NAMES)}
        fields |= {name: value for name, value in (self.model_extra or {}).items() if name not in ignoring}
        fields |= {name: value for name, value in translated.items() if value is not None}
        try:
            return ChatRequest.model_validate(fields)
        except ValidationError as error:
            raise InputError(explain(error), param=describe(error.errors()[0]).field or None) from None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(ClientRequest):
    """The fields that modi reads. Others go on to a model that is named."""

    messages: Messages
    max_completion_tokens: MaxTokens | None = None
    stream_options: StreamOptions | None = None
    tools: Annotated[list[JsonObject], Field(fail_fast=True)] | None = None
    tool_choice: Literal["none", "auto", "required"] | JsonObject | None = None
    parallel_tool_calls: bool | None = None
    response_format: JsonObject | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[Integer, Field(ge=0, le=1000)] | None = None
    reasoning_effort: Label | None = None
    user: Label | None = None
    safety_identifier: Label | None = None
    top_k: Annotated[Integer, Field(ge=-1, le=10**9)] | None = None
    min_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[Number, Field(gt=0, le=100)] | None = None
    chat_template_kwargs: JsonObject | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.conversation.is_blank:
            raise ValueError("messages hold no text")
        if not self.tools and self.tool_choice not in (None, "none", "auto"):
            raise ValueError("tool_choice needs tools")
        return self

    @cached_property
    def conversation(self) -> Conversation:
        return read_chat(self.messages)

    def for_engine(self, pool: Pool, record: RequestRecord) -> ResolvedRequest:
        fields = {name: getattr(self, name) for name in _OPTION_NAMES}
        fields.update(max_tokens=self.max_completion_tokens or self.max_tokens, stream=bool(self.stream))
        is_named = self.model in pool.members
        if is_named:
            if self.models not in (None, [self.model]):
                raise InputError(
                    f"models: `model` already names one; set it to {ENSEMBLE_NAME} to choose among several"
                )
            fields.update(models=[self.model], policy="single")
        elif self.model in pool.config.all_presets:
            fields["preset"] = self.model
        elif self.model != ENSEMBLE_NAME:
            raise model_not_found(self.model, pool, record.key)
        given = {
            name: self.__dict__[name]
            for name in sorted(self.model_fields_set - _FOR_MODI)
            if name in self.__dict__
        }
        options = model_options(given | (self.model_extra or {}), is_named)
        caller = Caller(record.request_id, record.key, options, is_named)
        conversation = with_fields(self.conversation, options)
        return resolve(GenerateRequest.model_construct(**fields), caller, pool, conversation)


def only_functions(index: int, kind: object) -> InputError:
    message = f"tools[{index}]: {str(kind)[:40]!r} tools are not supported; offer a function that you run"
    return InputError(message, param="tools")
