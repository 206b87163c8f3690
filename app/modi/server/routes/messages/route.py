"""/v1/messages."""

from fastapi import APIRouter, Request, Response

from modi.runtime.bulk import off_loop_if_large
from modi.server.context import body_size_of, ensemble_of, record_of
from modi.server.routes.chat.answer import bill_of, json_response
from modi.server.routes.generation import EVENT_STREAM
from modi.server.routes.messages import content
from modi.server.routes.messages.request import MessagesRequest
from modi.server.routes.messages.stream import MessageStream

router = APIRouter(prefix="/v1", tags=["Anthropic"])


@router.post("/messages", responses={200: EVENT_STREAM})
async def messages(body: MessagesRequest, request: Request) -> Response:
    """An Anthropic Message. `usage` sums every call made, and `modi` holds the bill."""
    ensemble, record = ensemble_of(request), record_of(request)
    chat = await off_loop_if_large(body_size_of(request), body.to_chat)
    resolved = chat.for_engine(ensemble.pool, record)
    message = content.opened(body.model, record.request_id)
    if body.stream:
        return await MessageStream(record, message, body.shows_thinking).respond(ensemble, resolved)
    reply = await ensemble.answer(resolved, record)
    message.update(
        content=content.blocks_of(reply, body.shows_thinking),
        stop_reason=content.stop_reason(reply),
        usage=content.usage(reply),
        modi=bill_of(reply),
    )
    return json_response(message)
