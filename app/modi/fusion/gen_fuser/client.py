"""Calls a `modi-fuser` server."""

import asyncio
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from modi.errors import ModiError
from modi.fusion.base import FusionError
from modi.fusion.gen_fuser.protocol import FuseReply, FuseRequest, FuserInfo, FuserSize
from modi.providers import transport

Reply = TypeVar("Reply", bound=BaseModel)
INFO_TIMEOUT_S = 3.0


class FuserClient:
    """A client of the server. It raises ModiError if that did no work, and otherwise FusionError."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._session = transport.open_session()
        self._size: FuserSize | None = None

    async def size(self) -> FuserSize:
        if self._size is None:
            try:
                async with asyncio.timeout(INFO_TIMEOUT_S):
                    self._size = (await self._call("/info", FuserInfo)).size
            except (ModiError, TimeoutError) as error:
                raise FusionError(str(error) or "the fuser does not answer") from error
        return self._size

    async def fuse(self, request: FuseRequest, request_id: str = "") -> FuseReply:
        try:
            return await self._call("/fuse", FuseReply, request.model_dump(), request_id)
        except ModiError:
            self._size = None  # it may come back as another model
            raise

    async def close(self) -> None:
        await self._session.close()

    async def _call(self, path: str, kind: type[Reply], body: Any = None, request_id: str = "") -> Reply:
        headers = transport.headers_for(None) | {"x-request-id": request_id}
        try:
            status, reply = await transport.fetch_json(self._session, self._url + path, headers, body)
        except transport.UNSENT_ERRORS as error:
            raise ModiError("the fuser cannot be reached") from error
        except transport.TRANSPORT_ERRORS as error:
            raise FusionError("the connection to the fuser broke") from error
        if status != 200:
            problem = reply.get("error")
            cause = f": {str(problem.get('message'))[:200]}" if isinstance(problem, dict) else ""
            did_no_work = status < 500 or status == 503
            raise (ModiError if did_no_work else FusionError)(f"the fuser answered HTTP {status}{cause}")
        try:
            return kind.model_validate(reply)
        except ValidationError as error:
            raise FusionError("the fuser's url does not lead to a modi-fuser server") from error
