"""/generate and /route."""

from fastapi import APIRouter

from modi.engine.resolve import resolve
from modi.reply import Candidate, Reply, Route, Stage
from modi.request import GenerateRequest
from modi.server.context import CurrentExchange
from modi.server.writers import STREAMS, ReplyWriter, to_json

router = APIRouter(tags=["generation"])
_ANSWER_FIELDS = {"id", "text", "finish_reason", "model", "fuser", "reason"}


class GenerateWriter(ReplyWriter):
    def on_stage(self, stage: Stage) -> None:
        self.send(stage, "plan")

    def on_text(self, piece: str) -> None:
        self.send({"text": piece}, "delta")

    def on_candidate(self, candidate: Candidate) -> None:
        self.send(candidate, "candidate")

    def finish(self, reply: Reply) -> Reply:
        self.send(reply.model_dump(include=_ANSWER_FIELDS), "answer")
        self.send(reply, "bill")
        return reply


@router.post("/generate", response_model=Reply, responses=STREAMS["responses"])
async def generate(body: GenerateRequest, exchange: CurrentExchange) -> bytes:
    """The best answer that the pool can give within the budget, and its bill."""
    request = resolve(body, exchange.caller({}), exchange.ensemble.pool)
    return await GenerateWriter(exchange, request).respond()


@router.post("/route", response_model=Route)
async def route(body: GenerateRequest, exchange: CurrentExchange) -> bytes:
    """Each model's predicted quality and cost, and the plan. It uses no quota, and is not recorded."""
    return to_json(await exchange.ensemble.route(body, exchange.caller({})))
