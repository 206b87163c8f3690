"""Asks a worker how long a prompt is."""

import time
from collections.abc import Sequence
from typing import Any

from modi.providers import refusals, transport
from modi.providers.base import ProviderError
from modi.providers.endpoint import Endpoint

FIRST_RETRY_S = 2.0
LONGEST_RETRY_S = 300.0


class WorkerCounter:
    """Keeps the first way of counting that works. A server that shows none is asked again now and then."""

    def __init__(self, endpoint: Endpoint, ways: Sequence[str]) -> None:
        known = {
            "tokenize": self._tokenize,
            "apply_template": self._apply_template,
            "chat_tokenize": self._chat_tokenize,
        }
        self.can_count = bool(ways)
        self.has_counted = False
        self._endpoint, self._ways = endpoint, [known[way] for way in ways]
        self._retry_s, self._retry_at = FIRST_RETRY_S, 0.0

    @property
    def is_due_a_trial(self) -> bool:
        return bool(self._ways) and not self.has_counted and time.monotonic() >= self._retry_at

    async def count(self, body: dict[str, Any]) -> int | None:
        for way in self._ways:
            try:
                num_tokens = await way(body)
            except (*transport.TRANSPORT_ERRORS, ProviderError):
                return None
            if num_tokens:
                self.can_count, self.has_counted, self._ways = True, True, [way]
                return num_tokens
        if not self.has_counted:
            self.can_count, self._retry_at = False, time.monotonic() + self._retry_s
            self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
        return None

    async def _tokenize(self, body: dict[str, Any]) -> int | None:
        count = (await self._post("/tokenize", body)).get("count")
        return count if type(count) is int and count > 0 else None

    async def _apply_template(self, body: dict[str, Any]) -> int | None:
        prompt = (await self._post("/apply-template", body)).get("prompt")
        if not prompt:
            return None
        request = {"model": body["model"], "content": prompt, "add_special": True}
        tokens = (await self._post("/tokenize", request)).get("tokens")
        return len(tokens) if isinstance(tokens, list) else None

    async def _chat_tokenize(self, body: dict[str, Any]) -> int | None:
        tokens = (await self._post("/chat_tokenize", body)).get("tokenize_response")
        return len(tokens) if isinstance(tokens, list) else None

    async def _post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        status, reply = await self._endpoint.fetch(self._endpoint.root + path, body)
        route_is_missing = status in (404, 405, 501) and "model" not in str(reply).lower()
        if status != 200 and not route_is_missing:
            raise refusals.refusal(status, reply)
        return reply
