"""HTTP to the workers, by aiohttp, which is the fastest measured."""

import asyncio
import functools
import ipaddress
import re
import urllib.request
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp
import orjson
from yarl import URL

CONNECT_TIMEOUT_S = 3.0
KEEP_ALIVE_S = 3.0  # vLLM closes a connection after 5 idle seconds; reusing one then would lose a call
MAX_BODY_BYTES = 32 * 1024 * 1024
MAX_BYTES_A_TURN = 64 * 1024

# The request did not reach the worker.
UNSENT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
TRANSPORT_ERRORS = (aiohttp.ClientError, OSError)

_LOCAL_SUFFIXES = (".localhost", ".local", ".internal", ".svc", ".lan")
_DATA_LINE = re.compile(rb"^data:(.*)", re.MULTILINE)
_parsed = functools.lru_cache(1024)(URL)


class Endpoint:
    """One server's address, with the key and the proxy that it takes."""

    def __init__(self, url: str, headers: Mapping[str, str], session: aiohttp.ClientSession) -> None:
        given = URL(url)
        self.url = str(given.with_user(None)).rstrip("/") if given.password else url  # fit to show
        self.root = self.url.removesuffix("/v1")
        self.secrets = [given.password] if given.password else []
        self._session, self._headers, self._proxy = session, dict(headers), proxy_for(self.url)
        if given.password and "authorization" not in headers:
            self._headers["authorization"] = aiohttp.encode_basic_auth(given.user or "", given.password)
            self.secrets.append(self._headers["authorization"].removeprefix("Basic "))

    async def fetch(self, url: str, body: Any = None) -> tuple[int, dict[str, Any]]:
        return await fetch_json(self._session, url, self._headers, body)

    def post(self, path: str, body: bytes, request_id: str, keep_alive: bool) -> Any:
        """A context manager for the reply."""
        url, headers = _parsed(self.url + path), self._headers.copy()
        if request_id:
            headers["x-request-id"] = request_id
        if not keep_alive:
            headers["connection"] = "close"
        return self._session.post(url, data=body, headers=headers, allow_redirects=False, proxy=self._proxy)


def open_session() -> aiohttp.ClientSession:
    """An HTTP session with no limit on time or connections: the request and the service set those."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=["accept-encoding"],
    )


def headers_for(api_key: str | None) -> dict[str, str]:
    authorization = {"authorization": f"Bearer {api_key}"} if api_key else {}
    return {"content-type": "application/json", **authorization}


def proxy_for(url: str) -> str | None:
    """A URL's proxy, by HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. A local one never takes any."""
    address = URL(url)
    if is_local(address.host or ""):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{address.host}:{address.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@functools.cache
def is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_SUFFIXES)


def why_unreachable(error: BaseException) -> str:
    """The cause in plain words; never the error's own text, which may quote a proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "unknown reason").rstrip(".")
        return f"the worker's TLS certificate was refused ({why}); SSL_CERT_FILE names authorities to trust"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed ({getattr(error.os_error, 'reason', None)}); does the worker speak https?"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy refused the connection with HTTP {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "cannot connect to the proxy"
    return "cannot connect to the worker"


async def fetch_json(
    session: aiohttp.ClientSession, url: str, headers: dict[str, str], body: Any = None
) -> tuple[int, dict[str, Any]]:
    """GET, or POST if there is a body. What is not JSON of bounded size reads as an empty object."""
    method, data = ("GET", None) if body is None else ("POST", orjson.dumps(body))
    async with session.request(
        method, url, data=data, headers=headers, allow_redirects=False, proxy=proxy_for(url)
    ) as response:
        return response.status, await json_object(response)


async def json_object(response: aiohttp.ClientResponse, max_bytes: int = MAX_BODY_BYTES) -> dict[str, Any]:
    body = bytearray()
    async for data in response.content.iter_any():
        body += data
        if len(body) > max_bytes:
            return {}
    try:
        parsed = orjson.loads(body)
    except orjson.JSONDecodeError:
        return {}
    if isinstance(parsed, list):  # as Together lists its models, and Google sends its errors
        is_error = parsed and isinstance(parsed[0], dict) and "error" in parsed[0]
        return dict(parsed[0]) if is_error else {"data": parsed}
    return parsed if isinstance(parsed, dict) else {}


async def json_events(response: aiohttp.ClientResponse) -> AsyncIterator[Any]:
    """The JSON of each server-sent event, or of a reply that is no stream. Libraries' parsers are slower."""
    if response.content_type != "text/event-stream":
        yield await json_object(response)
        return
    unended = bytearray()
    while received := await response.content.read(MAX_BYTES_A_TURN):
        unended += received.replace(b"\r", b"")  # in JSON it can only be white space
        if len(unended) > MAX_BODY_BYTES:
            raise aiohttp.ClientPayloadError("an event is too large")
        if len(received) == MAX_BYTES_A_TURN:
            await asyncio.sleep(0)  # more is waiting, and reading it would let nothing else run
        if b"\n\n" in unended[-len(received) - 1 :]:
            *events, unended = unended.split(b"\n\n")
            for event in events:
                if (data := b"\n".join(_DATA_LINE.findall(event)).strip()) and data != b"[DONE]":
                    yield orjson.loads(data)
