"""What the chat, Responses and Messages routes share: reading a request, and writing an answer in order."""

import difflib
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import orjson
from fastapi import Request, Response
from pydantic import ConfigDict, Field, model_validator

from modi.config import ENSEMBLE_NAME
from modi.core import opaque
from modi.core.chat_format import check_limits
from modi.core.conversation import (
    Conversation,
    Extra,
    Image,
    Opaque,
    Part,
    Role,
    Text,
    ToolCall,
    ToolResult,
    Turn,
)
from modi.engine.resolve import ResolvedRequest, resolve
from modi.engine.state import RequestState
from modi.errors import InputError
from modi.reply import Reply
from modi.request import MAX_KEYS, GenerateRequest, Integer, Number, Options, Sendable
from modi.runtime.threads import off_loop_if_large
from modi.server.context import caller_of, ensemble_of, record_of
from modi.server.routes.models import model_not_found
from modi.server.streaming import EventStream, size_of

Json = dict[str, Any]
JsonObject = Annotated[Json, Sendable]
Label = Annotated[str, Field(max_length=1000), Sendable]
MaxTokens = Annotated[Integer, Field(ge=1, le=10**9)]
Penalty = Annotated[Number, Field(ge=-2, le=2)]

_OPTION_NAMES = tuple(Options.model_fields)
_NO_OPTIONS = GenerateRequest.model_construct()  # a copy is quicker to make than another
_SHOWN_ELSEWHERE = {"text", "tool_calls", "reasoning", "logprobs"}
_NO_IMAGE = Text("[An image is left out here, since the model cannot read images.]")

_MULTIPLIES = "it multiplies the work past the cap; make a request for each answer"
_OWN_CAP = "modi sets the cap; give max_tokens"
_UNPRICED = "it changes the prompt in a way that cannot be priced; leave it out"
_TEXT_ONLY = "modi answers in text only"
# Refused for any model, unless the value is one of those that ask for nothing.
_REFUSED: dict[str, tuple[str, tuple[Any, ...]]] = {
    **dict.fromkeys(("n", "n_cmpl", "best_of", "num_beams", "beam_width"), (_MULTIPLIES, (1,))),
    **dict.fromkeys(("num_return_sequences", "num_generations", "candidate_count"), (_MULTIPLIES, (1,))),
    "use_beam_search": (_MULTIPLIES, (False,)),
    **dict.fromkeys(("n_predict", "num_predict", "max_new_tokens", "max_output_tokens"), (_OWN_CAP, ())),
    **dict.fromkeys(("chat_template", "prompt", "input_ids", "session_params"), (_UNPRICED, ())),
    **dict.fromkeys(("generation_config", "sampling_params", "extra_body"), (_UNPRICED, ())),
    **dict.fromkeys(("mm_processor_kwargs", "media_io_kwargs", "prompt_embeds"), (_UNPRICED, ())),
    **dict.fromkeys(
        ("web_search_options", "search_parameters", "plugins", "container", "mcp_servers"),
        ("a provider's own tools have fees that the cap cannot hold; offer a function in `tools`", ([],)),
    ),
    **dict.fromkeys(("messages", "response_format"), ("it is a chat's field; use this API's own", ())),
    "max_completion_tokens": (_OWN_CAP, ()),
    "audio": (_TEXT_ONLY, ()),
    "modalities": (_TEXT_ONLY, (["text"], [])),
    "functions": ("give them as `tools`", ([],)),
    "function_call": ("give it as `tool_choice`", ("none", "auto")),
}
# An answer means the same from a model that does not take these.
_FOR_ANY_MODEL = {
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "top_k", "min_p", "logprobs"),
    *("top_logprobs", "reasoning_effort", "verbosity", "chat_template_kwargs", "service_tier", "user"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
}
# They change neither the answer nor its form.
_HARMLESS = {"metadata", "store", "prediction"}
_KNOWN = {*_REFUSED, *_FOR_ANY_MODEL, *_HARMLESS, *_OPTION_NAMES, "model", "tools", "tool_choice"}
_ASK_FOR_NOTHING: Json = {"logit_bias": {}, "logprobs": False, "frequency_penalty": 0, "presence_penalty": 0}


