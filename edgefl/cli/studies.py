"""`edgefl compare`, `split` and `skew`."""

from pathlib import Path
from typing import Annotated

import typer

import edgefl
from edgefl.cli import options

app = typer.Typer()

_STRATEGIES = "Names with commas between. A name may have keys of its own: fedavg,fedprox+mu=0.1+training.epochs=2."
_TARGET = "Show the simulated time to this accuracy (such as 0.8), RMSE or F1."


@app.command()
def compare(
    context: typer.Context,
    job: options.Job,
    strategies: Annotated[str, typer.Option(metavar="A,B,C", help=_STRATEGIES, show_default=False)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the table and every run.", show_default=False)],
    seeds: Annotated[int, typer.Option(metavar="N", help="How many times to run each.")] = 3,
    target: Annotated[float | None, typer.Option(metavar="SCORE", help=_TARGET, show_default=False)] = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    overrides: options.Overrides = None,
) -> None:
    """Simulate several strategies on one split, beside each device alone and all data pooled. It resumes."""
    found = edgefl.compare(**context.params)
    typer.echo(f"{found}\n\nSaved as {found.folder / 'comparison.md'}, and with curves as comparison.html")
    if any(row.failure for row in found.rows):
        raise typer.Exit(1)


@app.command()
def split(
    job: options.Job,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.", show_default=False)],
    overrides: options.Overrides = None,
) -> None:
    """Write one data file for each device, ready for `edgefl join`, and test.npz."""
    edgefl.write_split(job, out, overrides or ())


@app.command()
def skew(
    source: Annotated[Path, typer.Argument(metavar="JOB|RUN", help="A job file or a run folder.", show_default=False)],
    everyone: Annotated[bool, typer.Option("--all", help="List every device.")] = False,
    overrides: options.Overrides = None,
) -> None:
    """Show how the devices' data differ, and what to try."""
    from edgefl.studies.skew import measure_skew, show_skew

    show_skew(measure_skew(source, overrides or ()), everyone=everyone)
