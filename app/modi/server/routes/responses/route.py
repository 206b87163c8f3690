"""/v1/responses."""

from fastapi import APIRouter, Request, Response

from modi.runtime.bulk import off_loop_if_large
from modi.server.context import body_size_of, ensemble_of, record_of
from modi.server.reply_size import size_of
from modi.server.routes.chat.answer import json_response
from modi.server.routes.generation import EVENT_STREAM
from modi.server.routes.responses import output
from modi.server.routes.responses.request import ResponsesRequest
from modi.server.routes.responses.stream import ResponseStream

router = APIRouter(prefix="/v1", tags=["OpenAI"])


@router.post("/responses", responses={200: EVENT_STREAM})
async def responses(body: ResponsesRequest, request: Request) -> Response:
    """An OpenAI Response. `input` holds the whole conversation, and the reply's `modi` the bill."""
    ensemble, record = ensemble_of(request), record_of(request)
    chat = await off_loop_if_large(body_size_of(request), body.to_chat)
    resolved = chat.for_engine(ensemble.pool, record)
    response = output.opened(body, record.request_id)
    if body.stream:
        return await ResponseStream(record, response).respond(ensemble, resolved)
    reply = await ensemble.answer(resolved, record)
    return await off_loop_if_large(
        size_of(reply), lambda: json_response(output.closed(response, reply, output.items_of(reply)))
    )
