"""What happens to every HTTP request around its route: admission, the body, hang-ups and errors."""

import asyncio
import contextlib
import json
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from typing import get_type_hints

from fastapi import FastAPI
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.routing import BaseRoute
from starlette.types import Message, Receive, Scope, Send

from modi.errors import InputError, OverloadedError, ShuttingDownError
from modi.runtime.threads import off_loop_if_large
from modi.server.context import SCOPE_KEY, Exchange
from modi.server.errors import HttpError, as_modi_error, error_response, invalid_fields, unreadable_body

BODY_TIMEOUT_S = 30
MAX_VALUES = 1_000_000
# Bodies over this size, of requests in progress, come to at most so many of the largest that is allowed.
LARGE_BODY_BYTES = 1024 * 1024
MAX_LARGEST_BODIES = 16
MAX_LARGEST_A_KEY = 12
MAX_SHUTDOWN_REPLY_S = 1
CLIENT_HUNG_UP = 499


class RequestMiddleware(ABC):
    """Serves an app's routes. `modi serve` and `modi-fuser` each add their rules for letting requests in.

    `front_doors` are POST routes of the form `(body, exchange) -> the reply's last bytes`. FastAPI only
    describes those: its own call would cost a fifth of a request, and parse a large body on the event loop.
    """

    def __init__(self, app: FastAPI, front_doors: Iterable[BaseRoute] = ()) -> None:
        self.app, self.state = app, app.state
        self.in_flight, self._large_bytes = Counter[str](), Counter[str]()  # by key
        self._routes = AsyncExitStackMiddleware(app.router)  # with no error handlers, so errors come here
        self._doors = {
            (route.path, "POST"): (route.endpoint, get_type_hints(route.endpoint)["body"])
            for route in front_doors
            if isinstance(route, APIRoute)
        }

    @abstractmethod
    def is_open(self, exchange: Exchange) -> bool:
        """Whether the request is for a probe or a page, which is neither limited nor reported."""

    @abstractmethod
    def admit(self, exchange: Exchange) -> int:
        """Take the request's slots or raise a ModiError. Returns the most bytes that its body may have."""

    @abstractmethod
    def report(self, exchange: Exchange) -> None:
        """Log and count a request that is not open. Called once, however it ended."""

    def take_slot(self, exchange: Exchange, max_requests: int) -> None:
        if self.in_flight.total() >= max_requests:
            raise OverloadedError(f"The service is at its limit of {max_requests} requests; retry.")
        exchange.hold(self.in_flight)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        exchange = Exchange(self.app, scope, send)
        is_open = False
        try:
            if is_open := self.is_open(exchange):
                await self._routes(scope, receive, exchange.send)
            else:
                await self._route(exchange, await self._read_body(exchange, receive, self.admit(exchange)))
        except ClientDisconnect:
            exchange.hung_up = True
        except asyncio.CancelledError:  # by a hang-up, or by the server when `drain_s` has passed
            if not exchange.hung_up:
                error = ShuttingDownError("The service stopped before this request was done; send it again.")
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(_send_error(exchange, receive, error), MAX_SHUTDOWN_REPLY_S)
        except Exception as error:
            await _send_error(exchange, receive, error)
        finally:
            for held_by_key, amount in exchange.held:
                held_by_key[exchange.key_name] -= amount
            if not is_open:
                exchange.seconds = time.perf_counter() - started
                if exchange.hung_up or not exchange.status:
                    exchange.status = CLIENT_HUNG_UP
                self.report(exchange)
            # Free the request at once: an idle connection keeps its scope, and a stream's writer is a cycle.
            scope[SCOPE_KEY] = exchange.error_events = None

    async def _read_body(self, exchange: Exchange, receive: Receive, max_bytes: int) -> bytes:
        declared = int(exchange.headers.get(b"content-length") or 0)
        body, more = bytearray(), True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(BODY_TIMEOUT_S):
                while more and max(len(body), declared) <= max_bytes:
                    if (message := await receive())["type"] == "http.disconnect":
                        raise ClientDisconnect
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
                    if len(body) > LARGE_BODY_BYTES:
                        self._hold_memory(exchange, len(body), max_bytes)
        if max(len(body), declared) > max_bytes:
            problem = f"body: its size is over this route's limit of {max_bytes} bytes."
            raise HttpError(413, "body_too_large", problem)
        if more:
            raise HttpError(408, "request_timeout", f"body: send it within {BODY_TIMEOUT_S} seconds.")
        # Browsers send other types across origins without asking, so any page could spend a keyless budget.
        media_type = exchange.headers.get(b"content-type", b"").partition(b";")[0]
        if body and media_type.strip().lower() != b"application/json":
            problem = "Send the header `Content-Type: application/json`."
            raise HttpError(415, "unsupported_media_type", problem)
        return bytes(body)

    def _hold_memory(self, exchange: Exchange, size: int, max_bytes: int) -> None:
        held = self._large_bytes
        exchange.hold(held, size - exchange.body_size)
        exchange.body_size = size
        if max(held.total() / MAX_LARGEST_BODIES, held[exchange.key_name] / MAX_LARGEST_A_KEY) > max_bytes:
            raise OverloadedError("Too many large requests are in progress; retry.")

    async def _route(self, exchange: Exchange, raw: bytes) -> None:
        exchange.body_size, exchange.task = len(raw), asyncio.current_task()
        if door := self._doors.get((exchange.path, exchange.scope["method"])):
            answer, body_type = door
            body = await off_loop_if_large(len(raw), _parse, raw, body_type)
            await exchange.write(await answer(body, exchange), is_last=True)
            return
        unread = [{"type": "http.request", "body": raw}]

        async def receive_body() -> Message:
            return unread.pop() if unread else await asyncio.Future[Message]()

        await self._routes(exchange.scope, receive_body, exchange.send)


def _parse(raw: bytes, body_type: type[BaseModel]) -> BaseModel:
    if not raw:
        raise InputError("body: missing; send a JSON object", param=None)
    # Parsed, a body of small values takes many times its size.
    if len(raw) > MAX_VALUES and sum(map(raw.count, b",[{")) > MAX_VALUES:
        raise HttpError(413, "body_too_large", f"body: it has over {MAX_VALUES} commas and brackets.")
    try:
        return body_type.model_validate(json.loads(raw))
    except ValidationError as error:
        raise invalid_fields(error.errors()) from None
    except (ValueError, RecursionError) as error:
        raise unreadable_body(error) from None


async def _send_error(exchange: Exchange, receive: Receive, error: Exception) -> None:
    exchange.task = None  # there is no work left for a hang-up to end
    if not exchange.status:
        await error_response(exchange, error)(exchange.scope, receive, exchange.send)
        return
    known = as_modi_error(exchange, error)
    if exchange.error_events:
        await exchange.write(exchange.error_events(known), is_last=True)
