"""`palm serve`."""

from typing import Annotated

import typer

from palm.cli.options import AllowPlugins, BatchSize, Device, ModelFolder
from palm.errors import require_extra
from palm.serving.limits import Limits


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
    """Answer POST /predict over HTTP, batching concurrent requests."""
    require_extra("serve", "palm serve", "fastapi", "uvicorn")
    from palm.api import load
    from palm.serving.server import Server, claim_port

    limits = Limits(body_bytes=max_body_bytes, rows=max_rows, windows=max_windows, queue=max_queue)
    # The port first, so that a taken one is reported before the model loads.
    with claim_port(host, port) as claimed:
        predictor = load(model, allow_plugins=allow_plugins, batch_size=batch_size, device=device)
        Server(predictor, claimed, limits).run()
