"""The whole service on a real socket, in this process."""

import asyncio
import atexit
import json
import socket
from contextlib import asynccontextmanager, contextmanager

import httpx2
import uvicorn

from modi.config import PoolConfig
from modi.server.connection import BoundedProtocol
from modi.server.run import KEEP_ALIVE_S
from modi.server.service import open_service
from tests.support.loop import in_background

MODELS = {
    "small": {"params": 1e9, "layers": 16, "hidden_size": 2048, "quality": 0.4},
    "medium": {"params": 4e9, "layers": 24, "hidden_size": 3072, "quality": 0.55},
    "large": {"params": 9e9, "layers": 32, "hidden_size": 4096, "quality": 0.7},
}
AMPLE = {"flops": 1e16}


def pool_of(url, changes=None, **settings):
    """A pool file, as a dict, of three priced models at `url`; `changes` are by model name."""
    models = [
        {
            "name": name,
            "url": url,
            **facts,
            "usd_per_million": {"input": facts["params"] / 1e11, "output": facts["params"] / 2e10},
            **(changes or {}).get(name, {}),
        }
        for name, facts in MODELS.items()
    ]
    return {"models": models, **settings}


def free_port():
    """A port that stays free until the test listens on it.

    It lies below the ephemeral range. The UDP port of that number stays bound, so that no later call gets
    it, in this process or another.
    """
    for port in range(21000, 32768):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as trial:
                trial.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            atexit.register(claim.close)
            return port
    raise OSError("no port is free")


@asynccontextmanager
async def _serving(config, local_only):
    async with open_service(config, local_only=local_only) as app:
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        settings = uvicorn.Config(app, http=BoundedProtocol, log_config=None, lifespan="off", ws="none")
        settings.timeout_keep_alive = KEEP_ALIVE_S  # the default would end just as the client's does
        server = uvicorn.Server(settings)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", app.state.metrics.registry
        finally:
            server.should_exit = True
            await task


@contextmanager
def service(pool, local_only=False):
    """Serve a pool (a dict or a PoolConfig) and yield a client for it; its address is `client.base_url`."""
    with (
        in_background(_serving(PoolConfig.model_validate(pool), local_only)) as (url, registry),
        httpx2.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        client.registry = registry
        yield client


def events_of(response):
    """The (name, data) pairs of a streamed reply."""
    return [(event.event, json.loads(event.data)) for event in httpx2.EventSource(response)]
