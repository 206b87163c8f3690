"""What the replies of all three APIs share: the usage, the bill, and the order of a stream."""

from abc import abstractmethod
from typing import Any, NamedTuple

import orjson
from fastapi import Response

from modi.reply import Reply
from modi.server.context import RequestRecord
from modi.server.streaming import EventStream

_SHOWN_ELSEWHERE = {"text", "tool_calls", "reasoning", "logprobs"}


class Tokens(NamedTuple):
    """Summed over every call that the request made."""

    prompt: int
    completion: int
    cached: int
    reasoning: int

    @classmethod
    def of(cls, reply: Reply) -> "Tokens":
        counts = [
            (c.prompt_tokens, c.completion_tokens, c.cached_tokens, c.reasoning_tokens)
            for c in reply.candidates
        ]
        return cls(*map(sum, zip(*counts, strict=True)))


def bill_of(reply: Reply) -> orjson.Fragment:
    return orjson.Fragment(reply.model_dump_json(exclude=_SHOWN_ELSEWHERE))


def json_response(body: dict[str, Any]) -> Response:
    return Response(orjson.dumps(body), media_type="application/json")


class AnswerStream(EventStream):
    """Sends pieces as they come, and at the end whatever part of the reply did not come that way."""

    def __init__(self, record: RequestRecord) -> None:
        super().__init__(record)
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @abstractmethod
    def send_text(self, piece: str) -> None: ...

    @abstractmethod
    def send_reasoning(self, piece: str) -> None: ...

    @abstractmethod
    def finish(self, reply: Reply) -> None:
        """Send any refusal and tool calls, and the closing events."""

    def on_text(self, piece: str) -> None:
        self._text.append(piece)
        self.send_text(piece)

    def on_reasoning(self, piece: str) -> None:
        self._reasoning.append(piece)
        self.send_reasoning(piece)

    def on_reply(self, reply: Reply) -> None:
        if (
            reply.reasoning
            and not self._text
            and (rest := reply.reasoning.removeprefix("".join(self._reasoning)))
        ):
            self.send_reasoning(rest)
        if not reply.refusal and (rest := reply.text.removeprefix("".join(self._text))):
            self.send_text(rest)
        self.finish(reply)
