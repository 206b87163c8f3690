"""A provider's opaque data as one string, which a client is given with an answer and sends back with it."""

import base64
from dataclasses import replace

import orjson

from modi.core.conversation import Opaque, Thinking, Turn

_PREFIX = "modi1."


def pack(opaque: Opaque) -> str:
    return _PREFIX + base64.urlsafe_b64encode(orjson.dumps([opaque.model, opaque.data])).decode()


def unpack(packed: object) -> Opaque | None:
    """None for a signature from elsewhere, which names no model to go back to. Raises ValueError."""
    if not (isinstance(packed, str) and packed.startswith(_PREFIX)):
        return None
    try:
        model, data = orjson.loads(base64.urlsafe_b64decode(packed.removeprefix(_PREFIX)))
        orjson.dumps([[[[[[[[data]]]]]]]])  # as deep as it will lie in a conversation
        return Opaque(str(model), {**data})
    except (ValueError, TypeError):
        raise ValueError("its signature is damaged; send it back as it came, or leave it out") from None


def attach(opaque: Opaque, turn: Turn) -> Turn:
    """An assistant's turn, with the data on the thinking that opens it."""
    if turn.parts and isinstance(first := turn.parts[0], Thinking) and not first.opaque:
        return replace(turn, parts=(replace(first, opaque=opaque), *turn.parts[1:]))
    return replace(turn, parts=(Thinking("", opaque), *turn.parts))
