"""Keeps the signed thinking of tool loops, and puts it back where a client has dropped it.

It is held in memory alone, for the API key and the conversation that it came from, and never for a key with
`capture: false`.
"""

from dataclasses import replace
from functools import reduce

import orjson

from modi.core import opaque
from modi.core.answer import Answer
from modi.core.conversation import Image, Opaque, Text, Thinking, ToolCall, Turn
from modi.engine.resolve import ResolvedRequest
from modi.runtime.fair_cache import FairCache

MAX_BYTES = 64 * 1024 * 1024
LIFETIME_S = 3600


class SignedThinking:
    def __init__(self) -> None:
        self._kept = FairCache[Opaque](MAX_BYTES, LIFETIME_S)

    def keep(self, request: ResolvedRequest, answer: Answer | None) -> None:
        signed = answer and answer.thinking and answer.thinking[0].opaque
        may_keep = request.key is None or request.key.capture is not False
        if answer and signed and request.conversation.tools and may_keep:
            said = Turn("assistant", (Text(answer.text), *answer.tool_calls))
            history = reduce(_extended, (*request.conversation.turns, said), 0)
            self._kept.put(request.key_name, history, signed, len(orjson.dumps(signed.data)))

    def restored(self, request: ResolvedRequest) -> ResolvedRequest:
        """Before the request is priced, since the model reads that thinking again."""
        if not (request.conversation.tools and request.key_name in self._kept):
            return request
        turns, history = [], 0
        for turn in request.conversation.turns:
            history = _extended(history, turn)
            is_bare = turn.role == "assistant" and not any(each.opaque for each in turn.parts_of(Thinking))
            if is_bare and (kept := self._kept.get(request.key_name, history, renew=True)):
                turn = opaque.attach(kept, turn)
            turns.append(turn)
        return replace(request, conversation=replace(request.conversation, turns=tuple(turns)))


def _extended(history: int, turn: Turn) -> int:
    """The hash of a conversation up to this turn. Clients drop or trim the text beside tool calls."""
    calls = [call.id + call.name for call in turn.parts_of(ToolCall)]
    return hash(
        (history, turn.role, *(calls or [turn.text.strip()]), *(each.url for each in turn.parts_of(Image)))
    )
