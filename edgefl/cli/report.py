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


@app.command()
def rollback(
    run: RunArgument,
    to: Annotated[
        int | None, typer.Option(metavar="ROUND", help="By default the model before the devices' own.")
    ] = None,
    release: Annotated[bool, typer.Option("--release", help="Let newer models be handed over again.")] = False,
) -> None:
    """Have the devices go back to an earlier model, and keep it until released."""
    from edgefl.commands.rollback import roll_back

    if round_ := roll_back(run, to, release=release):
        typer.echo(f"The coordinator gives the devices the model of round {round_}, and no newer one until --release.")
    else:
        typer.echo("Newer models are handed over again.")
