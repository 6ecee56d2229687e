"""`edgefl split` and `edgefl skew`."""

from pathlib import Path
from typing import Annotated

import typer

from edgefl.cli.options import JobArgument, SetOption

app = typer.Typer()


@app.command()
def split(
    job: JobArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.", show_default=False)],
    overrides: SetOption = None,
) -> None:
    """Write one data file for each device, ready for `edgefl join`, and test.npz."""
    from edgefl.commands.split import write_split

    write_split(job, out, overrides or ())


@app.command()
def skew(
    source: Annotated[Path, typer.Argument(metavar="JOB|RUN", help="A job file or a run folder.", show_default=False)],
    everyone: Annotated[bool, typer.Option("--all", help="List every device.")] = False,
    overrides: SetOption = None,
) -> None:
    """Show how the devices' data differ, and what to try."""
    from edgefl.studies.skew import measure_skew, show_skew

    show_skew(measure_skew(source, overrides or ()), everyone=everyone)
