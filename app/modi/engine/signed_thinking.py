"""Keeps the signed thinking of tool loops, and puts it back where a client has dropped it.

It is held in memory alone, for the API key and the conversation that it came from, and never for a key with
`capture: false`.
"""

from dataclasses import replace

import orjson
from cachetools import TTLCache

from modi.core import opaque
from modi.core.answer import Answer
from modi.core.conversation import Image, Opaque, Text, Thinking, ToolCall, Turn
from modi.engine.resolve import ResolvedRequest

MAX_BYTES = 64 * 1024 * 1024
LIFETIME_S = 3600


class SignedThinking:
    def __init__(self) -> None:
        self._kept: TTLCache[int, tuple[Opaque, int]] = TTLCache(
            MAX_BYTES, LIFETIME_S, getsizeof=lambda kept: kept[1]
        )

    def keep(self, request: ResolvedRequest, answer: Answer | None) -> None:
        signed = answer and answer.thinking and answer.thinking[0].opaque
        may_keep = request.key is None or request.key.capture is not False
        if answer and signed and request.conversation.tools and may_keep:
            history = hash(request.key_name)
            for turn in (
                *request.conversation.turns,
                Turn("assistant", (Text(answer.text), *answer.tool_calls)),
            ):
                history = _extended(history, turn)
            if (size := len(orjson.dumps(signed.data))) <= MAX_BYTES:
                self._kept[history] = signed, size

    def restored(self, request: ResolvedRequest) -> ResolvedRequest:
        """Before the request is priced, since the model reads that thinking again."""
        if not (request.conversation.tools and self._kept):
            return request
        turns, history = [], hash(request.key_name)
        for turn in request.conversation.turns:
            history = _extended(history, turn)
            if (kept := self._kept.get(history)) and not any(each.opaque for each in turn.parts_of(Thinking)):
                self._kept[history] = kept  # for as long as the conversation goes on
                turn = opaque.attach(kept[0], turn)
            turns.append(turn)
        return replace(request, conversation=replace(request.conversation, turns=tuple(turns)))


def _extended(history: int, turn: Turn) -> int:
    """The hash of a conversation up to this turn. Clients drop or trim the text beside tool calls."""
    calls = [call.id + call.name for call in turn.parts_of(ToolCall)]
    return hash(
        (history, turn.role, *(calls or [turn.text.strip()]), *(each.url for each in turn.parts_of(Image)))
    )
