"""Opens a request's record, and gives the request an id that its reply carries."""

import re
import uuid
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modi.server.context import SCOPE_KEY
from modi.server.middleware.headers import header
from modi.server.telemetry.request_record import RequestRecord

_PLAIN_ID = re.compile(rb"[\w.:-]{1,128}")


@dataclass(frozen=True, slots=True)
class RequestIdMiddleware:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        given = header(scope, b"x-request-id")
        record = RequestRecord(given.decode() if _PLAIN_ID.fullmatch(given) else uuid.uuid4().hex)
        scope[SCOPE_KEY] = record

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", record.request_id.encode())]
                if record.state:
                    message["headers"].append((b"x-record-id", record.state.request.record_id.encode()))
            await send(message)

        await self.app(scope, receive, send_with_id)
