"""The `edgefl` command. Each command imports what it needs when it runs, so that a device stays light."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from edgefl.cli import broker, data, device, platforms, predict, runs, studies
from edgefl.cli.terminal import progress_shown
from edgefl.support.extras import explained_imports
from edgefl.support.interrupts import interrupts_kept
from edgefl_broker.errors import EdgeflError
from edgefl_device.support.preflight import require_onnx_runtime

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in (data, runs, device, predict, studies, platforms):
    app.add_typer(module.app)
app.add_typer(broker.app, name="broker")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("edgefl"))
        raise typer.Exit


@app.callback()
def _edgefl(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Federated learning for fleets of small devices whose data differ."""
    if context.invoked_subcommand in ("join", "predict", "profile"):
        require_onnx_runtime()
    elif context.invoked_subcommand not in ("serve", "dashboard", "web"):  # these run for months, so garbage must go
        gc.set_threshold(200_000)  # importing torch would otherwise go through all objects again and again


def main() -> None:
    atexit.register(gc.freeze)  # collecting torch's objects would hold up the exit by a second
    try:
        with interrupts_kept(), progress_shown(), explained_imports():
            app(prog_name="edgefl")
    except EdgeflError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
