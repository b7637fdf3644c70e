"""The command that answers HTTP requests."""

import logging
from contextlib import suppress
from functools import partial
from typing import Annotated

from typer import Option, Typer

from nmtflow.cli.options import Device, model_folder
from nmtflow.cli.translation import MODEL_HELP
from nmtflow.layout import TRANSLATOR

app = Typer()
log = logging.getLogger(__name__)


@app.command()
def serve(
    names: Annotated[
        list[str] | None, Option("--model", metavar="DIR", help=f"{MODEL_HELP} Repeat for more directions.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="NMTFLOW_API_KEY", help="Translate only for clients that send it.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Translate over HTTP, as LibreTranslate does, with a page to try it. New models are taken up as they come."""
    from nmtflow.serving.listener import address_of, listen

    with listen(host, port, api_key) as listener:
        from nmtflow.serving.app import create_server
        from nmtflow.serving.models import Models, ServedModel

        locators = [partial(model_folder, name, TRANSLATOR) for name in names or [None]]  # type: ignore[list-item]
        models = Models([ServedModel(locate, device) for locate in locators])
        server = create_server(models, api_key)
        log.info("Translating %s at %s (Ctrl+C stops)", models, address_of(listener))
        with suppress(KeyboardInterrupt):
            server.run([listener])