@dataclass(slots=True)
class ParsedRequest:
    conversation: Conversation
    fields: Json  # for the models, by a chat's names
    options: Json  # those of modi's that the API has its own names for
    tools_left_out: list[str] = field(default_factory=list)


class ClientRequest(Options):
    """The fields that all three APIs take. modi's own options are among them."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Annotated[str, Sendable], Annotated[Any, Sendable]]

    model: Label
    """`modi`, a preset's name, or a pool model's name."""
    parallel_tool_calls: bool | None = None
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

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        """Drop null fields: clients send every field that they know of, as null where it is not set."""
        if not isinstance(given, dict):
            return given
        if len(given) > MAX_KEYS:
            raise ValueError(f"it has over {MAX_KEYS} fields")
        return {key: value for key, value in given.items() if value is not None}

    @abstractmethod
    def parse(self, request: Request) -> ParsedRequest:
        """The body in the engine's terms, or InputError. For a large body this runs on a thread."""

    def fields_for_models(self, ignoring: Iterable[str] = (), **translated: Any) -> Json:
        fields = {name: self.__dict__[name] for name in sorted(self.model_fields_set & _MODEL_FIELDS)}
        fields |= {name: value for name, value in (self.model_extra or {}).items() if name not in ignoring}
        return fields | {name: value for name, value in translated.items() if value is not None}


_MODEL_FIELDS = ClientRequest.model_fields.keys() & _FOR_ANY_MODEL


def refusal(name: str, why: str) -> InputError:
    return InputError(f"{name[:80]}: {why}", param=name[:80])


def effort_for(budget_tokens: int) -> str:
    """The reasoning effort that stands for a budget of thinking tokens."""
    return "low" if budget_tokens < 4096 else "medium" if budget_tokens < 16384 else "high"


class TurnBuilder:
    """Gathers an API's items or blocks into turns. Many chat templates refuse two in a row from one role."""

    def __init__(self) -> None:
        self._turns: list[tuple[Role, list[Part], Extra]] = []
        self._opaque: dict[int, Opaque] = {}  # by turn

    def add(self, role: Role, *parts: Part) -> None:
        last = self._turns[-1][0] if self._turns else None
        if last != role and {last, role} != {"system", "developer"}:
            self._turns.append((role, [], {}))
        self._turns[-1][1].extend(part for part in parts if not isinstance(part, Text) or part.text)

    def add_result(self, call_id: str, parts: Iterable[Text | Image], extra: Extra) -> None:
        self._turns.append(("tool", [ToolResult(call_id, tuple(parts))], extra))

    def add_opaque(self, packed: object) -> None:
        if signed := opaque.unpack(packed):
            self.add("assistant")
            self._opaque[len(self._turns) - 1] = signed

    def build(self) -> tuple[Turn, ...]:
        turns = [Turn(role, tuple(parts) or (Text(""),), extra) for role, parts, extra in self._turns]
        for index, signed in self._opaque.items():
            turns[index] = opaque.attach(signed, turns[index])
        return tuple(turns)


