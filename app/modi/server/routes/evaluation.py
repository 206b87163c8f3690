"""`/eval/estimate`, `/eval/compare`, `/eval/plan` and `/eval/read`.

Parsing, checking, estimating and encoding all hold the GIL, so all of it happens in worker processes.
The event loop only passes bytes along.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import anyio
import anyio.to_process
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from modi.errors import InputError, OverloadedError
from modi.prompteval import Comparison, Estimate, EstimateRequest, Plan, PlanRequest
from modi.prompteval.requests import CompareRequest
from modi.server.context import record_of
from modi.server.routes import evaluation_jobs
from modi.server.routes.evaluation_jobs import ReadReply, ReadRequest, run_read

MAX_RUNNING = min(4, max(1, (os.cpu_count() or 1) // 2))
MAX_SECONDS = 300
MAX_MEMORY_BYTES = 4_000_000_000
CHUNK_BYTES = 256 * 1024

router = APIRouter(prefix="/eval", tags=["evaluation"])
_slots = anyio.CapacityLimiter(MAX_RUNNING)
# A key's jobs first wait here, so that its queue never stands before another key's job.
_slots_of_key: dict[str, anyio.CapacityLimiter] = defaultdict(lambda: anyio.CapacityLimiter(MAX_RUNNING))


def _documented_body(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI entry for a body that FastAPI is not to parse."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs")

    def inlined(part: Any) -> Any:
        if isinstance(part, dict):
            whole = definitions[part["$ref"].rpartition("/")[2]] if "$ref" in part else part
            return {key: inlined(value) for key, value in whole.items()}
        return list(map(inlined, part)) if isinstance(part, list) else part

    return {"requestBody": {"required": True, "content": {"application/json": {"schema": inlined(schema)}}}}


async def _run_job(job: evaluation_jobs.Job, request: Request) -> Response:
    body = await request.body()
    async with _slots_of_key[record_of(request).key_name], _slots:
        if await request.is_disconnected():
            return Response(status_code=499)
        # The reply waits in a file, so that a client who is slow to read it holds no memory.
        with TemporaryDirectory(prefix="modi-", ignore_cleanup_errors=True) as folder:
            await _run_in_worker(job, body, reply := Path(folder, "reply.json"))
            return _streamed(reply)


async def _run_in_worker(job: evaluation_jobs.Job, body: bytes, reply: Path) -> None:
    work = partial(evaluation_jobs.run_limited, job, body, reply, MAX_MEMORY_BYTES)
    with anyio.move_on_after(MAX_SECONDS):  # Which ends the worker.
        for _ in range(2):  # A worker may have died while it was idle, so a job gets a second one.
            with suppress(anyio.BrokenWorkerProcess):
                return await anyio.to_process.run_sync(work, cancellable=True)
        raise OverloadedError("the evaluation's process was ended, perhaps for lack of memory")
    raise InputError(f"this takes over {MAX_SECONDS:g} seconds; use `modi eval` for it")


def _streamed(reply: Path) -> Response:
    def chunks(file: BinaryIO) -> Iterator[bytes]:
        with file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    headers = {"content-length": str(reply.stat().st_size)}
    return StreamingResponse(chunks(reply.open("rb")), headers=headers, media_type="application/json")


@router.post("/estimate", response_model=Estimate, openapi_extra=_documented_body(EstimateRequest))
async def estimate(request: Request) -> Response:
    """Estimate the distribution of accuracy over prompts from a sample of prompt x question cells."""
    return await _run_job(evaluation_jobs.run_estimate, request)


@router.post("/compare", response_model=Comparison, openapi_extra=_documented_body(CompareRequest))
async def compare(request: Request) -> Response:
    """Estimate several models, and the difference between each two, paired on the cells that both have."""
    return await _run_job(evaluation_jobs.run_compare, request)


@router.post("/plan", response_model=Plan, openapi_extra=_documented_body(PlanRequest))
async def plan(request: Request) -> Response:
    """Choose the cells to evaluate next, given those that are already evaluated."""
    return await _run_job(evaluation_jobs.run_plan, request)


@router.post("/read", response_model=ReadReply, openapi_extra=_documented_body(ReadRequest))
async def read(request: Request) -> Response:
    """Read scores from files, as `modi eval estimate` does.

    Where the files leave something open, the 422 has `option`, the field to set, and often its `choices`.
    """
    # The folder is made here, so that it is removed even if the worker is killed.
    with TemporaryDirectory(prefix="modi-") as folder:
        return await _run_job(partial(run_read, Path(folder)), request)
