"""/generate and /route."""

from fastapi import APIRouter, Request, Response

from modi.engine.resolve import resolve
from modi.reply import Candidate, Reply, Route, Stage
from modi.request import GenerateRequest
from modi.server.context import caller_of, ensemble_of, record_of
from modi.server.streaming import EVENT_STREAM, EventStream

router = APIRouter(tags=["generation"])
_ANSWER_FIELDS = {"id", "text", "finish_reason", "model", "fuser", "reason"}


class GenerateStream(EventStream):
    error_event = "error"

    def on_stage(self, stage: Stage) -> None:
        self.send(stage.model_dump_json(), "plan")

    def on_text(self, piece: str) -> None:
        self.send_json({"text": piece}, "delta")

    def on_candidate(self, candidate: Candidate) -> None:
        self.send(candidate.model_dump_json(), "candidate")

    def on_reply(self, reply: Reply) -> None:
        self.send(reply.model_dump_json(include=_ANSWER_FIELDS), "answer")
        self.send(reply.model_dump_json(), "bill")


@router.post("/generate", response_model=Reply, responses={200: EVENT_STREAM})
async def generate(body: GenerateRequest, request: Request) -> Response:
    """The best answer that the pool can give within the budget, and its bill."""
    ensemble, record = ensemble_of(request), record_of(request)
    resolved = resolve(body, caller_of(request), ensemble.pool)
    if resolved.stream:
        return await GenerateStream(request).respond(resolved)
    reply = await ensemble.answer(resolved, record)
    return Response(reply.model_dump_json(), media_type="application/json")


@router.post("/route")
async def route(body: GenerateRequest, request: Request) -> Route:
    """Each model's predicted quality and cost, and the plan. It uses no quota, and is not recorded."""
    return await ensemble_of(request).route(body, caller_of(request))
