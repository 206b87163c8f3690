"""The errors that only HTTP has, and the one translation of every error into a reply."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from modi.errors import (
    MAX_PROBLEMS,
    InputError,
    ModiError,
    NoAnswerError,
    OutOfTokensError,
    OverloadedError,
    PromptTooLongError,
    QuotaExceededError,
    RateLimitedError,
    WorkerRefusedError,
    describe,
)
from modi.server.context import record_of

RETRY_AFTER_S = 1
MAX_RETRY_WAIT_S = 60
_LEFT_OUT = ("images", "audio", "completions", "moderations", "files", "batches")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = _TYPES | {404: "not_found_error", 503: "overloaded_error", 504: "timeout_error"}
_BAD_REQUESTS = (InputError, PromptTooLongError, WorkerRefusedError, OutOfTokensError)
_AGENTS = re.compile(r"claude-cli|opencode|codex|ai-sdk")  # as their User-Agent headers have them


class HttpError(ModiError):
    def __init__(self, status: int, code: str, message: str, **details: Any) -> None:
        super().__init__(message, **details)
        self.status, self.code = status, code


class ErrorDetail(BaseModel):
    model_config = ConfigDict(extra="allow")

    code: str
    message: str
    type: str
    param: str | None


class ErrorReply(BaseModel):
    error: ErrorDetail


DOCUMENTED_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "model": ErrorReply,
        "description": "The request cannot be used; the message says what to change.",
    },
    "5XX": {"model": ErrorReply, "description": "No model answered (502), or the service is full (503)."},
}


def internal_error() -> ModiError:
    return HttpError(
        500, "internal_error", "The service failed; its log has the cause under this request's id."
    )


def is_final(request: Request, error: ModiError) -> bool:
    """Whether a retry could not help: the request was at fault, or every model answered with nothing."""
    bill = record_of(request).bill
    were_all_blank = bill and {each.status for each in bill.candidates} == {"empty"}
    return error.status == InputError.status or bool(isinstance(error, NoAnswerError) and were_all_blank)


def error_body(request: Request, error: ModiError) -> dict[str, Any]:
    """An error's JSON, in the shape that the request's client parses, with modi's `code` and details.

    Agents compact their context on an overflow, which they know by OpenAI's code or by Anthropic's words.
    """
    path, body, is_clients_fault = request.scope["path"], error.body()["error"], error.status < 500
    if isinstance(error, PromptTooLongError) and path.startswith("/v1/"):
        body["code"] = "context_length_exceeded"
    if not (path.startswith("/v1/messages") or "anthropic-version" in request.headers):
        kind = _TYPES.get(error.status, "invalid_request_error" if is_clients_fault else "server_error")
        return {"error": {"type": kind, "param": None, **body}}
    if isinstance(error, PromptTooLongError):
        length, context = body.get("prompt_tokens"), body.get("context")
        sizes = f": {max(length, context + 1)} tokens > {context} maximum" if length and context else ""
        body["message"] = f"prompt is too long{sizes}. {error.message}"
    kind = _ANTHROPIC_TYPES.get(error.status, "invalid_request_error" if is_clients_fault else "api_error")
    return {"type": "error", "error": body | {"type": kind}, "request_id": record_of(request).request_id}


def error_response(request: Request, error: ModiError) -> Response:
    record, status, headers = record_of(request), error.status, {}
    record.error_code, record.error_details = error.code, error.details
    may_retry = isinstance(error, RateLimitedError)  # a rate limit turns a call away for free
    if (record.bill or isinstance(error, NoAnswerError)) and not may_retry:
        headers["x-should-retry"] = "false"  # or OpenAI's client spends the budget three times
    if wait_s := error.details.get("retry_after_s", isinstance(error, OverloadedError) and RETRY_AFTER_S):
        headers["retry-after"] = str(math.ceil(wait_s))
    if isinstance(error, QuotaExceededError) and wait_s > MAX_RETRY_WAIT_S:
        headers["x-should-retry"] = "false"  # or an agent waits in silence until the quota returns
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    if type(error) in _BAD_REQUESTS and request.scope["path"].startswith("/v1/"):
        status = 400  # what OpenAI's clients expect of a bad request
    body, agent = error_body(request, error), _AGENTS.search(request.headers.get("user-agent", ""))
    if agent and is_final(request, error):
        # Each would send the request again, and pay again: Claude Code after a 400 or 422, the others after
        # a 422 or 502, and opencode also after any body with such digits as 500, which a bill is full of.
        has_paid = record.bill and record.bill.budget.used and not isinstance(error, PromptTooLongError)
        status = 402 if agent[0] == "claude-cli" and has_paid else 400
        body["error"] = {key: body["error"].get(key) for key in ("code", "message", "param")}
        body["error"]["type"] = "invalid_request_error"
    # The standard encoder escapes whatever a message quotes, lone surrogates too.
    return Response(json.dumps(body), status, headers, "application/json")


async def handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return error_response(request, _from_validation(error.errors()))
    if isinstance(error, HTTPException):
        response = error_response(request, _from_framework(error, request))
        response.headers.update(error.headers or {})
        return response
    assert isinstance(error, ModiError)
    return error_response(request, error)


ERROR_HANDLERS: dict[Any, Any] = dict.fromkeys(
    (ModiError, RequestValidationError, HTTPException), handle_error
)


def _from_framework(error: HTTPException, request: Request) -> ModiError:
    code, message = {
        404: ("not_found", _no_route(request)),
        405: ("method_not_allowed", "This route takes another method; see the Allow header."),
    }.get(error.status_code, ("invalid_request", "body: it cannot be read as JSON in UTF-8."))
    return HttpError(error.status_code, code, message)


def _no_route(request: Request) -> str:
    if not request.app.openapi_url:
        return "There is no such route."
    match request.scope["path"].split("/")[1:]:
        case ["v1", part, *_] if part in _LEFT_OUT:
            return (
                f"modi does not serve /v1/{part}; call a provider for that. "
                "It serves /v1/chat/completions, /v1/responses, /v1/messages and /v1/embeddings."
            )
        case ["v1", "responses" | "conversations", _, *_] | ["v1", "conversations"]:
            return "modi stores no responses or conversations; send the whole conversation in `input`."
    return "There is no such route; /docs lists them."


def _from_validation(problems: Sequence[Any]) -> ModiError:
    if problems[0]["type"] == "json_invalid":
        return invalid_json(problems[0]["ctx"]["error"], problems[0]["loc"][-1])
    # FastAPI starts each location with where it looked: the body, the query or the path.
    return invalid_fields([{**each, "loc": each["loc"][1:]} for each in problems])


def invalid_json(cause: str, position: int) -> ModiError:
    return HttpError(400, "invalid_json", f"body: it is not valid JSON: {cause} at character {position}.")


def invalid_fields(problems: Sequence[Mapping[str, Any]]) -> ModiError:
    described = list(map(describe, problems[:MAX_PROBLEMS]))
    message = "; ".join(f"{each.field or 'body'}: {each.fault}" for each in described)
    return InputError(message, param=described[0].field or None)
