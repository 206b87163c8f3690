"""The one tree of errors. The API and the command line each translate it once."""

import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # so that a command may import this file and still show its help at once
    from pydantic import BaseModel, ValidationError

MAX_PROBLEMS = 5
_MAX_FIELD_LENGTH = 120

# pydantic names the branch of a union as if it were a field.
_UNION_BRANCH = re.compile(r"(constrained-)?(str|int|float|bool)|(list|dict|literal|function-\w+)\[.*\]")


class ModiError(Exception):
    """Something the user can act on. The message says what to change."""

    code = "error"
    status = 500

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message, self.details = message, details

    def body(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message, **self.details}}


class ConfigError(ModiError):
    """A pool file, router folder or model that cannot be used."""

    code = "bad_config"


class InputError(ModiError):
    """A request, option or data file that cannot be used."""

    code = "invalid_request"
    status = 422


class BudgetTooSmallError(InputError):
    code = "budget_too_small"


class PromptTooLongError(InputError):
    """The prompt fits no model's context. Its details have `prompt_tokens`, and `context` or None."""

    code = "prompt_too_long"


class NoAnswerError(ModiError):
    code = "no_answer"
    status = 502


class WorkerRefusedError(NoAnswerError):
    """Every worker that was asked found fault with the request."""

    code = "worker_refused"
    status = 422


class OutOfTokensError(NoAnswerError):
    """The models used their tokens up on thinking. The same request would pay for that again."""

    status = 422


class RateLimitedError(NoAnswerError):
    code = "rate_limited"
    status = 429


class OverloadedError(ModiError):
    code = "overloaded"
    status = 503


class NotReadyError(OverloadedError):
    code = "not_ready"


class ShuttingDownError(OverloadedError):
    code = "shutting_down"


class DatabaseUnavailableError(OverloadedError):
    code = "database_unavailable"

    def __init__(self, cause: str = "it did not answer in time") -> None:
        super().__init__("The database is unavailable; retry shortly.")
        self.cause = cause  # for the operator, since it may name hosts


class NotAllowedError(ModiError):
    code = "model_not_allowed"
    status = 403


class TooManyRequestsError(ModiError):
    code = "too_many_concurrent"
    status = 429

    def __init__(self, message: str, retry_after_s: int = 1, **details: Any) -> None:
        super().__init__(message, retry_after_s=retry_after_s, **details)


class QuotaExceededError(TooManyRequestsError):
    code = "quota_exceeded"


class QuotaBusyError(QuotaExceededError):
    code = "quota_busy"


def field_path(location: tuple[int | str, ...]) -> str:
    """Spell a validation location as users write it: `models[2].url`."""
    parts = [part for part in location if not _UNION_BRANCH.fullmatch(str(part))]
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")


class Problem(NamedTuple):
    field: str  # empty for the document as a whole
    fault: str

    def __str__(self) -> str:
        return f"{self.field}: {self.fault}" if self.field else self.fault


def describe(problem: Mapping[str, Any], model: "type[BaseModel] | None" = None) -> Problem:
    """Put one of pydantic's errors in the user's words, without echoing the value.

    Given the `model` that was validated, it also suggests what a misspelt key should be.
    """
    location, fault = problem["loc"], problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        fault = "missing; add this key"
    elif problem["type"] == "extra_forbidden" and model:
        known = _keys_at(location[:-1], model.model_json_schema())
        close = difflib.get_close_matches(str(location[-1]).lower(), known, n=1)
        fault = "unknown key; " + (f"did you mean {close[0]}?" if close else f"use {', '.join(known)}")
    elif problem["type"] == "extra_forbidden":
        fault = "unknown or unsupported field; remove it"
    return Problem(field_path(location)[:_MAX_FIELD_LENGTH], fault)


def explain(error: "ValidationError") -> str:
    """One line that names each bad field and its fault."""
    return "; ".join(str(describe(problem)) for problem in error.errors()[:MAX_PROBLEMS])


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Begin the message of an `InputError` with this, such as the place that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(prefix + error.message) from None


@contextmanager
def validating(place: object) -> Iterator[None]:
    """Turn pydantic's error into an `InputError` that begins with the place."""
    from pydantic import ValidationError

    try:
        yield
    except ValidationError as error:
        raise InputError(f"{place}: {explain(error)}") from None


def _keys_at(location: tuple[int | str, ...], root: dict[str, Any]) -> list[str]:
    schema = root
    for part in location:
        named = schema.get("properties", {}).get(part)
        schema = named or schema.get("items") or schema["additionalProperties"]
        schema = schema.get("anyOf", [schema])[0]
        if "$ref" in schema:
            schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    return list(schema["properties"])
