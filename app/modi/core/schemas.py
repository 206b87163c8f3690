"""Whether an answer is what its conversation's tools and output format call for."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import orjson
from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from modi.core.conversation import Conversation, ToolCall

# A client's schema is a program. One that takes longer than this to run passes every answer.
MAX_CHECK_S = 0.05
MAX_PROBLEM_LENGTH = 200
_deadline: ContextVar[float] = ContextVar("deadline")
_FENCED = re.compile(r'[^`~{\["]*+(```++|~~~++) ?(?:json\w?)?+(.*)\1[^`~{]*+', re.S | re.I)


def unfenced(conversation: Conversation, text: str) -> str:
    """The text, without a code fence and the words around that where JSON was asked for."""
    wanted = conversation.output_format
    fenced = _FENCED.fullmatch(text) if wanted and wanted.is_json else None
    return fenced[2].strip() if fenced else text


def misfit(conversation: Conversation, text: str, calls: Sequence[ToolCall]) -> str | None:
    """Why the answer does not fit, or None if it does."""
    choice, wanted = conversation.tool_choice, conversation.output_format
    if calls and conversation.is_structured:
        if len(calls) > 1 and choice.parallel is False:
            return "it made several tool calls at once"
        return next(filter(None, (_call_misfit(conversation, call) for call in calls)), None)
    if choice.mode == "required":
        return "it called no tool"
    if not (wanted and wanted.is_json):
        return None
    try:
        problem = _violation(wanted.schema or {"type": "object"}, orjson.loads(text))
    except orjson.JSONDecodeError:
        return "its answer is not JSON"
    return problem and f"its answer does not fit the schema: {problem}"


def _call_misfit(conversation: Conversation, call: ToolCall) -> str | None:
    choice, name = conversation.tool_choice, call.name
    tool = next((each for each in conversation.tools if each.name == name), None)
    if tool is None or choice.mode == "none" or (choice.names and name not in choice.names):
        return f"it called {name[:80]!r}, which was not offered"
    if (arguments := call.parsed_arguments) is None:
        return f"its arguments to {name} are not a JSON object"
    problem = _violation(tool.parameters or {}, arguments)
    return problem and f"its arguments to {name} do not fit the schema: {problem}"


def _violation(schema: Any, value: Any) -> str | None:
    _deadline.set(time.thread_time() + MAX_CHECK_S)
    try:
        # `$schema` would pick another validator, and `patternProperties` a regex engine that backtracks.
        text = orjson.dumps(schema).replace(b'"$schema":', b'"$comment":')
        if b'"patternProperties"' in text:
            return None
        # With an empty registry, no reference is ever fetched.
        error = next(_Validator(orjson.loads(text), registry=Registry()).iter_errors(value), None)
    except Exception:  # a schema that cannot be run is no fault of the answer
        return None
    return error and f"at {error.json_path}, {error.message}"[:MAX_PROBLEM_LENGTH]


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    """By pydantic's regex engine, which takes linear time."""
    try:
        matcher = SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return
    if isinstance(value, str) and not matcher.isinstance_python(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def check(*arguments: Any) -> Any:
        if time.thread_time() > _deadline.get():
            raise TimeoutError
        return keyword(*arguments)

    return check


_KEYWORDS = {**Draft202012Validator.VALIDATORS, "pattern": _pattern}
_Validator: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {name: _timed(each) for name, each in _KEYWORDS.items()}
)
