"""`/eval/read`: score files in, the body of an estimate or a plan out."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import APIRouter, Request, Response

from modi.server.routes.evaluation import documented_body, run_job
from modi.server.routes.score_files_job import ReadReply, ReadRequest, run_read

router = APIRouter(prefix="/eval", tags=["evaluation"])


@router.post("/read", response_model=ReadReply, openapi_extra=documented_body(ReadRequest))
async def read(request: Request) -> Response:
    """Read scores from files, as `modi eval estimate` does.

    Where the files leave something open, the 422 has `option`, the field to set, and often its `choices`.
    """
    # The folder is made here, so that it is removed even if the worker is killed.
    with TemporaryDirectory(prefix="modi-") as folder:
        return await run_job(partial(run_read, Path(folder)), request)
