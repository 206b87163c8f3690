"""The errors that only HTTP has, and the one translation of every error into a reply."""

import json
import logging
import math
import re
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from modi import errors
from modi.errors import InputError, ModiError, NoAnswerError, PromptTooLongError
from modi.server.context import Exchange

MAX_RETRY_WAIT_S = 60
_LEFT_OUT = ("images", "audio", "completions", "moderations", "files", "batches")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = _TYPES | {404: "not_found_error", 503: "overloaded_error", 504: "timeout_error"}
_BAD_REQUESTS = (InputError, PromptTooLongError, errors.WorkerRefusedError, errors.OutOfTokensError)
_AGENTS = re.compile(rb"claude-cli|opencode|codex|ai-sdk")  # as their User-Agent headers have them

logger = logging.getLogger("modi.access")


class HttpError(ModiError):
    def __init__(self, status: int, code: str, message: str, **details: Any) -> None:
        super().__init__(message, **details)
        self.status, self.code = status, code


class ErrorDetail(BaseModel, extra="allow"):
    code: str
    message: str
    type: str
    param: str | None


class ErrorReply(BaseModel):
    error: ErrorDetail


def is_final(exchange: Exchange, error: ModiError) -> bool:
    """Whether a retry could not help: the request was at fault, or every model answered with nothing."""
    were_all_blank = exchange.bill and {each.status for each in exchange.bill.candidates} == {"empty"}
    return error.status == InputError.status or bool(isinstance(error, NoAnswerError) and were_all_blank)


def error_body(exchange: Exchange, error: ModiError) -> dict[str, Any]:
    """An error's JSON, in the shape that the client parses. The error is noted in the request's record.

    Agents compact their context on an overflow, which they know by OpenAI's code or by Anthropic's words.
    """
    exchange.error_code, exchange.error_details = error.code, error.details
    body, is_clients_fault = error.body()["error"], error.status < 500
    if isinstance(error, PromptTooLongError) and exchange.path.startswith("/v1/"):
        body["code"] = "context_length_exceeded"
    if not (exchange.path.startswith("/v1/messages") or b"anthropic-version" in exchange.headers):
        kind = _TYPES.get(error.status, "invalid_request_error" if is_clients_fault else "server_error")
        return {"error": {"type": kind, "param": None, **body}}
    if isinstance(error, PromptTooLongError):
        length, context = body.get("prompt_tokens"), body.get("context")
        sizes = f": {max(length, context + 1)} tokens > {context} maximum" if length and context else ""
        body["message"] = f"prompt is too long{sizes}. {error.message}"
    kind = _ANTHROPIC_TYPES.get(error.status, "invalid_request_error" if is_clients_fault else "api_error")
    return {"type": "error", "error": body | {"type": kind}, "request_id": exchange.request_id}


def error_response(exchange: Exchange, cause: Exception) -> Response:
    error = as_modi_error(exchange, cause)
    body = error_body(exchange, error)
    bill, status = exchange.bill, error.status
    headers = dict(cause.headers or {}) if isinstance(cause, HTTPException) else {}
    # A rate limit turns a call away for free.
    if (bill or isinstance(error, NoAnswerError)) and not isinstance(error, errors.RateLimitedError):
        headers["x-should-retry"] = "false"  # or OpenAI's client spends the budget three times
    if wait_s := error.details.get("retry_after_s", 1 if isinstance(error, errors.OverloadedError) else 0):
        headers["retry-after"] = str(math.ceil(wait_s))
    if isinstance(error, errors.QuotaExceededError) and wait_s > MAX_RETRY_WAIT_S:
        headers["x-should-retry"] = "false"  # or an agent waits in silence until the quota returns
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    if type(error) in _BAD_REQUESTS and exchange.path.startswith("/v1/"):
        status = 400  # what OpenAI's clients expect of a bad request
    if (agent := _AGENTS.search(exchange.headers.get(b"user-agent", b""))) and is_final(exchange, error):
        # Each would send the request again, and pay again: Claude Code after a 400 or 422, the others after
        # a 422 or 502, and opencode also after any body with such digits as 500, which a bill is full of.
        has_paid = bill and bill.budget.used and not isinstance(error, PromptTooLongError)
        status = 402 if agent[0] == b"claude-cli" and has_paid else 400
        body["error"] = {key: body["error"].get(key) for key in ("code", "message", "param")}
        body["error"]["type"] = "invalid_request_error"
    # The standard encoder escapes whatever a message quotes, lone surrogates too.
    return Response(json.dumps(body), status, headers, "application/json")


def invalid_fields(problems: list[Any]) -> ModiError:
    described = list(map(errors.describe, problems[: errors.MAX_PROBLEMS]))
    message = "; ".join(f"{each.field or 'body'}: {each.fault}" for each in described)
    return InputError(message, param=described[0].field or None)


def unreadable_body(cause: BaseException | None) -> ModiError:
    if not isinstance(cause, json.JSONDecodeError):
        return HttpError(400, "invalid_request", "body: it cannot be read as JSON in UTF-8.")
    message = f"body: it is not valid JSON: {cause.msg} at character {cause.pos}."
    return HttpError(400, "invalid_json", message)


def as_modi_error(exchange: Exchange, error: Exception) -> ModiError:
    """Any error in words for the client. One that was not foreseen is logged, and tells it nothing."""
    match error:
        case ModiError():
            return error
        case RequestValidationError() if error.errors()[0]["type"] != "json_invalid":
            # FastAPI starts each location with where it looked: the body, the query or the path.
            return invalid_fields([each | {"loc": each["loc"][1:]} for each in error.errors()])
        case RequestValidationError() | HTTPException(status_code=400):
            return unreadable_body(error.__cause__)
        case HTTPException(status_code=405):
            message = "This route takes another method; see the Allow header."
            return HttpError(405, "method_not_allowed", message)
        case HTTPException():
            message = _no_route(exchange.path) if exchange.app.openapi_url else "There is no such route."
            return HttpError(404, "not_found", message)
    logger.error("request failed", exc_info=error, extra={"fields": {"request_id": exchange.request_id}})
    message = "The service failed; its log has the cause under this request's id."
    return HttpError(500, "internal_error", message)


def _no_route(path: str) -> str:
    match path.split("/")[1:]:
        case ["v1", part, *_] if part in _LEFT_OUT:
            served = "/v1/chat/completions, /v1/responses, /v1/messages and /v1/embeddings"
            return f"modi does not serve /v1/{part}; call a provider for that. It serves {served}."
        case ["v1", "responses", _, *_] | ["v1", "conversations", *_]:
            return "modi stores no responses or conversations; send the whole conversation in `input`."
    return "There is no such route; /docs lists them."
