"""uvicorn's HTTP connection, with limits before and after a request, and cancellation at a hang-up."""

import asyncio
from itertools import chain
from typing import Any

import orjson
from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from modi.server.context import SCOPE_KEY, Exchange

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 200
MAX_CONNECTIONS = 10_000
HEAD_TIMEOUT_S = 10.0
UNREAD_TIMEOUT_S = 30.0


class BoundedProtocol(HttpToolsProtocol):
    _head_timer: asyncio.TimerHandle | None = None
    _unread_timer: asyncio.TimerHandle | None = None
    _num_head_bytes = 0  # received since the parser last passed anything on; trailers count too
    _head_is_too_large = False

    @property
    def is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_head()
        if len(self.connections) > MAX_CONNECTIONS:
            others = (each for each in self.connections if isinstance(each, BoundedProtocol))
            idle = (c for c in others if c is not self and c.is_idle and not c.transport.is_closing())
            next(idle, self).transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in filter(None, (self._head_timer, self._unread_timer)):
            timer.cancel()
        exchange = None if self.is_idle else self.cycle.scope.get(SCOPE_KEY)
        if isinstance(exchange, Exchange) and exchange.task:
            exchange.hung_up = True
            exchange.task.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._num_head_bytes += len(data)
        while True:
            try:
                super().data_received(data)
                break
            except HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = HttpRequestParser(self)
        if self._num_head_bytes > MAX_HEAD_BYTES:
            self._head_is_too_large = True
            self.send_400_response("")
        elif self.is_idle and not self._head_timer:
            self._await_head()

    # Java's HTTP client offers an upgrade to HTTP/2 with every request, and the parser then skips the body.
    # So uvicorn is told to pass over such a request, and `data_received` reads it again without the offer.

    def _should_upgrade(self) -> bool:
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        raise  # uvicorn calls this while it handles the parser's HttpParserUpgrade

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        first_line = b"%b %b HTTP/%b\r\n" % (self.parser.get_method(), self.url, version)
        lines = [b"%b: %b\r\n" % (name, value) for name, value in self.headers if name != b"upgrade"]
        return b"".join([first_line, *lines, b"\r\n"])

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum(map(len, chain(*self.headers)))
        if size > MAX_HEAD_BYTES or len(self.headers) > MAX_HEADERS:
            self._head_is_too_large = True
            raise ValueError  # the parser stops, and uvicorn calls `send_400_response`
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer, self._num_head_bytes = None, 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._num_head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if not self.pipeline:
            self.flow.resume_reading()  # a large body pauses it, and then a hang-up would go unseen

    def send_400_response(self, msg: str) -> None:
        status, code, message = "400 Bad Request", "invalid_http", "The request is not valid HTTP/1.1."
        if self._head_is_too_large:
            status, code = "431 Request Header Fields Too Large", "headers_too_large"
            message = f"A request may have {MAX_HEADERS} headers, and {MAX_HEAD_BYTES} bytes before its body."
        if not self.transport.is_closing():
            body = orjson.dumps({"error": {"code": code, "message": message}})
            headers = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
            self.transport.write(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body)
            self._close()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread_timer = self.loop.call_later(UNREAD_TIMEOUT_S, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread_timer:
            self._unread_timer.cancel()

    def timeout_keep_alive_handler(self) -> None:
        self._close()

    def _await_head(self) -> None:
        self._head_timer = self.loop.call_later(HEAD_TIMEOUT_S, self._close)

    def _close(self) -> None:
        self.transport.close()
        # Closing waits for what is unsent, which a client that does not read would make last for ever.
        if self.transport.get_write_buffer_size():
            self.loop.call_later(UNREAD_TIMEOUT_S, self.transport.abort)
