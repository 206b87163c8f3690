"""A reply as the events of a streamed Message."""

import json
from typing import Any

import orjson

from modi.errors import ModiError
from modi.reply import Reply
from modi.server.context import RequestRecord
from modi.server.error_bodies import anthropic_error
from modi.server.routes.chat.answer import AnswerStream, bill_of
from modi.server.routes.messages import content


class MessageStream(AnswerStream):
    def __init__(self, record: RequestRecord, message: dict[str, Any], shows_thinking: bool) -> None:
        super().__init__(record)
        self._message, self._shows_thinking = message, shows_thinking
        self._index = -1
        self._kind: str | None = None  # of the open block

    def send_text(self, piece: str) -> None:
        self._write("text", piece)

    def send_reasoning(self, piece: str) -> None:
        if self._shows_thinking:
            self._write("thinking", piece)

    def finish(self, reply: Reply) -> None:
        if reply.refusal:
            self.send_text(reply.refusal)
        for call in reply.tool_calls or ():
            block = content.call_block(call)
            if block["type"] == "text":
                self.send_text(block["text"])
            else:
                self._open(block | {"input": {}})
                self._delta({"type": "input_json_delta", "partial_json": call["function"]["arguments"]})
        self._close()
        delta = {"stop_reason": content.stop_reason(reply), "stop_sequence": None}
        self._event("message_delta", delta=delta, usage=content.usage(reply), modi=bill_of(reply))
        self._event("message_stop")

    def send_error(self, error: ModiError) -> None:
        self.send(json.dumps(anthropic_error(error, self._record.request_id)), "error")

    def _write(self, kind: str, piece: str) -> None:
        if kind != self._kind:
            self._open(content.block(kind, ""))
        self._delta({"type": f"{kind}_delta", kind: piece})

    def _open(self, block: content.Block) -> None:
        self._close()
        self._index, self._kind = self._index + 1, block["type"]
        self._event("content_block_start", index=self._index, content_block=block)

    def _close(self) -> None:
        """End the open block; before the first, begin the message."""
        if self._kind:
            self._event("content_block_stop", index=self._index)
        else:
            self._event("message_start", message=self._message)

    def _delta(self, delta: dict[str, Any]) -> None:
        self._event("content_block_delta", index=self._index, delta=delta)

    def _event(self, kind: str, **fields: Any) -> None:
        self.send(orjson.dumps({"type": kind, **fields}).decode(), kind)
