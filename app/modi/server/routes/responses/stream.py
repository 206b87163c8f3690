"""A reply as the events of a streamed Response."""

import itertools
import json
from typing import Any

import orjson

from modi.errors import InputError, ModiError, OutOfTokensError
from modi.reply import Reply
from modi.server.context import RequestRecord
from modi.server.error_bodies import openai_error
from modi.server.routes.chat.answer import AnswerStream
from modi.server.routes.responses import output


class ResponseStream(AnswerStream):
    """One item is open at a time, with one part."""

    streamed_errors = (OutOfTokensError,)

    def __init__(self, record: RequestRecord, response: dict[str, Any]) -> None:
        super().__init__(record)
        self._response, self._numbers = response, itertools.count()
        self._items: list[output.Item] = []
        self._kind: str | None = None  # of the open part
        self._pieces: list[str] = []
        self._place: dict[str, Any] = {}

    def send_text(self, piece: str) -> None:
        self._write("output_text", piece, logprobs=[])

    def send_reasoning(self, piece: str) -> None:
        self._write("reasoning_text", piece)

    def finish(self, reply: Reply) -> None:
        if reply.refusal:
            self._write("refusal", reply.refusal)
        self._close_part(reply)
        for call in reply.tool_calls or ():
            item = output.call_item(call)
            self._open_item(item, item | {"arguments": ""})
            self._event("function_call_arguments.delta", **self._place, delta=item["arguments"])
            self._event("function_call_arguments.done", **self._place, **call["function"])
            self._close_item(reply)
        self._begin()
        self._event(output.status_of(reply), response=output.closed(self._response, reply, self._items))

    def send_error(self, error: ModiError) -> None:
        body = openai_error(error)
        if error.status == InputError.status:
            self._fail_for_good(body["error"])
            return
        # The API documents the fields at the top, and OpenAI's client raises only on a nested `error`.
        flat = {key: body["error"][key] for key in ("code", "message", "param")}
        self.send(
            json.dumps({"type": "error", "sequence_number": next(self._numbers), **flat, **body}), "error"
        )

    def _fail_for_good(self, error: dict[str, Any]) -> None:
        """For an error that asking again cannot mend. Codex retries after any code but these two."""
        self._close_part(None)
        self._begin()
        code = error["code"] if error["code"] == "context_length_exceeded" else "invalid_prompt"
        failure = {"status": "failed", "error": {"code": code, "message": error["message"]}}
        self._event("failed", response=self._response | failure | {"output": self._items, "modi": error})

    def _write(self, kind: str, piece: str, **more: Any) -> None:
        if kind != self._kind:
            self._close_part(None)
            self._kind, item = kind, output.item_for(kind, "")
            self._open_item(item, item | {"content": []})
            self._event("content_part.added", **self._place, content_index=0, part=item["content"][0])
        self._pieces.append(piece)
        self._event(f"{kind}.delta", **self._place, content_index=0, delta=piece, **more)

    def _close_part(self, reply: Reply | None) -> None:
        if self._kind is None:
            return
        part = output.part(self._kind, "".join(self._pieces), reply)
        whole = {key: value for key, value in part.items() if key not in ("type", "annotations")}
        self._event(f"{self._kind}.done", **self._place, content_index=0, **whole)
        self._event("content_part.done", **self._place, content_index=0, part=part)
        self._items[-1]["content"], self._kind, self._pieces = [part], None, []
        self._close_item(reply)

    def _open_item(self, item: output.Item, empty: output.Item) -> None:
        self._begin()
        self._place = {"item_id": item["id"], "output_index": len(self._items)}
        self._event(
            "output_item.added", output_index=len(self._items), item=empty | {"status": "in_progress"}
        )
        self._items.append(item)

    def _close_item(self, reply: Reply | None) -> None:
        self._items[-1]["status"] = output.status_of(reply) if reply else "completed"
        self._event("output_item.done", output_index=len(self._items) - 1, item=self._items[-1])

    def _begin(self) -> None:
        if not self._items:
            self._event("created", response=self._response)
            self._event("in_progress", response=self._response)

    def _event(self, kind: str, **fields: Any) -> None:
        event = {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}
        self.send(orjson.dumps(event).decode(), event["type"])
