"""Records: prompts with the answers that pool models gave, one JSON object a line."""

from collections import Counter
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from modi.backends.tool_calls import vote_key
from modi.backends.transcript import WHOLE, standard_reason
from modi.errors import InputError, explain
from modi.messages import Message, user_message
from modi.records.call_options import CallOptions
from modi.request import Messages
from modi.tables import as_text

# A reference may be written as the JSON value that it stands for.
Reference = Annotated[str | None, BeforeValidator(lambda value: None if value is None else as_text(value))]


class _Open(BaseModel):
    """Keeps keys that it does not know, so that rewriting a file loses nothing."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True)


class RecordedAnswer(_Open):
    model: str
    text: str
    score: float | None = None
    prompt_tokens: Annotated[int, Field(ge=0)] | None = None
    completion_tokens: Annotated[int, Field(ge=0)] | None = None
    finish_reason: str | None = None
    tool_calls: list[dict[str, Any]] | None = None  # in OpenAI's form
    seconds: Annotated[float, Field(ge=0)] | None = None
    mean_logprob: float | None = None
    min_logprob: float | None = None
    final_logprob: float | None = None
    self_check: Annotated[float, Field(ge=0, le=1)] | None = None

    @property
    def is_whole(self) -> bool:
        """Records from other tools often give no finish reason; theirs count as whole."""
        return not self.finish_reason or standard_reason(self.finish_reason) in WHOLE

    @property
    def content(self) -> str:
        """What is scored and voted on: the tool calls if it made any, and else its text."""
        if self.tool_calls:
            with suppress(KeyError, TypeError):  # records made from logs may hold calls in another form
                return vote_key(self.tool_calls)
        return self.text


class Record(_Open):
    id: str
    prompt: str | None = None
    messages: Messages | None = None
    reference: Reference = None
    source: str | None = None
    metric: str | None = None
    # Checked only when they are to be sent, since a file may use these names for columns of its own.
    tools: Any = None
    tool_choice: Any = None
    parallel_tool_calls: Any = None
    response_format: Any = None
    candidates: list[RecordedAnswer] = []

    @field_validator("candidates")
    @classmethod
    def _one_answer_a_model(cls, candidates: list[RecordedAnswer]) -> list[RecordedAnswer]:
        if len({answer.model for answer in candidates}) < len(candidates):
            model = Counter(answer.model for answer in candidates).most_common(1)[0][0]
            raise ValueError(f"{model!r} answers twice; put each sample in a record of its own")
        return candidates

    @model_validator(mode="after")
    def _has_a_prompt(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give exactly one of prompt and messages")
        return self

    def answer_of(self, model: str) -> RecordedAnswer | None:
        return next((answer for answer in self.candidates if answer.model == model), None)

    @property
    def options(self) -> dict[str, Any]:
        """What is sent with the prompt, by OpenAI's names."""
        given = {
            name: value for name in CallOptions.model_fields if (value := getattr(self, name)) is not None
        }
        try:
            return CallOptions.model_validate(given).as_sent() if given else {}
        except ValidationError as error:
            raise InputError(
                f"prompt {self.id!r}: {explain(error)}; give it in OpenAI's form, or rename it"
            ) from None

    @property
    def conversation(self) -> list[Message]:
        return user_message(self.prompt or "") if self.messages is None else list(map(dict, self.messages))
