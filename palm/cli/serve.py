"""`palm serve`."""

from functools import partial
from typing import Annotated

import typer

from palm.cli.options import AllowPlugins, BatchSize, Device, ModelFolder
from palm.cli.server_log import logging_in_background
from palm.errors import require_extra
from palm.serving.hangups import hearing_hangups
from palm.serving.options import Key, Limits


def serve(
    model: ModelFolder,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    batch_size: BatchSize = 32,
    max_body_bytes: Annotated[
        int, typer.Option(min=1, help="A larger request gets 413.")
    ] = Limits.body_bytes,
    max_rows: Annotated[
        int, typer.Option(min=1, help="A request with more rows gets 422.")
    ] = Limits.rows,
    max_windows: Annotated[
        int, typer.Option(min=1, help="A request whose rows make more windows gets 422.")
    ] = Limits.windows,
    max_queue: Annotated[
        int, typer.Option(min=1, help="With this many unanswered, further requests get 503.")
    ] = Limits.queue,
    device: Device = None,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Answer POST /predict over HTTP, with a page to try it at / and metrics at /metrics.

    SIGHUP loads the model again. If PALM_API_KEY is set, clients must send it as a bearer token.
    """
    # At once, or one that came while the model loads would end the process.
    with hearing_hangups() as hangups:
        require_extra("serve", "palm serve", "fastapi", "uvicorn", "prometheus_client")
        key = Key.from_environment()
        from palm.api import load
        from palm.serving.reloading import load_whole
        from palm.serving.server import Server, claim_port

        limits = Limits(
            body_bytes=max_body_bytes, rows=max_rows, windows=max_windows, queue=max_queue
        )
        opening = partial(load, allow_plugins=allow_plugins, batch_size=batch_size, device=device)
        loading = partial(load_whole, model, opening)
        # The port first, so that a taken one is reported before the model loads.
        with claim_port(host, port) as claimed, logging_in_background():
            Server(loading(), claimed, limits, key).run(hangups, loading)
