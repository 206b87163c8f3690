"""A conversation: what a model is asked, whichever API it came by and whichever provider it goes to."""

import math
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import orjson

Role = Literal["system", "developer", "user", "assistant", "tool"]
# Keys of the client's that modi does not read, such as `name` or `cache_control`. Providers may pass them on.
Extra = Mapping[str, Any]
Kind = TypeVar("Kind")

TOKENS_PER_TURN = 8  # for a chat template's marks
_PROSE_BYTES = (string.ascii_letters + " ").encode()
_ASCII_BYTES = bytes(range(128))


@dataclass(frozen=True, slots=True)
class Opaque:
    """A provider's own data, such as a signature. It goes back to the model that made it, and to no other."""

    model: str
    data: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    extra: Extra = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Image:
    url: str  # a `data:` URL, or an address that only the provider fetches
    detail: str | None = None
    extra: Extra = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Thinking:
    text: str
    opaque: Opaque | None = None
    keys: tuple[str, ...] = ("reasoning_content",)  # under which the client's chat message had it


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, unless the model got it wrong
    extra: Extra = field(default_factory=dict)

    @property
    def parsed_arguments(self) -> dict[str, Any] | None:
        """None unless they are a JSON object."""
        try:
            value = orjson.loads(self.arguments)
        except orjson.JSONDecodeError:
            return None
        return value if isinstance(value, dict) else None


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    parts: tuple[Text | Image, ...]


Part = Text | Image | Thinking | ToolCall | ToolResult


@dataclass(frozen=True, slots=True)
class Turn:
    """One message. That of a tool holds one ToolResult and nothing else."""

    role: Role
    parts: tuple[Part, ...]
    extra: Extra = field(default_factory=dict)

    @classmethod
    def of_text(cls, role: Role, text: str) -> "Turn":
        return cls(role, (Text(text),))

    @property
    def is_instruction(self) -> bool:
        return self.role in ("system", "developer")

    @property
    def text(self) -> str:
        return "\n".join([part.text for part in self.parts_of(Text)])

    def parts_of(self, kind: type[Kind]) -> Iterator[Kind]:
        """Those inside a tool's result too."""
        for part in self.parts:
            if isinstance(part, kind):
                yield part
            elif isinstance(part, ToolResult):
                yield from (each for each in part.parts if isinstance(each, kind))


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    parameters: Mapping[str, Any] | None = None  # a JSON Schema
    description: str | None = None
    strict: bool | None = None
    extra: Extra = field(default_factory=dict)

    @property
    def signature(self) -> dict[str, Any]:
        """What a model reads of it."""
        given = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {key: value for key, value in given.items() if value is not None}


@dataclass(frozen=True, slots=True)
class ToolChoice:
    mode: Literal["auto", "none", "required"] | None = None  # None: the client did not say, so `auto`
    names: tuple[str, ...] = ()  # if any, only these may be called
    parallel: bool | None = None  # False: at most one call

    @property
    def forces_one(self) -> bool:
        """Whether one named tool must be called."""
        return len(self.names) == 1 and self.mode == "required"


@dataclass(frozen=True, slots=True)
class OutputFormat:
    type: str  # `json_object`, `json_schema`, or a kind of one server's own
    schema: Mapping[str, Any] | None = None
    name: str = "answer"
    description: str | None = None
    strict: bool | None = None
    extra: Extra = field(default_factory=dict)

    @property
    def is_json(self) -> bool:
        return self.type in ("json_object", "json_schema")


@dataclass(frozen=True)
class Conversation:
    turns: tuple[Turn, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()
    output_format: OutputFormat | None = None

    @classmethod
    def of_prompt(cls, prompt: str) -> "Conversation":
        return cls((Turn.of_text("user", prompt),))

    def followed_by(self, *turns: Turn) -> "Conversation":
        return replace(self, turns=(*self.turns, *turns))

    @property
    def is_structured(self) -> bool:
        """Whether a program may read the answer, so that nothing may rewrite it."""
        return bool(self.tools or self.output_format)

    @property
    def restricts_text(self) -> bool:
        """Whether an answer of plain text may fail to fit."""
        return bool(self.output_format) or self.tool_choice.mode == "required"

    @property
    def is_blank(self) -> bool:
        return not any(turn.text.strip() or any(turn.parts_of(Image)) for turn in self.turns)

    @property
    def instructions(self) -> str:
        """The text of the system messages."""
        return "\n".join([turn.text for turn in self.turns if turn.is_instruction])

    @property
    def without_instructions(self) -> "Conversation":
        return replace(self, turns=tuple(turn for turn in self.turns if not turn.is_instruction))

    @cached_property
    def text(self) -> str:
        """The turns' text alone, for models that have no chat template."""
        if len(self.turns) == 1:
            return self.turns[0].text
        return "\n\n".join([f"{turn.role}: {turn.text}" for turn in self.turns])

    @cached_property
    def full_text(self) -> str:
        """As `text`, with the tools, the schema, the tool calls and a mark for each image."""
        sections = [f"tool: {_json(tool.signature)}" for tool in self.tools]
        if self.output_format:
            sections.append(f"answer format: {_json(self.output_format.schema or self.output_format.type)}")
        for turn in self.turns:
            calls = [f"{call.name}({call.arguments})" for call in turn.parts_of(ToolCall)]
            said = "\n".join(filter(None, [turn.text, *("[image]" for _ in turn.parts_of(Image)), *calls]))
            if len(self.turns) == 1 and not sections:
                return said
            sections.append(f"{'tool result' if turn.role == 'tool' else turn.role}: {said}")
        return "\n\n".join(sections)

    @cached_property
    def size(self) -> int:
        """In bytes of JSON: quick to find, and what the time of any work on it grows with."""
        return len(orjson.dumps([self.turns, self.tools, self.output_format]))

    @cached_property
    def typical_tokens(self) -> int:
        """An estimate of its length that rests on the text alone, and leaves earlier thinking out."""
        texts = [turn.text for turn in self.turns]
        texts += [call.name + call.arguments for turn in self.turns for call in turn.parts_of(ToolCall)]
        texts += [_json(tool.signature) for tool in self.tools]
        if self.output_format and self.output_format.schema:
            texts.append(_json(self.output_format.schema))
        return typical_tokens("".join(texts)) + TOKENS_PER_TURN * (len(self.turns) - 1)


def typical_tokens(text: str) -> int:
    """Letters and spaces count a quarter, other ASCII characters one, and other bytes a half."""
    data = text.encode(errors="replace")
    marks = data.translate(None, _PROSE_BYTES)
    num_foreign = len(marks.translate(None, _ASCII_BYTES))
    return math.ceil((len(data) - len(marks)) / 4 + len(marks) - num_foreign / 2)


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
