"""`edgefl compare`."""

from pathlib import Path
from typing import Annotated

import typer

from edgefl.cli.options import ClusterOption, JobArgument, SetOption, WorkersOption

app = typer.Typer()

_STRATEGIES = "Names with commas between. A name may have keys of its own: fedavg,fedprox+mu=0.1+training.epochs=2."
_TARGET = "Show the simulated time to this accuracy (such as 0.8), RMSE or F1."


@app.command()
def compare(
    job: JobArgument,
    strategies: Annotated[str, typer.Option(metavar="A,B,C", help=_STRATEGIES, show_default=False)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the table and every run.", show_default=False)],
    seeds: Annotated[int, typer.Option(metavar="N", help="How many times to run each.")] = 3,
    target: Annotated[float | None, typer.Option(metavar="SCORE", help=_TARGET, show_default=False)] = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    overrides: SetOption = None,
) -> None:
    """Simulate several strategies on one split, beside each device alone and all data pooled. It resumes."""
    from edgefl.studies import comparison

    found = comparison.compare(
        job,
        strategies,
        out=out,
        seeds=seeds,
        overrides=overrides or (),
        workers=workers,
        cluster=cluster,
        target=target,
    )
    typer.echo(f"{found}\n\nSaved as {found.folder / 'comparison.md'}")
    if any(row.failure for row in found.rows):
        raise typer.Exit(1)
