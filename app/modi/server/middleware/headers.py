"""Reads one header without building Starlette's `Headers`, which costs more than the look-up."""

from starlette.types import Scope


def header(scope: Scope, name: bytes) -> bytes:
    """`name` is in lower case. An absent header is empty."""
    for key, value in scope["headers"]:
        if key == name:
            return bytes(value)
    return b""
