"""The `nmtflow` command. Each command imports what it needs when it runs, so that starting is quick."""

import atexit
import gc
import logging
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from nmtflow.cli import corpus, language_model, operations, project, serve, translation, vectors
from nmtflow.errors import NmtflowError, TransientError

app = typer.Typer(
    help="From parallel text to a scored translation model.",
    epilog="To train: nmtflow init DIR, then `dvc repro` in DIR.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
translate_py = typer.Typer()


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("nmtflow"))
        raise typer.Exit


@app.callback()
def options(version: Annotated[bool, typer.Option("--version", callback=_print_version)] = False) -> None:
    pass


@translate_py.command(
    add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}
)
def tutorial(context: typer.Context) -> None:
    """Stand in for TensorFlow's translate.py, with its flags."""
    from nmtflow.cli.tutorial import run_tutorial

    run_tutorial(context.args)


for commands in (project.app, corpus.app, translation.app, serve.app, operations.app, translate_py):
    app.add_typer(commands)
app.add_typer(vectors.app, name="vectors")
app.add_typer(language_model.app, name="lm")


class _ToStandardError(logging.Handler):
    """To the stream of the moment, because a progress bar swaps it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed terminal is no reason to stop training
            print(self.format(record), file=sys.stderr)


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # its bindings report each uncollected object as a leak
        gc.freeze()


def main() -> None:
    # Importing PyTorch makes a million lasting objects; searching them for cycles costs half a second.
    gc.set_threshold(200_000)
    atexit.register(_skip_final_collection)
    log = logging.getLogger("nmtflow")
    log.addHandler(_ToStandardError())
    log.setLevel(logging.INFO)
    log.propagate = False
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(prog_name="nmtflow")
    except (NmtflowError, OSError) as error:
        place = f": {os.fsdecode(error.filename)}" if isinstance(error, OSError) and error.filename else ""
        print(f"nmtflow: {getattr(error, 'strerror', None) or error}{place}", file=sys.stderr)
        sys.exit(TransientError.EXIT_CODE if isinstance(error, TransientError) else 1)
