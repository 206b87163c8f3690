"""Records: prompts with the answers that pool models gave. A file has one JSON object a line."""

import gzip
import json
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from modi.core.answer import WHOLE, Answer, Usage, canonical_calls, make_answer, standard_reason
from modi.core.chat_format import FIELDS, Message, chat_tool_call, read_chat, read_tool_call
from modi.core.conversation import Conversation, ToolCall, typical_tokens
from modi.errors import InputError, explain, validating
from modi.request import Messages, Sendable
from modi.signals import logprobs
from modi.signals.self_check import SELF_CHECK
from modi.tables import as_text

JsonObject = Annotated[dict[str, Any], Sendable]
_SIGNALS = (*logprobs.NAMES, SELF_CHECK.name)
# A reference may be written as the JSON value that it stands for.
Reference = Annotated[str | None, BeforeValidator(lambda value: None if value is None else as_text(value))]


class _ChatFields(BaseModel):
    tools: list[JsonObject] | None = None
    tool_choice: Literal["none", "auto", "required"] | JsonObject | None = None
    parallel_tool_calls: bool | None = None
    response_format: JsonObject | None = None


def _from_a_cell(value: Any) -> Any:
    """Parse JSON that a spreadsheet holds as text."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value.strip() or "null")
    return value


class _Open(BaseModel):
    """Keeps keys that it does not know, so that rewriting a file loses nothing."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True)


class RecordedAnswer(_Open):
    model: str
    text: str
    score: float | None = None
    settled_by: str | None = None  # under scorer `pairwise`: `agreement`, `reference`, `rule` or `judge`
    prompt_tokens: Annotated[int, Field(ge=0)] | None = None
    completion_tokens: Annotated[int, Field(ge=0)] | None = None
    cached_tokens: Annotated[int, Field(ge=0)] = 0  # of the prompt's
    finish_reason: str | None = None
    tool_calls: list[dict[str, Any]] | None = None  # in OpenAI's form
    seconds: Annotated[float, Field(ge=0)] | None = None
    mean_logprob: float | None = None
    min_logprob: float | None = None
    final_logprob: float | None = None
    self_check: Annotated[float, Field(ge=0, le=1)] | None = None

    @classmethod
    def of(cls, answer: Answer, seconds: float) -> "RecordedAnswer":
        counts = answer.usage._asdict() if answer.usage.prompt_tokens else {}
        return cls(
            model=answer.model,
            text=answer.text,
            finish_reason=answer.finish_reason,
            tool_calls=list(map(chat_tool_call, answer.tool_calls)) or None,
            seconds=round(seconds, 3),
            **{name: counts[name] for name in counts.keys() & cls.model_fields.keys()},
            **answer.signals,
        )

    def answer(self, conversation: Conversation) -> Answer:
        """The `Answer` that serving would have had, before signals are read. It estimates missing counts."""
        prompt_tokens, num_tokens = self.prompt_tokens or conversation.typical_tokens, self.completion_tokens
        num_tokens = typical_tokens(self.content) if num_tokens is None else num_tokens
        usage = Usage(prompt_tokens, num_tokens, min(self.cached_tokens, prompt_tokens))
        signals = {name: value for name in _SIGNALS if (value := getattr(self, name)) is not None}
        reason = self.finish_reason or "stop"
        return make_answer(self.model, conversation, self.text, reason, usage, self.calls, signals=signals)

    @property
    def is_whole(self) -> bool:
        """Whether it was not cut. Other tools' records often give no finish reason, and count as whole."""
        return not self.finish_reason or standard_reason(self.finish_reason) in WHOLE

    @property
    def content(self) -> str:
        """What is scored and voted on: the tool calls if it made any, and else its text."""
        return canonical_calls(calls) if (calls := self.calls) else self.text

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        try:
            return tuple(map(read_tool_call, self.tool_calls or ()))
        except (KeyError, TypeError, AttributeError):  # records made from logs may hold calls in another form
            return ()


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

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({answer.model for answer in self.candidates}) < len(self.candidates):
            model = Counter(answer.model for answer in self.candidates).most_common(1)[0][0]
            raise ValueError(f"candidates: {model!r} answers twice; put each sample in a record of its own")
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give exactly one of prompt and messages")
        return self

    def answer_of(self, model: str) -> RecordedAnswer | None:
        return next((answer for answer in self.candidates if answer.model == model), None)

    @property
    def chat_messages(self) -> list[Message]:
        if self.messages is None:
            return [{"role": "user", "content": self.prompt}]
        return list(map(dict, self.messages))

    @property
    def conversation(self) -> Conversation:
        """The prompt, without any tools or format that cannot be read; `conversation_to_send` says why."""
        try:
            return self.conversation_to_send()
        except InputError:
            return read_chat(self.chat_messages)

    def conversation_to_send(self) -> Conversation:
        given = {name: _from_a_cell(value) for name in FIELDS if (value := getattr(self, name)) is not None}
        try:
            fields = _ChatFields.model_validate(given).model_dump() if given else {}
            return read_chat(self.chat_messages, fields)
        except (InputError, ValidationError) as error:
            cause = error.message if isinstance(error, InputError) else explain(error)
            raise InputError(f"prompt {self.id!r}: {cause}; give it in OpenAI's form, or rename it") from None


class _MixInstructCandidate(BaseModel):
    model: str
    text: str
    scores: dict[str, float | None] = {}


class _MixInstructRecord(BaseModel):
    id: str
    instruction: str
    input: str
    output: str
    candidates: list[_MixInstructCandidate]

    def as_record(self) -> Record:
        return Record(
            id=self.id,
            prompt="\n".join(part for part in (self.instruction, self.input) if part.strip()),
            reference=self.output,
            source=self.id.rpartition("/")[0] or None,
            metric="bartscore",
            candidates=[
                RecordedAnswer(model=each.model, text=each.text, score=each.scores.get("bartscore"))
                for each in self.candidates
            ],
        )


def read_records(path: Path) -> Iterator[Record]:
    """The file's records, one at a time. Lines in MixInstruct's format are converted."""
    try:
        with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _parse(line, f"{path}, line {number}")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def write_records(path: Path, records: Iterable[Record], mode: int = 0o666) -> None:
    """Replace the file in one step, so that a kill leaves either the old records or the new.

    The file allows no more than `mode`, nor more than it did before.
    """
    is_gzipped, path = _is_gzipped(path), path.resolve()
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(mode & (path.stat().st_mode | 0o600) if path.exists() else mode)
        with draft.open("wb") as raw:
            with gzip.GzipFile(path.name, "wb", 6, raw, mtime=0) if is_gzipped else nullcontext(raw) as file:
                file.writelines(map(record_line, records))
            raw.flush()
            os.fsync(raw.fileno())
        if path.exists():
            draft.chmod(mode & path.stat().st_mode)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def record_line(record: Record) -> bytes:
    fields = record.model_dump(exclude_defaults=True)
    # A model can emit half a surrogate pair, which only its JSON escape can carry.
    return (json.dumps(fields, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def _is_gzipped(path: Path) -> bool:
    return ".gz" in (path.suffix.lower(), path.resolve().suffix.lower())


def _parse(line: bytes, place: str) -> Record:
    try:
        fields: Any = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{place}: not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(f"{place}: not valid JSON ({cause}); a record is one object on one line") from None
    if not isinstance(fields, dict):
        raise InputError(f"{place}: a record is one JSON object on one line")
    with validating(place):
        if "instruction" in fields and not fields.keys() & {"prompt", "messages"}:
            return _MixInstructRecord.model_validate(fields).as_record()
        return Record.model_validate(fields)
