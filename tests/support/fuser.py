"""The GEN-FUSER server on a real socket."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx2
import uvicorn

from modi.fusion.gen_fuser_model import FuserModel
from modi.server.connection import BoundedProtocol
from modi.server.run import KEEP_ALIVE_S
from modi_workers.server import create_app

SMALL_T5 = "google/flan-t5-small"


@asynccontextmanager
async def fuser_serving(model_id=SMALL_T5, listener=None, **limits):
    """Yields the server's address."""
    model = FuserModel(model_id)
    listener = listener or socket.create_server(("127.0.0.1", 0))
    listener.listen()
    app = create_app(model_id, model, **limits)
    settings = uvicorn.Config(app, http=BoundedProtocol, log_config=None, lifespan="off", ws="none")
    settings.timeout_keep_alive = KEEP_ALIVE_S  # the default would end just as the client's does
    server = uvicorn.Server(settings)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        await task
        await model.close()


def metric(url, name):
    lines = httpx2.get(f"{url}/metrics", trust_env=False).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))
