"""Finds the API key that a request carries."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.types import ASGIApp, Receive, Scope, Send

from modi.config import KeyConfig
from modi.server.context import SCOPE_KEY
from modi.server.errors import HttpError
from modi.server.middleware.headers import header


class KeyRing:
    def __init__(self, keys: Sequence[KeyConfig]) -> None:
        self._by_digest = {key.digest: key for key in keys}

    def identify(self, authorization: bytes, api_key: bytes = b"") -> KeyConfig | None:
        """None if the service has no keys. Only digests are compared, so timing tells nothing of a key."""
        if not self._by_digest:
            return None
        scheme, _, token = authorization.partition(b" ")
        key = (self._find(token) if scheme.lower() == b"bearer" else None) or self._find(api_key)
        if key is None:
            problem = "This API key is not known" if authorization or api_key else "An API key is needed"
            raise HttpError(401, "unauthorized", f"{problem}; send one as `Authorization: Bearer KEY`.")
        if key.expires and key.expires.timestamp() <= time.time():
            raise HttpError(
                401, "key_expired", f"This API key expired on {key.expires:%Y-%m-%d}; ask for a new one."
            )
        return key

    def _find(self, token: bytes) -> KeyConfig | None:
        return self._by_digest.get(hashlib.sha256(token.strip()).digest()) if token.strip() else None


@dataclass(frozen=True, slots=True)
class KeyMiddleware:
    app: ASGIApp
    keys: KeyRing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[SCOPE_KEY].key = self.keys.identify(
            header(scope, b"authorization"), header(scope, b"x-api-key")
        )
        await self.app(scope, receive, send)
