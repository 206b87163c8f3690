"""`modi serve`."""

from typing import Annotated, Literal

import typer

from modi.cli.common import ConfigOption


def serve(
    config: ConfigOption = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    metrics_port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            envvar="MODI_METRICS_PORT",
            help="Also serve every key's metrics on this port, which needs no key.",
        ),
    ] = None,
    allow_no_key: Annotated[
        bool,
        typer.Option(
            "--allow-no-key", help="With no api_keys, listen beyond loopback and answer to any host name."
        ),
    ] = False,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], typer.Option(help="At info, one line for each request.")
    ] = "info",
) -> None:
    """Run the service."""
    import asyncio

    import uvicorn

    from modi.pool_file import load_config
    from modi.server import run

    pool_config = load_config(config)
    with run.bind(host, port, beyond_loopback=allow_no_key or bool(pool_config.api_keys)) as listener:
        run.log_as_json(log_level)
        with asyncio.Runner(loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()) as runner:
            runner.run(run.serve(pool_config, listener, not allow_no_key, metrics_port))
