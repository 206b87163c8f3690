"""Runs the service on a socket until it is told to stop, and logs one JSON object a line."""

import asyncio
import contextlib
import gc
import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from traceback import extract_tb

import orjson
import uvicorn
from prometheus_client import CollectorRegistry, start_http_server
from starlette.types import ASGIApp

from modi.config import PoolConfig
from modi.errors import ConfigError
from modi.server.connection import BoundedProtocol
from modi.server.middleware import MAX_SHUTDOWN_REPLY_S
from modi.server.service import open_service

# Longer than the idle time of common load balancers, which must be the side that closes.
KEEP_ALIVE_S = 75
MAX_OPEN_FILES = 65536
ACCEPTS_A_TURN = 16
# At Python's 700, the objects of requests in progress are walked many times before they die.
ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def _listening(host: str, port: int, options: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}:{port}: {error.strerror}. Change {options}.") from error


def bind(host: str, port: int, *, beyond_loopback: bool) -> socket.socket:
    """Take the port before any model loads, so that a mistake shows at once."""
    with _listening(host, port, "--host or --port"):
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not beyond_loopback and not ipaddress.ip_address(address[0]).is_loopback:
            raise ConfigError(
                f"--host {host} would let anyone who reaches it spend on your models. "
                "Add `api_keys` to the pool file, or pass --allow-no-key."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


@contextlib.contextmanager
def serve_metrics(registry: CollectorRegistry, host: str, port: int) -> Iterator[int]:
    """Serve every key's metrics on a port that needs no key. Yields the port."""
    with _listening(host, port, "--metrics-port"):
        server, _ = start_http_server(port, host, registry)
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


async def serve(
    config: PoolConfig, listener: socket.socket, local_only: bool = False, metrics_port: int | None = None
) -> None:
    if sys.platform != "win32":
        import resource

        # Each request and each call holds a socket, and 1,024 open files are too few.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        with contextlib.suppress(ValueError):  # macOS has a lower ceiling than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a pool to reload
    async with open_service(config, load_in_background=True, local_only=local_only) as app:
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, app.state.live.ask_to_reload)
        registry, host = app.state.metrics.registry, listener.getsockname()[0]
        with serve_metrics(registry, host, metrics_port) if metrics_port else contextlib.nullcontext():
            await serve_app(app, listener, config.server.drain_s)
    logger.info("stopped")


async def serve_app(app: ASGIApp, listener: socket.socket, drain_s: int) -> None:
    """Serve until SIGTERM or Ctrl-C, then give the requests in progress `drain_s` to finish."""
    settings = uvicorn.Config(
        app,
        http=BoundedProtocol,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=drain_s,
    )
    # uvicorn drains on SIGTERM and then raises it again; by then the caller only has to close its models.
    signal.signal(signal.SIGTERM, lambda *_: None)
    tune_collector()
    listener.listen(settings.backlog)
    host, port = listener.getsockname()[:2]
    logger.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    # Each turn, uvloop accepts one connection a socket; under load, a health probe would queue for seconds.
    await _Server(settings).serve([listener, *(listener.dup() for _ in range(ACCEPTS_A_TURN - 1))])


def tune_collector() -> None:
    """Exempt what is loaded from garbage collection, which would stall requests to walk it."""
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Shut down, and give cancelled requests a moment to tell their clients and close their bills."""
        await super().shutdown(sockets)
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=2 * MAX_SHUTDOWN_REPLY_S)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            # An exception's message may quote a prompt; its type and its place cannot.
            entry["exception"], frames = record.exc_info[0].__qualname__, extract_tb(record.exc_info[2])
            entry["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return orjson.dumps(entry, default=str).decode()


def log_as_json(level: str = "info") -> None:
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # no line shows them
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in ("modi", "modi_workers"):
        logging.getLogger(name).setLevel(level.upper())
