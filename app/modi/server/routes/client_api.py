"""What the chat, Responses and Messages routes share in reading a request."""

import difflib
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from pydantic import Field, model_validator

from modi.config import ENSEMBLE_NAME
from modi.core import opaque
from modi.core.chat_format import check_limits, given, string
from modi.core.conversation import (
    Conversation,
    Extra,
    Image,
    Opaque,
    OutputFormat,
    Part,
    Role,
    Text,
    Thinking,
    Tool,
    ToolChoice,
    ToolResult,
    Turn,
)
from modi.engine.resolve import ResolvedRequest, resolve
from modi.errors import InputError
from modi.request import GenerateRequest, Integer, Number, Options, Sendable
from modi.runtime.threads import off_loop_if_large
from modi.server.context import Exchange
from modi.server.errors import HttpError

Json = dict[str, Any]
JsonObject = Annotated[Json, Sendable]
Label = Annotated[str, Field(max_length=1000), Sendable]
MaxTokens = Annotated[Integer, Field(ge=1, le=10**9)]
Penalty = Annotated[Number, Field(ge=-2, le=2)]

_OPTION_NAMES = frozenset(Options.model_fields)
_NO_OPTIONS = GenerateRequest.model_construct()  # a copy is quicker to make than another
_NO_IMAGE = Text("[An image is left out here, since the model cannot read images.]")

_MULTIPLIES = "it multiplies the work past the cap; make a request for each answer"
_OWN_CAP = "modi sets the cap; give max_tokens"
_UNPRICED = "it changes the prompt in a way that cannot be priced; leave it out"
_HAS_FEES = "a provider's own tools have fees that the cap cannot hold; offer a function in `tools`"
_TEXT_ONLY = "modi answers in text only"
# Refused for any model, unless the value is one of those that ask for nothing.
_REFUSED: dict[str, tuple[str, tuple[Any, ...]]] = {
    **dict.fromkeys(("n", "n_cmpl", "best_of", "num_beams", "beam_width"), (_MULTIPLIES, (1,))),
    **dict.fromkeys(("num_return_sequences", "num_generations", "candidate_count"), (_MULTIPLIES, (1,))),
    "use_beam_search": (_MULTIPLIES, (False,)),
    **dict.fromkeys(("n_predict", "num_predict", "max_new_tokens", "max_output_tokens"), (_OWN_CAP, ())),
    "max_completion_tokens": (_OWN_CAP, ()),
    **dict.fromkeys(("chat_template", "prompt", "input_ids", "session_params"), (_UNPRICED, ())),
    **dict.fromkeys(("generation_config", "sampling_params", "extra_body"), (_UNPRICED, ())),
    **dict.fromkeys(("mm_processor_kwargs", "media_io_kwargs", "prompt_embeds"), (_UNPRICED, ())),
    **dict.fromkeys(("web_search_options", "search_parameters", "plugins"), (_HAS_FEES, ([],))),
    **dict.fromkeys(("container", "mcp_servers"), (_HAS_FEES, ([],))),
    **dict.fromkeys(("messages", "response_format"), ("it is a chat's field; use this API's own", ())),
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
_HARMLESS = {"metadata", "store", "prediction"}  # they change neither the answer nor its form
_KNOWN = {*_REFUSED, *_FOR_ANY_MODEL, *_HARMLESS, *_OPTION_NAMES, "model", "tools", "tool_choice"}
_ASK_FOR_NOTHING: Json = {"logit_bias": {}, "logprobs": False, "frequency_penalty": 0, "presence_penalty": 0}


class ParsedRequest(NamedTuple):
    conversation: Conversation
    fields: Json  # for the models, by a chat's names
    options: Json  # those of modi's that the API has its own names for
    tools_left_out: list[str]


class ClientRequest(Options, extra="allow"):
    """The fields that all three APIs take. modi's own options are among them."""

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
    def _null_is_absent(cls, body: Any) -> Any:
        """Drop null fields: clients send every field that they know of, as null where it is not set."""
        return given(**body) if isinstance(body, dict) and None in body.values() else body

    @abstractmethod
    def parse(self, exchange: Exchange) -> ParsedRequest:
        """The body in the engine's terms, or InputError. For a large body this runs on a thread."""

    def fields_given(self, names: Iterable[str]) -> Json:
        return {name: self.__dict__[name] for name in sorted(self.model_fields_set.intersection(names))}

    def fields_for_models(self, ignoring: Iterable[str] = (), **translated: Any) -> Json:
        others = {name: value for name, value in (self.model_extra or {}).items() if name not in ignoring}
        return self.fields_given(_MODEL_FIELDS) | others | given(**translated)


_MODEL_FIELDS = ClientRequest.model_fields.keys() & _FOR_ANY_MODEL


class ConversationBuilder:
    """Gathers an API's items or blocks into turns. Many chat templates refuse two in a row from one role."""

    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}
        self.tools_left_out: list[str] = []
        self._turns: list[tuple[Role, list[Part], Extra]] = []
        self._opaque: dict[int, Opaque] = {}  # by turn

    def add(self, role: Role, *parts: Part) -> None:
        last = self._turns[-1][0] if self._turns else None
        if last != role and {last, role} != {"system", "developer"}:
            self._turns.append((role, [], {}))
        self._turns[-1][1].extend(part for part in parts if not isinstance(part, Text) or part.text)

    def add_result(self, call_id: str, parts: Iterable[Text | Image], extra: Extra) -> None:
        self._turns.append(("tool", [ToolResult(string(call_id), tuple(parts))], extra))

    def add_thinking(self, text: str, signature: object) -> None:
        if string(text):
            self.add("assistant", Thinking(text))
        if signed := opaque.unpack(signature):
            self.add("assistant")
            self._opaque[len(self._turns) - 1] = signed

    def build(self, choice: ToolChoice, wanted: OutputFormat | None) -> Conversation:
        turns = [Turn(role, tuple(parts) or (Text(""),), extra) for role, parts, extra in self._turns]
        for index, signed in self._opaque.items():
            turns[index] = opaque.attach(signed, turns[index])
        choice = choice if self.tools or choice.mode == "required" else ToolChoice()
        return Conversation(tuple(turns), tuple(self.tools.values()), choice, wanted)


