"""The `modi-fuser` command."""

from typing import Annotated, Literal

import typer

from modi.cli.main import main as run_reporting_errors

DRAIN_S = 60

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command(context_settings={"help_option_names": ["-h", "--help"]})
def serve(
    model: Annotated[
        str | None, typer.Option(help="Hub id or folder. Default: llm-blender/gen_fuser_3b.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8001,
    max_batch_size: Annotated[int, typer.Option(min=1, help="Requests fused in one pass.")] = 8,
    max_requests: Annotated[
        int, typer.Option(min=1, help="Requests held at once; one more gets a 503.")
    ] = 256,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], typer.Option(help="At info, one line for each request.")
    ] = "info",
) -> None:
    """Serve GEN-FUSER, on the GPU where there is one."""
    import asyncio

    from modi.config import DEFAULT_FUSER
    from modi.runtime import threads
    from modi.server.run import bind, log_as_json, serve_app

    with bind(host, port, beyond_loopback=True) as listener:
        log_as_json(log_level)
        from modi.fusion.gen_fuser_model import FuserModel
        from modi_workers.server import create_app

        model_id = model or DEFAULT_FUSER
        loaded = asyncio.run(threads.load(FuserModel, model_id, max_batch_size))
        asyncio.run(serve_app(create_app(model_id, loaded, max_requests), listener, DRAIN_S))


def main() -> None:
    run_reporting_errors(app)
