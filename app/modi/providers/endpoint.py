"""One server's address, with the key and the proxy that it takes."""

from typing import Any

import aiohttp
from yarl import URL

from modi.providers import transport


class Endpoint:
    def __init__(self, url: str, api_key: str | None, session: aiohttp.ClientSession) -> None:
        given = URL(url)
        self.url = str(given.with_user(None)).rstrip("/") if given.password else url  # fit to show
        self.root = self.url.removesuffix("/v1")
        self.secrets = [api_key] if api_key else []
        self._session, self._headers = session, transport.headers_for(api_key)
        if given.password and not api_key:
            login = aiohttp.encode_basic_auth(given.user or "", given.password)
            self._headers["authorization"] = login
            self.secrets = [given.password, login.removeprefix("Basic ")]
        self._chat_url, self._proxy = URL(f"{self.url}/chat/completions"), transport.proxy_for(self.url)

    async def fetch(self, url: str, body: Any = None) -> tuple[int, dict[str, Any]]:
        return await transport.fetch_json(self._session, url, self._headers, body)

    def chat(self, body: bytes, request_id: str, keep_alive: bool) -> Any:
        """A context manager for the reply."""
        headers = {**self._headers, "x-request-id": request_id} if request_id else self._headers
        if not keep_alive:
            headers = {**headers, "connection": "close"}
        return self._session.post(
            self._chat_url, data=body, headers=headers, allow_redirects=False, proxy=self._proxy
        )