async def resolve_request(body: ClientRequest, request: Request) -> tuple[ResolvedRequest, dict[str, str]]:
    """The engine's request, and warnings by code of what was left out of it."""
    pool, key = ensemble_of(request).pool, record_of(request).key
    is_named = body.model in pool.members
    if not (is_named or body.model == ENSEMBLE_NAME or body.model in pool.config.all_presets):
        raise model_not_found(body.model, pool, key)
    if is_named and body.models not in (None, [body.model]):
        raise refusal(
            "models", f"`model` already names one; set it to {ENSEMBLE_NAME} to choose among several"
        )
    parsed = await off_loop_if_large(record_of(request).body_size, _parse, body, request)
    options: Json = {name: getattr(body, name) for name in _OPTION_NAMES} | {"stream": bool(body.stream)}
    options |= {name: value for name, value in parsed.options.items() if value}
    if is_named:
        options.update(models=[body.model], policy="single")
    elif body.model != ENSEMBLE_NAME:
        options["preset"] = body.model
    fields = _model_options(parsed.fields, is_named)

    conversation, warnings = parsed.conversation, {}
    if parsed.tools_left_out:
        kinds = ", ".join(sorted({kind[:40] for kind in parsed.tools_left_out})[:10])
        warnings["tool_left_out"] = (
            f"Tools that a provider runs cannot be priced, and were left out: {kinds}."
        )
    # An agent cannot take a tool's result back, so refusing it would end its session for good.
    if any(turn.role == "tool" and any(turn.parts_of(Image)) for turn in conversation.turns):
        members = [pool.members[name] for name in options["models"] or pool.members if name in pool.members]
        if not any(member.config.may_be_sent("images", is_named) for member in members):
            conversation = replace(conversation, turns=tuple(map(_without_result_images, conversation.turns)))
            warnings["image_left_out"] = "A tool's image was left out, since no model has `images: true`."
    caller = caller_of(request, fields, is_named)
    return resolve(_NO_OPTIONS.model_copy(update=options), caller, pool, conversation), warnings


def _parse(body: ClientRequest, request: Request) -> ParsedRequest:
    parsed = body.parse(request)
    conversation, choice = parsed.conversation, parsed.conversation.tool_choice
    where = "messages" if "messages" in body.model_fields_set else "input"
    if conversation.is_blank:
        raise refusal(where, "it holds no text")
    check_limits(conversation, where)
    offered = {tool.name for tool in conversation.tools}
    if choice.mode == "required" and not (offered and offered.issuperset(choice.names)):
        raise refusal("tool_choice", "it needs a function of `tools`; modi runs no provider's own tools")
    return parsed


def _without_result_images(turn: Turn) -> Turn:
    if not isinstance(result := next(iter(turn.parts), None), ToolResult):
        return turn
    parts = tuple(_NO_IMAGE if isinstance(part, Image) else part for part in result.parts)
    return replace(turn, parts=(replace(result, parts=parts),))


def _model_options(given: Mapping[str, Any], is_named: bool) -> Json:
    """The fields to pass on: to a named model, all that the cap can bear; else those that suit any."""
    options = {}
    for name, value in given.items():
        # Ollama reads a field's name in any letter case.
        if name != name.casefold() and name.casefold() in _KNOWN:
            raise refusal(name, f"spell it {name.casefold()}")
        if name in _REFUSED:
            why, idle_values = _REFUSED[name]
            if value not in idle_values:
                raise refusal(name, why)
        elif value == _ASK_FOR_NOTHING.get(name) or (name == "top_logprobs" and not given.get("logprobs")):
            continue
        elif name in _FOR_ANY_MODEL:
            options[name] = value
        # A worker would pass over it, and the request would run with no cap of its own.
        elif name not in _HARMLESS and difflib.get_close_matches(name.lower(), ["budget"], cutoff=0.8):
            raise refusal(name, "unknown field; did you mean budget?")
        elif is_named:
            options[name] = value
        elif name not in _HARMLESS:
            why = "token ids differ by model" if name == "logit_bias" else "not every model would honour it"
            raise refusal(name, f"{why}; remove it, or name one model in `model`")
    return options


