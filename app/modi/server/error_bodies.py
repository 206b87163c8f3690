"""An error in the shape that each API's clients parse. Both keep modi's `code` and details."""

from typing import Any

from modi.errors import ModiError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = _TYPES | {404: "not_found_error", 503: "overloaded_error", 504: "timeout_error"}


def openai_error(error: ModiError) -> dict[str, Any]:
    kind = _TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {"error": {"type": kind, "param": None, **error.body()["error"]}}


def anthropic_error(error: ModiError, request_id: str) -> dict[str, Any]:
    kind = _ANTHROPIC_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    return {"type": "error", "error": {**error.body()["error"], "type": kind}, "request_id": request_id}
