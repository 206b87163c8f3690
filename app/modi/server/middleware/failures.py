"""Turns what the other middleware raises, and what no route expected, into an error reply."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass

from fastapi.sse import format_sse_event
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from modi.errors import ModiError, ShuttingDownError
from modi.server.context import SCOPE_KEY
from modi.server.errors import error_response, internal_error

MAX_FAREWELL_S = 1

logger = logging.getLogger("modi.access")


@dataclass(frozen=True, slots=True)
class FailureMiddleware:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        record = scope[SCOPE_KEY]
        try:
            await self.app(scope, receive, send)
        except ClientDisconnect:
            record.hung_up = True
        except asyncio.CancelledError:
            # Only the server cancels a request's own task, when `drain_s` has passed. The task ends here.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(MAX_FAREWELL_S):
                    await _say_farewell(scope, receive, send)
        except Exception as error:
            if not isinstance(error, ModiError):
                logger.exception("request failed", extra={"fields": {"request_id": record.request_id}})
            if record.status is None:
                known = error if isinstance(error, ModiError) else internal_error()
                await error_response(Request(scope), known)(scope, receive, send)


async def _say_farewell(scope: Scope, receive: Receive, send: Send) -> None:
    record = scope[SCOPE_KEY]
    error = ShuttingDownError("The service stopped before this request was done; send it again.")
    response = error_response(Request(scope), error)
    if record.status is None:
        await response(scope, receive, send)
    elif record.work:
        event = format_sse_event(data_str=bytes(response.body).decode(), event="error")
        await send({"type": "http.response.body", "body": event})