def refusal(name: str, why: str) -> InputError:
    return InputError(f"{name[:80]}: {why}", param=name[:80])


def effort_for(budget_tokens: int) -> str:
    """The reasoning effort that stands for a budget of thinking tokens."""
    return "low" if budget_tokens < 4096 else "medium" if budget_tokens < 16384 else "high"


def model_names(exchange: Exchange) -> list[str]:
    pool, key = exchange.ensemble.pool, exchange.key
    embedders = pool.embeddings.members if pool.embeddings else ()
    names = ENSEMBLE_NAME, *pool.usable_presets, *pool.members, *embedders
    return [name for name in names if key is None or key.allows(name)]


def model_not_found(name: str, exchange: Exchange) -> HttpError:
    message = f"model: unknown model {name[:80]!r}; use one of {', '.join(model_names(exchange))}"
    if (embeddings := exchange.ensemble.pool.embeddings) and name in embeddings.members:
        message = f"model: {name} makes embeddings; send it to /v1/embeddings"
    return HttpError(404, "model_not_found", message, param="model")


async def resolve_request(body: ClientRequest, exchange: Exchange) -> ResolvedRequest:
    """The engine's request. What was left out of it is noted in the exchange's warnings."""
    pool = exchange.ensemble.pool
    options = body.fields_given(_OPTION_NAMES) | {"stream": bool(body.stream)}
    if is_named := body.model in pool.members:
        if body.models not in (None, [body.model]):
            advice = f"set it to {ENSEMBLE_NAME} to choose among several"
            raise refusal("models", f"`model` already names one; {advice}")
        options.update(models=[body.model], policy="single")
    elif body.model != ENSEMBLE_NAME:
        if body.model not in pool.config.all_presets:
            raise model_not_found(body.model, exchange)
        options["preset"] = body.model
    parsed = await off_loop_if_large(exchange.body_size, _parse, body, exchange)
    conversation, fields, renamed, left_out = parsed
    if left_out:
        kinds = ", ".join(sorted({kind[:40] for kind in left_out})[:10])
        warning = f"Tools that a provider runs cannot be priced, and were left out: {kinds}."
        exchange.warnings["tool_left_out"] = warning
    # An agent cannot take a tool's result back, so refusing it would end its session for good.
    if any(turn.role == "tool" and any(turn.parts_of(Image)) for turn in conversation.turns):
        names = [body.model] if is_named else body.models or pool.members
        members = [pool.members[name] for name in names if name in pool.members]
        if not any(member.config.may_be_sent("images", is_named) for member in members):
            conversation = replace(conversation, turns=tuple(map(_without_result_images, conversation.turns)))
            warning = "A tool's image was left out, since no model has `images: true`."
            exchange.warnings["image_left_out"] = warning
    caller = exchange.caller(_model_options(fields, is_named), is_named)
    return resolve(_NO_OPTIONS.model_copy(update=options | renamed), caller, pool, conversation)


def _parse(body: ClientRequest, exchange: Exchange) -> ParsedRequest:
    parsed = body.parse(exchange)
    conversation, choice = parsed.conversation, parsed.conversation.tool_choice
    where = "messages" if "messages" in body.model_fields_set else "input"
    if conversation.is_blank:
        raise refusal(where, "it holds no text")
    check_limits(conversation, where)
    tools = conversation.tools
    if choice.mode == "required" and not (tools and {tool.name for tool in tools}.issuperset(choice.names)):
        raise refusal("tool_choice", "it needs a function of `tools`; modi runs no provider's own tools")
    return parsed


def _without_result_images(turn: Turn) -> Turn:
    if not isinstance(result := next(iter(turn.parts), None), ToolResult):
        return turn
    parts = tuple(_NO_IMAGE if isinstance(part, Image) else part for part in result.parts)
    return replace(turn, parts=(replace(result, parts=parts),))


def _model_options(fields: Json, is_named: bool) -> Json:
    """The fields to pass on: to a named model, all that the cap can bear; else those that suit any."""
    options = {}
    for name, value in fields.items():
        # Ollama reads a field's name in any letter case.
        if name != name.casefold() and name.casefold() in _KNOWN:
            raise refusal(name, f"spell it {name.casefold()}")
        if name in _REFUSED:
            why, idle_values = _REFUSED[name]
            if value not in idle_values:
                raise refusal(name, why)
        elif value == _ASK_FOR_NOTHING.get(name) or (name == "top_logprobs" and not fields.get("logprobs")):
            continue
        # A worker would pass over it, and the request would run with no cap of its own.
        elif name not in _KNOWN and difflib.get_close_matches(name.lower(), ["budget"], cutoff=0.8):
            raise refusal(name, "unknown field; did you mean budget?")
        elif is_named or name in _FOR_ANY_MODEL:
            options[name] = value
        elif name not in _HARMLESS:
            why = "token ids differ by model" if name == "logit_bias" else "not every model would honour it"
            raise refusal(name, f"{why}; remove it, or name one model in `model`")
    return options
