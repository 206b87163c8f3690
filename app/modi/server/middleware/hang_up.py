"""Cancels a request's work the moment that its client goes away."""

import asyncio
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modi.server.context import SCOPE_KEY


@dataclass(frozen=True, slots=True)
class HangUpMiddleware:
    """Goes inside BodyMiddleware: the first message is then the whole body, and the next is the hang-up."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        record, unread, finished = scope[SCOPE_KEY], [await receive()], False

        async def body_only() -> Message:
            return unread.pop() if unread else await asyncio.Future[Message]()

        async def send_and_note_the_end(message: Message) -> None:
            nonlocal finished
            finished = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def watch() -> None:
            await receive()
            if not finished:
                record.hung_up = True
                scope_of_work.reschedule(0)

        try:
            # A timeout is asyncio's cancel scope; this one expires when the watcher says so.
            async with asyncio.timeout(None) as scope_of_work:
                watcher = asyncio.create_task(watch())
                try:
                    await self.app(scope, body_only, send_and_note_the_end)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not record.hung_up:
                raise
        finally:
            if record.work:
                record.work.cancel()
                await asyncio.gather(record.work, return_exceptions=True)
