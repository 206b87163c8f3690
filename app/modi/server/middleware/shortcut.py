"""Calls the busiest routes directly. FastAPI's routing and injection cost a fifth of such a request."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modi.runtime.bulk import off_loop_if_large
from modi.server.errors import invalid_request

Endpoint = Callable[[Any, Request], Awaitable[Response]]


@dataclass(frozen=True, slots=True)
class ShortcutMiddleware:
    """Goes inside BodyMiddleware. A body that is no JSON object goes on to FastAPI, which says why."""

    app: ASGIApp
    endpoints: Mapping[str, tuple[type[BaseModel], Endpoint]]  # by path, with the type of the body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in self.endpoints:
            return await self.app(scope, receive, send)
        (kind, endpoint), unread = self.endpoints[scope["path"]], [await receive()]

        async def body_again() -> Message:
            return unread.pop() if unread else await receive()

        try:
            raw = unread[0]["body"]
            body = await off_loop_if_large(len(raw), _parse, kind, raw)
        except (ValueError, RecursionError):
            return await self.app(scope, body_again, send)
        response = await endpoint(body, Request(scope))
        return await response(scope, receive, send)


def _parse(kind: type[BaseModel], raw: bytes) -> BaseModel:
    """An object's faults are told from here, since FastAPI would decode it again, and on the event loop."""
    fields = json.loads(raw)
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        if not isinstance(fields, dict):
            raise
        problems = [{**each, "loc": ("body", *each["loc"])} for each in error.errors()]
        raise invalid_request(RequestValidationError(problems)) from None