class AnswerWriter(EventStream):
    """Writes an answer in one API's form: its thinking, its text, and then its tool calls one by one.

    Pieces are written as they come, and at the end whatever did not come that way. A reply that is not
    streamed is written by the same steps, and `whole` gives what they built.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._arguments: list[list[str]] = []  # of each call that has begun
        self._may_stream_text = self._may_stream_calls = True

    @abstractmethod
    def write_thinking(self, piece: str) -> None: ...

    @abstractmethod
    def write_opaque(self, packed: str, has_calls: bool) -> None:
        """Write signed thinking: after the thinking, or after the tool calls if those were streamed first."""

    @abstractmethod
    def write_text(self, piece: str, is_refusal: bool = False) -> None: ...

    @abstractmethod
    def begin_call(self, call_id: str, name: str) -> None: ...

    @abstractmethod
    def write_arguments(self, piece: str) -> None: ...

    @abstractmethod
    def finish(self, reply: Reply) -> Json:
        """Send the closing events, and return the whole reply."""

    def write_call(self, call: ToolCall) -> None:
        self.begin_call(call.id, call.name)
        self.write_arguments(call.arguments)

    async def answer(self, body: ClientRequest) -> Response:
        self._resolved, self._warnings = await resolve_request(body, self.request)
        if body.stream:
            return await self.respond(self._resolved)
        reply = await ensemble_of(self.request).answer(self._resolved, self)
        whole = await off_loop_if_large(size_of(reply), lambda: orjson.dumps(self.whole(reply)))
        return Response(whole, media_type="application/json")

    def on_start(self, state: RequestState) -> None:
        super().on_start(state)
        for code, message in self._warnings.items():
            state.warn(code, message)

    def on_reasoning(self, piece: str) -> None:
        if not (self._text or self._arguments):
            self._thinking.append(piece)
            self.write_thinking(piece)

    def on_text(self, piece: str) -> None:
        wanted = self._resolved.conversation.output_format
        if wanted and wanted.is_json and not self._text and piece.lstrip()[:1] not in ("{", "[", '"'):
            self._may_stream_text = False  # a code fence is taken off once the answer is whole
        if self._may_stream_text and not self._arguments:
            self._text.append(piece)
            self.write_text(piece)

    def on_tool_call(self, index: int, call_id: str, name: str, piece: str) -> None:
        begun = self._arguments
        # Two of the APIs cannot go back to a call, so calls that are written side by side wait for the end.
        is_next = self._may_stream_calls and index == len(begun)
        if is_next and (not begun or ToolCall("", "", "".join(begun[-1])).parsed_arguments is not None):
            begun.append([])
            self.begin_call(call_id, name)
        if index >= len(begun):
            self._may_stream_calls = False
        elif index == len(begun) - 1 and (piece := piece if begun[-1] else piece.lstrip()):
            begun[-1].append(piece)
            self.write_arguments(piece)

    def on_reply(self, reply: Reply) -> None:
        self.whole(reply)

    def whole(self, reply: Reply) -> Json:
        answer, has_begun = reply.answer, bool(self._text or self._arguments)
        signed = next((each.opaque for each in answer.thinking if each.opaque), None)
        calls = answer.tool_calls
        if not has_begun and (rest := _rest(reply.reasoning or "", self._thinking)):
            self.write_thinking(rest)
        if signed and not has_begun:
            self.write_opaque(opaque.pack(signed), bool(calls))
        num_begun = len(self._arguments)
        if 0 < num_begun <= len(calls) and (
            rest := _rest(calls[num_begun - 1].arguments, self._arguments[-1])
        ):
            self.write_arguments(rest)
        if rest := reply.refusal or _rest(answer.text, self._text):
            self.write_text(rest, bool(reply.refusal))
        for call in calls[num_begun:]:
            self.write_call(call)
        # Only a tool loop needs it, and clients take the last block of any other answer for its text.
        if signed and has_begun and calls:
            self.write_opaque(opaque.pack(signed), True)
        return self.finish(reply)


def bill_of(reply: Reply) -> orjson.Fragment:
    return orjson.Fragment(reply.model_dump_json(exclude=_SHOWN_ELSEWHERE))


def _rest(whole: str, pieces: list[str]) -> str:
    sent = "".join(pieces)
    return whole[len(sent) :] if whole.startswith(sent) else ""
