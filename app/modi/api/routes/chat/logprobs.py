"""An answer's log-probabilities as JSON, which is many times the size of its text."""

from collections.abc import Callable
from typing import Any

import orjson

Token = dict[str, Any]
TOKENS_PER_BATCH = 500


def encode_logprobs(tokens: list[Token], reshape: Callable[[Token], Token] = dict) -> orjson.Fragment:
    """In batches, because one long call of orjson keeps Python's lock from the event loop."""
    batches = [
        orjson.dumps([reshape(token) for token in tokens[start : start + TOKENS_PER_BATCH]])[1:-1]
        for start in range(0, len(tokens), TOKENS_PER_BATCH)
    ]
    return orjson.Fragment(b"[%b]" % b",".join(batches))
