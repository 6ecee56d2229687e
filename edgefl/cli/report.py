"""`edgefl report` and `edgefl status`."""

from typing import Annotated

import typer

from edgefl.cli.options import RunArgument

app = typer.Typer()


@app.command()
def report(run: RunArgument) -> None:
    """Draw report.html from a run folder, finished or not."""
    from edgefl.runs.report import write_report

    typer.echo(write_report(run))


@app.command()
def status(
    run: RunArgument,
    once: Annotated[bool, typer.Option("--once", help="Take one look instead of refreshing.")] = False,
    everyone: Annotated[bool, typer.Option("--all", help="Take one look at every device.")] = False,
) -> None:
    """Show a run's round, whom it awaits, and how each device is doing."""
    from edgefl.runs.status import show_status

    show_status(run, once=once, everyone=everyone)
